/* Assumes that states have their kinds, so that constants are known.
 * Guarantees that each of Caffe2's usual updates, with any weight decay before it, is one Update: a single pass over
 * the weights, which devices that share memory divide between them. */
#include "passes/passes.h"

/* Where a Caffe2 optimiser has Update's operands; -1 if it does not. */
static const struct pattern {
    dpt_op_kind kind;
    const char *rule;
    int kept_in[3], kept_out[3], gradient, rate, counter;
    float direction; /* these ops add the rate times the step, or subtract it */
} patterns[] = {
    {DPT_OP_WEIGHTED_SUM, "plain", {0, -1, -1}, {0, -1, -1}, 2, 3, -1, -1},
    {DPT_OP_MOMENTUM_SGD_UPDATE, "sgd", {3, 1, -1}, {2, 1, -1}, 0, 2, -1, 1},
    {DPT_OP_ADAGRAD, "adagrad", {0, 1, -1}, {0, 1, -1}, 2, 3, -1, -1},
    {DPT_OP_ADAM, "adam", {0, 1, 2}, {0, 1, 2}, 3, 4, 5, -1},
};

/* Whether OP is X + factor * Y. */
static bool adds_scaled(const dpt_op *op)
{
    float one;
    return dpt_op_is(op, DPT_OP_WEIGHTED_SUM) && op->input_count == 4 && dpt_model_constant(op->inputs[1], &one) &&
           one == 1;
}

static bool fits(const struct pattern *p, const dpt_op *op)
{
    if (!dpt_op_is(op, p->kind) || (p->kind == DPT_OP_WEIGHTED_SUM && !adds_scaled(op)) ||
        (p->kind == DPT_OP_MOMENTUM_SGD_UPDATE && op->outputs[0]->uses))
        return false;
    for (size_t i = 0; i < 3 && p->kept_in[i] >= 0; i++) {
        const dpt_value *start = op->inputs[p->kept_in[i]], *end = op->outputs[p->kept_out[i]];
        if (!start->state || start->producer || end->state != start->state || !dpt_shape_known(&end->shape))
            return false;
    }
    return true;
}

static dpt_attrs attrs_of(dpt_arena *arena, const struct pattern *p, const dpt_op *op)
{
    const dpt_attrs *own = &op->attrs;
    dpt_attrs attrs = {0};
    dpt_attr_set(arena, &attrs, DPT_TEXT("rule", dpt_attr_int(own, "nesterov", 0) ? "nesterov" : p->rule));
    if (p->direction != 1)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("lr_mult", p->direction));
    if (p->kind == DPT_OP_MOMENTUM_SGD_UPDATE)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum", dpt_attr_float(own, "momentum", 0)));
    if (p->kind == DPT_OP_ADAGRAD)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum2", dpt_attr_float(own, "decay", 1)));
    if (p->kind == DPT_OP_ADAM) {
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum", dpt_attr_float(own, "beta1", 0.9F)));
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum2", dpt_attr_float(own, "beta2", 0.999F)));
        dpt_attr_set(arena, &attrs, DPT_INT("offset", 1));
    }
    if (p->kind == DPT_OP_ADAGRAD || p->kind == DPT_OP_ADAM)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("epsilon", dpt_attr_float(own, "epsilon", 1e-5F)));
    return attrs;
}

static void fuse(dpt_graph *graph, const struct pattern *p, const dpt_op *op)
{
    dpt_value *in[3] = {0}, *out[3] = {0}, *gradient = op->inputs[p->gradient];
    for (size_t i = 0; i < 3 && p->kept_in[i] >= 0; i++) {
        in[i] = op->inputs[p->kept_in[i]];
        out[i] = op->outputs[p->kept_out[i]];
    }
    dpt_attrs attrs = attrs_of(graph->arena, p, op);
    const dpt_op *before = gradient->producer;
    float decay;
    if (gradient->uses == 1 && adds_scaled(before) && before->inputs[2] == in[0] && !before->inputs[0]->state &&
        dpt_model_constant(before->inputs[3], &decay)) {
        dpt_attr_set(graph->arena, &attrs, DPT_NUMBER("decay", decay));
        gradient = before->inputs[0];
    }
    dpt_builder builder = {graph, op->inputs[p->kept_in[0]]->name, op->origin};
    dpt_build_onto(
        &builder, DPT_OP_UPDATE,
        DPT_IN(in[0], in[1], in[2], gradient, op->inputs[p->rate], p->counter < 0 ? NULL : op->inputs[p->counter]),
        (dpt_values){out, 3}, attrs);
}

dpt_status dpt_pass_fuse_update(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_graph_count_uses(step);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        size_t p = 0;
        while (p < DPT_COUNT(patterns) && !fits(&patterns[p], op))
            p++;
        if (p < DPT_COUNT(patterns))
            fuse(step, &patterns[p], op);
        else
            dpt_graph_append(step, op);
    }
    dpt_graph_prune(step);
    return DPT_OK;
}
