/* Normalisations. */
#include "compiler/onnx/node.h"

#include <inttypes.h>

static float epsilon_of(dpt_onnx_node *node)
{
    return dpt_onnx_float(node, "epsilon", 1e-5F);
}

/* Statistics that the file holds in a Constant node must not be written to, and so look computed. */
static dpt_term *statistic(dpt_onnx_node *node, const char *name)
{
    dpt_term *stored = dpt_onnx_input(node, name);
    return dpt_is_known(stored) ? dpt_each(DPT_OP_COPY, stored, DPT_NO_ATTRS) : stored;
}

/* Whatever its training_mode, set-modes decides whose statistics it uses. */
static dpt_term *batch_norm(dpt_onnx_node *node)
{
    return dpt_layer(DPT_OP_SPATIAL_BN, dpt_onnx_ranked(node, "x", 2, DPT_MAX_RANK),
                     DPT_TERMS(dpt_onnx_input(node, "scale"), dpt_onnx_input(node, "bias"), statistic(node, "mean"),
                               statistic(node, "var")),
                     DPT_ATTRS(DPT_INT("is_test", 1), DPT_NUMBER("epsilon", epsilon_of(node)),
                               DPT_NUMBER("momentum", dpt_onnx_float(node, "momentum", 0.9F))));
}

/* X is [samples, channels, ...]. Each group of channels is normalised. Before opset 21 a group shares one scale. */
static dpt_term *by_channels(dpt_onnx_node *node, dpt_term *x, int64_t groups)
{
    dpt_term *scale = dpt_onnx_input(node, "scale"), *bias = dpt_onnx_input(node, "bias");
    int64_t samples = x->shape.dims[0], scales = dpt_size(scale);
    if (groups < 1 || x->shape.dims[1] % groups || scales != (node->opset < 21 ? groups : x->shape.dims[1]))
        dpt_fail(node->algebra, "%" PRId64 " groups and %" PRId64 " scales do not fit the channels of %s", groups,
                 scales, dpt_shape_text(&x->shape).text);
    dpt_term *y = dpt_normalise(dpt_reshape(x, DPT_SHAPE(samples, groups, -1)), 2, epsilon_of(node), false);
    y = dpt_mul(dpt_reshape(y, DPT_SHAPE(samples, scales, -1)), dpt_reshape(scale, DPT_SHAPE(scales, 1)));
    return dpt_reshape(dpt_add(y, dpt_reshape(bias, DPT_SHAPE(scales, 1))), x->shape);
}

static dpt_term *instance_norm(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "x", 2, DPT_MAX_RANK);
    return by_channels(node, x, x->shape.dims[1]);
}

static dpt_term *group_norm(dpt_onnx_node *node)
{
    return by_channels(node, dpt_onnx_ranked(node, "x", 2, DPT_MAX_RANK), dpt_onnx_int(node, "num_groups", 0));
}

static dpt_term *root_mean_square(dpt_term *x, dpt_axes axes, float epsilon)
{
    return dpt_apply("sqrt", dpt_add(dpt_mean(dpt_mul(x, x), axes), dpt_scalar(x, epsilon)), NULL, NULL);
}

/* The variant is set for RMSNormalization. */
static dpt_term *layer_norm(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x"), *bias = dpt_onnx_optional(node, "bias");
    int first = dpt_onnx_axis(node, x, -1);
    dpt_term *y = dpt_mul(dpt_normalise(x, first, epsilon_of(node), node->op->variant), dpt_onnx_input(node, "scale"));
    if (node->output_count > 1) {
        dpt_axes axes = DPT_AXES_FROM(first, x->shape.rank);
        dpt_term *mean = dpt_mean(x, axes);
        dpt_onnx_give(node, 1, mean);
        dpt_onnx_give(node, 2, dpt_div(dpt_scalar(x, 1), root_mean_square(dpt_sub(x, mean), axes, epsilon_of(node))));
    }
    return bias ? dpt_add(y, bias) : y;
}

static dpt_term *mean_variance_norm(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_ints given = dpt_onnx_ints(node, "axes");
    dpt_axes axes = dpt_onnx_axes(node, given.items ? given : DPT_LIST(dpt_ints, int64_t, 0, 2, 3), x->shape.rank);
    x = dpt_sub(x, dpt_mean(x, axes));
    return dpt_div(x, dpt_add(root_mean_square(x, axes, 0), dpt_scalar(x, 1e-9)));
}

/* A line of zeros stays one. */
static dpt_term *lp_norm(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int64_t p = dpt_onnx_int(node, "p", 2);
    if (p != 1 && p != 2)
        dpt_fail(node->algebra, "expected a p of 1 or 2, found %" PRId64, p);
    dpt_term *norm =
        dpt_reduce("sum", p == 1 ? dpt_apply("abs", x, NULL, NULL) : dpt_mul(x, x), 1U << dpt_onnx_axis(node, x, -1));
    norm = p == 1 ? norm : dpt_apply("length", norm, NULL, NULL);
    return dpt_div(x, dpt_apply("where", norm, norm, dpt_scalar(x, 1)));
}

const dpt_onnx_op dpt_onnx_norm_ops[] = {
    {"BatchNormalization", batch_norm, "x scale bias mean var", .ignores = "training_mode"},
    {"GroupNormalization", group_norm, "x scale bias", .ignores = "stash_type"},
    {"InstanceNormalization", instance_norm, "x scale bias"},
    {"LayerNormalization", layer_norm, "x scale bias", .ignores = "stash_type"},
    {"LpNormalization", lp_norm, "x"},
    {"MeanVarianceNormalization", mean_variance_norm, "x"},
    {"RMSNormalization", layer_norm, "x scale", "rms", "stash_type"},
    {0},
};
