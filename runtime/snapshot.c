#include "runtime/snapshot.h"

#include "runtime/session_private.h"
#include "support/map.h"

#include <inttypes.h>

/* Constants come from the plan, and may depend on its topology. */
static bool is_saved(const Dpt__State *state)
{
    return state->kind != DPT__STATE__KIND__CONSTANT && state->type != DPT__TYPE__TYPE_HANDLE;
}

static dpt_checkpoint settings_of(const dpt_session *session)
{
    return (dpt_checkpoint){.iteration = dpt_session_iteration(session),
                            .seed = dpt_session_seed(session),
                            .batch = dpt_plan_batch(session->plan->message),
                            .accumulate = session->plan->message->accumulate,
                            .samples = dpt_session_samples(session),
                            .shuffle = session->options.data.shuffle};
}

/* With any of these changed, the run would silently see other samples than the one that it continues. */
static dpt_status compare_settings(const dpt_checkpoint *then, const dpt_checkpoint *now)
{
    static const char otherwise[] = "or start a new run from it with 'dpt-compile --weights'";
    if (then->batch != now->batch || then->accumulate != now->accumulate)
        return dpt_error("it was trained with a global batch of %" PRId64 " and --accumulate %" PRId64
                         ", and this plan has %" PRId64 " and %" PRId64 "; compile with the same, %s",
                         then->batch, then->accumulate, now->batch, now->accumulate, otherwise);
    if (then->seed != now->seed)
        return dpt_error("it was trained with --seed %" PRIu64 ", and this run has %" PRIu64 "; give the same, %s",
                         then->seed, now->seed, otherwise);
    if (then->shuffle != now->shuffle)
        return dpt_error("it was trained %s --shuffle; do the same, %s", then->shuffle ? "with" : "without", otherwise);
    if (then->samples != now->samples)
        return dpt_error("it was trained on %" PRId64 " samples, and this data has %" PRId64 "; give the same data, %s",
                         then->samples, now->samples, otherwise);
    return DPT_OK;
}

static dpt_status another_net(const char *difference)
{
    return dpt_error("this checkpoint is of another net or optimiser: %s; give another --checkpoint-dir", difference);
}

/* OUT_DATA gets, by state, what to load into it. */
static dpt_status match_states(const dpt_session *session, dpt_arena *arena, const dpt_checkpoint *checkpoint,
                               const void **out_data)
{
    const Dpt__Plan *plan = session->plan->message;
    bool trains = !session->options.only_tests && !plan->forward_only;
    dpt_map unused = {0};
    for (size_t i = 0; i < checkpoint->state_count; i++)
        dpt_map_set(arena, &unused, checkpoint->states[i].name, (void *)&checkpoint->states[i]);
    for (size_t i = 0; i < plan->n_states; i++) {
        const Dpt__State *state = plan->states[i];
        if (!is_saved(state) || (!trains && state->kind == DPT__STATE__KIND__OPTIMIZER))
            continue;
        const dpt_array *found = dpt_map_get(&unused, state->name);
        dpt_shape shape = dpt_plan_shape(state->shape);
        if (!found)
            return another_net(dpt_arena_format(arena, "it has no '%s'", state->name));
        if (found->type != (dpt_type)state->type || !dpt_shape_equal(&found->shape, &shape))
            return another_net(dpt_arena_format(arena, "its '%s' is %s %s, and the plan's is %s %s", state->name,
                                                dpt_type_name(found->type), dpt_shape_text(&found->shape).text,
                                                dpt_type_name((dpt_type)state->type), dpt_shape_text(&shape).text));
        out_data[i] = found->data;
        dpt_map_set(arena, &unused, state->name, NULL);
    }
    for (size_t i = 0; trains && i < checkpoint->state_count; i++)
        if (dpt_map_get(&unused, checkpoint->states[i].name))
            return another_net(dpt_arena_format(arena, "the plan has no '%s'", checkpoint->states[i].name));
    dpt_checkpoint now = settings_of(session);
    return trains ? compare_settings(checkpoint, &now) : DPT_OK;
}

dpt_status dpt_snapshot_load(dpt_session *session, const dpt_checkpoint *checkpoint)
{
    dpt_arena arena = {0};
    size_t count = session->plan->message->n_states;
    const void **data = DPT_NEW(&arena, const void *, count);
    dpt_status status = match_states(session, &arena, checkpoint, data);
    for (size_t i = 0; !status && i < count; i++)
        status = data[i] ? dpt_session_write_state(session, i, data[i]) : DPT_OK;
    dpt_arena_free(&arena);
    return status;
}

dpt_status dpt_snapshot_write(const dpt_session *session, const void *const *states, const char *path)
{
    const Dpt__Plan *plan = session->plan->message;
    dpt_arena arena = {0};
    dpt_checkpoint checkpoint = settings_of(session);
    dpt_array *arrays = DPT_NEW(&arena, dpt_array, plan->n_states);
    checkpoint.states = arrays;
    for (size_t i = 0; i < plan->n_states; i++) {
        const Dpt__State *state = plan->states[i];
        if (is_saved(state))
            arrays[checkpoint.state_count++] =
                (dpt_array){state->name, (dpt_type)state->type, dpt_plan_shape(state->shape), states[i]};
    }
    dpt_status status = dpt_checkpoint_write(path, &checkpoint);
    dpt_arena_free(&arena);
    return status;
}
