/* Turns a step's tasks into the caller's events. Device 0 runs on the caller's thread, so its tasks give the layers. */
#include "runtime/library/runner.h"

static void call(dpt_callbacks *c, dpt_event event, const char *layer)
{
    if (c->functions[event] && !c->has_refused)
        c->has_refused = c->functions[event](c->contexts[event], layer) != 0;
}

static bool wants_layers(const dpt_callbacks *c)
{
    return c->functions[DPT_BEFORE_FORWARD] || c->functions[DPT_AFTER_FORWARD] || c->functions[DPT_BEFORE_BACKWARD] ||
           c->functions[DPT_AFTER_BACKWARD];
}

/* NEXT is NULL for work that is no layer's. */
static void change_layer(dpt_callbacks *c, const Dpt__Op *next)
{
    const Dpt__Op *last = c->open_layer;
    c->open_layer = next;
    if (last)
        call(c, last->role == DPT__ROLE__FORWARD ? DPT_AFTER_FORWARD : DPT_AFTER_BACKWARD, last->layer);
    if (next)
        call(c, next->role == DPT__ROLE__FORWARD ? DPT_BEFORE_FORWARD : DPT_BEFORE_BACKWARD, next->layer);
}

static dpt_status follow_layers(dpt_callbacks *c, dpt_device *device, const dpt_task *task)
{
    const Dpt__Op *last = c->open_layer, *op = task->op;
    if (op && last && op->role == last->role && dpt_equal(op->layer, last->layer))
        return DPT_OK;
    if (op && op->role != DPT__ROLE__UPDATE && dpt_plan_op_is(op, DPT_OP_ALLGATHER)) /* of a later layer's weights */
        return DPT_OK;
    if (op && (task->is_wait || op->role == DPT__ROLE__UPDATE || dpt_plan_op_is(op, DPT_OP_STOP_REQUEST)))
        op = NULL;
    if (op || last)
        DPT_TRY(device->shard->backend->device.sync(device));
    change_layer(c, op);
    return DPT_OK;
}

/* All devices stand still while the callback runs. */
static dpt_status meet(dpt_callbacks *c, dpt_device *device)
{
    c->has_met[device->index] = true;
    DPT_TRY(dpt_gradients_await(c->gradients, device));
    DPT_TRY(dpt_team_barrier(device->shard->team, device->index));
    if (device->index == 0) {
        c->gradients_are_ready = true;
        call(c, DPT_ON_GRADIENTS_READY, NULL);
        c->gradients_are_ready = false;
    }
    return dpt_team_barrier(device->shard->team, device->index);
}

static dpt_status notify(void *context, dpt_device *device, const dpt_task *task, bool has_run)
{
    dpt_callbacks *c = context;
    if (has_run)
        return DPT_OK;
    if (device->index == 0 && wants_layers(c))
        DPT_TRY(follow_layers(c, device, task));
    if (c->functions[DPT_ON_GRADIENTS_READY] && !c->has_met[device->index] &&
        dpt_gradients_precede(c->gradients, device, task))
        DPT_TRY(meet(c, device));
    return DPT_OK;
}

bool dpt_callbacks_start(dpt_runner *runner)
{
    dpt_callbacks *c = &runner->callbacks;
    c->has_refused = false;
    if (c->has_met)
        memset(c->has_met, false, runner->plan.message->devices);
    runner->stage = DPT_AT_START;
    call(c, DPT_ON_START, NULL);
    runner->stage = DPT_IDLE;
    return !c->has_refused;
}

bool dpt_callbacks_finish(dpt_runner *runner)
{
    change_layer(&runner->callbacks, NULL);
    return !runner->callbacks.has_refused;
}

static dpt_status set_callback(dpt_runner *r, dpt_event event, dpt_callback *callback, void *context)
{
    dpt_callbacks *c = &r->callbacks;
    if ((unsigned)event >= DPT_EVENTS)
        return dpt_error("there is no event %d", (int)event);
    if (event == DPT_ON_GRADIENTS_READY && !c->gradients) {
        c->gradients = dpt_gradients_find(&r->arena, r->session);
        c->has_met = DPT_NEW(&r->arena, bool, r->plan.message->devices);
    }
    c->functions[event] = callback;
    c->contexts[event] = context;
    c->observer = (dpt_observer){notify, c};
    dpt_session_observe(r->session, wants_layers(c) || c->functions[DPT_ON_GRADIENTS_READY] ? &c->observer : NULL);
    return DPT_OK;
}

int dpt_set_callback(dpt_runner *runner, dpt_event event, dpt_callback *callback, void *context)
{
    return DPT_CALL(runner, DPT_AT_START, set_callback(runner, event, callback, context));
}
