/* The step. Global batch b is the samples from b times its size on, and replica r takes the r-th share of them. */
#include "runtime/session_private.h"

#include <math.h>

static int64_t batches_per_update(const dpt_session *s)
{
    return s->plan->message->accumulate;
}

void dpt_session_seek(dpt_session *session, int64_t iteration, int64_t end)
{
    const dpt_loaded *step = &session->programs[DPT_STEP_PROGRAM];
    session->iteration = iteration;
    session->end = end;
    for (int d = 0; step->program && d < session->shard.devices; d++) {
        int64_t rows = step->program->rows, batch = rows * session->replicas, each = batches_per_update(session);
        dpt_stream_destroy(session->streams[d]);
        session->streams[d] = dpt_stream_create(
            step->loader, (dpt_stream_range){iteration * each * batch + session->devices[d].replica * rows, batch, rows,
                                             end > iteration ? (end - iteration) * each : 0});
    }
}

typedef struct {
    dpt_session *session;
    dpt_run_info info;
    bool updates;
} batch_job;

typedef struct {
    dpt_session *session;
    const void *const *buffers;
} batch_inputs;

static dpt_status take_inputs(void *state, dpt_device *device)
{
    batch_inputs *inputs = state;
    return dpt_stream_next(inputs->session->streams[device->index], &inputs->buffers);
}

static dpt_status run_batch(void *context, int index)
{
    const batch_job *job = context;
    dpt_session *s = job->session;
    const dpt_routine *routine = &s->programs[DPT_STEP_PROGRAM].routines[index];
    batch_inputs inputs = {s};
    DPT_TRY(s->shard.backend->enter(routine->device));
    DPT_TRY(dpt_task_run(&(dpt_task){take_inputs, .state = &inputs, .is_input = true}, routine->device, s->observer));
    DPT_TRY(dpt_routine_start(routine, &job->info, inputs.buffers, job->updates, s->observer));
    return dpt_routine_finish(routine, index == 0 && job->updates ? s->scalars : NULL);
}

dpt_result dpt_session_result(const dpt_session *session, const Dpt__Program *program)
{
    dpt_result result = {program, session->values, NAN, NAN};
    for (size_t i = 0; i < program->n_outputs; i++) {
        Dpt__Output__Kind kind = program->outputs[i]->kind;
        double value = session->values[i] = dpt_output_is_scalar(program, i) ? session->values[i] : NAN;
        result.has_loss |= kind == DPT__OUTPUT__KIND__LOSS;
        result.loss = kind == DPT__OUTPUT__KIND__LOSS ? value : result.loss;
        result.rate = kind == DPT__OUTPUT__KIND__RATE ? fabs(value) : result.rate; /* Caffe2 often negates it */
        result.should_stop |= kind == DPT__OUTPUT__KIND__STOP && value > 0;
    }
    return result;
}

dpt_status dpt_session_step(dpt_session *session, bool wants_stop, dpt_result *out_result)
{
    const Dpt__Program *program = session->programs[DPT_STEP_PROGRAM].program;
    int64_t batches = batches_per_update(session);
    if (!program || session->iteration >= session->end)
        return dpt_error("no more steps were asked for");
    for (int64_t b = 0; b < batches; b++) {
        batch_job job = {session,
                         {dpt_session_seed(session), session->iteration * batches + b, b == 0, wants_stop},
                         b + 1 == batches};
        DPT_TRY(dpt_team_run(session->shard.team, run_batch, &job));
    }
    session->iteration++;
    for (size_t i = 0; i < program->n_outputs; i++)
        session->values[i] = session->scalars[i];
    *out_result = dpt_session_result(session, program);
    out_result->should_stop |= wants_stop && dpt_world_size(session->shard.world) == 1;
    return DPT_OK;
}

dpt_status dpt_session_fetch(dpt_session *session, size_t index, void *out_data)
{
    const dpt_loaded *step = &session->programs[DPT_STEP_PROGRAM];
    const dpt_backend *backend = session->shard.backend;
    const Dpt__Value *value = step->program->values[step->program->outputs[index]->values[0]];
    bool is_split = value->placement == DPT__PLACEMENT__SPLIT;
    size_t bytes = dpt_plan_value_bytes(value);
    for (int d = 0; d < (is_split ? session->shard.devices : 1); d++) {
        dpt_device *device = &session->devices[d];
        DPT_TRY(backend->enter(device));
        DPT_TRY(backend->download(device, (char *)out_data + (is_split ? (size_t)device->replica * bytes : 0),
                                  dpt_data(step->routines[d].outputs[index]), bytes));
        DPT_TRY(backend->sync(device));
    }
    return is_split ? dpt_world_allgather(session->shard.world, out_data, bytes * (size_t)session->shard.devices)
                    : DPT_OK;
}
