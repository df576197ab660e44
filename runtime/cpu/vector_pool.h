/* Max pooling, of a vector of channels at a time. */
#ifndef DPT_RUNTIME_CPU_VECTOR_POOL_H
#define DPT_RUNTIME_CPU_VECTOR_POOL_H

#include "runtime/cpu/vector_types.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/pooling.c" // NOLINT(bugprone-suspicious-include)

/* The operands of max_pool, or of its gradient: then x is dx, and y is dy. */
typedef struct {
    float *x, *y;
    int32_t *winners;
} pooled;

/* One vector of channels, from LANE on, of one window. For the gradient, only the lanes of FRESH count. */
INLINE void pool_window(const dpt_args *a, pooled p, bool is_gradient, int64_t image, int64_t out, dpt_range lines,
                        dpt_range pixels, int64_t lane, const mask *fresh)
{
    vector *y = (vector *)(p.y + out + lane);
    mask *stored = (mask *)(p.winners + out + lane), winners = (mask){0} - 1;
    mask best = (mask)((vector){0} - 3.402823466e38F);
    if (is_gradient) {
        winners = *stored | ~*fresh;
        best = (mask)*y;
    }
    for (int64_t line = lines.begin; line < lines.end; line++) {
        float *x = p.x + dpt_pool_index(a, a->pool.in, image, line, pixels.begin) + lane;
        for (int64_t at = pixels.begin; at < pixels.end; at++, x += a->columns) {
            mask place = (mask){0} + (int32_t)(line * a->pool.in[1] + at);
            vector value = *(vector *)x;
            if (is_gradient) {
                *(vector *)x = value + (vector)(best & (winners == place));
            } else {
                mask is_nan = ~(value <= INFINITY), wins = (value > (vector)best) | is_nan;
                winners = (place & wins) | (winners & ~wins);
                best = ((mask)value & wins) | (best & ~wins);
            }
        }
    }
    if (!is_gradient) {
        *y = (vector)best;
        *stored = winners;
    }
}

/* Where the channels do not fill the last vector, it overlaps the one before. */
INLINE void pool_image(const dpt_args *args, pooled p, bool is_gradient, int64_t image)
{
    const dpt_args a = *args;
    int64_t last = a.columns - LANES;
    mask fresh, all = (mask){0} - 1;
    for (int lane = 0; lane < LANES; lane++)
        fresh[lane] = last + lane >= (a.columns - 1) / LANES * LANES ? -1 : 0;
    for (int64_t line = 0; line < a.pool.out[0]; line++) {
        dpt_range lines = dpt_pool_inputs(&a, 0, line);
        for (int64_t at = 0; at < a.pool.out[1]; at++) {
            dpt_range pixels = dpt_pool_inputs(&a, 1, at);
            int64_t out = dpt_pool_index(&a, a.pool.out, image, line, at);
            for (int64_t lane = 0; lane < last; lane += LANES)
                pool_window(&a, p, is_gradient, image, out, lines, pixels, lane, &all);
            pool_window(&a, p, is_gradient, image, out, lines, pixels, last, &fresh);
        }
    }
}

INLINE void pool_forward(const dpt_args *a, int64_t image, float *y, float *x, int32_t *winners)
{
    pool_image(a, (pooled){x, y, winners}, false, image);
}

INLINE void pool_backward(const dpt_args *a, int64_t image, float *dx, float *dy, int32_t *winners)
{
    size_t count = (size_t)dpt_pool_index(a, a->pool.in, 1, 0, 0);
    memset(dx + (size_t)image * count, 0, count * sizeof *dx);
    pool_image(a, (pooled){dx, dy, winners}, true, image);
}

TARGET static void max_pool(const dpt_args *a, int64_t image)
{
    pool_forward(a, image, DPT_OPERANDS_3(DPT_OPERAND));
}

TARGET static void max_pool_gradient(const dpt_args *a, int64_t image)
{
    pool_backward(a, image, DPT_OPERANDS_3(DPT_OPERAND));
}

#endif
