/* Saves a plan's weights in the formats that other programs load. The extension of the path picks one:
 *   .onnx         the ONNX model that the plan was made from
 *   .pb           a Caffe2 init net: every state, the optimiser's too
 *   .caffemodel   the blobs of each Caffe layer
 *   .safetensors  parameters and statistics; those of an ONNX model, as it stores them
 * Adapters are merged into their weights. Tensors are streamed, and the same states give the same bytes. */
#ifndef DPT_FORMATS_WEIGHTS_WRITE_H
#define DPT_FORMATS_WEIGHTS_WRITE_H

#include "formats/plan/plan.h"

/* Fails now if dpt_weights_save would fail later, so that no training is lost. Leaves PATH as it is. */
DPT_MUST_USE dpt_status dpt_weights_check(const char *path, const dpt_plan *plan);
/* Atomic. */
DPT_MUST_USE dpt_status dpt_weights_save(const char *path, const dpt_plan *plan, const dpt_state_reader *reader);
/* Its part for .onnx. A model that would pass MOST_BYTES gets a data file beside it. With no READER, it only checks. */
DPT_MUST_USE dpt_status dpt_weights_save_onnx(const char *path, const dpt_plan *plan, const dpt_state_reader *reader,
                                              size_t most_bytes);

#endif
