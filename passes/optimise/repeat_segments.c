/* Assumes placements, roles and numbered streams, so that a Dropout repeats by itself.
 * Guarantees, under --recompute or --memory-limit, that the forward pass is cut into segments where little crosses,
 * that only what crosses and the last segment's values are kept, and that the backward pass works the rest out again
 * when it first needs them. The longer the segments, the less is repeated, so they are the longest that save what was
 * asked. */
#include "passes/passes.h"

#include <math.h>

/* A view counts as the value whose memory it has, its `owner`. */
typedef struct {
    const dpt_value *owner;
    size_t written, last_read; /* among the forward ops */
    bool is_kept, may_go;
    dpt_value *again;
} fact;

typedef struct {
    dpt_graph *step;
    size_t op_count, value_count; /* the ops before the first gradient op, and the values at the start */
    fact *facts;
    double *kept, *crossing; /* by op: bytes that it writes for the backward pass, and that are in use just before it */
    size_t *segment_ends;    /* by op: the first op of the next segment */
} planner;

static bool reads_data(const dpt_op *op, size_t index)
{
    return op->inputs[index] && !dpt_op_reads_shape(op, index);
}

/* A BatchNorm is repeated from its saved statistics. IS_MOVING marks the states that may change meanwhile. */
static bool can_repeat(const dpt_op *op, const bool *is_moving)
{
    bool is_norm = dpt_op_is(op, DPT_OP_BATCH_NORM);
    for (size_t i = 0; i < op->input_count; i++)
        if (reads_data(op, i) && op->inputs[i]->state && is_moving[op->inputs[i]->state->index])
            return false;
    for (size_t i = 0; i < (is_norm ? 1 : op->output_count); i++)
        if (op->outputs[i] && op->outputs[i]->type != DPT_HANDLE &&
            (op->outputs[i]->placement != DPT_SPLIT || !dpt_shape_known(&op->outputs[i]->shape)))
            return false;
    return op->role == DPT_FORWARD && !dpt_op_writes_state(op) &&
           (!is_norm || (DPT_OUTPUT(op, "saved_mean") && DPT_OUTPUT(op, "saved_inv_std")));
}

static bool *find_moving_states(dpt_model *model)
{
    bool *is_moving = DPT_NEW(&model->arena, bool, model->states.count), is_before_a_gradient = false;
    for (size_t at = model->step->ops.count; at-- > 0;) {
        const dpt_op *op = model->step->ops.items[at];
        is_before_a_gradient |= op->role == DPT_GRADIENT;
        for (size_t i = 0; is_before_a_gradient && i < op->output_count; i++)
            if (op->outputs[i] && op->outputs[i]->state)
                is_moving[op->outputs[i]->state->index] = true;
    }
    return is_moving;
}

static void find_facts(planner *p, const bool *is_moving)
{
    DPT_FOR (value, p->step->values)
        p->facts[value->id].owner = value;
    DPT_FOR (op, p->step->ops) {
        for (size_t i = 0; i < op->input_count; i++) {
            fact *owner = reads_data(op, i) ? &p->facts[p->facts[op->inputs[i]->id].owner->id] : NULL;
            if (owner && op_at < p->op_count)
                owner->last_read = op_at;
            else if (owner)
                owner->is_kept = true;
            if (owner && op_at >= p->op_count && op->role != DPT_GRADIENT)
                owner->may_go = false;
        }
        for (size_t i = 0; op_at < p->op_count && i < op->output_count; i++) {
            const dpt_value *y = op->outputs[i];
            const char *viewed = dpt_slot_at(op->signature->outputs, i)->view_of;
            if (!y)
                continue;
            p->facts[y->id] = (fact){y, op_at, op_at, false, y->placement == DPT_SPLIT && can_repeat(op, is_moving)};
            if (viewed && p->facts[y->id].may_go)
                p->facts[y->id].owner = p->facts[DPT_INPUT(op, viewed)->id].owner;
        }
    }
}

static void count_bytes(planner *p, double share)
{
    DPT_FOR (value, p->step->values) {
        const fact *f = &p->facts[value->id];
        double bytes = f->may_go && f->owner == value ? share * (double)dpt_size_bytes(value->type, &value->shape) : 0;
        p->kept[f->written] += f->is_kept ? bytes : 0;
        p->crossing[f->written + 1] += bytes;
        p->crossing[f->last_read + 1] -= bytes;
    }
    for (size_t at = 1; at < p->op_count; at++)
        p->crossing[at] += p->crossing[at - 1];
}

/* From the end, into segments that keep at most MOST bytes, and if they can at least half of that. Gives the peak. */
static double cut(planner *p, double most)
{
    double peak = 0;
    for (size_t end = p->op_count; end;) {
        size_t best = end - 1;
        double bytes = p->kept[best], best_bytes = bytes;
        for (size_t at = best; at-- > 0 && (bytes += p->kept[at]) <= most;) {
            if (best_bytes < most / 2 || p->crossing[at] <= p->crossing[best]) {
                best = at;
                best_bytes = bytes;
            }
        }
        for (size_t at = best; at < end; at++)
            p->segment_ends[at] = end;
        peak = fmax(peak, best_bytes) + p->crossing[best];
        end = best;
    }
    return peak;
}

static void choose_cuts(planner *p, double saving)
{
    enum { TRIES = 64 };
    const double shrink = 0.93;
    double all = cut(p, INFINITY), best = all, least = all, most = all;
    for (int try = 0; try < TRIES && least > all - saving; try++) {
        double peak = cut(p, most *= shrink);
        best = peak < least ? most : best;
        least = fmin(least, peak);
    }
    cut(p, best < all ? best : INFINITY);
}

static bool goes(const planner *p, const dpt_value *value)
{
    if ((size_t)value->id >= p->value_count)
        return false;
    const fact *own = &p->facts[value->id], *owner = &p->facts[own->owner->id];
    size_t end = p->segment_ends[owner->written];
    return own->may_go && owner->may_go && end < p->op_count && owner->last_read < end;
}

/* Adds a copy of the forward op OP, whose inputs are all there again. */
static void repeat(planner *p, const dpt_op *op)
{
    dpt_op *copy = dpt_op_copy(p->step->arena, op);
    if (dpt_op_is(op, DPT_OP_BATCH_NORM)) {
        copy = dpt_op_create(p->step->arena, DPT_OP_BATCH_NORM_AGAIN, 0, 0);
        DPT_FOR (slot, copy->signature->inputs) {
            dpt_value *input = dpt_op_find_input(op, slot.name);
            copy->inputs[slot_at] = input ? input : dpt_op_find_output(op, slot.name);
        }
        DPT_OUTPUT(copy, "y") = DPT_OUTPUT(op, "y");
        dpt_attr_set(p->step->arena, &copy->attrs, DPT_INT("relu", dpt_op_int(op, "relu")));
        if (dpt_op_int(op, "hard_swish"))
            dpt_attr_set(p->step->arena, &copy->attrs, DPT_INT("hard_swish", 1));
        copy->layer = op->layer;
        copy->origin = op->origin;
    }
    copy->role = DPT_GRADIENT;
    for (size_t i = 0; i < copy->input_count; i++)
        if (reads_data(copy, i) && goes(p, copy->inputs[i]))
            copy->inputs[i] = p->facts[copy->inputs[i]->id].again;
    for (size_t i = 0; i < copy->output_count; i++)
        if (copy->outputs[i])
            copy->outputs[i] = p->facts[op->outputs[i]->id].again = dpt_graph_value_like(p->step, op->outputs[i]);
    dpt_graph_append(p->step, copy);
}

/* Repeats, in their first order, the ops that OP's inputs come from. */
static void bring_back(planner *p, const dpt_op_list *ops, dpt_op *op, bool *is_wanted)
{
    size_t first = p->op_count, end = 0;
    for (size_t at = p->op_count + 1; at-- > first;) {
        const dpt_op *reader = at == p->op_count ? op : is_wanted[at] ? ops->items[at] : NULL;
        for (size_t i = 0; reader && i < reader->input_count; i++) {
            if (!reads_data(reader, i) || !goes(p, reader->inputs[i]) || p->facts[reader->inputs[i]->id].again)
                continue;
            size_t writer = p->facts[reader->inputs[i]->id].written;
            is_wanted[writer] = true;
            first = writer < first ? writer : first;
            end = writer >= end ? writer + 1 : end;
        }
        at = at > end ? end : at;
    }
    for (size_t at = first; at < end; at++) {
        if (is_wanted[at])
            repeat(p, ops->items[at]);
        is_wanted[at] = false;
    }
    for (size_t i = 0; i < op->input_count; i++)
        if (reads_data(op, i) && goes(p, op->inputs[i]))
            op->inputs[i] = p->facts[op->inputs[i]->id].again;
}

dpt_status dpt_pass_repeat_segments(dpt_model *model)
{
    dpt_graph *step = model->step;
    double saving = model->options.recompute ? INFINITY : model->options.bytes_to_save;
    planner p = {step, 0, step->values.count};
    while (p.op_count < step->ops.count && step->ops.items[p.op_count]->role != DPT_GRADIENT)
        p.op_count++;
    if (saving <= 0)
        return DPT_OK;
    p.facts = DPT_VALUE_TABLE(step, fact);
    p.kept = DPT_NEW(step->arena, double, p.op_count + 1);
    p.crossing = DPT_NEW(step->arena, double, p.op_count + 2);
    p.segment_ends = DPT_NEW(step->arena, size_t, p.op_count + 1);
    find_facts(&p, find_moving_states(model));
    count_bytes(&p, step->batch ? (double)model->rows / (double)step->batch : 1);
    choose_cuts(&p, saving);
    bool *is_wanted = DPT_NEW(step->arena, bool, p.op_count + 1);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        if (op->role == DPT_GRADIENT)
            bring_back(&p, &ops, op, is_wanted);
        dpt_graph_append(step, op);
    }
    size_t repeated = step->ops.count - ops.count;
    if (repeated)
        dpt_model_tell(model, &model->notes, "the backward pass repeats %zu of the %zu forward ops, to save memory",
                       repeated, p.op_count);
    else if (model->options.recompute)
        dpt_model_tell(model, &model->notes, "--recompute does nothing, as repeating ops would save no memory");
    dpt_graph_prune(step);
    return DPT_OK;
}
