/* Assumes lowered BatchNorm, with placements.
 * Guarantees, with --sync-bn, that each BatchNorm and its gradient take their sums over the batch from separate ops.
 * Those sums are partial, so they get reduced like any other. Without the flag, it records how the plan differs. */
#include "passes/passes.h"

static dpt_status sync_forward(dpt_graph *graph, dpt_op *op)
{
    dpt_builder builder = dpt_builder_for(graph, op);
    op->inputs[3] = dpt_build(&builder, DPT_OP_CHANNEL_MOMENTS, DPT_IN(op->inputs[0]),
                              dpt_build_name(&builder, op->layer, "_stats"), DPT_NO_ATTRS);
    return builder.status;
}

/* The first of the two ops gives the sums, which are also the gradients of scale and bias, and any masked gradient. */
static dpt_status sync_backward(dpt_graph *graph, dpt_op *op)
{
    dpt_op *sums = dpt_op_copy(graph->arena, op);
    sums->outputs[0] = NULL;
    for (size_t i = 1; i <= 2; i++) {
        if (!sums->outputs[i])
            sums->outputs[i] = dpt_graph_value(
                graph, dpt_arena_format(graph->arena, "%s_%s_grad", op->layer, i == 1 ? "scale" : "bias"));
        op->inputs[6 + i] = sums->outputs[i];
        op->outputs[i] = NULL;
    }
    if (op->outputs[3]) {
        op->inputs[2] = op->outputs[3];
        op->inputs[5] = op->inputs[6] = op->outputs[3] = NULL;
    }
    dpt_graph_append(graph, sums);
    return dpt_op_infer(graph->arena, sums);
}

dpt_status dpt_pass_sync_batch_norm(dpt_model *model)
{
    dpt_graph *step = model->step;
    if (dpt_model_replicas(model) == 1)
        return DPT_OK;
    int64_t count = 0;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        bool by_rows = op->input_count && op->inputs[0] && op->inputs[0]->placement == DPT_SPLIT;
        bool is_forward = by_rows && dpt_op_is(op, DPT_OP_BATCH_NORM) && !op->inputs[3];
        count += is_forward;
        if (model->options.sync_bn && is_forward)
            DPT_TRY(sync_forward(step, op));
        else if (model->options.sync_bn && by_rows && dpt_op_is(op, DPT_OP_BATCH_NORM_GRADIENT) && op->outputs[0] &&
                 !dpt_attr_int(&op->attrs, "frozen", 0))
            DPT_TRY(sync_backward(step, op));
        dpt_graph_append(step, op);
    }
    if (count && !model->options.sync_bn)
        dpt_model_tell(
            model, &model->differences,
            "%s BatchNorm layer%s each device's rows by their own statistics; --sync-bn uses the whole batch's",
            dpt_number_text(count).text, count == 1 ? " normalises" : "s normalise");
    return DPT_OK;
}
