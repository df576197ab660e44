/* Edits the main graph of an ONNX model, so that a change to one operand is seen by no other reader. */
#ifndef DPT_COMPILER_ONNX_EDITOR_H
#define DPT_COMPILER_ONNX_EDITOR_H

#include "formats/onnx/tensor.h"
#include "support/map.h"
#include "support/shape.h"

typedef struct dpt_onnx_editor {
    dpt_arena *arena;
    Onnx__GraphProto *graph;
    dpt_map entries;
} dpt_onnx_editor;

/* A value of the main graph. An input, or a name that nothing defines, has neither a producer nor an initializer. */
typedef struct dpt_onnx_entry {
    Onnx__NodeProto *producer;
    Onnx__TensorProto *initializer;
    size_t readers;
} dpt_onnx_entry;

dpt_onnx_editor dpt_onnx_edit(dpt_arena *arena, Onnx__GraphProto *graph);
/* Always the same entry for a name. */
dpt_onnx_entry *dpt_onnx_look_up(dpt_onnx_editor *editor, const char *name);
/* Makes a node's INPUT the only reader of its value: if there are others, it reads a copy of the initializer or of the
 * producer, which must have one output. The copy is shallow, but for a node's lists of operands and attributes. */
dpt_onnx_entry *dpt_onnx_own(dpt_onnx_editor *editor, char **input);
/* NODE's attribute NAME, or one with nothing set. */
const Onnx__AttributeProto *dpt_onnx_peek(const Onnx__NodeProto *node, const char *name);
/* The sizes that NAME holds, if it is a short constant; otherwise one. Any that is not known is -1. Returns how many.
 */
size_t dpt_onnx_read_sizes(dpt_onnx_editor *editor, const char *name, int64_t out_sizes[DPT_MAX_RANK]);
/* Changes one that is known, for a node's INPUT alone. */
void dpt_onnx_write_size(dpt_onnx_editor *editor, char **input, size_t at, int64_t size);

#endif
