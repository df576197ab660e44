/* FC, MatMul, convolutions, pooling, LRN and Dropout. Images are NCHW: the importer has switched any others. */
#include "compiler/ops/rules.h"

#include <inttypes.h>
#include <stdio.h>

static dpt_status infer_fc(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x"), *w = DPT_INPUT(op, "w");
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, x->shape.rank, &axis));
    DPT_TRY(dpt_expect_rank(w, 2, DPT_MAX_RANK));
    bool transpose = dpt_op_int(op, "transpose");
    int64_t rows = w->shape.dims[0], columns = dpt_shape_span(&w->shape, 1, w->shape.rank);
    int64_t in = transpose ? rows : columns, out = transpose ? columns : rows;
    if (in != dpt_shape_span(&x->shape, axis, x->shape.rank))
        return dpt_error("'%s' (%s) expects rows of %" PRId64 ", but '%s' is %s; check the shape of the input", w->name,
                         dpt_shape_text(&w->shape).text, in, x->name, dpt_shape_text(&x->shape).text);
    dpt_shape y = x->shape;
    y.rank = axis + 1;
    y.dims[axis] = out;
    dpt_infer_set(op, "y", y);
    return dpt_expect_count(DPT_INPUT(op, "bias"), DPT_SHAPE(out));
}

/* What the last two axes of an operand run along: the m rows of the result, its n columns, or the k terms of a sum. */
static const char *matrix_axes(const dpt_op *op, const char *operand)
{
    if (dpt_equal(operand, "a"))
        return dpt_op_int(op, "transpose_a") ? "km" : "mk";
    return dpt_equal(operand, "y") ? "mn" : dpt_op_int(op, "transpose_b") ? "nk" : "kn";
}

static dpt_status infer_mat_mul(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *a = DPT_INPUT(op, "a");
    dpt_value *b = DPT_INPUT(op, "b");
    DPT_TRY(dpt_expect_rank(a, 2, DPT_MAX_RANK));
    DPT_TRY(dpt_expect_rank(b, a->shape.rank, a->shape.rank));
    int rows = a->shape.rank - 2, turn_a = dpt_op_int(op, "transpose_a") != 0,
        turn_b = dpt_op_int(op, "transpose_b") != 0;
    dpt_shape y = a->shape, expected = a->shape;
    y.dims[rows] = a->shape.dims[rows + turn_a];
    expected.dims[rows + turn_b] = a->shape.dims[rows + !turn_a];
    expected.dims[rows + !turn_b] = y.dims[rows + 1] = b->shape.dims[rows + !turn_b];
    dpt_infer_set(op, "y", y);
    return dpt_expect_shape(b, expected);
}

static dpt_split follow_mat_mul(const dpt_question *q)
{
    dpt_split split = q->from.value->split;
    int rows = q->from.value->shape.rank - 2;
    if (split.axis < rows)
        return split;
    const char *axes = matrix_axes(q->op, q->to.slot->name);
    const char *same = strchr(axes, matrix_axes(q->op, q->from.slot->name)[split.axis - rows]);
    return same ? (dpt_split){rows + (int)(same - axes), split.outer} : q->to.is_output ? DPT_IS_SUMMED : DPT_IS_WHOLE;
}

static dpt_value *product(const dpt_backward *b, const char *name, dpt_value *left, bool turn_left, dpt_value *right,
                          bool turn_right)
{
    return name ? dpt_build(b->builder, DPT_OP_MAT_MUL, DPT_IN(left, right), name,
                            DPT_ATTRS(DPT_INT("transpose_a", turn_left), DPT_INT("transpose_b", turn_right)))
                : NULL;
}

static void mat_mul_gradient(const dpt_backward *back)
{
    dpt_value *a = DPT_INPUT(back->op, "a"), *b = DPT_INPUT(back->op, "b"), *dy = DPT_DY(back, "y");
    bool turn_a = dpt_op_int(back->op, "transpose_a"), turn_b = dpt_op_int(back->op, "transpose_b");
    const char *da = DPT_WANTED(back, "a"), *db = DPT_WANTED(back, "b");
    DPT_DX(back, "a") = turn_a ? product(back, da, b, turn_b, dy, true) : product(back, da, dy, false, b, !turn_b);
    DPT_DX(back, "b") = turn_b ? product(back, db, dy, true, a, turn_a) : product(back, db, a, !turn_a, dy, false);
}

typedef struct {
    int64_t kernel[2], stride[2], dilation[2], pad[4], adj[2]; /* pad: top, left, bottom, right */
} window;

enum { PAD_GIVEN, PAD_VALID, PAD_SAME, PAD_CAFFE, MAX_WINDOW = 1 << 20 };

/* Reads NAME, or NAME_x for each x of SIDES, or the list NAMEs. What none gives is from OTHERWISE, or if that is NULL
 * the default. Leaves only the list. */
static dpt_status read_sizes(dpt_arena *arena, dpt_op *op, const char *name, const char *sides, int64_t least,
                             const int64_t *otherwise, int64_t *out_values)
{
    size_t count = strlen(sides);
    const char *list_name = dpt_arena_format(arena, "%ss", name);
    const dpt_attr *list = dpt_op_attr(op, list_name);
    if (list && list->count != count)
        return dpt_error("expected %zu numbers in '%s', found %zu; only 2-D windows are implemented", count, list_name,
                         list->count);
    const int64_t *listed = list ? list->ints : otherwise;
    for (size_t i = 0; i < count; i++) {
        char side[16];
        snprintf(side, sizeof side, "%s_%c", name, sides[i]);
        const dpt_attr *given = dpt_op_attr(op, name) ? dpt_op_attr(op, name) : dpt_op_attr(op, side);
        out_values[i] = given ? given->integer : listed ? listed[i] : dpt_op_int(op, list_name);
        dpt_attr_remove(&op->attrs, side);
        if (out_values[i] < least || out_values[i] > MAX_WINDOW)
            return dpt_error("expected a %s from %" PRId64 " to %d, found %" PRId64, name, least, MAX_WINDOW,
                             out_values[i]);
    }
    dpt_attr_remove(&op->attrs, name);
    dpt_attr_set(arena, &op->attrs, DPT_INTS(list_name, out_values, count));
    return DPT_OK;
}

static dpt_status read_window(dpt_arena *arena, dpt_op *op, const int64_t *kernel, int64_t least_kernel, window *w)
{
    *w = (window){0};
    DPT_TRY(read_sizes(arena, op, "kernel", "hw", least_kernel, kernel, w->kernel));
    DPT_TRY(read_sizes(arena, op, "stride", "hw", 1, NULL, w->stride));
    DPT_TRY(read_sizes(arena, op, "dilation", "hw", 1, NULL, w->dilation));
    return read_sizes(arena, op, "pad", "tlbr", 0, NULL, w->pad);
}

static int64_t reach(const window *w, int axis)
{
    return w->dilation[axis] * (w->kernel[axis] - 1) + 1;
}

/* Sets the sizes of Y's last two axes, and turns VALID and SAME padding into numbers. */
static dpt_status slide(dpt_arena *arena, dpt_op *op, window *w, dpt_shape *y)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    bool caffe = dpt_op_takes(op, "caffe") && dpt_op_int(op, "caffe");
    int64_t mode = caffe ? PAD_CAFFE : dpt_op_int(op, "legacy_pad");
    if (mode < PAD_GIVEN || mode > PAD_CAFFE)
        return dpt_error("expected a legacy_pad from 0 to 3, found %" PRId64, mode);
    for (int axis = 0; axis < 2; axis++) {
        int64_t in = x->shape.dims[2 + axis], stride = w->stride[axis];
        int64_t *before = &w->pad[axis], *after = &w->pad[2 + axis];
        if (mode == PAD_VALID || mode == PAD_SAME) {
            int64_t needed = ((in + stride - 1) / stride - 1) * stride + reach(w, axis) - in;
            needed = mode == PAD_SAME && needed > 0 ? needed : 0;
            *before = needed / 2;
            *after = needed - *before;
        }
        int64_t room = in + *before + *after - reach(w, axis) + (mode == PAD_CAFFE ? stride - 1 : 0);
        if (room < 0)
            return dpt_error("a window of %" PRId64 "x%" PRId64 " does not fit in '%s', which is %s; check the shape "
                             "of the input",
                             reach(w, 0), reach(w, 1), x->name, dpt_shape_text(&x->shape).text);
        int64_t out = room / stride + 1;
        bool padded = caffe ? w->pad[0] || w->pad[1] : *before > 0;
        y->dims[2 + axis] = out - (mode == PAD_CAFFE && padded && (out - 1) * stride >= in + *before);
    }
    if (mode != PAD_CAFFE)
        dpt_attr_remove(&op->attrs, "legacy_pad");
    dpt_attr_set(arena, &op->attrs, DPT_INTS("pads", w->pad, 4));
    return DPT_OK;
}

static dpt_status read_filter(dpt_arena *arena, dpt_op *op, window *out_window, int64_t *out_groups)
{
    const dpt_value *w = DPT_INPUT(op, "w");
    DPT_TRY(dpt_expect_rank(DPT_INPUT(op, "x"), 4, 4));
    DPT_TRY(dpt_expect_rank(w, 4, 4));
    DPT_TRY(read_window(arena, op, w->shape.dims + 2, 1, out_window));
    if (out_window->kernel[0] != w->shape.dims[2] || out_window->kernel[1] != w->shape.dims[3])
        return dpt_error("the kernel is %" PRId64 "x%" PRId64 ", but '%s' is %s", out_window->kernel[0],
                         out_window->kernel[1], w->name, dpt_shape_text(&w->shape).text);
    *out_groups = dpt_op_int(op, "group");
    if (*out_groups < 1 || w->shape.dims[0] % *out_groups)
        return dpt_error("%" PRId64 " groups do not divide '%s', which is %s", *out_groups, w->name,
                         dpt_shape_text(&w->shape).text);
    return DPT_OK;
}

static dpt_status expect_channels(const dpt_op *op, int64_t channels)
{
    const dpt_value *x = DPT_INPUT(op, "x"), *w = DPT_INPUT(op, "w");
    if (x->shape.dims[1] == channels)
        return DPT_OK;
    return dpt_error("'%s' (%s) expects %" PRId64 " channel%s, but '%s' is %s; check the shape of the input", w->name,
                     dpt_shape_text(&w->shape).text, channels, dpt_plural(channels), x->name,
                     dpt_shape_text(&x->shape).text);
}

static dpt_status infer_conv(dpt_arena *arena, dpt_op *op)
{
    const int64_t *filter = DPT_INPUT(op, "w")->shape.dims;
    window w;
    int64_t groups = 1;
    DPT_TRY(read_filter(arena, op, &w, &groups));
    DPT_TRY(expect_channels(op, filter[1] * groups));
    if (dpt_op_int(op, "legacy_pad") == PAD_CAFFE)
        return dpt_error("legacy_pad=3 is implemented only for pooling");
    dpt_shape y = DPT_SHAPE(DPT_INPUT(op, "x")->shape.dims[0], filter[0], 0, 0);
    DPT_TRY(slide(arena, op, &w, &y));
    dpt_infer_set(op, "y", y);
    return dpt_expect_count(DPT_INPUT(op, "bias"), DPT_SHAPE(filter[0]));
}

static dpt_status infer_conv_transpose(dpt_arena *arena, dpt_op *op)
{
    const int64_t *x = DPT_INPUT(op, "x")->shape.dims, *filter = DPT_INPUT(op, "w")->shape.dims;
    window w = {0};
    int64_t groups = 1;
    DPT_TRY(read_filter(arena, op, &w, &groups));
    DPT_TRY(expect_channels(op, filter[0]));
    DPT_TRY(read_sizes(arena, op, "adj", "hw", 0, NULL, w.adj));
    dpt_shape y = DPT_SHAPE(x[0], filter[1] * groups, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        if (w.adj[axis] >= w.stride[axis])
            return dpt_error("expected an adj below the stride, found %" PRId64, w.adj[axis]);
        y.dims[2 + axis] =
            (x[2 + axis] - 1) * w.stride[axis] + reach(&w, axis) + w.adj[axis] - w.pad[axis] - w.pad[2 + axis];
    }
    dpt_infer_set(op, "y", y);
    return dpt_expect_count(DPT_INPUT(op, "bias"), DPT_SHAPE(y.dims[1]));
}

static dpt_status infer_pool(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = DPT_INPUT(op, "x")->shape;
    bool global = dpt_op_int(op, "global_pooling");
    window w;
    DPT_TRY(dpt_expect_rank(DPT_INPUT(op, "x"), 4, 4));
    DPT_TRY(read_window(arena, op, NULL, global ? 0 : 1, &w));
    if (global) {
        w = (window){{y.dims[2], y.dims[3]}, {1, 1}, {1, 1}};
        dpt_attr_set(arena, &op->attrs, DPT_INTS("kernels", w.kernel, 2));
        dpt_attr_remove(&op->attrs, "legacy_pad");
    }
    if (w.dilation[0] != 1 || w.dilation[1] != 1)
        return dpt_error("argument 'dilation' is not implemented for pooling");
    dpt_attr_remove(&op->attrs, "dilations");
    for (int side = 0; side < 4; side++)
        if (w.pad[side] >= w.kernel[side % 2])
            return dpt_error("expected a pad below the kernel's size, found %" PRId64, w.pad[side]);
    DPT_TRY(slide(arena, op, &w, &y));
    dpt_infer_set(op, "y", y);
    return DPT_OK;
}

static dpt_status infer_lrn(dpt_arena *arena, dpt_op *op)
{
    int64_t size = dpt_op_int(op, "size");
    if (size < 1 || size > MAX_WINDOW || size % 2 == 0)
        return dpt_error("expected an odd size, found %" PRId64, size);
    DPT_TRY(dpt_expect_rank(DPT_INPUT(op, "x"), 2, DPT_MAX_RANK));
    return dpt_infer_same(arena, op);
}

static dpt_status check_ratio(const dpt_op *op)
{
    float ratio = dpt_op_float(op, "ratio");
    return ratio >= 0 && ratio < 1 ? DPT_OK : dpt_error("expected a ratio from 0 to below 1, found %g", ratio);
}

static dpt_status infer_dropout(dpt_arena *arena, dpt_op *op)
{
    DPT_TRY(dpt_infer_same(arena, op));
    if (DPT_OUTPUT(op, "mask"))
        DPT_OUTPUT(op, "mask")->type = DPT_UINT8;
    return check_ratio(op);
}

static dpt_status infer_dropout_gradient(dpt_arena *arena, dpt_op *op)
{
    if (!DPT_INPUT(op, "mask") && !dpt_op_int(op, "is_test"))
        return dpt_error("expected the mask as a second input, or is_test=1");
    if (DPT_INPUT(op, "mask"))
        DPT_TRY(dpt_expect_type(DPT_INPUT(op, "mask"), DPT_UINT8));
    DPT_TRY(check_ratio(op));
    return dpt_infer_same(arena, op);
}

const dpt_rules dpt_layer_rules[] = {
    {DPT_OP_FC, infer_fc, dpt_follow_before_axis},
    {DPT_OP_MAT_MUL, infer_mat_mul, follow_mat_mul, mat_mul_gradient},
    {DPT_OP_CONV, infer_conv, dpt_follow_first_axis},
    {DPT_OP_CONV_TRANSPOSE, infer_conv_transpose, dpt_follow_first_axis},
    {DPT_OP_MAX_POOL, infer_pool, dpt_follow_first_axis},
    {DPT_OP_AVERAGE_POOL, infer_pool, dpt_follow_first_axis},
    {DPT_OP_LRN, infer_lrn, dpt_follow_first_axis},
    {DPT_OP_DROPOUT, infer_dropout, dpt_follow_order},
    {DPT_OP_DROPOUT_GRADIENT, infer_dropout_gradient},
    {DPT_OP_COUNT},
};
