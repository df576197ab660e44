/* Assumes that the modes are set and the gradient ops exist.
 * Guarantees that no SpatialBN is left. BatchNorm normalises and gives the batch's moments, and RunningMoments folds
 * those into the state, at the end of the step. The moments can so be reduced with the gradients, and all state stays
 * the same on every device. */
#include "compiler/ops/rules.h"
#include "passes/passes.h"

static void add_running_moments(dpt_graph *graph, const dpt_op *op, dpt_value *moments)
{
    dpt_builder builder = dpt_builder_for(graph, op);
    float keep = dpt_op_float(op, "momentum");
    dpt_value *mean = DPT_INPUT(op, "mean"), *var = DPT_INPUT(op, "var"), *count = DPT_INPUT(op, "count");
    dpt_op *running =
        dpt_build_onto(&builder, DPT_OP_RUNNING_MOMENTS, DPT_IN(mean, var, count, moments),
                       DPT_IN(DPT_OUTPUT(op, "new_mean"), DPT_OUTPUT(op, "new_var"), DPT_OUTPUT(op, "new_count")),
                       DPT_ATTRS(DPT_NUMBER("keep", keep), DPT_NUMBER("gain", count ? 1 : 1 - keep)));
    for (size_t i = 0; i < running->output_count; i++) {
        const dpt_value *start = *dpt_op_overwritten(running, i);
        if (start && !running->outputs[i]) {
            running->outputs[i] = dpt_graph_value_like(graph, start);
            running->outputs[i]->producer = running;
        }
    }
}

static bool saves_over(const dpt_op *op, const dpt_state *state)
{
    const dpt_value *mean = DPT_OUTPUT(op, "saved_mean"), *inv_std = DPT_OUTPUT(op, "saved_inv_std");
    return state && ((mean && mean->state == state) || (inv_std && inv_std->state == state));
}

static dpt_status lower_forward(dpt_graph *graph, const dpt_op *op, dpt_op_list *deferred)
{
    dpt_builder builder = dpt_builder_for(graph, op);
    bool is_test = dpt_op_int(op, "is_test"), cannot_wait = false;
    dpt_value *stats = NULL, *moments = NULL;
    for (size_t i = 0; i < op->output_count; i++) {
        if (!dpt_op_overwritten(op, i))
            continue;
        dpt_value *start = *dpt_op_overwritten(op, i), *end = op->outputs[i];
        if (end && !start)
            return DPT_AT(
                dpt_error("it writes '%s' as a running statistic that it does not read; remove that output", end->name),
                "%s", op->origin);
        cannot_wait |= end && (end->last_reader || !end->state); /* it is read, or overwritten */
        if (start && saves_over(op, start->state))
            return DPT_AT(dpt_error("it writes both a running and a saved statistic to '%s'; give each its own blob",
                                    start->name),
                          "%s", op->origin);
        if (end && is_test)
            end->replacement = start;
    }
    if (is_test)
        stats = dpt_build(&builder, DPT_OP_STORED_MOMENTS,
                          DPT_IN(DPT_INPUT(op, "mean"), DPT_INPUT(op, "var"), DPT_INPUT(op, "count")),
                          dpt_build_name(&builder, op->layer, "_stats"), DPT_NO_ATTRS);
    else
        moments = dpt_graph_value(graph, dpt_build_name(&builder, op->layer, "_moments"));
    dpt_op *norm = dpt_build_onto(
        &builder, DPT_OP_BATCH_NORM, DPT_IN(DPT_INPUT(op, "x"), DPT_INPUT(op, "scale"), DPT_INPUT(op, "bias"), stats),
        DPT_IN(DPT_OUTPUT(op, "y"), DPT_OUTPUT(op, "saved_mean"), DPT_OUTPUT(op, "saved_inv_std"), moments),
        DPT_ATTRS(DPT_NUMBER("epsilon", dpt_op_float(op, "epsilon"))));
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
                           dpt_op_int(op, "is_test") ? DPT_ATTRS(DPT_INT("frozen", 1)) : DPT_NO_ATTRS);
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
