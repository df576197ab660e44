/* BatchNorm's passes over one column of pixels, which is short enough to sum in floats. */
#ifndef DPT_RUNTIME_CPU_VECTOR_NORM_H
#define DPT_RUNTIME_CPU_VECTOR_NORM_H

#include "runtime/cpu/vector_elements.h"

#define EACH_PIXEL(c, at, ahead)                                                                                       \
    for (int64_t at = (c).at, ahead = (c).ahead, left = (c).count; left > 0; left--, at += (c).step, ahead += LANES)

/* Row ROW of an array by channel. */
INLINE vector of_channels(const dpt_norm_pass *p, dpt_column c, const float *rows, int row)
{
    return load((form){false, c.lanes}, rows, row * p->channels + c.channel);
}

INLINE vector load_ahead(form f, const void *data, int64_t at, int64_t ahead)
{
    fetch(f, data, ahead);
    return load(f, data, at);
}

/* The column is summed about its first pixel, so that floats lose little to a large mean. */
INLINE void measure_as(form f, dpt_norm_pass p, dpt_column c)
{
    vector centre = load(f, p.x, c.at), sum = {0}, square = {0};
    EACH_PIXEL (c, at, ahead) {
        vector offset = load_ahead(f, p.x, at, ahead) - centre;
        sum += offset;
        square += offset * offset;
    }
    const vector kept[] = {centre, sum, square};
    const float *centres = (const float *)&kept[0], *sums = (const float *)&kept[1], *squares = (const float *)&kept[2];
    double count = (double)c.count, *totals = p.totals + c.channel;
    DPT_SIMD()
    for (int64_t l = 0; l < c.lanes; l++) {
        totals[l] += sums[l] + count * centres[l];
        totals[p.channels + l] += squares[l] + centres[l] * (2.0 * sums[l] + count * centres[l]);
    }
}

typedef struct {
    vector mean, gain, bias;
} scaling;

INLINE scaling scaling_of(const dpt_norm_pass *p, dpt_column c, const float *factors)
{
    if (!factors)
        return (scaling){0};
    return (scaling){of_channels(p, c, factors, 0), of_channels(p, c, factors, 1), of_channels(p, c, factors, 2)};
}

INLINE vector scaled(scaling s, vector x)
{
    return (x - s.mean) * s.gain + s.bias;
}

INLINE void normalise_as(form f, dpt_norm_pass p, dpt_column c)
{
    scaling s = scaling_of(&p, c, p.factors);
    EACH_PIXEL (c, at, ahead) {
        vector y = scaled(s, load_ahead(f, p.x, at, ahead));
        if (p.addend)
            y += load_ahead(f, p.addend, at, ahead);
        if (p.relu)
            y = rectified(y);
        if (p.hard_swish)
            y = either(y >= 3, y, y * rectified(y * (1.0F / 6) + 0.5F));
        fetch(f, p.result, ahead);
        store(f, p.result, at, y);
    }
}

INLINE vector gradient_at(form f, const dpt_norm_pass *p, scaling s, vector x, int64_t at, int64_t ahead)
{
    vector g = load_ahead(f, p->dy, at, ahead);
    if (p->dy2)
        g += load_ahead(f, p->dy2, at, ahead);
    if (p->y)
        return (vector)((mask)g & (load_ahead(f, p->y, at, ahead) > 0));
    if (!p->forward_factors)
        return g;
    vector y = scaled(s, x);
    if (p->hard_swish)
        return (vector)((mask)either(y < 3, g * (y * (1.0F / 3) + 0.5F), g) & ~(y <= -3));
    return (vector)((mask)g & (y > 0));
}

INLINE void sum_gradient_as(form f, dpt_norm_pass p, dpt_column c)
{
    scaling s = scaling_of(&p, c, p.forward_factors);
    vector mean = of_channels(&p, c, p.mean, 0), product = {0}, sum = {0};
    EACH_PIXEL (c, at, ahead) {
        vector x = load_ahead(f, p.x, at, ahead), g = gradient_at(f, &p, s, x, at, ahead);
        product += g * (x - mean);
        sum += g;
        if (p.result)
            store(f, p.result, at, g);
    }
    if (!p.totals)
        return;
    const vector kept[] = {product, sum};
    const float *products = (const float *)&kept[0], *sums = (const float *)&kept[1];
    DPT_SIMD()
    for (int64_t l = 0; l < c.lanes; l++) {
        p.totals[c.channel + l] += products[l];
        p.totals[p.channels + c.channel + l] += sums[l];
    }
}

INLINE void norm_gradient_as(form f, dpt_norm_pass p, dpt_column c)
{
    vector mean = of_channels(&p, c, p.mean, 0), gain = of_channels(&p, c, p.factors, 0);
    vector slope = of_channels(&p, c, p.factors, 1), shift = of_channels(&p, c, p.factors, 2);
    scaling s = scaling_of(&p, c, p.forward_factors);
    EACH_PIXEL (c, at, ahead) {
        vector x = load_ahead(f, p.x, at, ahead);
        store(f, p.result, at, gain * gradient_at(f, &p, s, x, at, ahead) + (slope * (x - mean) + shift));
    }
}

#define NORM_CODE(name)                                                                                                \
    TARGET static void name(const dpt_norm_pass *pass, const dpt_column *column)                                       \
    {                                                                                                                  \
        if (pass->is_narrow)                                                                                           \
            name##_as((form){true, column->lanes, pass->has_bf16}, *pass, *column);                                    \
        else                                                                                                           \
            name##_as((form){false, column->lanes}, *pass, *column);                                                   \
    }
NORM_CODE(measure)
NORM_CODE(normalise)
NORM_CODE(sum_gradient)
NORM_CODE(norm_gradient)

#endif
