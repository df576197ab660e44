/* Assumes that BatchNorm has taken the Relus that follow it.
 * Guarantees that a Relu that is the only reader of a Conv or an FC is part of it, to be applied with the bias. */
#include "passes/passes.h"

static dpt_status fuse(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_op *layer =
            dpt_op_is(op, DPT_OP_RELU) && DPT_INPUT(op, "x")->uses == 1 ? DPT_INPUT(op, "x")->producer : NULL;
        if ((dpt_op_is(layer, DPT_OP_CONV) || dpt_op_is(layer, DPT_OP_FC)) && !DPT_OUTPUT(op, "y")->state) {
            dpt_attr_set(graph->arena, &layer->attrs, DPT_INT("relu", 1));
            DPT_OUTPUT(layer, "y") = DPT_OUTPUT(op, "y");
            DPT_OUTPUT(layer, "y")->producer = layer;
        } else {
            dpt_graph_append(graph, op);
        }
    }
    return DPT_OK;
}

dpt_status dpt_pass_fuse_relu(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
