/* Edits the main graph of an ONNX model, so that a change to one operand is seen by no other reader. */
#ifndef DPT_COMPILER_ONNX_EDITOR_H
#define DPT_COMPILER_ONNX_EDITOR_H

#include "formats/onnx/tensor.h"
#include "support/map.h"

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

#endif
