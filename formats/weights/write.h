/* Saves a plan's weights in the formats that other programs load. The extension of the path picks one:
 *   .pb           a Caffe2 init net: every state, the optimiser's too
 *   .caffemodel   the blobs of each Caffe layer
 *   .safetensors  parameters and statistics
 * Tensors are streamed, not copied, and the same states give the same bytes. */
#ifndef DPT_FORMATS_WEIGHTS_WRITE_H
#define DPT_FORMATS_WEIGHTS_WRITE_H

#include "formats/plan/plan.h"

/* Fails now if dpt_weights_save would fail later, so that no training is lost. Leaves PATH as it is. */
DPT_MUST_USE dpt_status dpt_weights_check(const char *path, const Dpt__Plan *plan);
/* STATES[i] is the data of plan->states[i], or NULL for a handle. Atomic. */
DPT_MUST_USE dpt_status dpt_weights_save(const char *path, const Dpt__Plan *plan, const void *const *states);

#endif
