/* Assumes that states have their kinds, so that constants are known.
 * Guarantees that each of Caffe2's usual updates, with any weight decay before it, is one Update: a single pass over
 * the weights, which devices that share memory divide between them. */
#include "passes/passes.h"

static const struct pattern {
    dpt_op_kind kind;
    const char *rule;
    float direction; /* these ops add the rate times the step, or subtract it */
} patterns[] = {
    {DPT_OP_WEIGHTED_SUM, "plain", -1},
    {DPT_OP_MOMENTUM_SGD_UPDATE, "sgd", 1},
    {DPT_OP_ADAGRAD, "adagrad", -1},
    {DPT_OP_ADAM, "adam", -1},
};

/* The terms of x + factor * y. */
typedef struct {
    dpt_value *x, *y, *factor;
} scaled_sum;

/* All NULL if OP is no such sum. */
static scaled_sum read_scaled_sum(const dpt_op *op)
{
    float one;
    if (!dpt_op_is(op, DPT_OP_WEIGHTED_SUM) || dpt_op_input_count(op, "weight") != 2 ||
        !dpt_model_constant(DPT_INPUT(op, "weight"), &one) || one != 1)
        return (scaled_sum){0};
    return (scaled_sum){DPT_INPUT(op, "x"), DPT_NTH_INPUT(op, "x", 1), DPT_NTH_INPUT(op, "weight", 1)};
}

/* An Update with OP's operands, in no graph yet. Caffe2's optimisers have the same names for them. */
static dpt_op *as_update(dpt_arena *arena, const dpt_op *op)
{
    dpt_op *update = dpt_op_create(arena, DPT_OP_UPDATE, 0, 0);
    DPT_FOR (slot, update->signature->inputs)
        update->inputs[slot_at] = dpt_op_find_input(op, slot.name);
    DPT_FOR (slot, update->signature->outputs)
        update->outputs[slot_at] = dpt_op_find_output(op, slot.name);
    scaled_sum step = read_scaled_sum(op);
    if (step.x) {
        DPT_INPUT(update, "w") = step.x;
        DPT_INPUT(update, "gradient") = step.y;
        DPT_INPUT(update, "rate") = step.factor;
        DPT_OUTPUT(update, "new_w") = DPT_OUTPUT(op, "y");
    }
    return update;
}

/* Whether UPDATE renews its states in place, and OP gives nothing else that is used. */
static bool can_replace(const dpt_op *op, const dpt_op *update)
{
    const dpt_value *step = dpt_op_find_output(op, "new_gradient");
    for (size_t i = 0; i < update->output_count; i++) {
        const dpt_value *start = *dpt_op_overwritten(update, i), *end = update->outputs[i];
        if (start && (!start->state || start->producer || end->state != start->state || !dpt_shape_known(&end->shape)))
            return false;
    }
    return DPT_INPUT(update, "w") && !(step && step->uses);
}

static dpt_attrs attrs_of(dpt_arena *arena, const struct pattern *p, const dpt_op *op)
{
    dpt_attrs attrs = {0};
    dpt_attr_set(arena, &attrs,
                 DPT_TEXT("rule", dpt_op_takes(op, "nesterov") && dpt_op_int(op, "nesterov") ? "nesterov" : p->rule));
    if (p->direction != 1)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("lr_mult", p->direction));
    if (p->kind == DPT_OP_MOMENTUM_SGD_UPDATE)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum", dpt_op_float(op, "momentum")));
    if (p->kind == DPT_OP_ADAGRAD)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum2", dpt_op_float(op, "decay")));
    if (p->kind == DPT_OP_ADAM) {
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum", dpt_op_float(op, "beta1")));
        dpt_attr_set(arena, &attrs, DPT_NUMBER("momentum2", dpt_op_float(op, "beta2")));
        dpt_attr_set(arena, &attrs, DPT_INT("offset", 1));
    }
    if (p->kind == DPT_OP_ADAGRAD || p->kind == DPT_OP_ADAM)
        dpt_attr_set(arena, &attrs, DPT_NUMBER("epsilon", dpt_op_float(op, "epsilon")));
    return attrs;
}

static bool fuse(dpt_graph *graph, const struct pattern *p, const dpt_op *op)
{
    dpt_op *update = dpt_op_is(op, p->kind) ? as_update(graph->arena, op) : NULL;
    if (!update || !can_replace(op, update))
        return false;
    dpt_attrs attrs = attrs_of(graph->arena, p, op);
    dpt_value *w = DPT_INPUT(update, "w"), *gradient = DPT_INPUT(update, "gradient");
    scaled_sum decayed = read_scaled_sum(gradient->producer);
    float decay;
    if (gradient->uses == 1 && decayed.x && decayed.y == w && !decayed.x->state &&
        dpt_model_constant(decayed.factor, &decay)) {
        dpt_attr_set(graph->arena, &attrs, DPT_NUMBER("decay", decay));
        DPT_INPUT(update, "gradient") = decayed.x;
    }
    dpt_builder builder = {graph, w->name, op->origin};
    dpt_build_onto(&builder, DPT_OP_UPDATE, (dpt_values){update->inputs, update->input_count},
                   (dpt_values){update->outputs, update->output_count}, attrs);
    return true;
}

dpt_status dpt_pass_fuse_update(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_graph_count_uses(step);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        size_t p = 0;
        while (p < DPT_COUNT(patterns) && !fuse(step, &patterns[p], op))
            p++;
        if (p == DPT_COUNT(patterns))
            dpt_graph_append(step, op);
    }
    dpt_graph_prune(step);
    return DPT_OK;
}
