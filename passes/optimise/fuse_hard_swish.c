/* Assumes fused BatchNorm.
 * Guarantees that a hard-swish which alone reads a BatchNorm's output is part of it, and that its gradient, with any
 * Sum that leads to that, is part of the BatchNorm's. What lay between the two is never stored. */
#include "passes/match/patterns.h"
#include "passes/passes.h"

/* The ops around one output of a BatchNorm. */
typedef struct {
    dpt_op *activation, *slope, *gradient;
} readers;

static bool maps(const dpt_op *op, const char *function)
{
    return dpt_op_is(op, DPT_OP_MAP) && dpt_equal(dpt_op_text(op, "function"), function);
}

static readers *find_readers(const dpt_graph *graph)
{
    readers *of = DPT_VALUE_TABLE(graph, readers);
    DPT_FOR (op, graph->ops) {
        if (maps(op, "hard_swish"))
            of[DPT_INPUT(op, "a")->id].activation = op;
        if (!dpt_op_is(op, DPT_OP_BATCH_NORM_GRADIENT) || DPT_INPUT(op, "y") || DPT_INPUT(op, "dy2"))
            continue;
        dpt_op *slope = dpt_mapped_by(DPT_INPUT(op, "dy"), "hard_swish_da");
        if (slope && DPT_INPUT(op, "dy")->uses == 1) {
            of[DPT_INPUT(slope, "a")->id].slope = slope;
            of[DPT_INPUT(slope, "a")->id].gradient = op;
        }
    }
    return of;
}

static bool is_like(const dpt_value *value, const dpt_value *y)
{
    return value->placement == DPT_SPLIT && dpt_shape_equal(&value->shape, &y->shape);
}

static bool can_fuse(const dpt_op *norm, readers r)
{
    const dpt_value *y = DPT_OUTPUT(norm, "y");
    return r.activation && y->uses == (r.slope ? 2 : 1) && y->placement == DPT_SPLIT && !dpt_op_int(norm, "relu") &&
           !DPT_INPUT(norm, "addend") &&
           (!r.slope ||
            (DPT_INPUT(r.gradient, "saved_mean")->producer == norm && is_like(DPT_INPUT(r.slope, "dy"), y)));
}

static void fuse_backward(dpt_graph *graph, const dpt_op *norm, readers r)
{
    dpt_value *dy = DPT_INPUT(r.gradient, "dy") = DPT_INPUT(r.slope, "dy");
    const dpt_op *sum = dpt_made_by(dy, DPT_OP_SUM);
    if (sum && dy->uses == 1 && sum->input_count == 2 && is_like(sum->inputs[0], dy) && is_like(sum->inputs[1], dy)) {
        DPT_INPUT(r.gradient, "dy") = sum->inputs[0];
        DPT_INPUT(r.gradient, "dy2") = sum->inputs[1];
    }
    DPT_INPUT(r.gradient, "bias") = DPT_INPUT(norm, "bias");
    dpt_attr_set(graph->arena, &r.gradient->attrs, DPT_INT("hard_swish", 1));
}

/* The activation is left with the BatchNorm's old output, which nothing reads. */
static dpt_status fuse(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    const readers *of = find_readers(graph);
    DPT_FOR (op, graph->ops) {
        dpt_value *y = dpt_op_is(op, DPT_OP_BATCH_NORM) ? DPT_OUTPUT(op, "y") : NULL;
        if (!y || !can_fuse(op, of[y->id]))
            continue;
        readers r = of[y->id];
        if (r.slope)
            fuse_backward(graph, op, r);
        dpt_attr_set(graph->arena, &op->attrs, DPT_INT("hard_swish", 1));
        DPT_OUTPUT(op, "y") = DPT_OUTPUT(r.activation, "y");
        DPT_OUTPUT(op, "y")->producer = op;
        DPT_OUTPUT(r.activation, "y") = y;
        y->producer = r.activation;
    }
    dpt_graph_prune(graph);
    return DPT_OK;
}

dpt_status dpt_pass_fuse_hard_swish(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
