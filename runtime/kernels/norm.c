/* BatchNorm and its statistics. */
#include "runtime/kernels/kernels.h"

#include <math.h>

static dpt_norm norm_of(dpt_node *node, int64_t block, bool is_whole)
{
    dpt_norm n = {.x = dpt_input(node, 0, block), .scale = dpt_optional_input(node, 1, 1)};
    dpt_image_args image = dpt_image_of(&n.x->shape, block);
    int64_t replicas = dpt_plan_int(node->op, "replicas", 1);
    image.block = image.pixels == 1 ? image.channels : image.block;
    n.samples = n.x->shape.dims[0];
    n.args = (dpt_args){
        .columns = image.channels,
        .scale = is_whole ? 1 : 1 / (double)replicas,
        .alpha = dpt_plan_float(node->op, "epsilon", 1e-5F),
        .relu = dpt_plan_int(node->op, "relu", 0),
        .norm = {image, n.samples * image.pixels * (is_whole ? replicas : 1), dpt_plan_int(node->op, "frozen", 0)}};
    n.factors = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(3, image.channels), 1);
    return n;
}

static dpt_tensor *two_doubles_a_channel(dpt_node *node, const dpt_norm *n)
{
    return dpt_scratch(node, DPT_DOUBLE, DPT_SHAPE(2, n->args.columns), 1);
}

dpt_norm dpt_norm_forward(dpt_node *node, int64_t block)
{
    dpt_norm n = norm_of(node, block, dpt_has_input(node, 3));
    n.bias = dpt_optional_input(node, 2, 1);
    n.given_stats = dpt_optional_input(node, 3, 1);
    n.stats = n.given_stats ? n.given_stats : two_doubles_a_channel(node, &n);
    n.addend = dpt_optional_input(node, 4, block);
    n.y = dpt_output(node, 0, block, n.addend && node->trains ? n.addend : n.x);
    n.saved_mean = dpt_optional_output(node, 1, 1, NULL);
    n.saved_inv_std = dpt_optional_output(node, 2, 1, NULL);
    n.moments = dpt_optional_output(node, 3, 1, NULL);
    return n;
}

dpt_norm dpt_norm_backward(dpt_node *node, int64_t block)
{
    dpt_norm n = norm_of(node, block, dpt_has_input(node, 7));
    n.masked = n.dy = dpt_input(node, 2, block);
    n.saved_mean = dpt_input(node, 3, 1);
    n.saved_inv_std = dpt_input(node, 4, 1);
    n.y = dpt_has_input(node, 5) ? dpt_narrow_input(node, 5, block) : NULL;
    n.dy2 = dpt_optional_input(node, 6, block);
    n.whole_dscale = dpt_optional_input(node, 7, 1);
    n.whole_dbias = dpt_optional_input(node, 8, 1);
    n.sums = n.whole_dscale ? NULL : two_doubles_a_channel(node, &n);
    n.dscale = dpt_optional_output(node, 1, 1, NULL);
    n.dbias = dpt_optional_output(node, 2, 1, NULL);
    dpt_tensor *kept = dpt_optional_output(node, 3, block, n.dy);
    n.dx = dpt_optional_output(node, 0, block, kept ? n.x : n.dy);
    if (n.y || n.dy2)
        n.masked = kept ? kept : n.dx ? n.dx : dpt_scratch(node, DPT_FLOAT, n.x->shape, block);
    return n;
}

static dpt_args sum_grid(const dpt_norm *n, double scale)
{
    const dpt_image_args *image = &n->args.norm.image;
    return (dpt_args){2 * image->channels, n->samples, image->pixels, scale, .wide = true, .norm = n->args.norm};
}

static dpt_args map_grid(const dpt_norm *n)
{
    dpt_args args = n->args;
    args.columns = args.norm.image.pixels * args.norm.image.block;
    args.rows = dpt_count(n->x) / args.columns;
    return args;
}

static void batch_norm(dpt_node *node)
{
    dpt_norm n = dpt_norm_forward(node, dpt_input_block(node, 0));
    if (!n.given_stats)
        DPT_LAUNCH(node, channel_moments, sum_grid(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
    DPT_LAUNCH(node, norm_factors, n.args, n.factors, n.stats, n.scale, n.bias, n.saved_mean, n.saved_inv_std,
               n.moments);
    DPT_LAUNCH(node, norm, map_grid(&n), n.y, n.x, n.factors, n.addend);
}

static void batch_norm_gradient(dpt_node *node)
{
    dpt_norm n = dpt_norm_backward(node, dpt_input_block(node, 0));
    if (n.y || n.dy2)
        DPT_LAUNCH(node, norm_mask, DPT_FLAT(n.x), n.masked, n.dy, n.y, n.dy2);
    if (n.sums)
        DPT_LAUNCH(node, norm_sums, sum_grid(&n, 1), n.sums, n.x, n.masked, n.saved_mean);
    DPT_LAUNCH(node, norm_gradient_factors, n.args, n.factors, n.sums, n.scale, n.saved_inv_std, n.dscale, n.dbias,
               n.whole_dscale, n.whole_dbias);
    if (n.dx)
        DPT_LAUNCH(node, norm_gradient, map_grid(&n), n.dx, n.x, n.masked, n.saved_mean, n.factors);
}

dpt_norm dpt_norm_again(dpt_node *node, int64_t block)
{
    dpt_norm n = norm_of(node, block, false);
    dpt_tensor *bias = dpt_optional_input(node, 2, 1), *mean = dpt_input(node, 3, 1), *inv_std = dpt_input(node, 4, 1);
    DPT_LAUNCH(node, saved_factors, n.args, n.factors, mean, n.scale, bias, inv_std);
    n.y = dpt_output(node, 0, block, NULL);
    return n;
}

static void batch_norm_again(dpt_node *node)
{
    dpt_norm n = dpt_norm_again(node, dpt_input_block(node, 0));
    DPT_LAUNCH(node, norm, map_grid(&n), n.y, n.x, n.factors);
}

dpt_norm dpt_norm_moments(dpt_node *node, int64_t block)
{
    dpt_norm n = norm_of(node, block, true);
    n.stats = dpt_output(node, 0, 1, NULL);
    return n;
}

static void channel_moments(dpt_node *node)
{
    dpt_norm n = dpt_norm_moments(node, dpt_input_block(node, 0));
    DPT_LAUNCH(node, channel_moments, sum_grid(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
}

static void stored_moments(dpt_node *node)
{
    dpt_tensor *mean = dpt_input(node, 0, 1), *var = dpt_input(node, 1, 1), *count = dpt_optional_input(node, 2, 1);
    DPT_LAUNCH(node, stored_moments, DPT_FLAT(mean), dpt_output(node, 0, 1, NULL), mean, var, count);
}

static void running_moments(dpt_node *node)
{
    float keep = dpt_plan_float(node->op, "keep", 0), batches = dpt_plan_float(node->op, "batches", 1);
    dpt_tensor *mean = dpt_input(node, 0, 1), *var = dpt_input(node, 1, 1), *count = dpt_optional_input(node, 2, 1);
    dpt_tensor *moments = dpt_input(node, 3, 1);
    dpt_args args = DPT_FLAT(mean, .alpha = powf(keep, batches), .beta = dpt_plan_float(node->op, "gain", 1));
    args.scale = args.beta * (keep == 1 ? batches : (1 - pow((double)keep, (double)batches)) / (1 - (double)keep));
    DPT_LAUNCH(node, running_moments, args, dpt_output(node, 0, 1, NULL), dpt_output(node, 1, 1, NULL),
               dpt_optional_output(node, 2, 1, NULL), mean, var, count, moments);
}

const dpt_kernel dpt_norm_kernels[] = {
    {"BatchNorm", batch_norm},
    {"BatchNormGradient", batch_norm_gradient},
    {"BatchNormAgain", batch_norm_again},
    {"ChannelMoments", channel_moments},
    {"StoredMoments", stored_moments},
    {"RunningMoments", running_moments},
    {NULL},
};
