#include "test/support/rig_session.h"

#include "runtime/kernels/kernels.h"
#include "runtime/session.h"
#include "test/support/check.h"

bool rig_has_kernel(const char *op)
{
    return dpt_kernel_find(NULL, op) != NULL;
}

dpt_session *rig_session_create(const dpt_plan *plan, dpt_backend_options backend)
{
    dpt_session *session;
    CHECK_OK(
        dpt_session_create(plan, &(dpt_session_options){.backend = backend, .world.timeout_seconds = 60}, &session));
    return session;
}

void rig_session_run(dpt_session *session, const void *const *states, size_t count, bool wants_stop)
{
    for (size_t i = 0; i < count; i++)
        CHECK_OK(dpt_session_write_state(session, i, states[i]));
    dpt_result result;
    dpt_session_seek(session, 0, 1);
    CHECK_OK(dpt_session_step(session, wants_stop, &result));
}

void rig_session_fetch(dpt_session *session, size_t index, void *out_data)
{
    CHECK_OK(dpt_session_fetch(session, index, out_data));
}

void rig_session_destroy(dpt_session *session)
{
    dpt_session_destroy(session, NULL);
}
