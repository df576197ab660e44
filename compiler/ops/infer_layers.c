/* Shape rules of the layers. Images are NCHW: the importer has switched any others. */
#include "compiler/ops/rules.h"

#include <inttypes.h>
#include <stdio.h>

dpt_status dpt_infer_fc(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = op->inputs[0], *w = op->inputs[1];
    int axis;
    DPT_TRY(dpt_expect_default(op, "axis_w", 1));
    DPT_TRY(dpt_infer_axis(arena, op, 1, x->shape.rank, &axis));
    DPT_TRY(dpt_expect_rank(w, 2, DPT_MAX_RANK));
    bool transpose = dpt_attr_int(&op->attrs, "transpose", 0);
    int64_t rows = w->shape.dims[0], columns = dpt_shape_span(&w->shape, 1, w->shape.rank);
    int64_t in = transpose ? rows : columns, out = transpose ? columns : rows;
    if (in != dpt_shape_span(&x->shape, axis, x->shape.rank))
        return dpt_error("'%s' (%s) expects rows of %" PRId64 ", but '%s' is %s; check the shape of the input", w->name,
                         dpt_shape_text(&w->shape).text, in, x->name, dpt_shape_text(&x->shape).text);
    dpt_shape y = x->shape;
    y.rank = axis + 1;
    y.dims[axis] = out;
    dpt_infer_set(op, 0, y);
    return dpt_expect_count(op->inputs[2], DPT_SHAPE(out));
}

typedef struct {
    int64_t kernel[2], stride[2], dilation[2], pad[4], adj[2]; /* pad: top, left, bottom, right */
} window;

enum { PAD_GIVEN, PAD_VALID, PAD_SAME, PAD_CAFFE, MAX_WINDOW = 1 << 20 };

/* Reads NAME, or NAME_x for each x of SIDES, or the list NAMEs, over the defaults in VALUES. Leaves only the list. */
static dpt_status read_sizes(dpt_arena *arena, dpt_op *op, const char *name, const char *sides, int64_t least,
                             int64_t *values)
{
    size_t count = strlen(sides);
    const char *list_name = dpt_arena_format(arena, "%ss", name);
    const dpt_attr *list = dpt_attr_find(&op->attrs, list_name);
    if (list && list->count != count)
        return dpt_error("expected %zu numbers in '%s', found %zu; only 2-D windows are implemented", count, list_name,
                         list->count);
    const int64_t *listed = list ? list->ints : values;
    for (size_t i = 0; i < count; i++) {
        char side[16];
        snprintf(side, sizeof side, "%s_%c", name, sides[i]);
        values[i] = dpt_attr_int(&op->attrs, name, dpt_attr_int(&op->attrs, side, listed[i]));
        dpt_attr_remove(&op->attrs, side);
        if (values[i] < least || values[i] > MAX_WINDOW)
            return dpt_error("expected a %s from %" PRId64 " to %d, found %" PRId64, name, least, MAX_WINDOW,
                             values[i]);
    }
    dpt_attr_remove(&op->attrs, name);
    dpt_attr_set(arena, &op->attrs, DPT_INTS(list_name, values, count));
    return DPT_OK;
}

static dpt_status read_window(dpt_arena *arena, dpt_op *op, const int64_t *kernel, int64_t least_kernel, window *w)
{
    *w = (window){{kernel[0], kernel[1]}, {1, 1}, {1, 1}};
    DPT_TRY(read_sizes(arena, op, "kernel", "hw", least_kernel, w->kernel));
    DPT_TRY(read_sizes(arena, op, "stride", "hw", 1, w->stride));
    DPT_TRY(read_sizes(arena, op, "dilation", "hw", 1, w->dilation));
    return read_sizes(arena, op, "pad", "tlbr", 0, w->pad);
}

static int64_t reach(const window *w, int axis)
{
    return w->dilation[axis] * (w->kernel[axis] - 1) + 1;
}

/* Sets the sizes of Y's last two axes, and turns VALID and SAME padding into numbers. */
static dpt_status slide(dpt_arena *arena, dpt_op *op, window *w, dpt_shape *y)
{
    const dpt_value *x = op->inputs[0];
    bool caffe = dpt_attr_int(&op->attrs, "caffe", 0);
    int64_t mode = caffe ? PAD_CAFFE : dpt_attr_int(&op->attrs, "legacy_pad", PAD_GIVEN);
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
    const dpt_value *w = op->inputs[1];
    DPT_TRY(dpt_expect_rank(op->inputs[0], 4, 4));
    DPT_TRY(dpt_expect_rank(w, 4, 4));
    DPT_TRY(read_window(arena, op, w->shape.dims + 2, 1, out_window));
    if (out_window->kernel[0] != w->shape.dims[2] || out_window->kernel[1] != w->shape.dims[3])
        return dpt_error("the kernel is %" PRId64 "x%" PRId64 ", but '%s' is %s", out_window->kernel[0],
                         out_window->kernel[1], w->name, dpt_shape_text(&w->shape).text);
    *out_groups = dpt_attr_int(&op->attrs, "group", 1);
    if (*out_groups < 1 || w->shape.dims[0] % *out_groups)
        return dpt_error("%" PRId64 " groups do not divide '%s', which is %s", *out_groups, w->name,
                         dpt_shape_text(&w->shape).text);
    return DPT_OK;
}

static dpt_status expect_channels(const dpt_op *op, int64_t channels)
{
    const dpt_value *x = op->inputs[0], *w = op->inputs[1];
    if (x->shape.dims[1] == channels)
        return DPT_OK;
    return dpt_error("'%s' (%s) expects %" PRId64 " channel%s, but '%s' is %s; check the shape of the input", w->name,
                     dpt_shape_text(&w->shape).text, channels, dpt_plural(channels), x->name,
                     dpt_shape_text(&x->shape).text);
}

dpt_status dpt_infer_conv(dpt_arena *arena, dpt_op *op)
{
    const int64_t *filter = op->inputs[1]->shape.dims;
    window w;
    int64_t groups = 1;
    DPT_TRY(read_filter(arena, op, &w, &groups));
    DPT_TRY(expect_channels(op, filter[1] * groups));
    if (dpt_attr_int(&op->attrs, "legacy_pad", 0) == PAD_CAFFE)
        return dpt_error("legacy_pad=3 is implemented only for pooling");
    dpt_shape y = DPT_SHAPE(op->inputs[0]->shape.dims[0], filter[0], 0, 0);
    DPT_TRY(slide(arena, op, &w, &y));
    dpt_infer_set(op, 0, y);
    return dpt_expect_count(op->inputs[2], DPT_SHAPE(filter[0]));
}

dpt_status dpt_infer_conv_transpose(dpt_arena *arena, dpt_op *op)
{
    const int64_t *x = op->inputs[0]->shape.dims, *filter = op->inputs[1]->shape.dims;
    window w = {0};
    int64_t groups = 1;
    DPT_TRY(dpt_expect_default(op, "legacy_pad", 0));
    DPT_TRY(read_filter(arena, op, &w, &groups));
    DPT_TRY(expect_channels(op, filter[0]));
    DPT_TRY(read_sizes(arena, op, "adj", "hw", 0, w.adj));
    dpt_shape y = DPT_SHAPE(x[0], filter[1] * groups, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        if (w.adj[axis] >= w.stride[axis])
            return dpt_error("expected an adj below the stride, found %" PRId64, w.adj[axis]);
        y.dims[2 + axis] =
            (x[2 + axis] - 1) * w.stride[axis] + reach(&w, axis) + w.adj[axis] - w.pad[axis] - w.pad[2 + axis];
    }
    dpt_infer_set(op, 0, y);
    return dpt_expect_count(op->inputs[2], DPT_SHAPE(y.dims[1]));
}

dpt_status dpt_infer_pool(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = op->inputs[0]->shape;
    bool global = dpt_attr_int(&op->attrs, "global_pooling", 0);
    window w;
    DPT_TRY(dpt_expect_rank(op->inputs[0], 4, 4));
    DPT_TRY(read_window(arena, op, (int64_t[]){0, 0}, global ? 0 : 1, &w));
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
    dpt_infer_set(op, 0, y);
    return DPT_OK;
}

dpt_status dpt_infer_lrn(dpt_arena *arena, dpt_op *op)
{
    int64_t size = dpt_attr_int(&op->attrs, "size", 0);
    if (size < 1 || size > MAX_WINDOW || size % 2 == 0)
        return dpt_error("expected an odd size, found %" PRId64, size);
    DPT_TRY(dpt_expect_rank(op->inputs[0], 2, DPT_MAX_RANK));
    return dpt_infer_same(arena, op);
}

static dpt_status check_ratio(const dpt_op *op)
{
    float ratio = dpt_attr_float(&op->attrs, "ratio", 0.5F);
    return ratio >= 0 && ratio < 1 ? DPT_OK : dpt_error("expected a ratio from 0 to below 1, found %g", ratio);
}

dpt_status dpt_infer_dropout(dpt_arena *arena, dpt_op *op)
{
    DPT_TRY(dpt_infer_same(arena, op));
    if (op->outputs[1])
        op->outputs[1]->type = DPT_UINT8;
    return check_ratio(op);
}

dpt_status dpt_infer_dropout_gradient(dpt_arena *arena, dpt_op *op)
{
    if (!op->inputs[1] && !dpt_attr_int(&op->attrs, "is_test", 0))
        return dpt_error("expected the mask as a second input, or is_test=1");
    if (op->inputs[1])
        DPT_TRY(dpt_expect_type(op->inputs[1], DPT_UINT8));
    DPT_TRY(check_ratio(op));
    return dpt_infer_same(arena, op);
}

dpt_status dpt_infer_prelu(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = op->inputs[0];
    DPT_TRY(dpt_expect_rank(x, 2, DPT_MAX_RANK));
    dpt_infer_set(op, 0, x->shape);
    if (dpt_shape_count(&op->inputs[1]->shape) == 1)
        return DPT_OK;
    return dpt_expect_count(op->inputs[1], DPT_SHAPE(x->shape.dims[1]));
}

static dpt_shape channels_of(const dpt_op *op)
{
    return DPT_SHAPE(op->inputs[0]->shape.dims[1]);
}

dpt_status dpt_infer_spatial_bn(dpt_arena *arena, dpt_op *op)
{
    DPT_TRY(dpt_expect_default(op, "num_batches", 1));
    DPT_TRY(dpt_expect_rank(op->inputs[0], 2, DPT_MAX_RANK));
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    for (size_t i = 1; i <= 4; i++) {
        DPT_TRY(dpt_expect_count(op->inputs[i], channels_of(op)));
        dpt_infer_set(op, i, i <= 2 && op->inputs[i + 2] ? op->inputs[i + 2]->shape : channels_of(op));
    }
    dpt_infer_set(op, 5, op->inputs[5] ? op->inputs[5]->shape : DPT_SHAPE(1));
    return dpt_expect_count(op->inputs[5], DPT_SHAPE(1));
}

dpt_status dpt_infer_batch_norm(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    dpt_infer_set(op, 1, channels_of(op));
    dpt_infer_set(op, 2, channels_of(op));
    dpt_infer_set(op, 3, DPT_SHAPE(2, channels_of(op).dims[0]));
    return DPT_OK;
}

dpt_status dpt_infer_batch_norm_gradient(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    dpt_infer_set(op, 1, channels_of(op));
    dpt_infer_set(op, 2, channels_of(op));
    dpt_infer_set(op, 3, op->inputs[0]->shape);
    return DPT_OK;
}

dpt_status dpt_infer_channel_moments(dpt_arena *arena, dpt_op *op)
{
    op->outputs[0]->type = DPT_DOUBLE;
    dpt_infer_set(op, 0, DPT_SHAPE(2, channels_of(op).dims[0]));
    return DPT_OK;
}

dpt_status dpt_infer_stored_moments(dpt_arena *arena, dpt_op *op)
{
    op->outputs[0]->type = DPT_DOUBLE;
    dpt_infer_set(op, 0, DPT_SHAPE(2, dpt_shape_count(&op->inputs[0]->shape)));
    return DPT_OK;
}
