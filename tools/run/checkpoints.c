#include "tools/run/checkpoints.h"

#include "runtime/snapshot.h"
#include "support/clock.h"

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
    else if (!(status = dpt_snapshot_load(c->run->session, &checkpoint)))
        c->resumed = checkpoint.iteration;
    dpt_status_free(damage);
    dpt_arena_free(&arena);
    dpt_file_unmap(&bytes);
    return DPT_AT(status, "%s", path);
}

static dpt_status resume(void *context)
{
    dpt_checkpoints *c = context;
    if (!c->run->options->resume)
        return DPT_OK;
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

/* Collective. Machines with folders of their own may come back in another order. */
static dpt_status compare_folders(dpt_run *run)
{
    dpt_world *world = dpt_session_world(run->session);
    dpt_checkpoint_folder folder = choose_folder(&run->arena, run->options, run->plan->message);
    dpt_checkpoint_files files = {0};
    if (folder.path)
        dpt_status_free(dpt_checkpoint_list(&run->arena, &folder, &files));
    int64_t *newest = DPT_NEW(&run->arena, int64_t, (size_t)dpt_world_size(world)), best = 0;
    newest[dpt_world_rank(world)] = run->leads && !run->options->resume ? INT64_MAX
                                    : files.count                       ? files.items[0].iteration
                                                                        : 0;
    DPT_TRY(dpt_world_allgather(world, newest, sizeof *newest));
    for (int64_t rank = 1; rank < dpt_world_size(world); rank++)
        best = newest[rank] > newest[best] ? rank : best;
    if (!best)
        return DPT_OK;
    return dpt_error("shard %" PRId64 " has a checkpoint of update %" PRId64
                     ", and shard 0, which resumes, has none as new; "
                     "copy it to shard 0's folder, or move it away",
                     best, newest[best]);
}

dpt_status dpt_checkpoints_start(dpt_run *run, dpt_checkpoints *out_checkpoints)
{
    dpt_checkpoints *c = out_checkpoints;
    *c = (dpt_checkpoints){run, .resumed = -1, .saved_at = dpt_now()};
    if (run->leads)
        c->folder = choose_folder(&run->arena, run->options, run->plan->message);
    if (c->folder.is_own && !run->options->test_only)
        DPT_TRY(dpt_checkpoint_lock(&run->arena, &c->folder));
    if (!run->options->test_only) /* a test may run beside the job that writes them */
        DPT_TRY(compare_folders(run));
    DPT_TRY(dpt_session_lead(run->session, resume, c));
    DPT_TRY(dpt_world_broadcast(dpt_session_world(run->session), &c->resumed, sizeof c->resumed));
    c->has_folder = c->folder.path;
    DPT_TRY(dpt_world_broadcast(dpt_session_world(run->session), &c->has_folder, sizeof c->has_folder));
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
    DPT_TRY(dpt_session_check_states(c->run->session));
    int64_t iteration = dpt_session_iteration(c->run->session);
    if (c->saved == c->resumed)
        DPT_TRY(dpt_checkpoint_make_way(&c->folder, c->resumed));
    /* The model comes first: a run that resumes from the checkpoint would not write it. */
    if (is_snapshot && is_from_caffe(plan))
        DPT_TRY(dpt_snapshot_save_weights(c->run->session,
                                          dpt_checkpoint_path(arena, &c->folder, iteration, "caffemodel")));
    DPT_TRY(dpt_snapshot_write(c->run->session, dpt_checkpoint_path(arena, &c->folder, iteration, "checkpoint")));
    c->saved = iteration;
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

typedef struct {
    dpt_checkpoints *checkpoints;
    bool is_snapshot;
} writing;

static dpt_status write_due_files(void *context)
{
    const writing *w = context;
    dpt_arena arena = {0};
    dpt_status status = write_files(w->checkpoints, &arena, w->is_snapshot);
    dpt_arena_free(&arena);
    return status;
}

dpt_status dpt_checkpoints_offer(dpt_checkpoints *checkpoints, dpt_moment moment, dpt_log *log)
{
    dpt_checkpoints *c = checkpoints;
    int64_t iteration = dpt_session_iteration(c->run->session);
    bool is_snapshot = snapshot_is_due(c->run->plan->message->schedule, iteration, moment);
    bool is_due = c->folder.path && iteration != c->saved && (is_snapshot || checkpoint_is_due(c, iteration, moment));
    /* Only shard 0 knows when, by its flags and its clock, and it may need the others' slices. */
    if (c->has_folder && dpt_session_is_scattered(c->run->session))
        DPT_TRY(dpt_world_broadcast(dpt_session_world(c->run->session), &is_due, sizeof is_due));
    if (!is_due)
        return DPT_OK;
    dpt_log_sync(log);
    dpt_status status = dpt_session_lead(c->run->session, write_due_files, &(writing){c, is_snapshot});
    if (status && c->run->leads && c->saved >= 0) {
        char *message = dpt_format("%s; the checkpoint of update %" PRId64 " is kept", status->message, c->saved);
        free(status->message);
        status->message = message;
    }
    return status;
}

dpt_status dpt_checkpoints_rescue(dpt_checkpoints *checkpoints, dpt_status failure, dpt_log *log)
{
    dpt_checkpoints *c = checkpoints;
    int64_t iteration = dpt_session_iteration(c->run->session);
    if (!failure || !c->folder.path || !iteration || iteration == c->saved || dpt_session_is_scattered(c->run->session))
        return failure;
    dpt_log_sync(log);
    dpt_status status = dpt_session_rewind(c->run->session);
    status = status ? status : write_files(c, &c->run->arena, false);
    if (!status) {
        char *message = dpt_format("%s; --resume goes on after update %" PRId64, failure->message, iteration);
        free(failure->message);
        failure->message = message;
    }
    dpt_status_free(status);
    return failure;
}
