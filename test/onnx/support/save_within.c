/* Saves a plan's first weights as an ONNX model, with a lower limit than 2 GB on its size.
 *   save_within PLAN MODEL MOST_BYTES [A STATE THAT CANNOT BE READ] */
#include "formats/weights/write.h"
#include "runtime/session.h"
#include "test/support/check.h"

#include <stdlib.h>

typedef struct {
    dpt_plan plan;
    dpt_session *session;
    const char *unreadable;
} source;

static dpt_status copy(void *from, size_t index, dpt_arena *arena, void **out_copy)
{
    const source *s = from;
    if (s->unreadable && dpt_equal(s->plan.message->states[index]->name, s->unreadable))
        return dpt_error("cannot read '%s'", s->unreadable);
    return dpt_session_copy_state(s->session, index, arena, out_copy);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 4);
    source s = {.unreadable = argv[4]};
    dpt_arena arena = {0};
    dpt_session_options options = {0};
    dpt_session_flags(&arena, &options);
    options.data.synthetic = true;
    options.world.timeout_seconds = 60;
    CHECK_OK(dpt_plan_open(argv[1], &s.plan));
    CHECK_OK(dpt_session_create(&s.plan, &options, &s.session));
    dpt_status status =
        dpt_weights_save_onnx(argv[2], &s.plan, &(dpt_state_reader){copy, &s}, strtoul(argv[3], NULL, 10));
    dpt_session_destroy(s.session, NULL);
    dpt_plan_close(&s.plan);
    dpt_arena_free(&arena);
    return dpt_status_report(status, argv[0]);
}
