/* BatchNorm. Statistics travel as doubles, the means of x and of x squared, so that they can be summed over devices
 * and still give the variance of data whose mean is far from 0. Each way is a sum, a step by channel, and a map. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_NORM_H
#define DPT_RUNTIME_KERNELS_FORMULAS_NORM_H

#include "runtime/kernels/formulas.h"

/* stats [2, C], mean, var, [count]. With a count, they are Caffe's running sums. */
DPT_MAP(stored_moments)
{
    double count = a->p[3] ? *DPT_FLOATS_AT(3) : 1, factor = count == 0 ? 0 : 1 / count, *stats = (double *)a->p[0];
    for (int64_t c = begin; c < end; c++) {
        stats[c] = factor * DPT_FLOATS_AT(1)[c];
        stats[a->columns + c] = factor * DPT_FLOATS_AT(2)[c] + stats[c] * stats[c];
    }
}

/* new mean, new var, [new count], mean, var, [count], moments. alpha keeps, beta gains, and `scale` adds to the count.
 */
DPT_MAP(running_moments)
{
    for (int64_t c = begin; c < end; c++) {
        for (int k = 0; k < 2; k++)
            DPT_FLOATS_AT(k)[c] = a->alpha * DPT_FLOATS_AT(3 + k)[c] + a->beta * DPT_FLOATS_AT(6)[k * a->columns + c];
        if (c == 0 && a->p[2])
            *DPT_FLOATS_AT(2) = a->alpha * *DPT_FLOATS_AT(5) + (float)a->scale;
    }
}

/* Where a channel of sample GROUP starts. */
DPT_PORTABLE int64_t dpt_norm_start(const dpt_image_args *image, int64_t group, int64_t channel)
{
    int64_t lane = channel % image->block;
    return (group * image->channels + channel - lane) * image->pixels + lane;
}

/* stats, x. Rows are 2 C, groups samples, and columns pixels. */
DPT_SUM(channel_moments)
{
    const dpt_image_args *image = &a->norm.image;
    const float *x = DPT_FLOATS_AT(1) + dpt_norm_start(image, group, row % image->channels);
    double total = 0;
    DPT_EACH_INTO (i, total) {
        double value = x[i * image->block];
        total += row < image->channels ? value : value * value;
    }
    return total;
}

/* factors [3, C], stats, [scale], [bias], [saved_mean], [saved_inv_std], [moments]. Then y = (x - f0) f1 + f2.
 * alpha is epsilon, and `scale` this device's share of the moments. */
DPT_MAP(norm_factors)
{
    const double *stats = (const double *)a->p[1];
    int64_t channels = a->norm.image.channels;
    double count = (double)a->norm.count;
    for (int64_t c = begin; c < end; c++) {
        double mean = stats[c], variance = stats[channels + c] - mean * mean;
        variance = variance < 0 ? 0 : variance;
        float inv_std = (float)(1 / sqrt(variance + a->alpha));
        DPT_FLOATS_AT(0)[c] = (float)mean;
        DPT_FLOATS_AT(0)[channels + c] = a->p[2] ? inv_std * DPT_FLOATS_AT(2)[c] : inv_std;
        DPT_FLOATS_AT(0)[2 * channels + c] = a->p[3] ? DPT_FLOATS_AT(3)[c] : 0;
        if (a->p[4])
            DPT_FLOATS_AT(4)[c] = (float)mean;
        if (a->p[5])
            DPT_FLOATS_AT(5)[c] = inv_std;
        if (a->p[6]) {
            DPT_FLOATS_AT(6)[c] = (float)(a->scale * mean);
            DPT_FLOATS_AT(6)[channels + c] = (float)(a->scale * variance * (count > 1 ? count / (count - 1) : 1));
        }
    }
}

/* factors, saved_mean, [scale], [bias], saved_inv_std: the same factors again. */
DPT_MAP(saved_factors)
{
    for (int64_t c = begin; c < end; c++) {
        DPT_FLOATS_AT(0)[c] = DPT_FLOATS_AT(1)[c];
        DPT_FLOATS_AT(0)[a->columns + c] = a->p[2] ? DPT_FLOATS_AT(4)[c] * DPT_FLOATS_AT(2)[c] : DPT_FLOATS_AT(4)[c];
        DPT_FLOATS_AT(0)[2 * a->columns + c] = a->p[3] ? DPT_FLOATS_AT(3)[c] : 0;
    }
}

/* The maps have a row for each block of channels of each sample. */
DPT_PORTABLE int64_t dpt_norm_channel(const dpt_image_args *image, int64_t row, int64_t column)
{
    return row * image->block % image->channels + column % image->block;
}

/* y, x, factors, [addend] */
DPT_MAP(norm)
{
    const float *f = DPT_FLOATS_AT(2);
    int64_t channels = a->norm.image.channels;
    DPT_EACH (i) {
        int64_t at = row * a->columns + i, c = dpt_norm_channel(&a->norm.image, row, i);
        float y = (DPT_FLOATS_AT(1)[at] - f[c]) * f[channels + c] + f[2 * channels + c];
        y = a->p[3] ? y + DPT_FLOATS_AT(3)[at] : y;
        DPT_FLOATS_AT(0)[at] = a->relu && y < 0 ? 0 : y;
    }
}

/* g, dy, [y], [dy2] */
DPT_MAP(norm_mask)
{
    DPT_EACH (i) {
        float dy = a->p[3] ? DPT_FLOATS_AT(1)[i] + DPT_FLOATS_AT(3)[i] : DPT_FLOATS_AT(1)[i];
        DPT_FLOATS_AT(0)[i] = !a->p[2] || DPT_FLOATS_AT(2)[i] > 0 ? dy : 0;
    }
}

/* sums [2, C], x, g, saved_mean: of g (x - mean), then of g. The grid is that of channel_moments. */
DPT_SUM(norm_sums)
{
    const dpt_image_args *image = &a->norm.image;
    int64_t channel = row % image->channels, first = dpt_norm_start(image, group, channel);
    const float *x = DPT_FLOATS_AT(1) + first, *g = DPT_FLOATS_AT(2) + first, mean = DPT_FLOATS_AT(3)[channel];
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += g[i * image->block] * (row < image->channels ? x[i * image->block] - mean : 1);
    return total;
}

/* factors [3, C], [sums], [scale], saved_inv_std, [dscale], [dbias], [whole dscale], [whole dbias].
 * Then dx = f0 g + f1 (x - mean) + f2. */
DPT_MAP(norm_gradient_factors)
{
    const double *sums = (const double *)a->p[1];
    int64_t channels = a->norm.image.channels;
    float share = a->norm.frozen ? 0 : 1 / (float)a->norm.count;
    for (int64_t c = begin; c < end; c++) {
        float inv_std = DPT_FLOATS_AT(3)[c], gain = a->p[2] ? inv_std * DPT_FLOATS_AT(2)[c] : inv_std;
        float dscale = a->p[6] ? DPT_FLOATS_AT(6)[c] : (float)sums[c] * inv_std;
        float dbias = a->p[7] ? DPT_FLOATS_AT(7)[c] : (float)sums[channels + c];
        DPT_FLOATS_AT(0)[c] = gain;
        DPT_FLOATS_AT(0)[channels + c] = -gain * inv_std * dscale * share;
        DPT_FLOATS_AT(0)[2 * channels + c] = -gain * dbias * share;
        if (a->p[4])
            DPT_FLOATS_AT(4)[c] = dscale;
        if (a->p[5])
            DPT_FLOATS_AT(5)[c] = dbias;
    }
}

/* dx, x, g, saved_mean, factors */
DPT_MAP(norm_gradient)
{
    const float *f = DPT_FLOATS_AT(4);
    int64_t channels = a->norm.image.channels;
    DPT_EACH (i) {
        int64_t at = row * a->columns + i, c = dpt_norm_channel(&a->norm.image, row, i);
        DPT_FLOATS_AT(0)
        [at] = f[c] * DPT_FLOATS_AT(2)[at] + f[channels + c] * (DPT_FLOATS_AT(1)[at] - DPT_FLOATS_AT(3)[c]) +
               f[2 * channels + c];
    }
}

#endif
