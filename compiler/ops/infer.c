/* What all shape rules share, and the rules that serve many rows. */
#include "compiler/ops/rules.h"

#include <inttypes.h>

void dpt_infer_set(dpt_op *op, size_t index, dpt_shape shape)
{
    if (index < op->output_count && op->outputs[index])
        op->outputs[index]->shape = shape;
}

static dpt_status mismatch(const dpt_value *value, const dpt_shape *shape)
{
    return dpt_error("expected shape %s in '%s', found %s; check the shapes of the inputs and the weights",
                     dpt_shape_text(shape).text, value->name, dpt_shape_text(&value->shape).text);
}

dpt_status dpt_expect_count(dpt_value *value, dpt_shape shape)
{
    if (value && !dpt_shape_known(&value->shape))
        value->shape = shape;
    return value && dpt_shape_count(&value->shape) != dpt_shape_count(&shape) ? mismatch(value, &shape) : DPT_OK;
}

/* Caffe2 has scalars with no axes and with one, and mixes them freely. */
dpt_status dpt_expect_shape(dpt_value *value, dpt_shape shape)
{
    DPT_TRY(dpt_expect_count(value, shape));
    return value && dpt_shape_count(&shape) > 1 && !dpt_shape_equal(&value->shape, &shape) ? mismatch(value, &shape)
                                                                                           : DPT_OK;
}

dpt_status dpt_expect_rank(const dpt_value *value, int least, int most)
{
    if (value->shape.rank >= least && value->shape.rank <= most)
        return DPT_OK;
    return dpt_error("expected %s%d dimensions in '%s', found %d (%s)", least < most ? "at least " : "", least,
                     value->name, value->shape.rank, dpt_shape_text(&value->shape).text);
}

dpt_status dpt_expect_type(const dpt_value *value, dpt_type type)
{
    if (value->type == type)
        return DPT_OK;
    if (value->input && !value->input->source)
        return dpt_error("expected %s in '%s', found %s; give --input %s=%s:%s", dpt_type_name(type), value->name,
                         dpt_type_name(value->type), value->name, dpt_shape_text(&value->shape).text,
                         dpt_type_name(type));
    return dpt_error("expected %s in '%s', found %s; put a Cast before this op", dpt_type_name(type), value->name,
                     dpt_type_name(value->type));
}

dpt_status dpt_expect_default(const dpt_op *op, const char *name, int64_t implemented)
{
    if (dpt_attr_float(&op->attrs, name, (float)implemented) == (float)implemented)
        return DPT_OK;
    return dpt_error("argument '%s' is implemented only as %" PRId64 ", found %g", name, implemented,
                     dpt_attr_float(&op->attrs, name, 0));
}

dpt_status dpt_infer_axis(dpt_arena *arena, dpt_op *op, int fallback, int limit, int *out_axis)
{
    const dpt_value *x = op->inputs[0];
    int64_t given = dpt_attr_int(&op->attrs, "axis", fallback), axis = given < 0 ? given + x->shape.rank : given;
    *out_axis = 0;
    if (axis < 0 || axis >= limit)
        return dpt_error("axis %" PRId64 " is out of range for '%s', which is %s", given, x->name,
                         dpt_shape_text(&x->shape).text);
    if (axis != given)
        dpt_attr_set(arena, &op->attrs, DPT_INT("axis", axis));
    *out_axis = (int)axis;
    return DPT_OK;
}

dpt_status dpt_infer_same(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *first = op->inputs[0];
    for (size_t i = 1; i < op->input_count; i++)
        DPT_TRY(dpt_expect_shape(op->inputs[i], first->shape));
    for (size_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i]) {
            op->outputs[i]->shape = first->shape;
            op->outputs[i]->type = first->type;
        }
    }
    return DPT_OK;
}

dpt_status dpt_infer_in_place(dpt_arena *arena, dpt_op *op)
{
    for (size_t i = 0; i < op->output_count && i < op->input_count; i++) {
        if (op->outputs[i] && op->inputs[i]) {
            op->outputs[i]->shape = op->inputs[i]->shape;
            op->outputs[i]->type = op->inputs[i]->type;
        }
    }
    return DPT_OK;
}

dpt_status dpt_infer_scalar(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, 0, DPT_SCALAR);
    return DPT_OK;
}

/* A gradient op is checked by rebuilding its forward op from its operands. Where it does not read a forward input
 * (a bias), that input's gradient stands in, and takes the shape that the forward rule expects. */
dpt_status dpt_infer_gradient(dpt_arena *arena, dpt_op *op)
{
    const dpt_op_info *info = &dpt_ops[op->info->forward];
    const char *reads = info->gradient.reads, *writes = info->gradient.writes;
    dpt_op *forward = dpt_op_create(arena, op->info->forward, 0, 0);
    dpt_value *results = DPT_NEW(arena, dpt_value, forward->output_count);
    for (size_t i = 0; i < forward->output_count; i++)
        forward->outputs[i] = &results[i];
    for (size_t i = 0; i < op->output_count; i++) {
        dpt_infer_set(op, i, DPT_NO_SHAPE);
        forward->inputs[writes[2 * i] - '0'] = op->outputs[i];
    }
    for (size_t i = 0; i < op->input_count; i++)
        if (reads[3 * i] == 'i')
            forward->inputs[reads[3 * i + 1] - '0'] = op->inputs[i];
    forward->attrs = op->attrs;
    DPT_TRY(info->infer(arena, forward));
    op->attrs = forward->attrs;
    for (size_t i = 0; i < op->input_count; i++)
        if (reads[3 * i] != 'i')
            DPT_TRY(dpt_expect_shape(op->inputs[i], results[reads[3 * i + 1] - '0'].shape));
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i])
            op->outputs[i]->shape = forward->inputs[writes[2 * i] - '0']->shape;
    return DPT_OK;
}
