/* What the axis rules share, and how a gradient op follows its forward op's. */
#include "compiler/ops/rules.h"

static bool leading_axes_agree(const dpt_shape *a, const dpt_shape *b, int last)
{
    return last < a->rank && last < b->rank && memcmp(a->dims, b->dims, (size_t)(last + 1) * sizeof *a->dims) == 0;
}

/* What precedes the batch keeps its product, and the batch lies in the first axis that then holds all of it. Failing
 * that, axis 0 may hold a part, such as pairs of samples, if each device's share is whole rows of it. */
dpt_split dpt_follow_order(const dpt_question *q)
{
    const dpt_value *from = q->from.value, *to = q->to.value;
    const dpt_shape *shape = &to->shape;
    int64_t slabs = dpt_value_slabs(from), batch = q->graph->batch, share = q->graph->share;
    if (q->to.is_read && to->placement == DPT_SPLIT && dpt_value_slabs(to) == slabs)
        return to->split;
    if (!dpt_shape_known(shape) || leading_axes_agree(&from->shape, shape, from->split.axis))
        return from->split;
    bool may_lead = slabs == 1 && (!batch || !shape->rank || shape->dims[0] % batch * share % batch == 0);
    if (may_lead && (!batch || q->graph->runs_in_groups))
        return DPT_LEADS;
    for (int axis = 0; batch && axis < shape->rank && slabs % dpt_shape_span(shape, 0, axis) == 0; axis++) {
        int64_t outer = slabs / dpt_shape_span(shape, 0, axis);
        if (shape->dims[axis] % outer == 0 && shape->dims[axis] / outer % batch == 0)
            return (dpt_split){axis, outer};
    }
    return may_lead ? DPT_LEADS : DPT_IS_MIXED;
}

/* An END that still counts from the last axis is of a value with no shape, and is taken to lie behind the batch. */
dpt_split dpt_follow_before(const dpt_question *q, int64_t end)
{
    dpt_split split = dpt_follow_order(q);
    return end >= 0 && split.axis >= end ? DPT_IS_MIXED : split;
}

dpt_split dpt_follow_before_axis(const dpt_question *q)
{
    return dpt_follow_before(q, dpt_op_int(q->op, "axis"));
}

dpt_split dpt_follow_first_axis(const dpt_question *q)
{
    return dpt_follow_before(q, 1);
}

dpt_split dpt_follow_beside_axis(const dpt_question *q)
{
    return q->from.value->split.axis == dpt_op_int(q->op, "axis") ? DPT_IS_MIXED : q->from.value->split;
}

dpt_port dpt_port_of(const dpt_op *op, bool is_output, size_t index)
{
    dpt_slots slots = is_output ? op->signature->outputs : op->signature->inputs;
    dpt_port port = {dpt_slot_at(slots, index), (is_output ? op->outputs : op->inputs)[index], is_output, !is_output};
    if (!dpt_op_is_gradient(op))
        return port;
    const dpt_signature *forward = &dpt_signatures[op->signature->forward];
    dpt_wire wire = dpt_wire_of(forward, slots, index);
    port.slot = dpt_slot_at(wire.is_output ? forward->outputs : forward->inputs, wire.index);
    port.is_output = wire.is_output;
    const dpt_value *own =
        is_output && !(port.slot->flags & DPT_REPEATS) ? dpt_op_find_input(op, port.slot->name) : NULL;
    if (own) { /* a gradient is split as its value is */
        port.value = own;
        port.is_read = true;
    }
    return port;
}

dpt_split dpt_follow(const dpt_question *q)
{
    dpt_follow_rule *rule = dpt_rules_of(q->op->signature->kind).follow;
    if (!rule || q->to.slot->flags & DPT_WHOLE)
        return DPT_IS_WHOLE;
    return q->to.slot->flags & DPT_SUMMED ? DPT_IS_SUMMED : rule(q);
}
