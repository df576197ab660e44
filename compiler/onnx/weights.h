/* Which initializers of an ONNX model are weights. docs/onnx-weights.md gives the rules. */
#ifndef DPT_COMPILER_ONNX_WEIGHTS_H
#define DPT_COMPILER_ONNX_WEIGHTS_H

#include "compiler/ir/model.h"

typedef struct dpt_onnx_weight {
    dpt_state *state;
    bool is_transposed; /* the initializer is the transpose of the state, which another initializer gave */
} dpt_onnx_weight;

/* Makes a state, with its kind and its initial value, for each parameter and statistic among the initializers of the
 * main graph. OUT_WEIGHTS gives the dpt_onnx_weight of each by name; all other initializers are constants. It first
 * changes `model->file.onnx` into the model that is to be saved: merged weights split, and the head of --num-labels. */
DPT_MUST_USE dpt_status dpt_onnx_find_weights(dpt_model *model, dpt_map *out_weights);

#endif
