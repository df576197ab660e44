/* Neighbouring updates of weights, or of running moments, as one launch. The shared kernel prepares each op; its launch
 * is then taken off the routine, and joins the batch before it if it may run at the same time as those. */
#include "runtime/cuda/batches.h"
#include "runtime/cuda/kernels.h"
#include "runtime/load/lowering.h"

enum { WRITTEN = 3 }; /* the first operands, in both formulas */

typedef struct {
    const dpt_launch *members[DPT_BATCH_MEMBERS];
    uint32_t count;
} batch;

static size_t own_operands(const dpt_launch *l)
{
    return l->formula == DPT_F_update ? DPT_OWN_OF_UPDATE : DPT_OWN_OF_MOMENTS;
}

static update_settings settings_of(const dpt_launch *l)
{
    update_settings s;
    memcpy(&s, l->args.own, sizeof s);
    return s;
}

static dpt_status run_batch(void *state, dpt_device *device)
{
    const batch *b = state;
    const dpt_launch *first = b->members[0];
    bool updates = first->formula == DPT_F_update;
    dpt_batch job = {.update = settings_of(first), .scale = first->args.scale, .count = b->count}, *address = &job;
    dpt_args args = DPT_WITH((dpt_args){0}, address);
    for (size_t k = own_operands(first); k < DPT_MAX_OPERANDS; k++)
        job.common[k - own_operands(first)] = dpt_data(first->operands[k]);
    for (uint32_t i = 0, blocks = 0; i < b->count; i++) {
        const dpt_launch *l = b->members[i];
        dpt_batch_member *member = &job.members[i];
        for (size_t k = 0; k < own_operands(l); k++)
            member->p[k] = dpt_data(l->operands[k]);
        member->count = (uint32_t)l->args.columns;
        member->end_block = blocks += (member->count + DPT_BATCH_BLOCK - 1) / DPT_BATCH_BLOCK;
        member->alpha = updates ? settings_of(l).lr_mult : l->args.alpha;
        member->beta = updates ? settings_of(l).decay : l->args.beta;
        args.traffic.moved_bytes += l->args.traffic.moved_bytes;
    }
    const dpt_compute_calls *compute = &device->shard->backend->compute;
    if (updates && is_corrected(&job.update)) {
        dpt_args once = DPT_WITH((dpt_args){.traffic = {sizeof(int64_t) + sizeof(update_correction)}}, address);
        job.correction = (update_correction *)dpt_replica_of(device)->compute.partial_sums;
        DPT_TRY(compute->launch(device, (dpt_formula)DPT_F_batch_correction, &once));
    }
    return compute->launch(device, (dpt_formula)(updates ? DPT_F_batch_updates : DPT_F_batch_moments), &args);
}

static bool is_same(const dpt_tensor *x, const dpt_tensor *y)
{
    return x && y ? x->buffer == y->buffer && x->offset_bytes == y->offset_bytes : x == y;
}

static bool overlaps(const dpt_tensor *x, const dpt_tensor *y)
{
    return x && y && x->buffer == y->buffer && x->offset_bytes < y->offset_bytes + dpt_size_bytes(y->type, &y->shape) &&
           y->offset_bytes < x->offset_bytes + dpt_size_bytes(x->type, &x->shape);
}

static bool disturbs(const dpt_launch *writer, const dpt_launch *other)
{
    for (size_t i = 0; i < WRITTEN; i++)
        for (size_t k = 0; k < DPT_MAX_OPERANDS; k++)
            if (overlaps(writer->operands[i], other->operands[k]))
                return true;
    return false;
}

/* In all that a batch has only once. */
static bool agree(const dpt_launch *x, const dpt_launch *y)
{
    update_settings s = settings_of(x), t = settings_of(y);
    bool agrees = x->formula == y->formula && x->args.scale == y->args.scale && s.rule == t.rule && s.l1 == t.l1 &&
                  s.momentum == t.momentum && s.momentum2 == t.momentum2 && s.epsilon == t.epsilon &&
                  s.offset == t.offset;
    for (size_t k = own_operands(x); k < DPT_MAX_OPERANDS; k++)
        agrees &= is_same(x->operands[k], y->operands[k]);
    return agrees;
}

/* A result that is new since TASK might be placed over what that reads. An observer looks at one op at a time. */
static bool may_join(const dpt_node *node, const dpt_task *task, const dpt_launch *l)
{
    const batch *b = task->state;
    if (task->run != run_batch || task->op->role != node->op->role || node->device->shard->options.is_observed)
        return false;
    bool may = b->count < DPT_BATCH_MEMBERS && agree(b->members[0], l);
    for (size_t i = 0; i < WRITTEN; i++) {
        const dpt_buffer *buffer = l->operands[i] ? l->operands[i]->buffer : NULL;
        may &= !buffer || buffer->is_pinned || buffer->first < (size_t)task->op_index;
    }
    for (uint32_t i = 0; may && i < b->count; i++)
        may = !disturbs(b->members[i], l) && !disturbs(l, b->members[i]);
    return may;
}

void dpt_cuda_batch(dpt_node *node)
{
    dpt_routine *routine = node->lowering->routine;
    size_t before = routine->tasks.count;
    dpt_cuda_prepare_shared(node);
    if (node->status || routine->tasks.count == before)
        return;
    dpt_task *last = &routine->tasks.items[routine->tasks.count - 1];
    const dpt_launch *l = last->state;
    if ((l->formula != DPT_F_update && l->formula != DPT_F_running_moments) || l->args.columns > INT32_MAX)
        return;
    if (routine->tasks.count > 1 && may_join(node, last - 1, l)) {
        routine->tasks.count--;
        last--;
    } else {
        last->run = run_batch;
        last->state = DPT_NEW(node->arena, batch, 1);
    }
    batch *b = last->state;
    b->members[b->count++] = l;
}
