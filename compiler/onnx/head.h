/* --num-labels, done to the ONNX model itself, since that is what gets saved. */
#ifndef DPT_COMPILER_ONNX_HEAD_H
#define DPT_COMPILER_ONNX_HEAD_H

#include "compiler/onnx/editor.h"
#include "compiler/onnx/initializers.h"

typedef struct dpt_onnx_head {
    const Onnx__NodeProto *layer;
    int64_t old_width, width;
    DPT_VEC(Onnx__TensorProto *) tensors; /* its weight, then any biases: all zeros, and each read once */
} dpt_onnx_head;

DPT_MUST_USE dpt_status dpt_onnx_new_head(dpt_model *model, dpt_onnx_head *out_head);
/* Mends the shapes that the model declares or spells out, once HEAD has its new tensors. */
void dpt_onnx_respell(dpt_onnx_editor *editor, const dpt_onnx_head *head);

#endif
