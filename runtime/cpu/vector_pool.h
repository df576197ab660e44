/* Max pooling, of a vector of channels at a time. */
#ifndef DPT_RUNTIME_CPU_VECTOR_POOL_H
#define DPT_RUNTIME_CPU_VECTOR_POOL_H

#include "runtime/cpu/vector_elements.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/pooling.c" // NOLINT(bugprone-suspicious-include)

/* The formula's operands, of which the winners are loaded and stored as if they were floats. */
enum { POOL_RESULT, POOL_SOURCE, POOL_WINNERS };

INLINE form pool_form(const dpt_args *a, int operand, int64_t lane)
{
    return (form){operand != POOL_WINNERS && a->types[operand] == DPT_BF16, dpt_least(a->columns - lane, LANES)};
}

TARGET static void max_pool(const dpt_args *args, int64_t image)
{
    const dpt_args a = *args;
    for (int64_t lane = 0; lane < a.columns; lane += LANES) {
        const form x = pool_form(&a, POOL_SOURCE, lane), y = pool_form(&a, POOL_RESULT, lane);
        int64_t out = dpt_pool_index(&a, a.pool.out, image, 0, 0) + lane;
        for (int64_t i = 0; i < a.pool.out[0]; i++) {
            dpt_range lines = dpt_pool_inputs(&a, 0, i);
            for (int64_t j = 0; j < a.pool.out[1]; j++, out += a.columns) {
                dpt_range pixels = dpt_pool_inputs(&a, 1, j);
                vector best = (vector){0} + DPT_POOL_LOWEST, winners = (vector)((mask){0} - 1);
                for (int64_t line = lines.begin; line < lines.end; line++) {
                    int64_t at = dpt_pool_index(&a, a.pool.in, image, line, pixels.begin) + lane;
                    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++, at += a.columns) {
                        vector value = load(x, a.p[POOL_SOURCE], at);
                        mask wins = (value > best) | ~(value <= INFINITY);
                        winners = either(wins, (vector)((mask){0} + (int32_t)(line * a.pool.in[1] + pixel)), winners);
                        best = either(wins, value, best);
                    }
                }
                store(y, a.p[POOL_RESULT], out, best);
                store(pool_form(&a, POOL_WINNERS, lane), a.p[POOL_WINNERS], out, winners);
            }
        }
    }
}

/* Adds GRADIENT to the pixels of a window of IMAGE that won. A masked store would delay the next window's load. */
INLINE void scatter_window(const dpt_args *a, form f, float *image, dpt_range lines, dpt_range pixels, mask winners,
                           vector gradient, bool overlaps)
{
    for (int64_t line = lines.begin; line < lines.end; line++) {
        for (int64_t pixel = line * a->pool.in[1] + pixels.begin; pixel < line * a->pool.in[1] + pixels.end; pixel++) {
            vector share = (vector)((mask)gradient & (winners == (int32_t)pixel));
            if (overlaps && f.lanes == LANES)
                *(vector *)(image + pixel * a->columns) += share;
            else if (overlaps)
                store(f, image, pixel * a->columns, share + load(f, image, pixel * a->columns));
            else
                store(f, image, pixel * a->columns, share);
        }
    }
}

/* Its operands are floats. */
TARGET static void max_pool_gradient(const dpt_args *args, int64_t image)
{
    const dpt_args a = *args;
    const dpt_window *w = &a.pool.window;
    const bool overlaps = w->kernel[0] > w->stride[0] || w->kernel[1] > w->stride[1];
    int64_t count = dpt_pool_index(&a, a.pool.in, 1, 0, 0);
    float *dx = (float *)a.p[POOL_RESULT] + image * count;
    memset(dx, 0, (size_t)count * sizeof *dx);
    for (int64_t lane = 0; lane < a.columns; lane += LANES) {
        const form f = pool_form(&a, POOL_WINNERS, lane);
        int64_t out = dpt_pool_index(&a, a.pool.out, image, 0, 0) + lane;
        for (int64_t i = 0; i < a.pool.out[0]; i++) {
            dpt_range lines = dpt_pool_inputs(&a, 0, i);
            for (int64_t j = 0; j < a.pool.out[1]; j++, out += a.columns)
                scatter_window(&a, f, dx + lane, lines, dpt_pool_inputs(&a, 1, j),
                               (mask)load(f, a.p[POOL_WINNERS], out), load(f, a.p[POOL_SOURCE], out), overlaps);
        }
    }
}

#endif
