/* Assumes a graph with shapes.
 * Guarantees that a Softmax, a LabelCrossEntropy and a mean or sum of that are one SoftmaxWithLoss, and that their
 * three gradient ops are one too. That saves two passes over the scores, and the division by a probability. */
#include "passes/passes.h"

static bool is_reduction(const dpt_op *op, dpt_op_kind mean, dpt_op_kind sum, dpt_attrs *out_attrs, dpt_arena *arena)
{
    if (!dpt_op_is(op, mean) && !dpt_op_is(op, sum))
        return false;
    dpt_attr_set(arena, out_attrs, DPT_INT("average", dpt_attr_int(&op->attrs, "average", dpt_op_is(op, mean))));
    return true;
}

/* Whether LabelCrossEntropy's classes, all that follows the first axis, are those of OP. */
static bool is_over_rows(const dpt_op *op)
{
    return op->inputs[0]->shape.rank == 2 && dpt_attr_int(&op->attrs, "axis", 1) == 1;
}

/* The fused op stands where the Softmax did, as others may read the probabilities, so the label must be an input. */
static void fuse_forward(dpt_graph *graph, dpt_op *reduction)
{
    dpt_attrs attrs = {0};
    if (!is_reduction(reduction, DPT_OP_AVERAGED_LOSS, DPT_OP_SUM_ELEMENTS, &attrs, graph->arena))
        return;
    const dpt_op *entropy = reduction->inputs[0]->producer;
    dpt_op *softmax = dpt_op_is(entropy, DPT_OP_LABEL_CROSS_ENTROPY) ? entropy->inputs[0]->producer : NULL;
    if (!dpt_op_is(softmax, DPT_OP_SOFTMAX) || !is_over_rows(softmax) || !entropy->inputs[1]->input ||
        reduction->outputs[0]->state)
        return;
    dpt_op *fused = dpt_op_create(graph->arena, DPT_OP_SOFTMAX_WITH_LOSS, 0, 0);
    fused->inputs[0] = softmax->inputs[0];
    fused->inputs[1] = entropy->inputs[1];
    fused->outputs[0] = softmax->outputs[0];
    fused->outputs[1] = reduction->outputs[0]->replacement = dpt_graph_value_like(graph, reduction->outputs[0]);
    fused->outputs[1]->producer = softmax;
    fused->layer = softmax->layer;
    fused->origin = entropy->origin; /* a label out of range is that op's error */
    fused->attrs = attrs;
    *softmax = *fused;
}

static bool fuse_backward(dpt_graph *graph, const dpt_op *op)
{
    const dpt_op *entropy = dpt_op_is(op, DPT_OP_SOFTMAX_GRADIENT) ? op->inputs[1]->producer : NULL;
    dpt_attrs attrs = {0};
    if (!dpt_op_is(entropy, DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT) || entropy->inputs[0] != op->inputs[0] ||
        !is_over_rows(op) ||
        !is_reduction(entropy->inputs[2]->producer, DPT_OP_AVERAGED_LOSS_GRADIENT, DPT_OP_SUM_ELEMENTS_GRADIENT, &attrs,
                      graph->arena))
        return false;
    dpt_builder builder = {graph, op->layer, entropy->origin, op->role};
    dpt_build_onto(
        &builder, DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT,
        DPT_IN(op->inputs[0], entropy->inputs[1], NULL, op->inputs[0], entropy->inputs[2]->producer->inputs[1]),
        DPT_IN(op->outputs[0]), attrs);
    return true;
}

static dpt_status fuse(dpt_graph *graph)
{
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        fuse_forward(graph, op);
        if (!fuse_backward(graph, op))
            dpt_graph_append(graph, op);
    }
    dpt_graph_resolve(graph);
    dpt_graph_prune(graph);
    return DPT_OK;
}

dpt_status dpt_pass_fuse_softmax_loss(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
