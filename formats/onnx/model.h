/* ONNX models as files. */
#ifndef DPT_FORMATS_ONNX_MODEL_H
#define DPT_FORMATS_ONNX_MODEL_H

#include "formats/onnx/tensor.h"
#include "support/file.h"

typedef DPT_VEC(Onnx__TensorProto *) dpt_onnx_tensors;

bool dpt_onnx_matches(dpt_bytes bytes);
/* Reads the model at PATH, and the files beside it that hold its data. They stay mapped while ARENA lives. Each node
 * has an op_type, and each attribute, initializer, and input or output of a graph has a name. */
DPT_MUST_USE dpt_status dpt_onnx_read(dpt_arena *arena, const char *path, Onnx__ModelProto **out_model);
/* A model with the same checks, whose tensors are left as they are, with or without their data. */
DPT_MUST_USE dpt_status dpt_onnx_unpack(dpt_arena *arena, dpt_bytes bytes, Onnx__ModelProto **out_model);
/* All its tensors, in a fixed order: the main graph's initializers, then those of attributes, subgraphs and functions.
 */
dpt_onnx_tensors dpt_onnx_list_tensors(dpt_arena *arena, const Onnx__ModelProto *model);
/* The location of the first external tensor of the model at PATH. NULL if there is no such tensor, or no such model. */
const char *dpt_onnx_data_location(dpt_arena *arena, const char *path);

#endif
