/* The ops that make data. */
#include "compiler/ops/rules.h"

static dpt_status infer_fill(dpt_arena *arena, dpt_op *op)
{
    dpt_value *y = DPT_OUTPUT(op, "y");
    const dpt_attr *shape = dpt_op_attr(op, "shape"), *dtype = dpt_op_attr(op, "dtype");
    const dpt_attr *value = dpt_op_attr(op, "value");
    if (DPT_INPUT(op, "like") && shape && shape->count)
        return dpt_error("expected an input or a 'shape', not both");
    if (DPT_INPUT(op, "like"))
        y->shape = DPT_INPUT(op, "like")->shape;
    else
        DPT_TRY(dpt_shape_make(shape ? shape->ints : NULL, shape ? shape->count : 0, &y->shape));
    if (value && value->kind != DPT_ATTR_INT && value->kind != DPT_ATTR_FLOAT)
        return dpt_error("expected a number in argument 'value'");
    bool integers = dpt_op_is(op, DPT_OP_UNIFORM_INT_FILL);
    y->type = integers ? DPT_INT32 : value && value->kind == DPT_ATTR_INT ? DPT_INT64 : DPT_FLOAT;
    if (dtype)
        DPT_TRY(dpt_infer_type(dtype, &y->type));
    if (dpt_op_takes(op, "stream") && y->type != (integers ? DPT_INT32 : DPT_FLOAT))
        return dpt_error("argument 'dtype' is not implemented for random values");
    if (dpt_op_takes(op, "min") && dpt_op_float(op, "min") > dpt_op_float(op, "max"))
        return dpt_error("expected a 'min' of at most 'max'");
    return dpt_op_is(op, DPT_OP_MSRA_FILL) ? dpt_expect_rank(y, 2, DPT_MAX_RANK) : DPT_OK;
}

static dpt_split follow_uniform(const dpt_question *q)
{
    return dpt_op_int(q->op, "unit_rows") ? dpt_follow_first_axis(q) : dpt_follow_order(q);
}

/* MSRAFill's spread depends on the number of rows, so it cannot be divided. */
const dpt_rules dpt_fill_rules[] = {
    {DPT_OP_CONSTANT_FILL, infer_fill, dpt_follow_order},    {DPT_OP_GIVEN_TENSOR_FILL, infer_fill},
    {DPT_OP_XAVIER_FILL, infer_fill, dpt_follow_first_axis}, {DPT_OP_MSRA_FILL, infer_fill},
    {DPT_OP_GAUSSIAN_FILL, infer_fill, dpt_follow_order},    {DPT_OP_UNIFORM_FILL, infer_fill, follow_uniform},
    {DPT_OP_UNIFORM_INT_FILL, infer_fill, dpt_follow_order}, {DPT_OP_COUNT},
};
