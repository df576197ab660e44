/* Estimates memory as the runtime lays it out: state and buckets are permanent, and every other value lasts from its
 * writer to its last reader. It cannot see a back end's copies in other layouts, nor the gaps that packing leaves. */
#include "tools/report/cost.h"

#include <math.h>

/* These mirror the kernels. The first give their input's bytes another name; the second may overwrite an input. */
static const char views[] = "Copy StopGradient Reshape Flatten ResizeLike NHWC2NCHW NCHW2NHWC";
static const char in_place[] =
    "Relu ReluGradient LeakyRelu LeakyReluGradient Elu EluGradient Sigmoid SigmoidGradient Tanh TanhGradient PRelu "
    "PReluGradient Scale Negative Pow Sqr Sum WeightedSum Add Sub Mul Div Dropout DropoutGrad BatchNorm "
    "BatchNormGradient SoftmaxWithLossGradient";

typedef struct buffer {
    double bytes;
    size_t first, last; /* the ops during which it is in use */
    bool is_pinned;
    struct buffer *owner; /* itself, unless it is a view */
} buffer;

static bool reads_data(const dpt_replica_op *op, size_t index)
{
    return op->op.inputs[index] >= 0 && dpt_signature_letter(op->info->inputs, index) != 's' &&
           !(op->info->forward == DPT_OP_MAX_POOL && index == 0);
}

static void pin(buffer *buffers, const int32_t *indices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (indices[i] >= 0)
            buffers[indices[i]].is_pinned = true;
}

/* By value index. */
static buffer *make_buffers(dpt_arena *arena, const dpt_replica *r)
{
    buffer *buffers = DPT_NEW(arena, buffer, r->program->n_values);
    for (size_t i = 0; i < r->program->n_values; i++) {
        const Dpt__Value *value = r->program->values[i];
        size_t first = r->writers[i] < 0 ? 0 : (size_t)r->writers[i];
        buffers[i] = (buffer){value->device > 0 ? 0 : (double)dpt_plan_value_bytes(value), first, first,
                              value->state >= 0, &buffers[i]};
    }
    DPT_FOR (op, r->ops) {
        if (op.is_collective) {
            pin(buffers, op.op.inputs, op.op.n_inputs);
            pin(buffers, op.op.outputs, op.op.n_outputs);
        }
    }
    return buffers;
}

static void find_lifetimes(const dpt_replica *r, buffer *buffers)
{
    DPT_FOR (op, r->ops) {
        for (size_t i = 0; i < op.op.n_inputs; i++)
            if (reads_data(&op, i))
                buffers[op.op.inputs[i]].owner->last = op_at;
        buffer *x = dpt_replica_input(r, &op.op, 0) ? buffers[op.op.inputs[0]].owner : NULL;
        buffer *y = dpt_replica_output(r, &op.op, 0) ? &buffers[op.op.outputs[0]] : NULL;
        if (x && y && !x->is_pinned && !y->is_pinned && dpt_has_word(views, op.op.type))
            y->owner = x;
        if (y && op.info == &dpt_ops[DPT_OP_MAX_POOL] && !r->plan->forward_only && r->program == r->plan->step)
            y->bytes *= 2; /* the place of each maximum is kept for the gradient */
    }
    DPT_FOR (op, r->ops) {
        if (op.info == &dpt_ops[DPT_OP_ACCUMULATE] && dpt_replica_output(r, &op.op, 0)) {
            buffers[op.op.outputs[0]].first = 0;
            buffers[op.op.outputs[0]].last = r->ops.count;
        }
    }
    for (size_t i = 0; i < r->program->n_outputs; i++)
        buffers[r->program->outputs[i]->values[0]].owner->last = r->ops.count;
}

/* What the op at AT needs beyond its operands: less if it works in place, more if it reorders its filters. */
static double extra_bytes(const dpt_replica *r, size_t at, const buffer *buffers)
{
    const dpt_replica_op *op = &r->ops.items[at];
    if (dpt_starts_with(op->op.type, "Conv") && dpt_replica_input(r, &op->op, 1))
        return buffers[op->op.inputs[1]].bytes;
    const buffer *y = dpt_replica_output(r, &op->op, 0) ? &buffers[op->op.outputs[0]] : NULL;
    for (size_t i = 0; y && !y->is_pinned && i < op->op.n_inputs; i++) {
        const buffer *x = reads_data(op, i) ? buffers[op->op.inputs[i]].owner : NULL;
        if (x && !x->is_pinned && x->last == at && x->bytes == y->bytes && dpt_has_word(in_place, op->op.type))
            return -y->bytes;
    }
    return 0;
}

static double *sweep(dpt_arena *arena, const dpt_replica *r, double *peak_bytes)
{
    buffer *buffers = make_buffers(arena, r);
    find_lifetimes(r, buffers);
    double *changes = DPT_NEW(arena, double, r->ops.count + 2), *live = DPT_NEW(arena, double, r->ops.count), held = 0;
    for (const buffer *b = buffers; b < buffers + r->program->n_values; b++) {
        if (!b->is_pinned && b->owner == b) {
            changes[b->first] += b->bytes;
            changes[b->last + 1] -= b->bytes;
        }
    }
    for (size_t at = 0; at < r->ops.count; at++) {
        held += changes[at];
        live[at] = held + extra_bytes(r, at, buffers);
        *peak_bytes = fmax(*peak_bytes, live[at]);
    }
    return live;
}

/* CPU devices keep one copy of each state that no op but Update or Allgather writes. */
static void count_states(dpt_arena *arena, const dpt_replica *step, double *out_bytes, double *out_shared_bytes)
{
    bool *is_private = DPT_NEW(arena, bool, step->plan->n_states);
    DPT_FOR (op, step->ops) {
        for (size_t i = 0; !dpt_has_word("Update Allgather", op.op.type) && i < op.op.n_outputs; i++) {
            const Dpt__Value *value = dpt_replica_output(step, &op.op, i);
            if (value && value->state >= 0)
                is_private[value->state] = true;
        }
    }
    for (size_t i = 0; i < step->plan->n_states; i++) {
        const Dpt__State *state = step->plan->states[i];
        dpt_shape shape = dpt_plan_shape(state->shape);
        double bytes = state->shape ? (double)dpt_size_bytes((dpt_type)state->type, &shape) : 0;
        *out_bytes += bytes;
        *out_shared_bytes += is_private[i] ? 0 : bytes;
    }
}

dpt_memory dpt_cost_memory(dpt_arena *arena, const dpt_replica *step)
{
    const Dpt__Plan *plan = step->plan;
    dpt_memory memory = {0};
    double shared_bytes = 0;
    count_states(arena, step, &memory.state_bytes, &shared_bytes);
    DPT_FOR (op, step->ops)
        memory.bucket_bytes +=
            op.is_collective && op.info != &dpt_ops[DPT_OP_ALLGATHER] ? dpt_replica_input_bytes(step, &op.op) : 0;
    memory.live_bytes = sweep(arena, step, &memory.working_bytes);
    for (size_t i = 0; i < plan->n_tests; i++) {
        dpt_replica test = dpt_replica_make(arena, plan, plan->tests[i]->batch);
        sweep(arena, &test, &memory.working_bytes);
    }
    memory.device_bytes = memory.state_bytes + memory.bucket_bytes + memory.working_bytes;
    memory.cpu_shard_bytes = plan->devices * (memory.device_bytes - shared_bytes) + shared_bytes;
    return memory;
}
