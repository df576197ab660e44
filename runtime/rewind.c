/* Back to the last whole update, after an error. A step changes the weights last, and only once every replica has given
 * its gradients. What it changes earlier, such as BatchNorm's statistics, is small, and is copied before each step. */
#include "runtime/session_private.h"

void dpt_session_prepare_rewind(dpt_session *session)
{
    const dpt_loaded *step = &session->programs[DPT_STEP_PROGRAM];
    const Dpt__Plan *plan = session->plan->message;
    if (!step->program || !session->shard.backend->device.shares_memory)
        return;
    session->before_step = DPT_NEW(&session->arena, void *, plan->n_states);
    for (int d = 0; d < session->shard.devices; d++)
        step->routines[d].has_updated = &session->has_updated;
    for (size_t at = 0; at < step->program->n_ops; at++) {
        const Dpt__Op *op = step->program->ops[at];
        if (dpt_plan_op_is(op, DPT_OP_UPDATE) || dpt_plan_op_is(op, DPT_OP_ALLGATHER))
            continue;
        for (size_t i = 0; i < op->n_outputs; i++) {
            int32_t state = op->outputs[i] < 0 ? -1 : step->program->values[op->outputs[i]]->state;
            if (state >= 0 && !session->before_step[state])
                session->before_step[state] = dpt_arena_alloc(&session->arena, dpt_state_bytes(plan->states[state]), 1);
        }
    }
}

dpt_status dpt_session_mark(dpt_session *session)
{
    for (size_t i = 0; session->before_step && i < session->plan->message->n_states; i++)
        if (session->before_step[i])
            DPT_TRY(dpt_storage_read(&session->storage, i, session->before_step[i]));
    atomic_store(&session->has_updated, false);
    session->is_in_step = true;
    return DPT_OK;
}

dpt_status dpt_session_rewind(dpt_session *session)
{
    if (!session->is_in_step)
        return DPT_OK;
    if (!session->before_step || atomic_load(&session->has_updated))
        return dpt_error("the failed update may have changed the weights");
    for (size_t i = 0; i < session->plan->message->n_states; i++)
        if (session->before_step[i])
            DPT_TRY(dpt_storage_write(&session->storage, i, session->before_step[i]));
    session->is_in_step = false;
    return DPT_OK;
}
