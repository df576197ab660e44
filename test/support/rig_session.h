/* The rig's calls to the runtime, whose headers cannot be included beside the compiler's. A failure ends the test. */
#ifndef DPT_TEST_SUPPORT_RIG_SESSION_H
#define DPT_TEST_SUPPORT_RIG_SESSION_H

#include "formats/plan/plan.h"
#include "runtime/backend/backend.h"

struct dpt_session;

bool rig_has_kernel(const char *op);
struct dpt_session *rig_session_create(const dpt_plan *plan, dpt_backend_options backend);
/* Writes STATES, by index, and runs the first update. */
void rig_session_run(struct dpt_session *session, const void *const *states, size_t count, bool wants_stop);
void rig_session_fetch(struct dpt_session *session, size_t index, void *out_data);
void rig_session_destroy(struct dpt_session *session);

#endif
