/* A shard's place in a job, from its flags and from the launcher's environment. */
#include "runtime/comm/world.h"

#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_TIMEOUT_SECONDS = 1000000 };

/* The variables that a launcher sets for each task. */
typedef struct {
    const char *name, *rank, *size;
    const char *local_size; /* tasks on this machine */
    const char *job[2];     /* together, they tell this job from others */
    const char *mark;       /* if named, it must be set too */
} launcher;

/* Innermost first: torchrun and mpirun are often started by Slurm. A step may have fewer tasks than its job. */
static const launcher launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", {"PMIX_NAMESPACE"}},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", NULL, {"SLURM_JOB_ID"}, "MPI_LOCALNRANKS"}, /* srun sets the first two as well
                                                                                     */
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", NULL, {"SLURM_JOB_ID"}},
    {"srun", "SLURM_PROCID", "SLURM_NTASKS", NULL, {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

dpt_flags dpt_world_flags(dpt_arena *arena, dpt_world_options *options)
{
    *options = (dpt_world_options){.shard_id = -1, .redis_port = 6379, .transport = "tcp", .timeout_seconds = 60};
    const dpt_flag flags[] = {
        {.help = "Several machines"},
        {"--shard-id", "K", "which shard this is (default: from mpirun, srun or torchrun; else all start here)",
         .integer = &options->shard_id},
        {"--run-id", "ID", "tells apart the jobs that share a rendezvous (default: the launcher's job)",
         .text = &options->run_id},
        {"--file-store-path", "DIR", "meet in this folder, which all shards see", .text = &options->file_store_path},
        {"--redis-host", "HOST",
         "meet at this Redis server; any login is read from DPT_REDIS_USER and DPT_REDIS_PASSWORD",
         .text = &options->redis_host},
        {"--redis-port", "PORT", "its port (default 6379)", .integer = &options->redis_port, .at_least = 1},
        {"--interface --distributed-interfaces", "NAME", "the network to use (default: that of the host name)",
         .text = &options->interface},
        {"--transport --distributed-transport", "tcp|ibverbs", "how Gloo moves gradients (default tcp)",
         .text = &options->transport},
        {"--timeout", "SECONDS", "how long a silent shard is waited for (default 60)",
         .number = &options->timeout_seconds},
    };
    return (dpt_flags){dpt_arena_copy(arena, flags, sizeof flags), DPT_COUNT(flags)};
}

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

static const launcher *find_launcher(void)
{
    for (size_t i = 0; i < DPT_COUNT(launchers); i++)
        if (*variable(launchers[i].rank) && *variable(launchers[i].size) &&
            (!launchers[i].mark || *variable(launchers[i].mark)))
            return &launchers[i];
    return NULL;
}

static dpt_status read_number(const char *name, int64_t *out_number)
{
    char *end;
    *out_number = strtoll(variable(name), &end, 10);
    if (*end || *out_number < 0)
        return dpt_error("expected a whole number in the variable %s, found '%s'", name, variable(name));
    return DPT_OK;
}

static dpt_status take_rank(const launcher *from, dpt_world_options *options, int64_t shards)
{
    int64_t tasks;
    DPT_TRY(read_number(from->size, &tasks));
    if (tasks != shards)
        return dpt_error("%s started %" PRId64 " task%s (%s), but the plan has %" PRId64 " shard%s; start %" PRId64
                         ", or compile with --shards %" PRId64,
                         from->name, tasks, dpt_plural(tasks), from->size, shards, dpt_plural(shards), shards, tasks);
    return read_number(from->rank, &options->shard_id);
}

/* A batch script has the variables of task 0, but is no step. */
static bool is_batch_script(const launcher *from)
{
    return dpt_equal(from->size, "SLURM_NTASKS") && dpt_equal(variable(from->rank), "0") &&
           !*variable("SLURM_STEP_ID") && !*variable("SLURM_STEPID");
}

/* Whether this process is one shard of those that FROM has started, rather than the whole job. */
static bool is_task(const launcher *from, const dpt_world_options *options, int64_t shards)
{
    bool is_alone = dpt_equal(variable(from->size), "1");
    if (!is_batch_script(from))
        return !is_alone || !dpt_equal(from->name, "mpiexec");
    bool expects_others = shards > 1 && !is_alone && (options->file_store_path || options->redis_host);
    if (shards > 1 && !is_alone)
        dpt_say("warning: this looks like a batch script with no srun, so %s; put srun before dpt-run",
                expects_others ? "the other shards may never come" : "all shards start on this machine");
    return expects_others;
}

/* Shards that are numbered by hand may each be a Slurm step of their own, so only the job counts for them. */
static const char *job_name(dpt_arena *arena, const launcher *from, bool started)
{
    const char *job = variable(from->job[0]), *part = started ? variable(from->job[1]) : "";
    bool is_nameless = dpt_equal(from->name, "torchrun") && (!*job || dpt_equal(job, "none"));
    const char *host = started && is_nameless ? variable("MASTER_ADDR") : "";
    return dpt_arena_format(arena, "%s%s%s%s%s", job, *host ? "." : "", host, *part ? "." : "", part);
}

/* Tasks that are all on this machine need no flags. */
static void meet_locally(dpt_arena *arena, dpt_world_options *options)
{
    options->file_store_path = *variable("TMPDIR") ? variable("TMPDIR") : "/tmp";
    options->run_id = dpt_arena_format(arena, "%s of user %ld", options->run_id, (long)getuid());
    if (!options->interface)
        options->interface = "lo";
}

static dpt_status check_flags(const dpt_world_options *options)
{
    if (options->timeout_seconds < 0.1 || options->timeout_seconds > MAX_TIMEOUT_SECONDS)
        return dpt_usage_error("expected 0.1 to %d seconds for --timeout, found %g", MAX_TIMEOUT_SECONDS,
                               options->timeout_seconds);
    if (options->redis_port > UINT16_MAX)
        return dpt_usage_error("expected a port up to 65535 for --redis-port, found %" PRId64, options->redis_port);
    if (options->file_store_path && options->redis_host)
        return dpt_usage_error("give --file-store-path or --redis-host, not both");
    return DPT_OK;
}

dpt_status dpt_world_resolve(dpt_arena *arena, dpt_world_options *options, int64_t shards)
{
    DPT_TRY(check_flags(options));
    const launcher *from = find_launcher();
    bool started = from && options->shard_id < 0 && is_task(from, options, shards);
    if (started)
        DPT_TRY(take_rank(from, options, shards));
    if (options->shard_id >= shards)
        return dpt_error("there is no shard %" PRId64 ": the plan has %" PRId64 " shard%s, counted from 0",
                         options->shard_id, shards, dpt_plural(shards));
    if (shards == 1)
        options->shard_id = 0;
    if (!options->run_id && from)
        options->run_id = job_name(arena, from, started);
    if (!options->run_id || !*options->run_id)
        options->run_id = "default";
    if (shards == 1 || options->shard_id < 0 || options->launch || options->file_store_path || options->redis_host)
        return DPT_OK;
    if (!started || !dpt_equal(variable(from->local_size), variable(from->size)))
        return dpt_usage_error("the shards need a place to meet: give --file-store-path with a folder that all of "
                               "them see, or --redis-host");
    meet_locally(arena, options);
    return DPT_OK;
}
