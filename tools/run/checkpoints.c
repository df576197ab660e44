#include "tools/run/checkpoints.h"

#include "formats/checkpoint.h"
#include "formats/weights.h"
#include "support/clock.h"
#include "support/map.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_INTERVAL_SECONDS = 600 };

static dpt_checkpoint_folder choose_folder(dpt_arena *arena, const dpt_run_options *options, const Dpt__Plan *plan)
{
    const char *prefix = plan->schedule->snapshot_prefix, *slash = strrchr(prefix, '/');
    const char *name = slash ? slash + 1 : *prefix ? prefix : "net";
    if (options->checkpoint_dir)
        return (dpt_checkpoint_folder){options->checkpoint_dir, name, .is_own = true};
    if (!*prefix || plan->forward_only)
        return (dpt_checkpoint_folder){0};
    return (dpt_checkpoint_folder){
        slash ? dpt_arena_format(arena, "%.*s", (int)(slash - prefix) + (slash == prefix), prefix) : ".", name};
}

static dpt_status check_folder(dpt_arena *arena, const dpt_run_options *options, const dpt_checkpoint_folder *folder)
{
    dpt_checkpoint_files files;
    DPT_TRY(dpt_checkpoint_list(arena, folder, &files));
    /* A solver is often run again as it stands, so its snapshots do not stand in the way. */
    if (files.count && !options->resume && folder->is_own)
        return DPT_AT(dpt_error("this folder holds a run's checkpoints, up to update %" PRId64
                                "; give --resume to go on with it, or another --checkpoint-dir to start afresh",
                                files.items[0].iteration),
                      "%s", folder->path);
    if (files.count && !options->resume)
        dpt_say("warning: starting afresh; --resume would go on from %s", files.items[0].path);
    dpt_status status = dpt_file_make_folder(folder->path);
    status = status ? status : dpt_writer_check(dpt_checkpoint_path(arena, folder, 0, "checkpoint"));
    return folder->is_own ? status : DPT_AT(status, "the solver's snapshot_prefix (--checkpoint-dir overrides it)");
}

dpt_status dpt_checkpoints_check(const dpt_run_options *options, const dpt_plan *plan)
{
    const char *flag = options->resume ? "--resume" : options->checkpoint_every ? "--checkpoint-every" : NULL;
    if (plan->message->forward_only && (flag || options->checkpoint_dir))
        return dpt_usage_error("a plan for inference has no checkpoints; to use one, compile with --weights");
    dpt_arena arena = {0};
    dpt_checkpoint_folder folder = choose_folder(&arena, options, plan->message);
    dpt_status status = DPT_OK;
    if (!folder.path && flag)
        status = dpt_usage_error("%s needs --checkpoint-dir", flag);
    else if (options->test_only && options->checkpoint_dir && !options->resume)
        status = dpt_usage_error("to test a checkpoint, give --resume as well; to test the plan's own weights, leave "
                                 "out --checkpoint-dir");
    else if (folder.path && !options->test_only)
        status = check_folder(&arena, options, &folder);
    dpt_arena_free(&arena);
    return status;
}

/* Constants come from the plan, and may depend on its topology. */
static bool is_saved(const Dpt__State *state)
{
    return state->kind != DPT__STATE__KIND__CONSTANT && state->type != DPT__TYPE__TYPE_HANDLE;
}

static dpt_checkpoint settings_of(const dpt_run *run)
{
    return (dpt_checkpoint){.iteration = dpt_session_iteration(run->session),
                            .seed = dpt_session_seed(run->session),
                            .batch = dpt_plan_batch(run->plan->message),
                            .accumulate = run->plan->message->accumulate,
                            .samples = dpt_session_samples(run->session),
                            .shuffle = run->options->session.data.shuffle};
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

static dpt_status load_states(dpt_run *run, dpt_arena *arena, const dpt_checkpoint *checkpoint)
{
    const Dpt__Plan *plan = run->plan->message;
    bool trains = !run->options->test_only;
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
        DPT_TRY(dpt_session_write_state(run->session, i, found->data));
        dpt_map_set(arena, &unused, state->name, NULL);
    }
    for (size_t i = 0; trains && i < checkpoint->state_count; i++)
        if (dpt_map_get(&unused, checkpoint->states[i].name))
            return another_net(dpt_arena_format(arena, "the plan has no '%s'", checkpoint->states[i].name));
    dpt_checkpoint now = settings_of(run);
    return trains ? compare_settings(checkpoint, &now) : DPT_OK;
}

/* Sets `resumed`, unless the file is damaged. */
static dpt_status try_file(dpt_checkpoints *c, const char *path)
{
    dpt_bytes bytes;
    DPT_TRY(dpt_file_map(path, &bytes));
    dpt_arena arena = {0};
    dpt_checkpoint checkpoint;
    dpt_status damage = dpt_checkpoint_parse(&arena, bytes, &checkpoint), status = DPT_OK;
    if (damage)
        dpt_say("%s: warning: skipped: %s", path, damage->message);
    else if (!(status = load_states(c->run, &arena, &checkpoint)))
        c->resumed = checkpoint.iteration;
    dpt_status_free(damage);
    dpt_arena_free(&arena);
    dpt_file_unmap(&bytes);
    return DPT_AT(status, "%s", path);
}

static dpt_status resume(dpt_checkpoints *c)
{
    const char *folder = c->folder.path;
    bool trains = !c->run->options->test_only;
    dpt_checkpoint_files files;
    DPT_TRY(dpt_checkpoint_list(&c->run->arena, &c->folder, &files));
    DPT_FOR (file, files) {
        DPT_TRY(try_file(c, file.path));
        if (c->resumed >= 0) {
            dpt_say("%s %s, after update %" PRId64, trains ? "resuming from" : "testing", file.path, c->resumed);
            return DPT_OK;
        }
    }
    if (files.count)
        return DPT_AT(dpt_error("every checkpoint here is damaged; restore one, or move them away to start afresh"),
                      "%s", folder);
    if (!trains)
        return DPT_AT(dpt_error("there is no checkpoint here to test"), "%s", folder);
    dpt_say("there is no checkpoint in %s; starting afresh", folder);
    return DPT_OK;
}

dpt_status dpt_checkpoints_start(dpt_run *run, dpt_checkpoints *out_checkpoints)
{
    dpt_checkpoints *c = out_checkpoints;
    *c = (dpt_checkpoints){run, .resumed = -1, .saved_at = dpt_now()};
    if (run->leads)
        c->folder = choose_folder(&run->arena, run->options, run->plan->message);
    if (run->leads && run->options->resume)
        DPT_TRY(resume(c));
    DPT_TRY(dpt_world_broadcast(dpt_session_world(run->session), &c->resumed, sizeof c->resumed));
    c->saved = c->resumed;
    return c->resumed < 0 ? DPT_OK : dpt_session_broadcast_state(run->session);
}

static bool is_from_caffe(const Dpt__Plan *plan)
{
    for (size_t i = 0; i < plan->n_states; i++)
        if (plan->states[i]->n_blobs)
            return true;
    return false;
}

static dpt_status write_files(dpt_checkpoints *c, dpt_arena *arena, bool is_snapshot)
{
    const Dpt__Plan *plan = c->run->plan->message;
    const void **data;
    DPT_TRY(dpt_session_copy_states(c->run->session, arena, &data));
    dpt_checkpoint checkpoint = settings_of(c->run);
    dpt_array *states = DPT_NEW(arena, dpt_array, plan->n_states);
    checkpoint.states = states;
    for (size_t i = 0; i < plan->n_states; i++) {
        const Dpt__State *state = plan->states[i];
        if (is_saved(state))
            states[checkpoint.state_count++] =
                (dpt_array){state->name, (dpt_type)state->type, dpt_plan_shape(state->shape), data[i]};
    }
    if (c->saved == c->resumed)
        DPT_TRY(dpt_checkpoint_make_way(&c->folder, c->resumed));
    /* The model comes first: a run that resumes from the checkpoint would not write it. */
    if (is_snapshot && is_from_caffe(plan))
        DPT_TRY(
            dpt_weights_save(dpt_checkpoint_path(arena, &c->folder, checkpoint.iteration, "caffemodel"), plan, data));
    DPT_TRY(
        dpt_checkpoint_write(dpt_checkpoint_path(arena, &c->folder, checkpoint.iteration, "checkpoint"), &checkpoint));
    c->saved = checkpoint.iteration;
    c->saved_at = dpt_now();
    return dpt_checkpoint_prune(&c->folder);
}

static bool falls_on(int64_t iteration, int64_t interval)
{
    return interval > 0 && iteration > 0 && iteration % interval == 0;
}

static bool snapshot_is_due(const Dpt__Schedule *schedule, int64_t iteration, dpt_moment moment)
{
    return *schedule->snapshot_prefix && (falls_on(iteration, schedule->snapshot_interval) || moment == DPT_STOPPED ||
                                          (moment == DPT_FINISHED && schedule->snapshot_at_end));
}

/* By the flags, rather than by a solver. */
static bool checkpoint_is_due(const dpt_checkpoints *c, int64_t iteration, dpt_moment moment)
{
    int64_t every = c->run->options->checkpoint_every;
    if (!every && !c->folder.is_own)
        return false;
    return moment != DPT_GOING_ON ||
           (every ? falls_on(iteration, every) : dpt_now() - c->saved_at > DEFAULT_INTERVAL_SECONDS);
}

dpt_status dpt_checkpoints_offer(dpt_checkpoints *checkpoints, dpt_moment moment, dpt_log *log)
{
    dpt_checkpoints *c = checkpoints;
    int64_t iteration = dpt_session_iteration(c->run->session);
    bool is_snapshot = snapshot_is_due(c->run->plan->message->schedule, iteration, moment);
    if (!c->folder.path || iteration == c->saved || !(is_snapshot || checkpoint_is_due(c, iteration, moment)))
        return DPT_OK;
    dpt_log_sync(log);
    dpt_arena arena = {0};
    dpt_status status = write_files(c, &arena, is_snapshot);
    dpt_arena_free(&arena);
    if (status && c->saved >= 0) {
        char *message = dpt_format("%s; the checkpoint of update %" PRId64 " is kept", status->message, c->saved);
        free(status->message);
        status->message = message;
    }
    return status;
}
