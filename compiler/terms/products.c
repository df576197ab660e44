/* Matrix products: an FC where the right side is one matrix that all rows share, and otherwise a MatMul. */
#include "compiler/terms/held.h"

/* X as a value of SHAPE. If its last two axes were just swapped, gives what they were swapped in, and says so. */
static dpt_value *matrices(dpt_term *x, dpt_shape shape, bool *out_is_turned)
{
    dpt_value *value = dpt_value_in(x, shape);
    const dpt_attr *perm = dpt_op_is(value->producer, DPT_OP_TRANSPOSE) ? dpt_op_attr(value->producer, "perm") : NULL;
    *out_is_turned = perm && perm->ints[shape.rank - 1] == shape.rank - 2;
    for (int axis = 0; perm && axis < shape.rank - 2; axis++)
        *out_is_turned &= perm->ints[axis] == axis;
    return *out_is_turned ? DPT_INPUT(value->producer, "x") : value;
}

static dpt_term *by_weight(dpt_term *a, dpt_term *b, dpt_shape shape)
{
    int last = shape.rank - 1;
    dpt_shape held = a->held, w_held = b->held;
    held.dims[last] = w_held.dims[last - 1] = a->shape.dims[last];
    w_held.dims[last] = shape.dims[last];
    a = dpt_filled(a, held);
    bool is_turned, has_rows = a->value && a->value->shape.rank > 1 &&
                               a->value->shape.dims[a->value->shape.rank - 1] == held.dims[last];
    dpt_value *x = has_rows ? a->value : dpt_value_in(a, dpt_with_groups(a, held, true));
    dpt_value *w = matrices(dpt_filled(b, w_held), DPT_SHAPE(held.dims[last], shape.dims[last]), &is_turned);
    held.dims[last] = shape.dims[last];
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("axis", x->shape.rank - 1), DPT_INT("transpose", !is_turned));
    return dpt_result(a, dpt_emit(a->algebra, DPT_OP_FC, DPT_IN(x, w), attrs), shape, held);
}

/* X with a whole matrix for each place of HELD. */
static dpt_value *stacked(dpt_term *x, dpt_shape held, bool varies, bool *out_is_turned)
{
    for (int axis = held.rank - 2; axis < held.rank; axis++)
        held.dims[axis] = x->shape.dims[axis];
    x = dpt_for_groups(dpt_filled(x, held), varies);
    return matrices(x, dpt_with_groups(x, held, held.rank > 2), out_is_turned);
}

static dpt_term *by_stack(dpt_term *a, dpt_term *b, dpt_shape shape)
{
    dpt_shape held = shape;
    for (int axis = 0; axis < shape.rank - 2; axis++)
        held.dims[axis] = a->held.dims[axis] > 1 ? a->held.dims[axis] : b->held.dims[axis];
    bool turn_a, turn_b, varies = a->varies || b->varies;
    dpt_value *left = stacked(a, held, varies, &turn_a), *right = stacked(b, held, varies, &turn_b);
    dpt_value *y = dpt_emit(a->algebra, DPT_OP_MAT_MUL, DPT_IN(left, right),
                            DPT_ATTRS(DPT_INT("transpose_a", turn_a), DPT_INT("transpose_b", turn_b)));
    return dpt_result(a->varies ? a : b, y, shape, held);
}

dpt_term *dpt_matmul(dpt_term *a, dpt_term *b)
{
    if (a->shape.rank == 1)
        return dpt_squeeze(dpt_matmul(dpt_unsqueeze(a, 0), b), b->shape.rank == 1 ? -1 : -2);
    if (b->shape.rank == 1)
        return dpt_squeeze(dpt_matmul(a, dpt_unsqueeze(b, 1)), -1);
    if (!a->shape.rank || !b->shape.rank || a->shape.dims[a->shape.rank - 1] != b->shape.dims[b->shape.rank - 2])
        dpt_fail(a->algebra, "cannot multiply %s by %s; check --input", dpt_shape_text(&a->shape).text,
                 dpt_shape_text(&b->shape).text);
    if (a->domain != DPT_REAL || b->domain != DPT_REAL) /* a float would round */
        return dpt_squeeze(dpt_reduce("sum", dpt_mul(dpt_unsqueeze(a, -1), dpt_unsqueeze(b, -3)),
                                      1U << ((a->shape.rank > b->shape.rank ? a : b)->shape.rank - 1)),
                           -2);
    dpt_shape rows = a->shape, columns = b->shape;
    rows.dims[rows.rank - 1] = columns.dims[columns.rank - 2] = 1;
    dpt_shape shape = dpt_broadcast_shape(a->algebra, rows, columns);
    if (!dpt_size(a) || !dpt_size(b))
        return dpt_expand(dpt_scalar(a, 0), shape);
    a = dpt_with_rank(a, shape.rank);
    b = dpt_with_rank(b, shape.rank);
    bool is_weight = !b->varies && dpt_shape_span(&b->held, 0, shape.rank - 2) == 1;
    return (is_weight ? by_weight : by_stack)(a, b, shape);
}
