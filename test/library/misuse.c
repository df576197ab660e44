// RUN: dpt-compile %S/Inputs/net.prototxt --devices 2 -o %t.plan
// RUN: %build/test/library/misuse %t.plan %t.checkpoint
/* Each misuse gives an error with a message, and leaves the runner as it was. */
#include "runtime/library/dpt.h"
#include "test/support/check.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REFUSED(call, words) CHECK((call) == -1 && strstr(dpt_last_error(), words))
#define FLAGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static dpt_runner *runner;
static float data[8 * 2 * 6 * 6], bias[3];
static int32_t labels[8];

static void test_opening(const char *plan)
{
    REFUSED(dpt_open(NULL, NULL, &runner), "path is NULL");
    REFUSED(dpt_open(plan, NULL, NULL), "out_runner is NULL");
    REFUSED(dpt_open("/dev/null/plan", NULL, &runner), "/dev/null/plan: error");
    REFUSED(dpt_open(plan, FLAGS("--shufle"), &runner), "did you mean --shuffle?");
    REFUSED(dpt_open(plan, FLAGS("--iters", "1"), &runner), "unknown flag --iters");
    REFUSED(dpt_open(plan, FLAGS("--help"), &runner), "for dpt-run itself");
    REFUSED(dpt_open(plan, FLAGS("stray"), &runner), "expected a flag");
    REFUSED(dpt_open(plan, FLAGS("--threads=99999"), &runner), "at most");
    REFUSED(dpt_open(plan, FLAGS("--feed=data=/dev/null/x.npy"), &runner), "x.npy");
    CHECK(!runner && !dpt_close(NULL) && !dpt_blob_at(NULL, 0) && !dpt_blob_named(NULL, "data"));
    REFUSED(dpt_step(NULL, NULL), "runner is NULL");
    REFUSED(dpt_rank(NULL), "runner is NULL");
}

static void test_blobs(void)
{
    const dpt_blob *blob = dpt_blob_named(runner, "data");
    CHECK(blob->kind == DPT_BLOB_INPUT && blob->dim_count == 4 && blob->dims[0] == 8 &&
          blob->size_bytes == sizeof data);
    REFUSED(dpt_step(runner, NULL), "input 'data' has no data");
    REFUSED(dpt_feed(runner, "dta", data, sizeof data), "did you mean 'data'?");
    REFUSED(dpt_feed(runner, "data", data, 4), "expected 2304 bytes for 'data' (8x2x6x6 float32), found 4");
    REFUSED(dpt_feed(runner, "data", NULL, sizeof data), "data is NULL");
    REFUSED(dpt_read(runner, NULL, data, 4), "name is NULL");
    REFUSED(dpt_read(runner, "pool", data, 4), "compile with --output");
    REFUSED(dpt_read(runner, "accuracy", data, 4), "once a step has finished");
    REFUSED(dpt_write(runner, "data", data, sizeof data), "no parameter or state 'data'");
    REFUSED(dpt_read_gradient(runner, "score_b", bias, sizeof bias), "only in the callback");
    REFUSED(dpt_test(runner, 0, NULL), "no test net");
    REFUSED(dpt_set_callback(runner, (dpt_event)7, NULL, NULL), "no event 7");
    CHECK(!dpt_feed(runner, "data", data, sizeof data) && !dpt_feed(runner, "label", labels, sizeof labels));
    CHECK(dpt_iteration(runner) == 0);
}

static void *intrude(void *unused)
{
    REFUSED(dpt_read(runner, "score_b", bias, sizeof bias), "another thread");
    return NULL;
}

static int meddle(void *calls, const char *layer)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, intrude, NULL) && !pthread_join(thread, NULL));
    REFUSED(dpt_step(runner, NULL), "from this callback");
    REFUSED(dpt_close(runner), "from this callback");
    REFUSED(dpt_write(runner, "score_b", bias, sizeof bias), "from this callback");
    CHECK(!dpt_read(runner, "score_b", bias, sizeof bias));
    return ++*(int *)calls;
}

static int refuse(void *context, const char *layer)
{
    return 1;
}

static void test_callbacks(void)
{
    int calls = 0;
    CHECK(!dpt_set_callback(runner, DPT_BEFORE_FORWARD, meddle, &calls));
    CHECK(!dpt_set_callback(runner, DPT_ON_START, refuse, NULL));
    REFUSED(dpt_step(runner, NULL), "refused this step");
    CHECK(dpt_iteration(runner) == 0 && calls == 0 && !dpt_set_callback(runner, DPT_ON_START, NULL, NULL));
    REFUSED(dpt_step(runner, NULL), "a callback failed");
    CHECK(dpt_iteration(runner) == 1 && calls == 1 && !dpt_set_callback(runner, DPT_BEFORE_FORWARD, NULL, NULL));
}

static void test_files(const char *plan, const char *checkpoint)
{
    REFUSED(dpt_save(runner, NULL), "path is NULL");
    REFUSED(dpt_save(runner, "weights.txt"), "safetensors");
    REFUSED(dpt_snapshot(runner, "/dev/null/x"), "/dev/null/x");
    REFUSED(dpt_restore(runner, plan), "not a dpt checkpoint");
    CHECK(!dpt_snapshot(runner, checkpoint) && !dpt_step(runner, NULL));

    dpt_runner *other;
    CHECK(!dpt_open(plan, FLAGS("--seed", "99"), &other));
    REFUSED(dpt_restore(other, checkpoint), "--seed");
    CHECK(!dpt_read(other, "score_b", bias, sizeof bias) && bias[0] == 0 && !dpt_close(other));
    CHECK(!dpt_restore(runner, checkpoint) && dpt_iteration(runner) == 1);
    CHECK(!dpt_read(runner, "score_b", bias, sizeof bias) && bias[0] > 0);
}

static void test_fork(void)
{
    int status;
    pid_t child = fork();
    if (!child)
        _exit(dpt_step(runner, NULL) != -1 || !strstr(dpt_last_error(), "fork"));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
    test_opening(argv[1]);
    CHECK(!dpt_open(argv[1], NULL, &runner));
    test_blobs();
    test_callbacks();
    test_files(argv[1], argv[2]);
    test_fork();
    labels[7] = 3;
    CHECK(!dpt_feed(runner, "label", labels, sizeof labels));
    REFUSED(dpt_step(runner, NULL), "expected a label from 0 to 2, found 3");
    REFUSED(dpt_save(runner, "weights.pb"), "can only be closed");
    return dpt_close(runner);
}
