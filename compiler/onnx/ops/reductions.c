/* Ops that work along axes: reductions, softmaxes, running sums and sorting. */
#include "compiler/onnx/node.h"

static dpt_term *log_sum_exp(dpt_term *x, dpt_axes axes)
{
    const double most = 3e38; /* an infinite peak would give NaN */
    dpt_term *peak = dpt_each(DPT_OP_STOP_GRADIENT, dpt_reduce("max", x, axes), DPT_NO_ATTRS);
    peak = dpt_apply("clip", peak, dpt_scalar(x, -most), dpt_scalar(x, most));
    return dpt_add(
        dpt_apply("log", dpt_reduce("sum", dpt_apply("exp", dpt_sub(x, peak), NULL, NULL), axes), NULL, NULL), peak);
}

static dpt_term *reduced(const char *how, dpt_term *x, dpt_axes axes)
{
    if (dpt_has_word("sum prod max min", how))
        return dpt_reduce(how, x, axes);
    if (dpt_equal(how, "mean"))
        return dpt_mean(x, axes);
    if (dpt_equal(how, "log_sum_exp"))
        return dpt_convert(log_sum_exp(dpt_convert(x, DPT_REAL), axes), x->domain);
    if (dpt_equal(how, "l1"))
        return dpt_reduce("sum", dpt_apply("abs", x, NULL, NULL), axes);
    if (dpt_equal(how, "log_sum"))
        return dpt_apply("log", dpt_reduce("sum", x, axes), NULL, NULL);
    dpt_term *squares = dpt_reduce("sum", dpt_apply("pow", x, dpt_scalar(x, 2), NULL), axes);
    return dpt_equal(how, "l2") ? dpt_apply("length", squares, NULL, NULL) : squares;
}

static dpt_term *keeping_dims(dpt_onnx_node *node, dpt_term *y, dpt_axes axes)
{
    bool keeps = dpt_onnx_int(node, "keepdims", 1);
    for (int axis = y->shape.rank - 1; !keeps && axis >= 0; axis--)
        y = axes >> axis & 1 ? dpt_squeeze(y, axis) : y;
    return y;
}

static dpt_term *reduce(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_axes axes = dpt_onnx_axes(node, dpt_onnx_ints(node, "axes"), x->shape.rank);
    if (!dpt_onnx_int(node, "noop_with_empty_axes", 0) && !axes)
        axes = DPT_AXES_FROM(0, x->shape.rank);
    return keeping_dims(node, reduced(node->op->variant, x, axes), axes);
}

static dpt_term *arg_extreme(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int axis = dpt_onnx_axis(node, x, 0);
    int64_t size = x->shape.dims[axis];
    bool from_end = dpt_onnx_int(node, "select_last_index", 0);
    dpt_term *y =
        dpt_top_k(from_end ? dpt_slice(x, axis, size - 1, size, -1) : x, axis, 1, dpt_equal(node->op->variant, "max"));
    return keeping_dims(node, from_end ? dpt_sub(dpt_scalar(y, (double)size - 1), y) : y, 1U << axis);
}

static dpt_term *as_lines(dpt_term *x, int axis)
{
    return dpt_reshape(
        x, DPT_SHAPE(dpt_shape_span(&x->shape, 0, axis), x->shape.dims[axis], dpt_shape_stride(&x->shape, axis)));
}

static dpt_term *top_k(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int axis = dpt_onnx_axis(node, x, -1);
    double k = dpt_onnx_number(node, "k", -1);
    dpt_term *index =
        dpt_top_k(x, axis, k >= 0 && k <= (double)DPT_MAX_ELEMENTS ? (int64_t)k : -1, dpt_onnx_int(node, "largest", 1));
    dpt_onnx_give(node, 1, index);
    return dpt_reshape(dpt_gather(as_lines(x, axis), as_lines(index, axis)), index->shape);
}

static dpt_term *hardmax(dpt_term *x, int axis)
{
    dpt_term *places = dpt_count_up(x->algebra, x->shape.dims[axis]);
    for (int behind = axis + 1; behind < x->shape.rank; behind++)
        places = dpt_unsqueeze(places, -1);
    return dpt_convert(dpt_apply("equal", dpt_top_k(x, axis, 1, true), places, NULL), DPT_REAL);
}

/* Before opset 13, the classes are all the axes from `axis` on. */
static dpt_term *softmax(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int axis = dpt_onnx_axis(node, x, node->opset < 13 ? 1 : -1);
    dpt_shape lines = x->shape;
    if (node->opset < 13) {
        lines.rank = axis + 1;
        lines.dims[axis] = dpt_shape_span(&x->shape, axis, x->shape.rank);
    }
    const char *kind = node->op->variant;
    return dpt_reshape((dpt_equal(kind, "soft")  ? dpt_softmax
                        : dpt_equal(kind, "log") ? dpt_log_softmax
                                                 : hardmax)(dpt_reshape(x, lines), axis),
                       x->shape);
}

static dpt_term *cum_sum(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_ints given = dpt_known_integers(dpt_onnx_input(node, "axis"), "axis");
    int axis = dpt_axis(node->algebra, given.count == 1 ? *given.items : INT32_MAX, x->shape.rank);
    bool is_reversed = dpt_onnx_int(node, "reverse", 0);
    if (dpt_onnx_int(node, "exclusive", 0))
        x = dpt_pad(x, axis, is_reversed ? -1 : 1, is_reversed ? 1 : -1, dpt_scalar(x, 0));
    return dpt_cum_sum(x, axis, is_reversed);
}

const dpt_onnx_op dpt_onnx_reduction_ops[] = {
    {"ArgMax", arg_extreme, "x", "max"},
    {"ArgMin", arg_extreme, "x", "min"},
    {"CumSum", cum_sum, "x axis"},
    {"Hardmax", softmax, "x", "hard"},
    {"LogSoftmax", softmax, "x", "log"},
    {"ReduceL1", reduce, "x axes", "l1"},
    {"ReduceL2", reduce, "x axes", "l2"},
    {"ReduceLogSum", reduce, "x axes", "log_sum"},
    {"ReduceLogSumExp", reduce, "x axes", "log_sum_exp"},
    {"ReduceMax", reduce, "x axes", "max"},
    {"ReduceMean", reduce, "x axes", "mean"},
    {"ReduceMin", reduce, "x axes", "min"},
    {"ReduceProd", reduce, "x axes", "prod"},
    {"ReduceSum", reduce, "x axes", "sum"},
    {"ReduceSumSquare", reduce, "x axes", "sum_square"},
    {"Softmax", softmax, "x", "soft"},
    {"TopK", top_k, "x k", .ignores = "sorted"},
    {0},
};
