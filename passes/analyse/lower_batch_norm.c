/* Assumes that the modes are set and the gradient ops exist.
 * Guarantees that no SpatialBN is left. BatchNorm normalises and gives the batch's moments, and RunningMoments folds
 * those into the state, at the end of the step. The moments can so be reduced with the gradients, and all state stays
 * the same on every device. */
#include "passes/passes.h"

static void add_running_moments(dpt_graph *graph, const dpt_op *op, dpt_value *moments)
{
    dpt_builder builder = dpt_builder_for(graph, op);
    float keep = dpt_attr_float(&op->attrs, "momentum", 0.9F);
    dpt_value *running[3];
    for (size_t i = 0; i < 3; i++) {
        dpt_value *start = op->inputs[dpt_running_slots[i].input], *end = op->outputs[dpt_running_slots[i].output];
        running[i] = end || !start ? end : dpt_graph_value_like(graph, start);
    }
    dpt_build_onto(&builder, DPT_OP_RUNNING_MOMENTS, DPT_IN(op->inputs[3], op->inputs[4], op->inputs[5], moments),
                   (dpt_values){running, 3},
                   DPT_ATTRS(DPT_NUMBER("keep", keep), DPT_NUMBER("gain", op->inputs[5] ? 1 : 1 - keep)));
}

static dpt_status lower_forward(dpt_graph *graph, const dpt_op *op, dpt_op_list *deferred)
{
    dpt_builder builder = dpt_builder_for(graph, op);
    bool is_test = dpt_attr_int(&op->attrs, "is_test", 0), cannot_wait = false;
    dpt_value *stats = NULL, *moments = NULL;
    for (size_t i = 0; i < 3; i++) {
        dpt_value *end = op->outputs[dpt_running_slots[i].output];
        const dpt_value *start = op->inputs[dpt_running_slots[i].input];
        if (end && !start)
            return DPT_AT(
                dpt_error("it writes '%s' as a running statistic that it does not read; remove that output", end->name),
                "%s", op->origin);
        cannot_wait |= end && (end->last_reader || !end->state); /* it is read, or overwritten */
        for (size_t saved = 3; saved <= 4; saved++)
            if (start && start->state && op->outputs[saved] && op->outputs[saved]->state == start->state)
                return DPT_AT(
                    dpt_error("it writes both a running and a saved statistic to '%s'; give each its own blob",
                              start->name),
                    "%s", op->origin);
        if (end && is_test)
            end->replacement = op->inputs[dpt_running_slots[i].input];
    }
    if (is_test)
        stats = dpt_build(&builder, DPT_OP_STORED_MOMENTS, DPT_IN(op->inputs[3], op->inputs[4], op->inputs[5]),
                          dpt_build_name(&builder, op->layer, "_stats"), DPT_NO_ATTRS);
    else
        moments = dpt_graph_value(graph, dpt_build_name(&builder, op->layer, "_moments"));
    dpt_op *norm =
        dpt_build_onto(&builder, DPT_OP_BATCH_NORM, DPT_IN(op->inputs[0], op->inputs[1], op->inputs[2], stats),
                       DPT_IN(op->outputs[0], op->outputs[3], op->outputs[4], moments),
                       DPT_ATTRS(DPT_NUMBER("epsilon", dpt_attr_float(&op->attrs, "epsilon", 1e-5F))));
    DPT_TRY(builder.status);
    if (moments)
        add_running_moments(graph, op, moments);
    if (moments && !cannot_wait)
        DPT_PUSH(graph->arena, *deferred, graph->ops.items[--graph->ops.count]);
    return dpt_op_infer(graph->arena, norm);
}

static dpt_status lower(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    dpt_op_list ops = dpt_graph_take_ops(graph), deferred = {0};
    DPT_FOR (op, ops) {
        if (dpt_op_is(op, DPT_OP_SPATIAL_BN)) {
            DPT_TRY(lower_forward(graph, op, &deferred));
        } else if (dpt_op_is(op, DPT_OP_SPATIAL_BN_GRADIENT)) {
            dpt_builder builder = dpt_builder_for(graph, op);
            dpt_build_onto(&builder, DPT_OP_BATCH_NORM_GRADIENT, (dpt_values){op->inputs, op->input_count},
                           (dpt_values){op->outputs, op->output_count},
                           dpt_attr_int(&op->attrs, "is_test", 0) ? DPT_ATTRS(DPT_INT("frozen", 1)) : DPT_NO_ATTRS);
        } else {
            dpt_graph_append(graph, op);
        }
    }
    DPT_FOR (op, deferred)
        dpt_graph_append(graph, op);
    dpt_graph_resolve(graph);
    return DPT_OK;
}

dpt_status dpt_pass_lower_batch_norm(dpt_model *model)
{
    return dpt_model_each_graph(model, lower);
}
