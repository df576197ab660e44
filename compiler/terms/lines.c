/* Terms that are worked on along an axis, and the layers. */
#include "compiler/terms/held.h"

#include <inttypes.h>
#include <math.h>

static const char *step_of(const char *reduction)
{
    return dpt_equal(reduction, "sum") ? "add" : dpt_equal(reduction, "prod") ? "mul" : reduction;
}

/* A known term is folded in halves. */
static dpt_term *reduce_axis(const char *function, dpt_term *x, int axis)
{
    int64_t size = x->shape.dims[axis], half = size / 2;
    if (size == 1)
        return x;
    if (!dpt_is_known(x))
        return dpt_along(DPT_OP_REDUCE, x, axis, 1, DPT_ATTRS(DPT_TEXT("function", function)));
    dpt_term *pairs =
        dpt_apply(step_of(function), dpt_slice(x, axis, 0, half, 1), dpt_slice(x, axis, half, half, 1), NULL);
    dpt_term *y = reduce_axis(function, pairs, axis);
    return size % 2 ? dpt_apply(step_of(function), y, dpt_slice(x, axis, size - 1, 1, 1), NULL) : y;
}

static dpt_shape reduced_shape(dpt_shape shape, dpt_axes axes)
{
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axes >> axis & 1 ? 1 : shape.dims[axis];
    return shape;
}

/* Neighbouring axes are reduced as one. Ties must be counted over all at once, so for those the axes are made so. */
dpt_term *dpt_reduce(const char *function, dpt_term *x, dpt_axes axes)
{
    dpt_shape shape = reduced_shape(x->shape, axes);
    bool has_ties = dpt_has_word("max min", function);
    if (!dpt_size(x)) {
        double most = x->domain == DPT_REAL      ? INFINITY
                      : x->domain == DPT_INTEGER ? 0x1p62
                                                 : 1,
               least = x->domain == DPT_TRUTH ? 0 : -most;
        return dpt_expand(dpt_scalar(x, !has_ties                    ? dpt_equal(function, "prod")
                                        : dpt_equal(function, "max") ? least
                                                                     : most),
                          shape);
    }
    for (int last = DPT_MAX_RANK - 1; last >= 0; last--) {
        if (last >= shape.rank || !(axes >> last & 1))
            continue;
        int first = last;
        for (int axis = last - 1; axis >= 0; axis--) {
            if (axes >> axis & 1 && (has_ties || axis == first - 1)) {
                x = dpt_move_axis(x, axis, --first);
                axes &= ~(1U << axis);
            }
        }
        dpt_shape merged = reduced_shape(x->shape, DPT_AXES_FROM(first, last));
        merged.dims[last] = dpt_shape_span(&x->shape, first, last + 1);
        x = reduce_axis(function, dpt_reshape(x, merged), last);
    }
    return dpt_reshape(x, shape);
}

dpt_term *dpt_mean(dpt_term *x, dpt_axes axes)
{
    enum { IMAGE_RANK = 4 };
    bool holds_images = x->shape.rank == IMAGE_RANK && x->varies && x->shape.dims[0] % x->algebra->batch == 0;
    if (holds_images && axes == DPT_AXES_FROM(2, IMAGE_RANK) && x->domain == DPT_REAL)
        return dpt_layer(DPT_OP_AVERAGE_POOL, x, (dpt_terms){0}, DPT_ATTRS(DPT_INT("global_pooling", 1)));
    dpt_term *sum = dpt_reduce("sum", x, axes);
    return dpt_div(sum, dpt_scalar(x, dpt_size(sum) ? (double)dpt_size(x) / (double)dpt_size(sum) : 1));
}

dpt_term *dpt_cum_sum(dpt_term *x, int axis, bool is_reversed)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    int64_t size = x->shape.dims[axis];
    if (!dpt_size(x))
        return x;
    if (!dpt_is_known(x))
        return dpt_along(DPT_OP_CUM_SUM, x, axis, size, DPT_ATTRS(DPT_INT("reverse", is_reversed)));
    for (int64_t far = 1; far < size; far *= 2)
        x = dpt_add(x, dpt_pad(x, axis, is_reversed ? -far : far, is_reversed ? far : -far, dpt_scalar(x, 0)));
    return x;
}

dpt_term *dpt_top_k(dpt_term *x, int axis, int64_t k, bool is_largest)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    if (k < 0 || k > x->shape.dims[axis])
        dpt_fail(x->algebra, "cannot take %" PRId64 " along axis %d of %s; check --input", k, axis,
                 dpt_shape_text(&x->shape).text);
    dpt_term *y = !k || !dpt_size(x)
                      ? dpt_slice(x, axis, 0, k, 1)
                      : dpt_along(DPT_OP_TOP_K, x, axis, k, DPT_ATTRS(DPT_INT("k", k), DPT_INT("largest", is_largest)));
    y = dpt_in_domain(y, DPT_INTEGER);
    y->bound = x->shape.dims[axis];
    return y;
}

dpt_term *dpt_softmax(dpt_term *x, int axis)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    dpt_expect_domain(x, DPT_REAL);
    return dpt_size(x) ? dpt_along(DPT_OP_SOFTMAX, x, axis, x->shape.dims[axis], DPT_ATTRS(DPT_INT("spatial", 1))) : x;
}

dpt_term *dpt_log_softmax(dpt_term *x, int axis)
{
    dpt_axes axes = 1U << dpt_axis(x->algebra, axis, x->shape.rank);
    x = dpt_sub(x, dpt_each(DPT_OP_STOP_GRADIENT, dpt_reduce("max", x, axes), DPT_NO_ATTRS));
    return dpt_sub(x, dpt_apply("log", dpt_reduce("sum", dpt_apply("exp", x, NULL, NULL), axes), NULL, NULL));
}

dpt_term *dpt_normalise(dpt_term *x, int first, float epsilon, bool is_rms)
{
    first = dpt_axis(x->algebra, first, x->shape.rank);
    dpt_expect_domain(x, DPT_REAL);
    if (!dpt_size(x))
        return x;
    dpt_shape lines = x->shape;
    lines.rank = first + 1;
    lines.dims[first] = dpt_shape_span(&x->shape, first, x->shape.rank);
    return dpt_reshape(dpt_along(DPT_OP_LAYER_NORM, dpt_reshape(x, lines), first, lines.dims[first],
                                 DPT_ATTRS(DPT_NUMBER("epsilon", epsilon), DPT_INT("rms", is_rms))),
                       x->shape);
}

static dpt_value *layer_operand(dpt_term *x)
{
    dpt_expect_domain(x, DPT_REAL);
    return dpt_value_in(dpt_filled(x, x->shape), dpt_with_groups(x, x->shape, true));
}

dpt_term *dpt_layer(dpt_op_kind kind, dpt_term *x, dpt_terms weights, dpt_attrs attrs)
{
    dpt_algebra *algebra = x->algebra;
    dpt_value_list inputs = {0};
    DPT_PUSH(&algebra->model->arena, inputs, layer_operand(x));
    bool varies = x->varies;
    for (size_t i = 0; i < weights.count; i++) {
        dpt_term *weight = weights.items[i];
        if (weight && dpt_has_groups(weight))
            dpt_fail(algebra, "its weights depend on the inputs, so it runs only on the file's own batch; export the "
                              "model with an open batch");
        varies |= weight && weight->varies;
        DPT_PUSH(&algebra->model->arena, inputs, weight ? layer_operand(weight) : NULL);
    }
    dpt_value *value = dpt_emit(algebra, kind, (dpt_values){inputs.items, inputs.count}, attrs);
    dpt_shape shape = value->shape;
    shape.rank = x->shape.rank ? shape.rank : 0;
    shape.dims[0] = x->shape.dims[0];
    dpt_term *y = dpt_result(x, value, shape, shape);
    y->varies = varies;
    return y;
}
