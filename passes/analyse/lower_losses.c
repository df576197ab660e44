/* Assumes that the gradient ops exist.
 * Guarantees that a loss with sample weights, and its gradient, read the weights' total as a value. It is a sum over
 * the batch, so placement reduces it before it divides: a mean of the devices' means would be another number. */
#include "passes/passes.h"

static dpt_status lower(dpt_graph *graph)
{
    dpt_value **totals = DPT_VALUE_TABLE(graph, dpt_value *);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        bool is_loss = dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS) || dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT);
        dpt_value *weights = is_loss ? DPT_INPUT(op, "weights") : NULL,
                  **total = is_loss ? &DPT_INPUT(op, "total") : NULL;
        if (weights && !*total) {
            dpt_builder builder = dpt_builder_for(graph, op);
            if (!totals[weights->id])
                totals[weights->id] = dpt_build(&builder, DPT_OP_SUM_ELEMENTS, DPT_IN(weights),
                                                dpt_build_name(&builder, weights->name, "_total"), DPT_NO_ATTRS);
            DPT_TRY(builder.status);
            *total = totals[weights->id];
        }
        dpt_graph_append(graph, op);
    }
    return DPT_OK;
}

dpt_status dpt_pass_lower_losses(dpt_model *model)
{
    return dpt_model_each_graph(model, lower);
}
