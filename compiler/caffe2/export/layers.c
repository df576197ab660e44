/* The layers in stock ops. What only Caffe's layers do may count on shapes, since a Caffe net always has them. */
#include "compiler/caffe2/export/exporter.h"

#include <float.h>
#include <math.h>

/* Caffe2 always gives the gradients of the weight and the bias, and that of X if it is asked for. THIRD is the bias, or
 * dY. */
static void add_weighted(dpt_exporter *e, const dpt_op *op, const char *type, dpt_value *third, dpt_attrs attrs)
{
    dpt_values outputs = {op->outputs, op->output_count - (dpt_op_is_gradient(op) && !DPT_OUTPUT(op, "dx"))};
    dpt_stock_add(e, type, DPT_IN(DPT_INPUT(op, "x"), DPT_INPUT(op, "w"), third), outputs, attrs);
}

static dpt_value *third_of(const dpt_op *op)
{
    return DPT_INPUT(op, dpt_op_is_gradient(op) ? "dy" : "bias");
}

dpt_status dpt_spell_fc(dpt_exporter *e, const dpt_op *op)
{
    bool transpose = dpt_op_int(op, "transpose");
    const dpt_shape *w = &DPT_INPUT(op, "w")->shape;
    if (!third_of(op) && !dpt_shape_known(w))
        return dpt_error("Caffe2's FC needs a bias; add one");
    add_weighted(e, op,
                 !transpose               ? op->type
                 : dpt_op_is_gradient(op) ? "FCTransposedGradient"
                                          : "FCTransposed",
                 third_of(op) ? third_of(op) : dpt_stock_fill(e, DPT_SHAPE(w->dims[transpose]), 0),
                 dpt_stock_attrs(e, op, "axis axis_w"));
    return DPT_OK;
}

dpt_status dpt_spell_conv(dpt_exporter *e, const dpt_op *op)
{
    const dpt_attr *dilations = dpt_op_attr(op, "dilations");
    if (dpt_op_is(op, DPT_OP_CONV_TRANSPOSE) && dilations)
        for (size_t i = 0; i < dilations->count; i++)
            if (dilations->ints[i] != 1)
                return dpt_error("Caffe2's ConvTranspose has no dilation; remove it, or run this net with dpt-run");
    dpt_attrs attrs = dpt_op_copy(e->arena, op)->attrs;
    dpt_attr_remove(&attrs, "no_bias");
    add_weighted(e, op, op->type, third_of(op), attrs);
    return DPT_OK;
}

/* The windows of a Caffe pooling layer along one axis. The last may hang over the padding. */
typedef struct {
    int64_t kernel, stride, pad, overhang, count;
} windows;

static windows windows_along(const dpt_op *op, int axis)
{
    const dpt_value *y = dpt_op_is_gradient(op) ? DPT_INPUT(op, "dy") : DPT_OUTPUT(op, "y");
    windows w = {.kernel = dpt_op_attr(op, "kernels")->ints[axis],
                 .stride = dpt_op_attr(op, "strides")->ints[axis],
                 .pad = dpt_op_attr(op, "pads")->ints[axis],
                 .count = y->shape.dims[2 + axis]};
    int64_t reach = (w.count - 1) * w.stride + w.kernel;
    int64_t padded = DPT_INPUT(op, "x")->shape.dims[2 + axis] + 2 * w.pad;
    w.overhang = reach > padded ? reach - padded : 0;
    return w;
}

/* Caffe's average counts the padding and not the overhang. X holds averages that count both. */
static dpt_value *discount_overhang(dpt_exporter *e, dpt_value *x, const windows w[2])
{
    for (int axis = 0; axis < 2; axis++) {
        if (!w[axis].overhang)
            continue;
        float *factors = DPT_NEW(e->arena, float, (size_t)w[axis].count);
        for (int64_t i = 0; i < w[axis].count; i++)
            factors[i] =
                (float)w[axis].kernel / (float)(w[axis].kernel - (i + 1 < w[axis].count ? 0 : w[axis].overhang));
        dpt_attrs given = DPT_ATTRS(DPT_INTS("shape", &w[axis].count, 1), DPT_FLOATS("values", factors, w[axis].count));
        x = dpt_stock_along(e, "Mul", x, dpt_stock(e, "GivenTensorFill", DPT_NO_INPUTS, given), 2 + axis);
    }
    return x;
}

/* Caffe2's MaxPoolGradient gives the gradient to every maximum of a window, and Caffe's to the first. Ties are common
 * behind a Relu, so the windows are laid out as columns, in which ArgMax finds the first. */
static void route_to_first_maximum(dpt_exporter *e, const dpt_op *op)
{
    windows h = windows_along(op, 0), w = windows_along(op, 1);
    const int64_t *dims = DPT_INPUT(op, "x")->shape.dims,
                  pads[] = {h.pad, w.pad, h.pad + h.overhang, w.pad + w.overhang};
    dpt_attrs window = DPT_ATTRS(DPT_INT("kernel_h", h.kernel), DPT_INT("kernel_w", w.kernel),
                                 DPT_INT("stride_h", h.stride), DPT_INT("stride_w", w.stride));
    dpt_value *x = dpt_stock_reshape(e, DPT_INPUT(op, "x"), DPT_SHAPE(-1, 1, dims[2], dims[3]));
    x = dpt_stock(e, "PadImage", DPT_IN(x), DPT_ATTRS(DPT_INTS("pads", pads, 4), DPT_NUMBER("value", -FLT_MAX)));
    dpt_value *first =
        dpt_stock(e, "ArgMax", DPT_IN(dpt_stock(e, "Im2Col", DPT_IN(x), window)), DPT_ATTRS(DPT_INT("axis", 1)));
    dpt_value *places = dpt_stock(e, "ConstantFill", DPT_NO_INPUTS, DPT_ATTRS(DPT_INT("value", h.kernel * w.kernel)));
    places = dpt_stock_reshape(e, dpt_stock_unary(e, "Range", places), DPT_SHAPE(-1, 1, 1));
    dpt_value *y = dpt_stock_cast(e, dpt_stock_binary(e, "EQ", first, places), DPT_FLOAT);
    y = dpt_stock_binary(e, "Mul", y, dpt_stock_reshape(e, DPT_INPUT(op, "dy"), DPT_SHAPE(-1, 1, h.count, w.count)));
    y = dpt_stock(e, "Slice", DPT_IN(dpt_stock(e, "Col2Im", DPT_IN(y, x), window)),
                  DPT_ATTRS(DPT_INTS("starts", ((int64_t[]){0, 0, h.pad, 0}), 4),
                            DPT_INTS("ends", ((int64_t[]){-1, -1, h.pad + dims[2], -1}), 4)));
    y = dpt_stock(e, "Slice", DPT_IN(y), /* it cuts one axis at a time */
                  DPT_ATTRS(DPT_INTS("starts", ((int64_t[]){0, 0, 0, w.pad}), 4),
                            DPT_INTS("ends", ((int64_t[]){-1, -1, -1, w.pad + dims[3]}), 4)));
    dpt_stock_finish(e, DPT_OUTPUT(op, "dx"), dpt_stock_binary(e, "ResizeLike", y, DPT_INPUT(op, "x")));
}

dpt_status dpt_spell_pool(dpt_exporter *e, const dpt_op *op)
{
    bool is_gradient = dpt_op_is_gradient(op), discounts = false;
    bool is_max = dpt_op_is(op, DPT_OP_MAX_POOL) || dpt_op_is(op, DPT_OP_MAX_POOL_GRADIENT);
    if (is_max && is_gradient && e->model->file.caffe_net) {
        route_to_first_maximum(e, op);
        return DPT_OK;
    }
    dpt_op *pool = dpt_op_copy(e->arena, op);
    windows w[2] = {0};
    if (dpt_op_int(op, "global_pooling"))
        pool->attrs = dpt_stock_attrs(e, op, "global_pooling");
    if (dpt_op_int(op, "caffe")) {
        w[0] = windows_along(op, 0);
        w[1] = windows_along(op, 1);
        int64_t pads[] = {w[0].pad, w[1].pad, w[0].pad + w[0].overhang, w[1].pad + w[1].overhang};
        if (pads[2] >= w[0].kernel || pads[3] >= w[1].kernel)
            return dpt_error("the last window lies outside the input, which Caffe2 does not allow; use a stride no "
                             "larger than the kernel, or run this net with dpt-run");
        discounts = !is_max && (w[0].pad || w[1].pad);
        pool->attrs = dpt_stock_attrs(e, op, "kernels strides");
        dpt_attr_set(e->arena, &pool->attrs, DPT_INTS("pads", pads, 4));
        if (discounts)
            dpt_attr_set(e->arena, &pool->attrs, DPT_INT("count_include_pad", 1));
    }
    if (discounts && is_gradient)
        DPT_INPUT(pool, "dy") = discount_overhang(e, DPT_INPUT(op, "dy"), w);
    dpt_value *y = dpt_stock(e, op->type, (dpt_values){pool->inputs, pool->input_count}, pool->attrs);
    dpt_stock_finish(e, dpt_op_result(op), discounts && !is_gradient ? discount_overhang(e, y, w) : y);
    return DPT_OK;
}

dpt_status dpt_spell_dropout(dpt_exporter *e, const dpt_op *op)
{
    float ratio = dpt_op_float(op, "ratio");
    if (dpt_op_int(op, "is_test")) {
        dpt_stock_finish(e, dpt_op_result(op), dpt_op_subject(op));
        return DPT_OK;
    }
    if (ratio > 0 && dpt_op_result(op)->placement != DPT_SPLIT && dpt_model_replicas(e->model) > 1)
        return dpt_error("'%s' is the same on every device, but Caffe2 would drop other values on each; run this net "
                         "with dpt-run",
                         dpt_op_subject(op)->name);
    if (ratio > 0)
        dpt_stock_differs(e, "Caffe2 draws Dropout's masks anew on each device and in each run");
    dpt_stock_add(e, op->type, (dpt_values){op->inputs, op->input_count}, (dpt_values){op->outputs, op->output_count},
                  DPT_ATTRS(DPT_NUMBER("ratio", ratio), DPT_INT("is_test", 0)));
    return DPT_OK;
}

/* Caffe2's BatchNorm ops want at least three axes. */
static dpt_value *as_image(dpt_exporter *e, dpt_value *x)
{
    return x->shape.rank == 2 ? dpt_stock_reshape(e, x, DPT_SHAPE(0, 0, 1, 1)) : x;
}

/* GIVEN, or else VALUE for each of OP's channels. */
static dpt_value *or_filled(dpt_exporter *e, const dpt_op *op, dpt_value *given, double value)
{
    return given                    ? given
           : DPT_INPUT(op, "scale") ? dpt_stock_fill_like(e, DPT_INPUT(op, "scale"), value)
                                    : dpt_stock_fill(e, DPT_SHAPE(DPT_INPUT(op, "x")->shape.dims[1]), value);
}

static dpt_value *stack(dpt_exporter *e, dpt_value *a, dpt_value *b)
{
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("axis", 0), DPT_INT("add_axis", 1));
    return dpt_stock_add(e, "Concat", DPT_IN(a, b), DPT_IN(NULL, NULL), attrs)->outputs.items[0];
}

static dpt_value **unstack(dpt_exporter *e, dpt_value *pair)
{
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("axis", 0), DPT_INT("add_axis", 1));
    return dpt_stock_add(e, "Split", DPT_IN(pair), DPT_IN(NULL, NULL), attrs)->outputs.items;
}

static void normalise_by_stored(dpt_exporter *e, const dpt_op *op, dpt_value *scale, dpt_value *bias)
{
    const dpt_op *stored = DPT_INPUT(op, "stats")->producer;
    dpt_value *mean = DPT_INPUT(stored, "mean"), *var = DPT_INPUT(stored, "var"), *count = DPT_INPUT(stored, "count");
    float epsilon = dpt_op_float(op, "epsilon");
    if (count) {
        dpt_value *share = dpt_stock_reciprocal(e, count);
        mean = dpt_stock_binary(e, "Mul", mean, share);
        var = dpt_stock_binary(e, "Mul", var, share);
    }
    dpt_stock_add(e, "SpatialBN", DPT_IN(DPT_INPUT(op, "x"), scale, bias, mean, var), DPT_IN(DPT_OUTPUT(op, "y")),
                  DPT_ATTRS(DPT_INT("is_test", 1), DPT_NUMBER("epsilon", epsilon)));
    dpt_stock_finish(e, DPT_OUTPUT(op, "saved_mean"), mean);
    if (DPT_OUTPUT(op, "saved_inv_std"))
        dpt_stock_finish(e, DPT_OUTPUT(op, "saved_inv_std"),
                         dpt_stock_unary(e, "Rsqrt", dpt_stock_affine(e, var, 1, epsilon)));
}

/* With a momentum of 0, SpatialBN's running statistics are this batch's moments. */
dpt_status dpt_spell_batch_norm(dpt_exporter *e, const dpt_op *op)
{
    dpt_value *scale = or_filled(e, op, DPT_INPUT(op, "scale"), 1), *bias = or_filled(e, op, DPT_INPUT(op, "bias"), 0);
    dpt_value *stats = DPT_INPUT(op, "stats");
    if (stats && dpt_op_is(stats->producer, DPT_OP_STORED_MOMENTS)) {
        normalise_by_stored(e, op, scale, bias);
        return DPT_OK;
    }
    int64_t replicas = dpt_op_int(op, "replicas");
    dpt_value *mean = or_filled(e, op, NULL, 0), *var = or_filled(e, op, NULL, 0);
    dpt_value **sums = stats ? unstack(e, stats) : DPT_NEW(e->arena, dpt_value *, 2);
    dpt_stock_op *norm = dpt_stock_add(
        e, "SpatialBN", DPT_IN(DPT_INPUT(op, "x"), scale, bias, mean, var, sums[0], sums[1]),
        DPT_IN(DPT_OUTPUT(op, "y"), NULL, NULL, DPT_OUTPUT(op, "saved_mean"), DPT_OUTPUT(op, "saved_inv_std")),
        DPT_ATTRS(DPT_INT("is_test", 0), DPT_NUMBER("momentum", 0), DPT_NUMBER("epsilon", dpt_op_float(op, "epsilon")),
                  DPT_INT("num_batches", stats ? replicas : 1)));
    norm->in_place = "31 42";
    if (DPT_OUTPUT(op, "moments")) {
        dpt_value *moments = stack(e, norm->outputs.items[1], norm->outputs.items[2]);
        dpt_stock_finish(e, DPT_OUTPUT(op, "moments"),
                         dpt_stock_affine(e, moments, stats ? 1 : 1 / (double)replicas, 0));
    }
    return DPT_OK;
}

/* Sums in floats, where dpt has means in doubles: only SpatialBN reads them, and it divides. */
dpt_status dpt_spell_channel_moments(dpt_exporter *e, const dpt_op *op)
{
    dpt_value **sums =
        dpt_stock_add(e, "ChannelStats", DPT_IN(as_image(e, DPT_INPUT(op, "x"))), DPT_IN(NULL, NULL), DPT_NO_ATTRS)
            ->outputs.items;
    dpt_stock_finish(e, DPT_OUTPUT(op, "stats"), stack(e, sums[0], sums[1]));
    return DPT_OK;
}

dpt_status dpt_spell_batch_norm_gradient(dpt_exporter *e, const dpt_op *op)
{
    dpt_value *mean = DPT_INPUT(op, "saved_mean"), *inv_std = DPT_INPUT(op, "saved_inv_std");
    dpt_value *dscale = DPT_OUTPUT(op, "dscale"), *dbias = DPT_OUTPUT(op, "dbias");
    dpt_value *x = as_image(e, DPT_INPUT(op, "x")), *dy = as_image(e, DPT_INPUT(op, "dy"));
    bool is_frozen = dpt_op_int(op, "frozen");
    if ((is_frozen || !DPT_OUTPUT(op, "dx")) && (dscale || dbias))
        dpt_stock_add(e, "ChannelBackpropStats", DPT_IN(x, mean, inv_std, dy), DPT_IN(dscale, dbias), DPT_NO_ATTRS);
    if (!DPT_OUTPUT(op, "dx"))
        return DPT_OK;
    dpt_value *scale = or_filled(e, op, DPT_INPUT(op, "scale"), 1), *dx;
    if (is_frozen) {
        dx = dpt_stock_along(e, "Mul", dy, dpt_stock_binary(e, "Mul", scale, inv_std), 1);
    } else {
        dpt_attrs attrs =
            DPT_ATTRS(DPT_INT("num_batches", DPT_INPUT(op, "whole_dscale") ? dpt_op_int(op, "replicas") : 1));
        dx = dpt_stock_add(
                 e, "SpatialBNGradient",
                 DPT_IN(x, scale, dy, mean, inv_std, DPT_INPUT(op, "whole_dscale"), DPT_INPUT(op, "whole_dbias")),
                 DPT_IN(NULL, dscale, dbias), attrs)
                 ->outputs.items[0];
    }
    dpt_stock_finish(e, DPT_OUTPUT(op, "dx"),
                     x == DPT_INPUT(op, "x") ? dx : dpt_stock_binary(e, "ResizeLike", dx, DPT_INPUT(op, "x")));
    return DPT_OK;
}

dpt_status dpt_spell_running_moments(dpt_exporter *e, const dpt_op *op)
{
    double keep = dpt_op_float(op, "keep"), gain = dpt_op_float(op, "gain");
    double batches = (double)dpt_op_int(op, "batches"), kept = pow(keep, batches);
    dpt_value **moments = unstack(e, DPT_INPUT(op, "moments"));
    for (size_t i = 0; dpt_op_output_is(op, i, "new_mean new_var"); i++) {
        dpt_value *old = dpt_stock_affine(e, *dpt_op_overwritten(op, i), kept, 0);
        dpt_stock_finish(e, op->outputs[i], dpt_stock_binary(e, "Add", old, dpt_stock_affine(e, moments[i], gain, 0)));
    }
    if (DPT_INPUT(op, "count"))
        dpt_stock_finish(
            e, DPT_OUTPUT(op, "new_count"),
            dpt_stock_affine(e, DPT_INPUT(op, "count"), kept, gain * (keep == 1 ? batches : (1 - kept) / (1 - keep))));
    return DPT_OK;
}
