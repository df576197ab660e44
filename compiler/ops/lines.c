/* Ops that work on each line along one axis. */
#include "compiler/ops/rules.h"

#include <inttypes.h>

/* y is like x, with SIZE along the axis; 0 keeps x's. */
static dpt_status infer_lines(dpt_arena *arena, dpt_op *op, int64_t size)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    dpt_value *y = DPT_OUTPUT(op, "y");
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, x->shape.rank, &axis));
    if (size > x->shape.dims[axis])
        return dpt_error("cannot take %" PRId64 " along axis %d of '%s', which is %s", size, axis, x->name,
                         dpt_shape_text(&x->shape).text);
    y->type = x->type;
    y->shape = x->shape;
    y->shape.dims[axis] = size ? size : x->shape.dims[axis];
    return DPT_OK;
}

static bool sums(const dpt_op *op)
{
    return dpt_equal(dpt_op_text(op, "function"), "sum");
}

static dpt_status infer_reduce(dpt_arena *arena, dpt_op *op)
{
    if (!dpt_has_word("sum prod max min", dpt_op_text(op, "function")))
        return dpt_error("there is no reduction '%s'", dpt_op_text(op, "function"));
    return infer_lines(arena, op, 1);
}

/* Only sums of floats can be added up over the devices. */
static dpt_split follow_reduce(const dpt_question *q)
{
    dpt_split split = dpt_follow_beside_axis(q);
    if (split.axis != DPT_AXIS_MIXED || dpt_op_is_gradient(q->op) || !sums(q->op) || q->from.value->type != DPT_FLOAT)
        return split;
    return q->to.is_output ? DPT_IS_SUMMED : q->from.value->split;
}

static void reduce_gradient(const dpt_backward *b)
{
    if (sums(b->op))
        DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_EXPAND, DPT_IN(DPT_DY(b, "y"), DPT_INPUT(b->op, "x")),
                                   DPT_WANTED(b, "x"), DPT_NO_ATTRS);
    else
        dpt_gradient_by_op(b, DPT_OP_REDUCE_GRADIENT);
}

static dpt_status infer_reduce_gradient(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, "dx", DPT_INPUT(op, "x")->shape);
    return sums(op) ? dpt_error("the gradient of a sum is an Expand")
                    : dpt_expect_shape(DPT_INPUT(op, "dy"), DPT_INPUT(op, "y")->shape);
}

static dpt_status infer_cum_sum(dpt_arena *arena, dpt_op *op)
{
    return infer_lines(arena, op, 0);
}

static void cum_sum_gradient(const dpt_backward *b)
{
    DPT_DX(b, "x") = dpt_build(
        b->builder, DPT_OP_CUM_SUM, DPT_IN(DPT_DY(b, "y")), DPT_WANTED(b, "x"),
        DPT_ATTRS(DPT_INT("axis", dpt_op_int(b->op, "axis")), DPT_INT("reverse", !dpt_op_int(b->op, "reverse"))));
}

static dpt_status infer_top_k(dpt_arena *arena, dpt_op *op)
{
    if (dpt_op_int(op, "k") < 1)
        return dpt_error("expected a k of at least 1");
    DPT_TRY(infer_lines(arena, op, dpt_op_int(op, "k")));
    DPT_OUTPUT(op, "y")->type = DPT_INT64;
    return DPT_OK;
}

const dpt_rules dpt_line_rules[] = {
    {DPT_OP_REDUCE, infer_reduce, follow_reduce, reduce_gradient},
    {DPT_OP_REDUCE_GRADIENT, infer_reduce_gradient},
    {DPT_OP_CUM_SUM, infer_cum_sum, dpt_follow_beside_axis, cum_sum_gradient},
    {DPT_OP_TOP_K, infer_top_k, dpt_follow_beside_axis},
    {DPT_OP_COUNT},
};
