/* The layers in stock ops. What only Caffe's layers do may count on shapes, since a Caffe net always has them. */
#include "compiler/caffe2/export/exporter.h"

#include <float.h>
#include <math.h>

/* Caffe2 always gives the gradients of the weight and the bias, and that of X if it is asked for. */
static void add_weighted(dpt_exporter *e, const dpt_op *op, const char *type, dpt_value *third, dpt_attrs attrs)
{
    dpt_values outputs = {op->outputs, !op->info->forward ? 1 : op->outputs[2] ? 3 : 2};
    dpt_stock_add(e, type, DPT_IN(op->inputs[0], op->inputs[1], third), outputs, attrs);
}

dpt_status dpt_spell_fc(dpt_exporter *e, const dpt_op *op)
{
    bool transpose = dpt_attr_int(&op->attrs, "transpose", 0);
    const dpt_shape *w = &op->inputs[1]->shape;
    if (!op->inputs[2] && !dpt_shape_known(w))
        return dpt_error("Caffe2's FC needs a bias; add one");
    add_weighted(e, op,
                 !transpose          ? op->type
                 : op->info->forward ? "FCTransposedGradient"
                                     : "FCTransposed",
                 op->inputs[2] ? op->inputs[2] : dpt_stock_fill(e, DPT_SHAPE(w->dims[transpose]), 0),
                 dpt_stock_attrs(e, op, "axis axis_w"));
    return DPT_OK;
}

dpt_status dpt_spell_conv(dpt_exporter *e, const dpt_op *op)
{
    const dpt_attr *dilations = dpt_attr_find(&op->attrs, "dilations");
    if (dpt_op_is(op, DPT_OP_CONV_TRANSPOSE) && dilations)
        for (size_t i = 0; i < dilations->count; i++)
            if (dilations->ints[i] != 1)
                return dpt_error("Caffe2's ConvTranspose has no dilation; remove it, or run this net with dpt-run");
    dpt_attrs attrs = dpt_op_copy(e->arena, op)->attrs;
    dpt_attr_remove(&attrs, "no_bias");
    add_weighted(e, op, op->type, op->inputs[2], attrs);
    return DPT_OK;
}

/* The windows of a Caffe pooling layer along one axis. The last may hang over the padding. */
typedef struct {
    int64_t kernel, stride, pad, overhang, count;
} windows;

static windows windows_along(const dpt_op *op, int axis)
{
    const dpt_value *y = op->info->forward ? op->inputs[2] : op->outputs[0];
    windows w = {.kernel = dpt_attr_find(&op->attrs, "kernels")->ints[axis],
                 .stride = dpt_attr_find(&op->attrs, "strides")->ints[axis],
                 .pad = dpt_attr_find(&op->attrs, "pads")->ints[axis],
                 .count = y->shape.dims[2 + axis]};
    int64_t reach = (w.count - 1) * w.stride + w.kernel;
    int64_t padded = op->inputs[0]->shape.dims[2 + axis] + 2 * w.pad;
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
    const int64_t *dims = op->inputs[0]->shape.dims, pads[] = {h.pad, w.pad, h.pad + h.overhang, w.pad + w.overhang};
    dpt_attrs window = DPT_ATTRS(DPT_INT("kernel_h", h.kernel), DPT_INT("kernel_w", w.kernel),
                                 DPT_INT("stride_h", h.stride), DPT_INT("stride_w", w.stride));
    dpt_value *x = dpt_stock_reshape(e, op->inputs[0], DPT_SHAPE(-1, 1, dims[2], dims[3]));
    x = dpt_stock(e, "PadImage", DPT_IN(x), DPT_ATTRS(DPT_INTS("pads", pads, 4), DPT_NUMBER("value", -FLT_MAX)));
    dpt_value *first =
        dpt_stock(e, "ArgMax", DPT_IN(dpt_stock(e, "Im2Col", DPT_IN(x), window)), DPT_ATTRS(DPT_INT("axis", 1)));
    dpt_value *places = dpt_stock(e, "ConstantFill", DPT_NO_INPUTS, DPT_ATTRS(DPT_INT("value", h.kernel * w.kernel)));
    places = dpt_stock_reshape(e, dpt_stock_unary(e, "Range", places), DPT_SHAPE(-1, 1, 1));
    dpt_value *y = dpt_stock_cast(e, dpt_stock_binary(e, "EQ", first, places), DPT_FLOAT);
    y = dpt_stock_binary(e, "Mul", y, dpt_stock_reshape(e, op->inputs[2], DPT_SHAPE(-1, 1, h.count, w.count)));
    y = dpt_stock(e, "Slice", DPT_IN(dpt_stock(e, "Col2Im", DPT_IN(y, x), window)),
                  DPT_ATTRS(DPT_INTS("starts", ((int64_t[]){0, 0, h.pad, 0}), 4),
                            DPT_INTS("ends", ((int64_t[]){-1, -1, h.pad + dims[2], -1}), 4)));
    y = dpt_stock(e, "Slice", DPT_IN(y), /* it cuts one axis at a time */
                  DPT_ATTRS(DPT_INTS("starts", ((int64_t[]){0, 0, 0, w.pad}), 4),
                            DPT_INTS("ends", ((int64_t[]){-1, -1, -1, w.pad + dims[3]}), 4)));
    dpt_stock_finish(e, op->outputs[0], dpt_stock_binary(e, "ResizeLike", y, op->inputs[0]));
}

dpt_status dpt_spell_pool(dpt_exporter *e, const dpt_op *op)
{
    bool is_gradient = op->info->forward, discounts = false;
    bool is_max = dpt_op_is(op, DPT_OP_MAX_POOL) || dpt_op_is(op, DPT_OP_MAX_POOL_GRADIENT);
    if (is_max && is_gradient && e->model->file.caffe_net) {
        route_to_first_maximum(e, op);
        return DPT_OK;
    }
    dpt_op *pool = dpt_op_copy(e->arena, op);
    windows w[2] = {0};
    if (dpt_attr_int(&op->attrs, "global_pooling", 0))
        pool->attrs = dpt_stock_attrs(e, op, "global_pooling");
    if (dpt_attr_int(&op->attrs, "caffe", 0)) {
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
        pool->inputs[2] = discount_overhang(e, op->inputs[2], w);
    dpt_value *y = dpt_stock(e, op->type, (dpt_values){pool->inputs, pool->input_count}, pool->attrs);
    dpt_stock_finish(e, op->outputs[0], discounts && !is_gradient ? discount_overhang(e, y, w) : y);
    return DPT_OK;
}

dpt_status dpt_spell_dropout(dpt_exporter *e, const dpt_op *op)
{
    float ratio = dpt_attr_float(&op->attrs, "ratio", 0.5F);
    if (dpt_attr_int(&op->attrs, "is_test", 0)) {
        dpt_stock_finish(e, op->outputs[0], op->inputs[0]);
        return DPT_OK;
    }
    if (ratio > 0 && op->outputs[0]->placement != DPT_SPLIT && dpt_model_replicas(e->model) > 1)
        return dpt_error("'%s' is the same on every device, but Caffe2 would drop other values on each; run this net "
                         "with dpt-run",
                         op->inputs[0]->name);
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
    return given           ? given
           : op->inputs[1] ? dpt_stock_fill_like(e, op->inputs[1], value)
                           : dpt_stock_fill(e, DPT_SHAPE(op->inputs[0]->shape.dims[1]), value);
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
    dpt_value *const *stored = op->inputs[3]->producer->inputs;
    dpt_value *mean = stored[0], *var = stored[1];
    float epsilon = dpt_attr_float(&op->attrs, "epsilon", 1e-5F);
    if (stored[2]) {
        dpt_value *share = dpt_stock_reciprocal(e, stored[2]);
        mean = dpt_stock_binary(e, "Mul", mean, share);
        var = dpt_stock_binary(e, "Mul", var, share);
    }
    dpt_stock_add(e, "SpatialBN", DPT_IN(op->inputs[0], scale, bias, mean, var), DPT_IN(op->outputs[0]),
                  DPT_ATTRS(DPT_INT("is_test", 1), DPT_NUMBER("epsilon", epsilon)));
    dpt_stock_finish(e, op->outputs[1], mean);
    if (op->outputs[2])
        dpt_stock_finish(e, op->outputs[2], dpt_stock_unary(e, "Rsqrt", dpt_stock_affine(e, var, 1, epsilon)));
}

/* With a momentum of 0, SpatialBN's running statistics are this batch's moments. */
dpt_status dpt_spell_batch_norm(dpt_exporter *e, const dpt_op *op)
{
    dpt_value *scale = or_filled(e, op, op->inputs[1], 1), *bias = or_filled(e, op, op->inputs[2], 0);
    dpt_value *stats = op->inputs[3];
    if (stats && dpt_op_is(stats->producer, DPT_OP_STORED_MOMENTS)) {
        normalise_by_stored(e, op, scale, bias);
        return DPT_OK;
    }
    int64_t replicas = dpt_attr_int(&op->attrs, "replicas", 1);
    dpt_value *mean = or_filled(e, op, NULL, 0), *var = or_filled(e, op, NULL, 0);
    dpt_value **sums = stats ? unstack(e, stats) : DPT_NEW(e->arena, dpt_value *, 2);
    dpt_stock_op *norm = dpt_stock_add(e, "SpatialBN", DPT_IN(op->inputs[0], scale, bias, mean, var, sums[0], sums[1]),
                                       DPT_IN(op->outputs[0], NULL, NULL, op->outputs[1], op->outputs[2]),
                                       DPT_ATTRS(DPT_INT("is_test", 0), DPT_NUMBER("momentum", 0),
                                                 DPT_NUMBER("epsilon", dpt_attr_float(&op->attrs, "epsilon", 1e-5F)),
                                                 DPT_INT("num_batches", stats ? replicas : 1)));
    norm->in_place = "31 42";
    if (op->outputs[3]) {
        dpt_value *moments = stack(e, norm->outputs.items[1], norm->outputs.items[2]);
        dpt_stock_finish(e, op->outputs[3], dpt_stock_affine(e, moments, stats ? 1 : 1 / (double)replicas, 0));
    }
    return DPT_OK;
}

/* Sums in floats, where dpt has means in doubles: only SpatialBN reads them, and it divides. */
dpt_status dpt_spell_channel_moments(dpt_exporter *e, const dpt_op *op)
{
    dpt_value **sums =
        dpt_stock_add(e, "ChannelStats", DPT_IN(as_image(e, op->inputs[0])), DPT_IN(NULL, NULL), DPT_NO_ATTRS)
            ->outputs.items;
    dpt_stock_finish(e, op->outputs[0], stack(e, sums[0], sums[1]));
    return DPT_OK;
}

dpt_status dpt_spell_batch_norm_gradient(dpt_exporter *e, const dpt_op *op)
{
    dpt_value *const *in = op->inputs, *const *out = op->outputs;
    dpt_value *x = as_image(e, in[0]), *dy = as_image(e, in[2]);
    bool is_frozen = dpt_attr_int(&op->attrs, "frozen", 0);
    if ((is_frozen || !out[0]) && (out[1] || out[2]))
        dpt_stock_add(e, "ChannelBackpropStats", DPT_IN(x, in[3], in[4], dy), DPT_IN(out[1], out[2]), DPT_NO_ATTRS);
    if (!out[0])
        return DPT_OK;
    dpt_value *scale = or_filled(e, op, in[1], 1), *dx;
    if (is_frozen) {
        dx = dpt_stock_along(e, "Mul", dy, dpt_stock_binary(e, "Mul", scale, in[4]), 1);
    } else {
        dpt_attrs attrs = DPT_ATTRS(DPT_INT("num_batches", in[7] ? dpt_attr_int(&op->attrs, "replicas", 1) : 1));
        dx = dpt_stock_add(e, "SpatialBNGradient", DPT_IN(x, scale, dy, in[3], in[4], in[7], in[8]),
                           DPT_IN(NULL, out[1], out[2]), attrs)
                 ->outputs.items[0];
    }
    dpt_stock_finish(e, out[0], x == in[0] ? dx : dpt_stock_binary(e, "ResizeLike", dx, in[0]));
    return DPT_OK;
}

dpt_status dpt_spell_running_moments(dpt_exporter *e, const dpt_op *op)
{
    double keep = dpt_attr_float(&op->attrs, "keep", 0), gain = dpt_attr_float(&op->attrs, "gain", 1);
    double batches = (double)dpt_attr_int(&op->attrs, "batches", 1), kept = pow(keep, batches);
    dpt_value **moments = unstack(e, op->inputs[3]);
    for (size_t i = 0; i < 2; i++) {
        dpt_value *old = dpt_stock_affine(e, op->inputs[i], kept, 0);
        dpt_stock_finish(e, op->outputs[i], dpt_stock_binary(e, "Add", old, dpt_stock_affine(e, moments[i], gain, 0)));
    }
    if (op->inputs[2])
        dpt_stock_finish(
            e, op->outputs[2],
            dpt_stock_affine(e, op->inputs[2], kept, gain * (keep == 1 ? batches : (1 - kept) / (1 - keep))));
    return DPT_OK;
}
