/* The tasks that move between slices and whole tensors. A collective works in place, in the whole tensor, which is
 * padded to equal slices. Unless that is a state it lies in the arena, like any other value. */
#include "runtime/kernels/kernels.h"
#include "runtime/load/lowering.h"
#include "runtime/storage.h"

typedef struct {
    void *reduce, **place;
    const dpt_tensor *whole;
} exchange;

static dpt_status run_start(void *state, dpt_device *device)
{
    const exchange *e = state;
    if (!*e->place)
        *e->place = dpt_data(e->whole);
    return device->shard->backend->collectives.start(device, e->reduce);
}

static const Dpt__Value *value_at(const dpt_node *node, int32_t index)
{
    return node->lowering->routine->program->values[index];
}

static int64_t slice_count(const dpt_node *node, const dpt_tensor *whole)
{
    return dpt_slice_count(dpt_count(whole), dpt_plan_replicas(node->plan->message));
}

static dpt_tensor *own_slice(dpt_node *node, const dpt_tensor *whole)
{
    return dpt_part(node, whole, node->device->replica * slice_count(node, whole), slice_count(node, whole));
}

/* Gives the floats that it adds. */
static int64_t pad(const dpt_node *node, const dpt_tensor *whole)
{
    int64_t padded = slice_count(node, whole) * dpt_plan_replicas(node->plan->message);
    if (whole->buffer->size_bytes < (size_t)padded * sizeof(float))
        whole->buffer->size_bytes = (size_t)padded * sizeof(float);
    return padded - dpt_count(whole);
}

/* A norm of the slices includes their padding, so that is zeros. */
static dpt_tensor *ready_to_scatter(dpt_node *node, dpt_tensor *partial)
{
    dpt_tensor *whole = partial;
    if (partial->buffer->is_pinned || partial->offset_bytes || partial->buffer->wanted_until > (size_t)node->index) {
        whole = dpt_scratch_like(node, partial, DPT_FLOAT);
        dpt_add_copy(node, whole, partial);
    }
    int64_t padding = pad(node, whole);
    if (padding)
        dpt_add_fill(node, dpt_part(node, whole, dpt_count(whole), padding), 0);
    return whole;
}

static dpt_tensor *ready_to_gather(dpt_node *node, dpt_tensor *slice, int32_t result)
{
    dpt_tensor *whole = node->lowering->bindings->values[result];
    if (!whole) {
        whole = dpt_scratch(node, DPT_FLOAT, dpt_plan_shape(value_at(node, result)->shape), 1);
        whole->buffer->wanted_until = node->lowering->last_read[result];
        pad(node, whole);
    }
    dpt_add_copy(node, own_slice(node, whole), slice);
    return node->lowering->tensors[result] = whole;
}

/* They are part of the collective, for whoever times a step or only assists in it. */
static void count_as_waits(const dpt_node *node, size_t first_task)
{
    for (size_t i = first_task; i < node->lowering->routine->tasks.count; i++)
        node->lowering->routine->tasks.items[i].is_wait = true;
}

dpt_tensor *dpt_slices_start(dpt_node *node)
{
    const dpt_bindings *bindings = node->lowering->bindings;
    int device = node->device->index;
    size_t first_task = node->lowering->routine->tasks.count;
    dpt_tensor *x = dpt_node_value(node, node->op->inputs[device], 1);
    if (node->status)
        return NULL;
    dpt_tensor *whole = dpt_plan_op_is(node->op, DPT_OP_ALLGATHER) ? ready_to_gather(node, x, node->op->outputs[device])
                                                                   : ready_to_scatter(node, x);
    exchange e = {bindings->reduces[node->index], &bindings->places[node->index][device], whole};
    dpt_add_task(node, (dpt_task){run_start, .state = dpt_arena_copy(node->arena, &e, sizeof e)});
    count_as_waits(node, first_task);
    return whole;
}

void dpt_slices_finish(dpt_node *node, dpt_tensor *whole)
{
    dpt_tensor *own = own_slice(node, whole); /* which keeps its memory until now */
    if (dpt_plan_op_is(node->op, DPT_OP_ALLGATHER))
        return;
    int32_t result = node->op->outputs[node->device->index];
    size_t first_task = node->lowering->routine->tasks.count;
    dpt_tensor *slice = node->lowering->tensors[result] = dpt_scratch_like(node, own, DPT_FLOAT);
    slice->buffer->wanted_until = node->lowering->last_read[result];
    dpt_add_copy(node, slice, own);
    count_as_waits(node, first_task);
}

typedef struct {
    dpt_storage *storage;
    size_t state;
    const dpt_tensor *whole;
} dealing;

static dpt_status run_deal(void *state, dpt_device *device)
{
    const dealing *d = state;
    return dpt_slices_take(d->storage, d->state, dpt_data(d->whole));
}

void dpt_slices_deal(dpt_node *node)
{
    dpt_storage *storage = node->lowering->bindings->storage;
    for (size_t i = 0; i < node->op->n_outputs; i++) {
        int32_t value = node->op->outputs[i], state = value < 0 ? -1 : value_at(node, value)->state;
        if (state < 0 || !storage->is_sliced[state])
            continue;
        dealing d = {storage, (size_t)state, dpt_node_value(node, value, 1)};
        dpt_add_task(node, (dpt_task){run_deal, .state = dpt_arena_copy(node->arena, &d, sizeof d)});
    }
}
