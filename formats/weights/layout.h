/* A file of weights, laid out as a list of pieces before any state is read. So its size is known, and the plan is
 * checked, before anything is written; and writing holds one state at a time. Only this folder includes it. */
#ifndef DPT_FORMATS_WEIGHTS_LAYOUT_H
#define DPT_FORMATS_WEIGHTS_LAYOUT_H

#include "formats/onnx/tensor.h"
#include "formats/weights/write.h"
#include "support/map.h"

/* Plain bytes, or the values of a state with its adapter merged in. */
typedef struct dpt_piece {
    dpt_bytes bytes; /* of a state, only the size is set */
    bool is_state;
    size_t state;
    const Onnx__TensorProto *stored_as; /* NULL: in the state's own type */
    bool is_transposed;
} dpt_piece;

typedef struct dpt_layout {
    dpt_arena *arena;
    const Dpt__Plan *plan;
    const dpt_state_reader *reader; /* NULL when only checking */
    DPT_VEC(dpt_piece) pieces;
    size_t size_bytes;
} dpt_layout;

void dpt_layout_add(dpt_layout *layout, dpt_piece piece);
void dpt_layout_add_message(dpt_layout *layout, const void *message);
dpt_piece dpt_layout_state(const dpt_layout *layout, size_t index);

typedef struct dpt_open_field {
    uint32_t number;
    size_t piece, start;
} dpt_open_field;

/* All that is added between the two is the payload of one protobuf field. */
dpt_open_field dpt_layout_begin_field(dpt_layout *layout, uint32_t number);
void dpt_layout_end_field(dpt_layout *layout, dpt_open_field field);
/* A field of one piece. */
void dpt_layout_add_field(dpt_layout *layout, uint32_t number, dpt_piece piece);

/* Atomic. */
DPT_MUST_USE dpt_status dpt_layout_write(const dpt_layout *layout, const char *path);

/* Each initializer that a state holds, by name: its dpt_piece. */
DPT_MUST_USE dpt_status dpt_layout_find_initializers(const dpt_layout *layout, const Onnx__ModelProto *model,
                                                     dpt_map *out_pieces);

#endif
