/* For an observer of the step: the point at which every parameter's gradient is whole, and those gradients. */
#ifndef DPT_RUNTIME_GRADIENTS_H
#define DPT_RUNTIME_GRADIENTS_H

#include "runtime/session.h"

typedef struct dpt_gradients dpt_gradients;

/* It lives in ARENA, and is valid as long as SESSION. */
dpt_gradients *dpt_gradients_find(dpt_arena *arena, dpt_session *session);
/* Whether DEVICE has written all its gradients, and started their reduces, by the time that it comes to TASK. In an
 * update, all devices come to such a task, or none. */
bool dpt_gradients_precede(const dpt_gradients *gradients, const dpt_device *device, const dpt_task *task);
/* At the first such task, on DEVICE's thread: waits for those reduces. */
DPT_MUST_USE dpt_status dpt_gradients_await(const dpt_gradients *gradients, dpt_device *device);
/* While all devices stand there, on device 0's thread. STATE is a parameter's index. */
DPT_MUST_USE dpt_status dpt_gradients_read(const dpt_gradients *gradients, size_t state, float *out_data);

#endif
