/* BatchNorm. Statistics travel as doubles, the means of x and of x squared, so that they can be summed over devices
 * and still give the variance of data whose mean is far from 0. Each way is a sum, a step by channel, and a map.
 * Statistics, moments and sums are [2, C], and factors [3, C]. */
#include "runtime/kernels/formulas.h"

/* With a count, mean and var are Caffe's running sums. */
DPT_MAP(stored_moments, double *stats, const float *mean, const float *var, const float *count)
{
    double factor = !count ? 1 : *count == 0 ? 0 : 1 / (double)*count;
    for (int64_t c = begin; c < end; c++) {
        stats[c] = factor * mean[c];
        stats[a->columns + c] = factor * var[c] + stats[c] * stats[c];
    }
}

/* alpha keeps, beta gains, and `scale` adds to the count. */
DPT_MAP(running_moments, float *new_mean, float *new_var, float *new_count, const float *mean, const float *var,
        const float *count, const float *moments)
{
    for (int64_t c = begin; c < end; c++) {
        new_mean[c] = a->alpha * mean[c] + a->beta * moments[c];
        new_var[c] = a->alpha * var[c] + a->beta * moments[a->columns + c];
        if (c == 0 && new_count)
            *new_count = a->alpha * *count + (float)a->scale;
    }
}

/* Where a channel of sample GROUP starts. */
DPT_PORTABLE int64_t dpt_norm_start(const dpt_image_args *image, int64_t group, int64_t channel)
{
    int64_t lane = channel % image->block;
    return (group * image->channels + channel - lane) * image->pixels + lane;
}

/* Rows are 2 C, groups samples, and columns pixels. */
DPT_SUM(channel_moments, double *stats, const float *x)
{
    const dpt_image_args *image = &a->norm.image;
    double total = 0;
    x += dpt_norm_start(image, group, row % image->channels);
    DPT_EACH_INTO (i, total) {
        double value = x[i * image->block];
        total += row < image->channels ? value : value * value;
    }
    return total;
}

/* Then y = (x - f0) f1 + f2. alpha is epsilon, and a->scale this device's share of the moments. */
DPT_MAP(norm_factors, float *f, const double *stats, const float *scale, const float *bias, float *saved_mean,
        float *saved_inv_std, float *moments)
{
    int64_t channels = a->norm.image.channels;
    double count = (double)a->norm.count;
    for (int64_t c = begin; c < end; c++) {
        double mean = stats[c], variance = stats[channels + c] - mean * mean;
        variance = variance < 0 ? 0 : variance;
        float inv_std = (float)(1 / sqrt(variance + a->alpha));
        f[c] = (float)mean;
        f[channels + c] = scale ? inv_std * scale[c] : inv_std;
        f[2 * channels + c] = bias ? bias[c] : 0;
        if (saved_mean)
            saved_mean[c] = (float)mean;
        if (saved_inv_std)
            saved_inv_std[c] = inv_std;
        if (moments) {
            moments[c] = (float)(a->scale * mean);
            moments[channels + c] = (float)(a->scale * variance * (count > 1 ? count / (count - 1) : 1));
        }
    }
}

/* The same factors again. */
DPT_MAP(saved_factors, float *f, const float *saved_mean, const float *scale, const float *bias,
        const float *saved_inv_std)
{
    for (int64_t c = begin; c < end; c++) {
        f[c] = saved_mean[c];
        f[a->columns + c] = scale ? saved_inv_std[c] * scale[c] : saved_inv_std[c];
        f[2 * a->columns + c] = bias ? bias[c] : 0;
    }
}

DPT_PORTABLE float dpt_normalised(float x, float mean, float gain, float shift)
{
    return (x - mean) * gain + shift;
}

DPT_PORTABLE float dpt_norm_slope(float g, float centred_x, float gain, float slope, float shift)
{
    return gain * g + slope * centred_x + shift;
}

/* The maps have a row for each block of channels of each sample. */
DPT_PORTABLE int64_t channel_at(const dpt_image_args *image, int64_t row, int64_t column)
{
    return row * image->block % image->channels + column % image->block;
}

DPT_MAP(norm, float *y, const float *x, const float *f, const float *addend)
{
    int64_t channels = a->norm.image.channels;
    DPT_EACH (i) {
        int64_t at = row * a->columns + i, c = channel_at(&a->norm.image, row, i);
        float value = dpt_normalised(x[at], f[c], f[channels + c], f[2 * channels + c]);
        value = addend ? value + addend[at] : value;
        y[at] = a->relu && value < 0 ? 0 : value;
    }
}

DPT_MAP(norm_mask, float *g, const float *dy, const float *y, const float *dy2)
{
    DPT_EACH (i) {
        float sum = dy2 ? dy[i] + dy2[i] : dy[i];
        g[i] = !y || y[i] > 0 ? sum : 0;
    }
}

/* Of g (x - mean), then of g. The grid is that of channel_moments. */
DPT_SUM(norm_sums, double *sums, const float *x, const float *g, const float *saved_mean)
{
    const dpt_image_args *image = &a->norm.image;
    int64_t channel = row % image->channels, first = dpt_norm_start(image, group, channel);
    float mean = saved_mean[channel], total = 0;
    DPT_EACH_INTO (i, total)
        total += g[first + i * image->block] * (row < image->channels ? x[first + i * image->block] - mean : 1);
    return total;
}

/* Then dx = f0 g + f1 (x - mean) + f2. It has either the sums or the two whole gradients. */
DPT_MAP(norm_gradient_factors, float *f, const double *sums, const float *scale, const float *saved_inv_std,
        float *out_dscale, float *out_dbias, const float *whole_dscale, const float *whole_dbias)
{
    int64_t channels = a->norm.image.channels;
    float share = a->norm.frozen ? 0 : 1 / (float)a->norm.count;
    for (int64_t c = begin; c < end; c++) {
        float inv_std = saved_inv_std[c], gain = scale ? inv_std * scale[c] : inv_std;
        float dscale = whole_dscale ? whole_dscale[c] : (float)sums[c] * inv_std;
        float dbias = whole_dbias ? whole_dbias[c] : (float)sums[channels + c];
        f[c] = gain;
        f[channels + c] = -gain * inv_std * dscale * share;
        f[2 * channels + c] = -gain * dbias * share;
        if (out_dscale)
            out_dscale[c] = dscale;
        if (out_dbias)
            out_dbias[c] = dbias;
    }
}

DPT_MAP(norm_gradient, float *dx, const float *x, const float *g, const float *saved_mean, const float *f)
{
    int64_t channels = a->norm.image.channels;
    DPT_EACH (i) {
        int64_t at = row * a->columns + i, c = channel_at(&a->norm.image, row, i);
        dx[at] = dpt_norm_slope(g[at], x[at] - saved_mean[c], f[c], f[channels + c], f[2 * channels + c]);
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

static dpt_norm norm_of(dpt_node *node, int64_t block)
{
    dpt_norm n = {.x = dpt_input(node, "x", block)};
    dpt_image_args image = dpt_image_of(&n.x->shape, block);
    image.block = image.pixels == 1 ? image.channels : image.block;
    n.samples = n.x->shape.dims[0];
    n.args = (dpt_args){.columns = image.channels, .scale = 1, .norm = {image, n.samples * image.pixels}};
    n.factors = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(3, image.channels), 1);
    return n;
}

/* The same, for an op whose statistics are of the whole batch if IS_WHOLE, and otherwise this device's share of it. */
static dpt_norm averaging_norm(dpt_node *node, int64_t block, bool is_whole)
{
    dpt_norm n = norm_of(node, block);
    int64_t replicas = dpt_plan_int(node->op, "replicas");
    if (is_whole)
        n.args.norm.count *= replicas;
    else
        n.args.scale /= (double)replicas;
    return n;
}

static dpt_tensor *two_doubles_a_channel(dpt_node *node, const dpt_norm *n)
{
    return dpt_scratch(node, DPT_DOUBLE, DPT_SHAPE(2, n->args.columns), 1);
}

dpt_norm dpt_norm_forward(dpt_node *node, int64_t block)
{
    dpt_norm n = averaging_norm(node, block, dpt_has_input(node, "stats"));
    n.args.alpha = dpt_plan_float(node->op, "epsilon");
    n.args.relu = dpt_plan_int(node->op, "relu");
    n.scale = dpt_optional_input(node, "scale", 1);
    n.bias = dpt_optional_input(node, "bias", 1);
    n.given_stats = dpt_optional_input(node, "stats", 1);
    n.stats = n.given_stats ? n.given_stats : two_doubles_a_channel(node, &n);
    n.addend = dpt_optional_input(node, "addend", block);
    n.y = dpt_output(node, "y", block);
    n.saved_mean = dpt_optional_output(node, "saved_mean", 1);
    n.saved_inv_std = dpt_optional_output(node, "saved_inv_std", 1);
    n.moments = dpt_optional_output(node, "moments", 1);
    return n;
}

dpt_norm dpt_norm_backward(dpt_node *node, int64_t block)
{
    dpt_norm n = averaging_norm(node, block, dpt_has_input(node, "whole_dscale"));
    n.args.norm.frozen = dpt_plan_int(node->op, "frozen");
    n.scale = dpt_optional_input(node, "scale", 1);
    n.masked = n.dy = dpt_input(node, "dy", block);
    n.saved_mean = dpt_input(node, "saved_mean", 1);
    n.saved_inv_std = dpt_input(node, "saved_inv_std", 1);
    n.y = dpt_optional_input(node, "y", block);
    n.dy2 = dpt_optional_input(node, "dy2", block);
    n.whole_dscale = dpt_optional_input(node, "whole_dscale", 1);
    n.whole_dbias = dpt_optional_input(node, "whole_dbias", 1);
    n.sums = n.whole_dscale ? NULL : two_doubles_a_channel(node, &n);
    n.dscale = dpt_optional_output(node, "dscale", 1);
    n.dbias = dpt_optional_output(node, "dbias", 1);
    dpt_tensor *daddend = dpt_optional_output(node, "daddend", block);
    n.dx = dpt_optional_output(node, "dx", block);
    bool dx_is_free = n.dx && n.dx->buffer != n.x->buffer;
    if (n.y || n.dy2)
        n.masked = daddend ? daddend : dx_is_free ? n.dx : dpt_scratch(node, DPT_FLOAT, n.x->shape, block);
    return n;
}

void dpt_norm_add_hard_swish(dpt_node *node, const dpt_norm *n)
{
    if (dpt_plan_int(node->op, "hard_swish"))
        dpt_add_chain(node, &(dpt_chain){1, {{DPT_FUNCTION_hard_swish, {DPT_FROM(0)}}}}, n->y, &(dpt_operand){n->y}, 1);
}

dpt_tensor *dpt_norm_forward_factors(dpt_node *node, const dpt_norm *n)
{
    dpt_tensor *factors = dpt_scratch_like(node, n->factors, DPT_FLOAT), *bias = dpt_optional_input(node, "bias", 1);
    DPT_LAUNCH(node, saved_factors, n->args, factors, n->saved_mean, n->scale, bias, n->saved_inv_std);
    return factors;
}

void dpt_norm_add_hard_swish_gradient(dpt_node *node, dpt_norm *n)
{
    if (!dpt_plan_int(node->op, "hard_swish"))
        return;
    dpt_tensor *factors = dpt_norm_forward_factors(node, n), *g = dpt_scratch_like(node, n->dy, n->dy->type);
    dpt_tensor *y = dpt_scratch_like(node, n->x, DPT_FLOAT);
    dpt_operand operands[] = {{n->x}, {0}, {0}, {0}};
    for (int row = 0; row < 3; row++)
        operands[1 + row] = dpt_by_channel(node, dpt_part(node, factors, row * n->args.columns, n->args.columns));
    const dpt_chain normalise = {3,
                                 {{DPT_FUNCTION_sub, {DPT_FROM(0), DPT_FROM(1)}},
                                  {DPT_FUNCTION_mul, {DPT_FROM_LAST_STEP, DPT_FROM(2)}},
                                  {DPT_FUNCTION_add, {DPT_FROM_LAST_STEP, DPT_FROM(3)}}}};
    dpt_add_chain(node, &normalise, y, operands, DPT_COUNT(operands));
    const dpt_chain slope = {2,
                             {{DPT_FUNCTION_add, {DPT_FROM(1), n->dy2 ? DPT_FROM(2) : DPT_FROM_CONSTANT}},
                              {DPT_FUNCTION_hard_swish_da, {DPT_FROM(0), [3] = DPT_FROM_LAST_STEP}}}};
    dpt_add_chain(node, &slope, g, (dpt_operand[]){{y}, {n->dy}, {n->dy2}}, n->dy2 ? 3 : 2);
    n->dy = n->masked = g;
    n->dy2 = NULL;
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
    dpt_norm n = dpt_norm_forward(node, dpt_input_block(node, "x"));
    if (!n.given_stats)
        DPT_LAUNCH(node, channel_moments, sum_grid(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
    DPT_LAUNCH(node, norm_factors, n.args, n.factors, n.stats, n.scale, n.bias, n.saved_mean, n.saved_inv_std,
               n.moments);
    DPT_LAUNCH(node, norm, map_grid(&n), n.y, n.x, n.factors, n.addend);
    dpt_norm_add_hard_swish(node, &n);
}

static void batch_norm_gradient(dpt_node *node)
{
    dpt_norm n = dpt_norm_backward(node, dpt_input_block(node, "x"));
    dpt_norm_add_hard_swish_gradient(node, &n);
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
    dpt_norm n = norm_of(node, block);
    dpt_tensor *scale = dpt_optional_input(node, "scale", 1), *bias = dpt_optional_input(node, "bias", 1);
    dpt_tensor *mean = dpt_input(node, "saved_mean", 1), *inv_std = dpt_input(node, "saved_inv_std", 1);
    n.args.relu = dpt_plan_int(node->op, "relu");
    dpt_tensor *kept = dpt_input_companion(node, "saved_inv_std");
    if (kept)
        n.factors = kept;
    else
        DPT_LAUNCH(node, saved_factors, n.args, n.factors, mean, scale, bias, inv_std);
    n.addend = dpt_optional_input(node, "addend", block);
    n.y = dpt_output(node, "y", block);
    return n;
}

static void batch_norm_again(dpt_node *node)
{
    dpt_norm n = dpt_norm_again(node, dpt_input_block(node, "x"));
    DPT_LAUNCH(node, norm, map_grid(&n), n.y, n.x, n.factors, n.addend);
    dpt_norm_add_hard_swish(node, &n);
}

dpt_norm dpt_norm_moments(dpt_node *node, int64_t block)
{
    dpt_norm n = averaging_norm(node, block, true);
    n.stats = dpt_output(node, "stats", 1);
    return n;
}

static void channel_moments(dpt_node *node)
{
    dpt_norm n = dpt_norm_moments(node, dpt_input_block(node, "x"));
    DPT_LAUNCH(node, channel_moments, sum_grid(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
}

static void stored_moments(dpt_node *node)
{
    dpt_tensor *mean = dpt_input(node, "mean", 1), *var = dpt_input(node, "var", 1),
               *count = dpt_optional_input(node, "count", 1);
    DPT_LAUNCH(node, stored_moments, DPT_FLAT(mean), dpt_output(node, "stats", 1), mean, var, count);
}

static void running_moments(dpt_node *node)
{
    float keep = dpt_plan_float(node->op, "keep"), batches = dpt_plan_float(node->op, "batches");
    dpt_tensor *mean = dpt_input(node, "mean", 1), *var = dpt_input(node, "var", 1);
    dpt_tensor *count = dpt_optional_input(node, "count", 1), *moments = dpt_input(node, "moments", 1);
    dpt_args args = DPT_FLAT(mean, .alpha = powf(keep, batches), .beta = dpt_plan_float(node->op, "gain"));
    args.scale = args.beta * (keep == 1 ? batches : (1 - pow((double)keep, (double)batches)) / (1 - (double)keep));
    DPT_LAUNCH(node, running_moments, args, dpt_output(node, "new_mean", 1), dpt_output(node, "new_var", 1),
               dpt_optional_output(node, "new_count", 1), mean, var, count, moments);
}

const dpt_kernel dpt_norm_kernels[] = {
    {DPT_OP_BATCH_NORM, batch_norm},
    {DPT_OP_BATCH_NORM_GRADIENT, batch_norm_gradient},
    {DPT_OP_BATCH_NORM_AGAIN, batch_norm_again},
    {DPT_OP_CHANNEL_MOMENTS, channel_moments},
    {DPT_OP_STORED_MOMENTS, stored_moments},
    {DPT_OP_RUNNING_MOMENTS, running_moments},
    {0},
};
#endif
