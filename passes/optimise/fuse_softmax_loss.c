/* Assumes a graph with shapes.
 * Guarantees that a Softmax, a LabelCrossEntropy and a mean or sum of that are one SoftmaxWithLoss, and that their
 * three gradient ops are one too. That saves two passes over the scores, and the division by a probability. */
#include "passes/passes.h"

static bool is_reduction(const dpt_op *op, dpt_op_kind mean, dpt_op_kind sum, dpt_attrs *out_attrs, dpt_arena *arena)
{
    if (!dpt_op_is(op, mean) && !dpt_op_is(op, sum))
        return false;
    dpt_attr_set(arena, out_attrs, DPT_INT("average", dpt_op_int(op, "average")));
    return true;
}

/* Whether LabelCrossEntropy's classes, all that follows the first axis, are those of OP. */
static bool is_over_rows(const dpt_op *op)
{
    return dpt_op_subject(op)->shape.rank == 2 && dpt_op_int(op, "axis") == 1;
}

/* The fused op stands where the Softmax did, as others may read the probabilities, so the label must be an input. */
static void fuse_forward(dpt_graph *graph, dpt_op *reduction)
{
    dpt_attrs attrs = {0};
    if (!is_reduction(reduction, DPT_OP_AVERAGED_LOSS, DPT_OP_SUM_ELEMENTS, &attrs, graph->arena))
        return;
    const dpt_op *entropy = DPT_INPUT(reduction, "x")->producer;
    dpt_op *softmax = dpt_op_is(entropy, DPT_OP_LABEL_CROSS_ENTROPY) ? DPT_INPUT(entropy, "x")->producer : NULL;
    if (!dpt_op_is(softmax, DPT_OP_SOFTMAX) || !is_over_rows(softmax) || !DPT_INPUT(entropy, "label")->input ||
        DPT_OUTPUT(reduction, "y")->state)
        return;
    dpt_op *fused = dpt_op_create(graph->arena, DPT_OP_SOFTMAX_WITH_LOSS, 0, 0);
    DPT_INPUT(fused, "x") = DPT_INPUT(softmax, "x");
    DPT_INPUT(fused, "label") = DPT_INPUT(entropy, "label");
    DPT_OUTPUT(fused, "p") = DPT_OUTPUT(softmax, "y");
    DPT_OUTPUT(fused, "loss") = DPT_OUTPUT(reduction, "y")->replacement =
        dpt_graph_value_like(graph, DPT_OUTPUT(reduction, "y"));
    DPT_OUTPUT(fused, "loss")->producer = softmax;
    fused->layer = softmax->layer;
    fused->origin = entropy->origin; /* a label out of range is that op's error */
    fused->attrs = attrs;
    *softmax = *fused;
}

static bool fuse_backward(dpt_graph *graph, const dpt_op *op)
{
    const dpt_op *entropy = dpt_op_is(op, DPT_OP_SOFTMAX_GRADIENT) ? DPT_INPUT(op, "dy")->producer : NULL;
    dpt_attrs attrs = {0};
    if (!dpt_op_is(entropy, DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT) || DPT_INPUT(entropy, "x") != DPT_INPUT(op, "y") ||
        !is_over_rows(op) ||
        !is_reduction(DPT_INPUT(entropy, "dy")->producer, DPT_OP_AVERAGED_LOSS_GRADIENT, DPT_OP_SUM_ELEMENTS_GRADIENT,
                      &attrs, graph->arena))
        return false;
    dpt_builder builder = {graph, op->layer, entropy->origin, op->role};
    dpt_build_onto(&builder, DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT,
                   DPT_IN(DPT_INPUT(op, "y"), DPT_INPUT(entropy, "label"), NULL, DPT_INPUT(op, "y"),
                          DPT_INPUT(DPT_INPUT(entropy, "dy")->producer, "dy")),
                   DPT_IN(DPT_OUTPUT(op, "dx")), attrs);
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
