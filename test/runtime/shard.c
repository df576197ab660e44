// A job that only reduces, and can be told to misbehave. joining.py and faults.py run it too.
// Here: whichever shard fails, and however, the local launcher shows the cause once.
//
// RUN: %build/test/runtime/shard --shards 3 --steps 20 | FileCheck %s --check-prefix=DONE
// DONE-COUNT-3: done
//
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 0 --act fail-early | FileCheck %s
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 2 --act fail-early | FileCheck %s
// RUN: %refused %build/test/runtime/shard --shards 3 --act fail-early | FileCheck %s
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 0 --act fail | FileCheck %s
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 2 --act fail | FileCheck %s --check-prefixes=CHECK,TOLD
// RUN: %refused %build/test/runtime/shard --shards 3 --act fail | FileCheck %s
// CHECK-NOT: error
// TOLD: shard 2 on
// CHECK: data.npy: error: a bad record
// CHECK-NOT: error
//
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 1 --act leave | FileCheck %s --check-prefix=LEFT
// LEFT: error: shard 1 left before the job was done
// LEFT-NOT: error
//
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 0 --act die | FileCheck %s --check-prefix=DIED -DN=0
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 2 --act die | FileCheck %s --check-prefix=DIED -DN=2
// DIED: last words
// DIED-NEXT: error: shard [[N]] was ended by signal 9
//
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 1 --act freeze --timeout 1 >%t
// RUN: FileCheck %s --check-prefix=FROZE -DN=1 <%t
// RUN: %refused %build/test/runtime/shard --shards 3 --culprit 0 --act freeze --timeout 1 >%t
// RUN: FileCheck %s --check-prefix=FROZE -DN=0 <%t
// FROZE: error: shard [[N]] on {{.*}} has been silent for 1 s
// FROZE-NOT: error
#include "runtime/comm/launch.h"
#include "test/support/check.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    int64_t shards, steps, count, culprit;
    const char *act, *seed;
} job;

static bool acts(const job *j, int64_t rank, const char *act)
{
    return dpt_equal(j->act, act) && (j->culprit < 0 || j->culprit == rank);
}

static dpt_status bad_record(void)
{
    return DPT_AT(dpt_error("a bad record"), "data.npy");
}

static void say(const char *event, int64_t rank)
{
    printf("%s %d %d\n", event, (int)rank, (int)getpid());
    fflush(stdout);
}

static dpt_status train(const job *j, const dpt_world_options *options, dpt_world *world, float *data)
{
    int64_t rank = dpt_world_rank(world);
    say("joined", rank);
    DPT_TRY(dpt_world_barrier(world));
    if (acts(j, rank, "fail"))
        return bad_record();
    if (acts(j, rank, "leave"))
        return DPT_OK;
    if (acts(j, rank, "die"))
        fputs("last words\n", stderr);
    if (acts(j, rank, "die") || acts(j, rank, "freeze"))
        raise(acts(j, rank, "die") ? SIGKILL : SIGSTOP);
    if (acts(j, rank, "dawdle"))
        usleep((useconds_t)(2e6 * options->timeout_seconds));
    for (int64_t step = 0; step < j->steps; step++) {
        data[j->count - 1] = 1;
        DPT_TRY(dpt_world_allreduce(world, data, (size_t)j->count, DPT_FLOAT));
        CHECK(data[j->count - 1] == (float)j->shards);
        usleep(2000);
    }
    say("done", rank);
    return DPT_OK;
}

static int shard(void *context, const dpt_world_options *options)
{
    const job *j = context;
    dpt_world *world = NULL;
    float *data = dpt_alloc((size_t)j->count, sizeof *data);
    dpt_status status = acts(j, options->shard_id, "fail-early")
                            ? bad_record()
                            : dpt_world_join(options, j->shards, &(dpt_fact){"--seed", j->seed}, 1, &world);
    if (!status && (status = train(j, options, world, data)))
        dpt_world_fail(world, status);
    dpt_world_leave(world);
    free(data);
    return dpt_status_report(status, "shard");
}

int main(int argc, char **argv)
{
    job j = {.shards = 2, .steps = 3, .count = 10, .culprit = -1, .act = "", .seed = "1"};
    const dpt_flag flags[] = {
        {"--shards", "N", .integer = &j.shards}, {"--steps", "N", .integer = &j.steps},
        {"--count", "N", .integer = &j.count},   {"--culprit", "K", .integer = &j.culprit},
        {"--act", "HOW", .text = &j.act},        {"--seed", "N", .text = &j.seed},
    };
    dpt_arena arena = {0};
    dpt_world_options options;
    dpt_command command = {"shard", .tables = {{flags, DPT_COUNT(flags)}, dpt_world_flags(&arena, &options)}};
    CHECK_OK(dpt_flags_parse(&arena, &command, (size_t)argc - 1, (const char *const *)argv + 1, &(dpt_strings){0},
                             &(bool){false}));
    int exit_code = dpt_status_report(dpt_world_resolve(&arena, &options, j.shards), "shard");
    if (!exit_code && options.shard_id < 0)
        CHECK_OK(dpt_launch_shards(&options, j.shards, shard, &j, &exit_code));
    else if (!exit_code)
        exit_code = shard(&j, &options);
    dpt_arena_free(&arena);
    return exit_code;
}
