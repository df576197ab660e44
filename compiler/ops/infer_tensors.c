/* Shape rules of arithmetic, of the ops that move data about, and of fills. */
#include "compiler/ops/rules.h"

#include <inttypes.h>
#include <strings.h>

int dpt_broadcast_offset(const dpt_op *op, int side, int rank, int out_rank)
{
    int64_t axis = side == 1 ? dpt_attr_int(&op->attrs, "axis", -1) : -1;
    return axis >= 0 && axis <= DPT_MAX_RANK ? (int)axis : out_rank - rank;
}

/* Widens OUT so that the operand on SIDE broadcasts to it. */
static bool broadcast_into(const dpt_op *op, int side, dpt_shape *out)
{
    const dpt_shape *shape = &op->inputs[side]->shape;
    int offset = dpt_broadcast_offset(op, side, shape->rank, out->rank);
    for (int i = 0; i < shape->rank; i++) {
        int at = offset + i;
        if (shape->dims[i] == 1)
            continue;
        if (at < 0 || at >= out->rank || (out->dims[at] != 1 && out->dims[at] != shape->dims[i]))
            return false;
        out->dims[at] = shape->dims[i];
    }
    return true;
}

/* With ONE_WAY, only B may be stretched. */
static dpt_status broadcast(const dpt_op *op, bool one_way, dpt_shape *out)
{
    const dpt_value *a = op->inputs[0], *b = op->inputs[1];
    int64_t axis = dpt_attr_int(&op->attrs, "axis", -1);
    *out = (dpt_shape){one_way || a->shape.rank > b->shape.rank ? a->shape.rank : b->shape.rank};
    for (int i = 0; i < out->rank; i++)
        out->dims[i] = 1;
    if (axis >= -1 && axis <= out->rank && broadcast_into(op, 0, out) && broadcast_into(op, 1, out) &&
        (!one_way || dpt_shape_equal(out, &a->shape)))
        return DPT_OK;
    return dpt_error("'%s' (%s) does not line up with '%s' (%s)%s", b->name, dpt_shape_text(&b->shape).text, a->name,
                     dpt_shape_text(&a->shape).text, axis == -1 ? "" : " from the given axis");
}

dpt_status dpt_infer_binary(dpt_arena *arena, dpt_op *op)
{
    bool legacy = dpt_attr_int(&op->attrs, "broadcast", 0);
    if (!legacy && dpt_attr_int(&op->attrs, "axis", -1) != -1)
        return dpt_error("argument 'axis' needs broadcast=1");
    return broadcast(op, legacy, &op->outputs[0]->shape);
}

dpt_status dpt_infer_sum_reduce_like(dpt_arena *arena, dpt_op *op)
{
    dpt_shape whole;
    dpt_infer_set(op, 0, op->inputs[1]->shape);
    return broadcast(op, true, &whole);
}

dpt_status dpt_infer_pow(dpt_arena *arena, dpt_op *op)
{
    return dpt_attr_find(&op->attrs, "exponent") ? dpt_infer_same(arena, op) : dpt_error("expected an 'exponent'");
}

dpt_status dpt_infer_weighted_sum(dpt_arena *arena, dpt_op *op)
{
    if (op->input_count % 2)
        return dpt_error("expected pairs of a tensor and its weight, found %zu inputs", op->input_count);
    for (size_t i = 0; i < op->input_count; i++)
        DPT_TRY(dpt_expect_shape(op->inputs[i], i % 2 ? DPT_SHAPE(1) : op->inputs[0]->shape));
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    return DPT_OK;
}

dpt_status dpt_infer_lp_norm(dpt_arena *arena, dpt_op *op)
{
    int64_t p = dpt_attr_int(&op->attrs, "p", 2);
    dpt_infer_set(op, 0, DPT_SHAPE(1));
    return p == 1 || p == 2 ? DPT_OK : dpt_error("expected a p of 1 or 2, found %" PRId64, p);
}

/* Later ops read such integers at compile time; nothing computes them in a run. */
static void remember(dpt_arena *arena, dpt_value *handle, const int64_t *ints, size_t count)
{
    if (handle)
        handle->constant = dpt_arena_copy(
            arena, &DPT_INTS("", dpt_arena_copy(arena, ints, count * sizeof *ints), count), sizeof(dpt_attr));
}

/* The integers of input 1, or else of the attribute NAME, or else NULL. */
static dpt_status read_constant(const dpt_op *op, const char *name, const dpt_attr **out_list)
{
    const dpt_value *input = op->inputs[1];
    *out_list = input ? input->constant : dpt_attr_find(&op->attrs, name);
    if (input && !input->constant)
        return dpt_error("'%s' must be known when the net is compiled; give it as the argument '%s'", input->name,
                         name);
    return DPT_OK;
}

dpt_status dpt_infer_concat(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = op->inputs[0]->shape;
    int axis;
    DPT_TRY(dpt_expect_default(op, "add_axis", 0));
    DPT_TRY(dpt_infer_axis(arena, op, 1, y.rank, &axis));
    int64_t *sizes = DPT_NEW(arena, int64_t, op->input_count), total = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        DPT_TRY(dpt_expect_rank(op->inputs[i], y.rank, y.rank));
        total += sizes[i] = y.dims[axis] = op->inputs[i]->shape.dims[axis];
        DPT_TRY(dpt_expect_shape(op->inputs[i], y));
    }
    y.dims[axis] = total;
    dpt_infer_set(op, 0, y);
    remember(arena, op->outputs[1], sizes, op->input_count);
    return DPT_OK;
}

dpt_status dpt_infer_split(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = op->inputs[0]->shape;
    const dpt_attr *sizes;
    int axis;
    DPT_TRY(dpt_expect_default(op, "add_axis", 0));
    DPT_TRY(dpt_infer_axis(arena, op, 1, y.rank, &axis));
    DPT_TRY(read_constant(op, "split", &sizes));
    int64_t whole = y.dims[axis], left = whole;
    bool even = !sizes || !sizes->count, fits = even || sizes->count == op->output_count;
    for (size_t i = 0; fits && i < op->output_count; i++) {
        y.dims[axis] = even ? whole / (int64_t)op->output_count : sizes->ints[i];
        fits = y.dims[axis] > 0 && y.dims[axis] <= left;
        left -= fits ? y.dims[axis] : 0;
        dpt_infer_set(op, i, y);
    }
    if (fits && !left)
        return DPT_OK;
    return dpt_error("cannot cut the %" PRId64 " along axis %d of '%s' into %zu %s", whole, axis, op->inputs[0]->name,
                     op->output_count, even ? "equal parts" : "parts of the sizes given");
}

static dpt_status view(dpt_op *op, dpt_shape shape)
{
    const dpt_value *x = op->inputs[0];
    op->outputs[0]->type = x->type;
    op->outputs[0]->shape = shape;
    if (dpt_shape_count(&shape) == dpt_shape_count(&x->shape))
        return DPT_OK;
    return dpt_error("cannot reshape '%s' from %s to %s; check the shape of the input, and give another batch with "
                     "--batch-size",
                     x->name, dpt_shape_text(&x->shape).text, dpt_shape_text(&shape).text);
}

dpt_status dpt_infer_reshape(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &op->inputs[0]->shape;
    const dpt_attr *list;
    DPT_TRY(read_constant(op, "shape", &list));
    if (!list || list->count > DPT_MAX_RANK)
        return dpt_error("expected a 'shape' of at most %d numbers", DPT_MAX_RANK);
    dpt_shape y = {(int)list->count};
    int free_axis = -1;
    for (int i = 0; i < y.rank; i++) {
        y.dims[i] = list->ints[i] == 0 && i < x->rank ? x->dims[i] : list->ints[i];
        if (y.dims[i] == -1 && free_axis < 0) {
            free_axis = i;
            y.dims[i] = 1;
        }
    }
    DPT_TRY(dpt_shape_make(y.dims, list->count, &y));
    if (free_axis >= 0)
        y.dims[free_axis] = dpt_shape_count(x) / dpt_shape_count(&y);
    remember(arena, op->outputs[1], x->dims, (size_t)x->rank);
    return view(op, y);
}

dpt_status dpt_infer_flatten(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &op->inputs[0]->shape;
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, 1, x->rank + 1, &axis));
    return view(op, DPT_SHAPE(dpt_shape_span(x, 0, axis), dpt_shape_span(x, axis, x->rank)));
}

dpt_status dpt_infer_resize_like(dpt_arena *arena, dpt_op *op)
{
    return view(op, op->inputs[1]->shape);
}

dpt_status dpt_infer_order_switch(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &op->inputs[0]->shape;
    DPT_TRY(dpt_expect_rank(op->inputs[0], 2, DPT_MAX_RANK));
    dpt_shape y = *x;
    int turn = dpt_op_is(op, DPT_OP_NCHW2NHWC) ? 1 : x->rank - 2;
    for (int i = 0; i < x->rank - 1; i++)
        y.dims[1 + i] = x->dims[1 + (i + turn) % (x->rank - 1)];
    return view(op, y);
}

int64_t dpt_caffe2_type_number(dpt_type type)
{
    static const int64_t numbers[DPT_TYPE_COUNT] = {
        [DPT_FLOAT] = 1, [DPT_INT32] = 2, [DPT_UINT8] = 6, [DPT_INT64] = 10, [DPT_DOUBLE] = 13};
    return numbers[type];
}

/* Caffe2 takes a DataType's number or its name. */
static dpt_status read_type(const dpt_attr *attr, dpt_type *out_type)
{
    for (*out_type = DPT_FLOAT; *out_type < DPT_TYPE_COUNT; ++*out_type)
        if (attr->kind == DPT_ATTR_TEXT ? strcasecmp(attr->text, dpt_type_name(*out_type)) == 0
                                        : attr->integer == dpt_caffe2_type_number(*out_type))
            return DPT_OK;
    *out_type = DPT_FLOAT;
    return dpt_error("argument '%s' names a type that is not implemented; use float, double, int32, int64 or uint8",
                     attr->name);
}

dpt_status dpt_infer_cast(dpt_arena *arena, dpt_op *op)
{
    const dpt_attr *to = dpt_attr_find(&op->attrs, "to");
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    return to ? read_type(to, &op->outputs[0]->type) : DPT_OK;
}

dpt_status dpt_infer_fill(dpt_arena *arena, dpt_op *op)
{
    dpt_value *y = op->outputs[0];
    const dpt_attr *shape = dpt_attr_find(&op->attrs, "shape"), *dtype = dpt_attr_find(&op->attrs, "dtype");
    const dpt_attr *value = dpt_attr_find(&op->attrs, "value");
    if (op->inputs[0] && shape && shape->count)
        return dpt_error("expected an input or a 'shape', not both");
    if (op->inputs[0])
        y->shape = op->inputs[0]->shape;
    else
        DPT_TRY(dpt_shape_make(shape ? shape->ints : NULL, shape ? shape->count : 0, &y->shape));
    if (value && value->kind != DPT_ATTR_INT && value->kind != DPT_ATTR_FLOAT)
        return dpt_error("expected a number in argument 'value'");
    bool integers = dpt_op_is(op, DPT_OP_UNIFORM_INT_FILL);
    y->type = integers ? DPT_INT32 : value && value->kind == DPT_ATTR_INT ? DPT_INT64 : DPT_FLOAT;
    if (dtype)
        DPT_TRY(read_type(dtype, &y->type));
    if (dpt_op_has(op, DPT_IS_RANDOM) && y->type != (integers ? DPT_INT32 : DPT_FLOAT))
        return dpt_error("argument 'dtype' is not implemented for random values");
    if (dpt_attr_float(&op->attrs, "min", 0) > dpt_attr_float(&op->attrs, "max", 1))
        return dpt_error("expected a 'min' of at most 'max'");
    return dpt_op_is(op, DPT_OP_MSRA_FILL) ? dpt_expect_rank(y, 2, DPT_MAX_RANK) : DPT_OK;
}
