#include "runtime/storage.h"

#include <stdlib.h>

enum { BROADCAST_CHUNK_BYTES = 16 << 20, MEMBER_ALIGNMENT = 64 };

size_t dpt_state_bytes(const Dpt__State *state)
{
    dpt_shape shape = dpt_plan_shape(state->shape);
    return dpt_size_bytes((dpt_type)state->type, &shape);
}

dpt_status dpt_storage_alloc(dpt_storage *storage, int device, size_t size_bytes, void **out_memory)
{
    dpt_device *owner = &storage->devices[device];
    DPT_TRY(storage->shard->backend->enter(owner));
    DPT_TRY(storage->shard->backend->alloc(owner, size_bytes, out_memory));
    DPT_PUSH(&storage->arena, storage->allocations, (dpt_allocation){owner, *out_memory, size_bytes});
    return DPT_OK;
}

size_t dpt_storage_bytes(const dpt_storage *storage)
{
    size_t total = 0;
    DPT_FOR (allocation, storage->allocations)
        total += allocation.size_bytes;
    return total;
}

void dpt_storage_destroy(dpt_storage *storage)
{
    DPT_FOR (allocation, storage->allocations)
        storage->shard->backend->free(allocation.device, allocation.memory, allocation.size_bytes);
    dpt_arena_free(&storage->arena);
    *storage = (dpt_storage){0};
}

/* Where devices share memory, a state is kept once unless an op other than Update writes it. */
static bool *find_private_states(dpt_storage *storage, const Dpt__Program *step)
{
    bool *is_private = DPT_NEW(&storage->arena, bool, storage->plan->n_states);
    memset(is_private, !storage->shard->backend->shares_memory || storage->shard->devices == 1,
           storage->plan->n_states);
    for (size_t at = 0; at < step->n_ops; at++) {
        const Dpt__Op *op = step->ops[at];
        for (size_t i = 0; i < op->n_outputs; i++)
            if (op->outputs[i] >= 0 && step->values[op->outputs[i]]->state >= 0 && !dpt_equal(op->type, "Update"))
                is_private[step->values[op->outputs[i]]->state] = true;
    }
    return is_private;
}

dpt_status dpt_storage_create(const Dpt__Plan *plan, const Dpt__Program *step, dpt_device *devices,
                              dpt_storage *out_storage)
{
    dpt_storage *s = out_storage;
    *s = (dpt_storage){plan, devices->shard, devices};
    s->blocks = DPT_NEW(&s->arena, char *, (size_t)s->shard->devices);
    s->offsets = DPT_NEW(&s->arena, size_t, plan->n_states);
    const bool *is_private = find_private_states(s, step);
    for (int wanted = true; wanted >= false; wanted--) {
        s->private_bytes = s->state_bytes;
        for (size_t i = 0; i < plan->n_states; i++) {
            if (is_private[i] == wanted) {
                s->offsets[i] = s->state_bytes;
                s->state_bytes += dpt_align(dpt_state_bytes(plan->states[i]), DPT_ALIGNMENT);
            }
        }
    }
    for (int d = 0; d < s->shard->devices; d++)
        DPT_TRY(dpt_storage_alloc(s, d, d ? s->private_bytes : s->state_bytes, (void **)&s->blocks[d]));
    return DPT_OK;
}

static bool is_shared(const dpt_storage *s, size_t state)
{
    return s->offsets[state] >= s->private_bytes;
}

static dpt_tensor *pinned(dpt_storage *s, const Dpt__Value *value, char *data)
{
    dpt_buffer *buffer = DPT_NEW(&s->arena, dpt_buffer, 1);
    dpt_tensor *tensor = DPT_NEW(&s->arena, dpt_tensor, 1);
    *buffer = (dpt_buffer){data, dpt_plan_value_bytes(value), .is_pinned = true};
    *tensor = (dpt_tensor){(dpt_type)value->type, dpt_plan_shape(value->shape), 1, buffer};
    return tensor;
}

/* A state's values on one device have the same buffer, so that a kernel can see that it works in place. */
static dpt_status bind_states(dpt_storage *s, const Dpt__Program *program, dpt_tensor **tensors)
{
    dpt_buffer **buffers = DPT_NEW(&s->arena, dpt_buffer *, s->plan->n_states * (size_t)s->shard->devices);
    for (size_t i = 0; i < program->n_values; i++) {
        const Dpt__Value *value = program->values[i];
        if (value->state < 0 || value->device < 0 || value->device >= s->shard->devices)
            continue;
        size_t state = (size_t)value->state;
        if (dpt_plan_value_bytes(value) != dpt_state_bytes(s->plan->states[state]))
            return dpt_error("'%s' does not fit its state; compile the plan again", value->name);
        tensors[i] = pinned(s, value, s->blocks[is_shared(s, state) ? 0 : value->device] + s->offsets[state]);
        tensors[i]->is_shared = is_shared(s, state) && s->plan->states[state]->kind != DPT__STATE__KIND__CONSTANT;
        dpt_buffer **buffer = &buffers[(size_t)value->device * s->plan->n_states + state];
        *buffer = tensors[i]->buffer = *buffer ? *buffer : tensors[i]->buffer;
    }
    return DPT_OK;
}

/* By value index: whether it must be summed, because something reads it other than an Update of shared weights. */
static bool *find_summed_values(dpt_storage *s, const Dpt__Program *program, dpt_tensor *const *tensors)
{
    bool *is_summed = DPT_NEW(&s->arena, bool, program->n_values);
    memset(is_summed, dpt_world_size(s->shard->world) > 1, program->n_values);
    for (size_t at = 0; at < program->n_ops; at++) {
        const Dpt__Op *op = program->ops[at];
        const dpt_tensor *weights =
            dpt_equal(op->type, "Update") && op->n_inputs && op->inputs[0] >= 0 ? tensors[op->inputs[0]] : NULL;
        for (size_t i = 0; i < op->n_inputs; i++)
            if (op->inputs[i] >= 0)
                is_summed[op->inputs[i]] |= !(i == 3 && weights && weights->is_shared);
    }
    for (size_t i = 0; i < program->n_outputs; i++)
        is_summed[program->outputs[i]->values[0]] = true;
    return is_summed;
}

static dpt_status check_reduce(const dpt_storage *s, const Dpt__Program *program, const Dpt__Op *op)
{
    size_t members = op->n_inputs / (size_t)s->shard->devices;
    bool sound = members && op->n_inputs == members * (size_t)s->shard->devices && op->n_outputs == op->n_inputs;
    for (size_t i = 0; sound && i < op->n_inputs; i++) {
        sound = op->inputs[i] >= 0 && op->outputs[i] >= 0;
        size_t bytes = sound ? dpt_plan_value_bytes(program->values[op->inputs[i % members]]) : 0;
        sound = bytes && bytes == dpt_plan_value_bytes(program->values[op->inputs[i]]) &&
                bytes == dpt_plan_value_bytes(program->values[op->outputs[i]]);
    }
    return sound ? DPT_OK : dpt_error("an Allreduce does not name each device's operands; compile the plan again");
}

/* Lays the members out with the deferred ones first. Gives the size of one device's copy. */
static size_t lay_out(const Dpt__Program *program, const Dpt__Op *op, size_t members, const bool *is_summed,
                      size_t *out_offsets, size_t *out_deferred_bytes)
{
    size_t bytes = 0;
    for (int summed = false; summed <= true; summed++) {
        *out_deferred_bytes = bytes;
        for (size_t m = 0; m < members; m++) {
            if (is_summed[op->outputs[m]] == summed) {
                out_offsets[m] = bytes;
                bytes += dpt_align(dpt_plan_value_bytes(program->values[op->inputs[m]]), MEMBER_ALIGNMENT);
            }
        }
    }
    return bytes;
}

static dpt_status bind_reduce(dpt_storage *s, const Dpt__Program *program, size_t at, const bool *is_summed,
                              dpt_bindings *bindings)
{
    const Dpt__Op *op = program->ops[at];
    DPT_TRY(check_reduce(s, program, op));
    bool shares = s->shard->backend->shares_memory;
    size_t devices = (size_t)s->shard->devices, members = op->n_inputs / devices, deferred_bytes;
    size_t *offsets = DPT_NEW(&s->arena, size_t, members),
           bytes = lay_out(program, op, members, is_summed, offsets, &deferred_bytes);
    dpt_type type = program->values[op->inputs[0]]->type == DPT__TYPE__TYPE_DOUBLE ? DPT_DOUBLE : DPT_FLOAT;
    void **data = DPT_NEW(&s->arena, void *, devices);
    for (size_t d = 0; d < devices; d++) {
        if (shares && d)
            data[d] = (char *)data[0] + d * bytes;
        else
            DPT_TRY(dpt_storage_alloc(s, (int)d, shares ? devices * bytes : bytes, &data[d]));
        for (size_t m = 0; m < members; m++) {
            int32_t in = op->inputs[d * members + m], out = op->outputs[d * members + m];
            bindings->values[in] = pinned(s, program->values[in], (char *)data[d] + offsets[m]);
            dpt_tensor *sum = bindings->values[out] =
                pinned(s, program->values[out], (char *)data[shares ? 0 : d] + offsets[m]);
            sum->parts = offsets[m] < deferred_bytes ? (int64_t)devices : 1;
            sum->part_stride = (int64_t)(bytes / sizeof(float));
        }
    }
    dpt_bucket bucket = {data, bytes / dpt_type_size(type), type, deferred_bytes / dpt_type_size(type)};
    return s->shard->backend->reduce_create(s->shard, &bucket, &bindings->reduces[at]);
}

dpt_status dpt_storage_bind(dpt_storage *storage, const Dpt__Program *program, dpt_bindings *out_bindings)
{
    *out_bindings = (dpt_bindings){DPT_NEW(&storage->arena, dpt_tensor *, program->n_values),
                                   DPT_NEW(&storage->arena, void *, program->n_ops)};
    DPT_TRY(bind_states(storage, program, out_bindings->values));
    const bool *is_summed = find_summed_values(storage, program, out_bindings->values);
    for (size_t at = 0; at < program->n_ops; at++)
        if (dpt_equal(program->ops[at]->type, "Allreduce"))
            DPT_TRY(bind_reduce(storage, program, at, is_summed, out_bindings));
    return DPT_OK;
}

static dpt_status read_bytes(dpt_storage *s, size_t offset, size_t size_bytes, void *out_data)
{
    const dpt_backend *backend = s->shard->backend;
    DPT_TRY(backend->enter(s->devices));
    DPT_TRY(backend->download(s->devices, out_data, s->blocks[0] + offset, size_bytes));
    return backend->sync(s->devices);
}

static dpt_status write_bytes(dpt_storage *s, size_t offset, size_t size_bytes, const void *data)
{
    const dpt_backend *backend = s->shard->backend;
    for (int d = 0; d < s->shard->devices && (!d || offset < s->private_bytes); d++) {
        size_t size = d && offset + size_bytes > s->private_bytes ? s->private_bytes - offset : size_bytes;
        DPT_TRY(backend->enter(&s->devices[d]));
        DPT_TRY(backend->upload(&s->devices[d], s->blocks[d] + offset, data, size));
        DPT_TRY(backend->sync(&s->devices[d]));
    }
    return DPT_OK;
}

dpt_status dpt_storage_read(dpt_storage *storage, size_t state, void *out_data)
{
    return read_bytes(storage, storage->offsets[state], dpt_state_bytes(storage->plan->states[state]), out_data);
}

dpt_status dpt_storage_write(dpt_storage *storage, size_t state, const void *data)
{
    return write_bytes(storage, storage->offsets[state], dpt_state_bytes(storage->plan->states[state]), data);
}

dpt_status dpt_storage_broadcast(dpt_storage *storage)
{
    dpt_world *world = storage->shard->world;
    size_t total = dpt_world_size(world) > 1     ? storage->state_bytes
                   : storage->shard->devices > 1 ? storage->private_bytes
                                                 : 0;
    void *chunk = dpt_alloc(total < BROADCAST_CHUNK_BYTES ? total : BROADCAST_CHUNK_BYTES, 1);
    dpt_status status = DPT_OK;
    for (size_t offset = 0; !status && offset < total; offset += BROADCAST_CHUNK_BYTES) {
        size_t size = total - offset < BROADCAST_CHUNK_BYTES ? total - offset : BROADCAST_CHUNK_BYTES;
        status = read_bytes(storage, offset, size, chunk);
        status = status ? status : dpt_world_broadcast(world, chunk, size);
        status = status ? status : write_bytes(storage, offset, size, chunk);
    }
    free(chunk);
    return status;
}
