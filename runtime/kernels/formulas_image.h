/* Changes of layout, pooling and LRN. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_IMAGE_H
#define DPT_RUNTIME_KERNELS_FORMULAS_IMAGE_H

#include "runtime/kernels/formulas.h"

/* Where the first pixel of a plane lies; planes count through samples and channels. The next is `block` further. */
DPT_PORTABLE int64_t dpt_plane_start(int64_t plane, int64_t pixels, int64_t block)
{
    return plane / block * pixels * block + plane % block;
}

/* y, x. Rows are planes, and columns pixels. */
DPT_MAP(reorder)
{
    int64_t pixels = a->reorder.to.pixels, to = a->reorder.to.block, from = a->reorder.from_block;
    float *y = DPT_FLOATS_AT(0) + dpt_plane_start(row, pixels, to);
    const float *x = DPT_FLOATS_AT(1) + dpt_plane_start(row, pixels, from);
    DPT_EACH (i)
        y[i * to] = x[i * from];
}

typedef struct dpt_range {
    int64_t begin, end;
} dpt_range;

/* A row of a pooling grid over images of SIZE: one line of one block of channels, and a run of pixels on it. */
typedef struct dpt_pool_row {
    int64_t image, line;
    dpt_range run;
} dpt_pool_row;

DPT_PORTABLE dpt_pool_row dpt_pool_locate(const dpt_args *a, int64_t row, const int64_t *size)
{
    int64_t runs = size[1] / a->pool.run, line = row / runs, first = row % runs * a->pool.run;
    dpt_pool_row at = {line / size[0], line % size[0], {first, first + a->pool.run}};
    return at;
}

/* The inputs that output OUT reads along AXIS. */
DPT_PORTABLE dpt_range dpt_pool_inputs(const dpt_args *a, int axis, int64_t out)
{
    int64_t first = out * a->pool.window.stride[axis] - a->pool.window.pad[axis],
            end = first + a->pool.window.kernel[axis];
    dpt_range range = {first < 0 ? 0 : first, end < a->pool.in[axis] ? end : a->pool.in[axis]};
    return range;
}

/* The outputs that read input IN along AXIS. Sizes fit 32 bits, where division is quicker. */
DPT_PORTABLE dpt_range dpt_pool_readers(const dpt_args *a, int axis, int64_t in)
{
    int32_t at = (int32_t)(in + a->pool.window.pad[axis]), stride = (int32_t)a->pool.window.stride[axis];
    int32_t before = at - (int32_t)a->pool.window.kernel[axis];
    int64_t end = at / stride + 1;
    dpt_range range = {before < 0 ? 0 : before / stride + 1, end < a->pool.out[axis] ? end : a->pool.out[axis]};
    return range;
}

DPT_PORTABLE float dpt_pool_cells(const dpt_args *a, int axis, int64_t out)
{
    const dpt_window *w = &a->pool.window;
    dpt_range inside = dpt_pool_inputs(a, axis, out);
    int64_t room = a->pool.in[axis] + w->pad[axis] + w->pad[2 + axis] - out * w->stride[axis];
    int64_t cells = a->pool.divisor == DPT_COUNT_INSIDE                             ? inside.end - inside.begin
                    : a->pool.divisor == DPT_COUNT_PADDED && room < w->kernel[axis] ? room
                                                                                    : w->kernel[axis];
    return (float)(cells > 0 ? cells : 1);
}

DPT_PORTABLE int64_t dpt_pool_index(const dpt_args *a, const int64_t *size, int64_t image, int64_t line, int64_t pixel)
{
    return ((image * size[0] + line) * size[1] + pixel) * a->columns;
}

/* y, x, winners: which pixel of its image each maximum is. The first wins a tie, and a NaN beats a number. */
DPT_MAP(max_pool)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.out);
    dpt_range lines = dpt_pool_inputs(a, 0, at.line);
    for (int64_t out = at.run.begin; out < at.run.end; out++) {
        dpt_range pixels = dpt_pool_inputs(a, 1, out);
        int64_t index = dpt_pool_index(a, a->pool.out, at.image, at.line, out);
        float *y = DPT_FLOATS_AT(0) + index;
        int32_t *winners = (int32_t *)a->p[2] + index;
        DPT_EACH (i) {
            y[i] = -3.402823466e38F;
            winners[i] = -1;
        }
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                const float *x = DPT_FLOATS_AT(1) + dpt_pool_index(a, a->pool.in, at.image, line, pixel);
                int32_t place = (int32_t)(line * a->pool.in[1] + pixel);
                DPT_EACH (i) {
                    bool wins = (x[i] > y[i]) | (x[i] != x[i]);
                    winners[i] = wins ? place : winners[i];
                    y[i] = wins ? x[i] : y[i];
                }
            }
        }
    }
}

/* y, x */
DPT_MAP(average_pool)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.out);
    dpt_range lines = dpt_pool_inputs(a, 0, at.line);
    for (int64_t out = at.run.begin; out < at.run.end; out++) {
        dpt_range pixels = dpt_pool_inputs(a, 1, out);
        float *y = DPT_FLOATS_AT(0) + dpt_pool_index(a, a->pool.out, at.image, at.line, out);
        float cells = dpt_pool_cells(a, 0, at.line) * dpt_pool_cells(a, 1, out);
        DPT_EACH (i)
            y[i] = 0;
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                const float *x = DPT_FLOATS_AT(1) + dpt_pool_index(a, a->pool.in, at.image, line, pixel);
                DPT_EACH (i)
                    y[i] += x[i];
            }
        }
        DPT_EACH (i)
            y[i] /= cells;
    }
}

/* dx, dy, [winners]. Each input gathers from the outputs that read it, so no two items write the same place. */
DPT_PORTABLE void dpt_pool_gather(const dpt_args *a, bool is_max, int64_t row, int64_t begin, int64_t end)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.in);
    dpt_range lines = dpt_pool_readers(a, 0, at.line);
    for (int64_t in = at.run.begin; in < at.run.end; in++) {
        dpt_range pixels = dpt_pool_readers(a, 1, in);
        float *dx = DPT_FLOATS_AT(0) + dpt_pool_index(a, a->pool.in, at.image, at.line, in);
        int32_t place = (int32_t)(at.line * a->pool.in[1] + in);
        DPT_EACH (i)
            dx[i] = 0;
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                int64_t index = dpt_pool_index(a, a->pool.out, at.image, line, pixel);
                float share = is_max ? 1 : 1 / (dpt_pool_cells(a, 0, line) * dpt_pool_cells(a, 1, pixel));
                DPT_EACH (i) {
                    float dy = DPT_FLOATS_AT(1)[index + i];
                    dx[i] += !is_max ? share * dy : ((const int32_t *)a->p[2])[index + i] == place ? dy : 0;
                }
            }
        }
    }
}

DPT_MAP(max_pool_gradient)
{
    dpt_pool_gather(a, true, row, begin, end);
}

DPT_MAP(average_pool_gradient)
{
    dpt_pool_gather(a, false, row, begin, end);
}

/* LRN is on NCHW. Rows are planes, and these are the planes of a row's window. */
DPT_PORTABLE dpt_range dpt_lrn_planes(const dpt_args *a, int64_t row)
{
    int64_t channel = row % a->lrn.channels, half = a->lrn.size / 2, after = a->lrn.channels - 1 - channel;
    dpt_range range = {row - (channel < half ? channel : half), row + (after < half ? after : half) + 1};
    return range;
}

DPT_PORTABLE float dpt_lrn_factor(const dpt_args *a, float s)
{
    return a->beta == 0.75F ? 1 / sqrtf(s * sqrtf(s)) : powf(s, -a->beta);
}

/* s, x */
DPT_MAP(lrn_scale)
{
    dpt_range planes = dpt_lrn_planes(a, row);
    float *s = DPT_FLOATS_AT(0) + row * a->columns, weight = a->alpha / (float)a->lrn.size;
    DPT_EACH (i)
        s[i] = a->lrn.bias;
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        const float *x = DPT_FLOATS_AT(1) + plane * a->columns;
        DPT_EACH (i)
            s[i] += weight * x[i] * x[i];
    }
}

/* y, x, s */
DPT_MAP(lrn)
{
    int64_t first = row * a->columns;
    DPT_EACH (i)
        DPT_FLOATS_AT(0)[first + i] = DPT_FLOATS_AT(1)[first + i] * dpt_lrn_factor(a, DPT_FLOATS_AT(2)[first + i]);
}

/* dx, x, s, y, dy */
DPT_MAP(lrn_gradient)
{
    dpt_range planes = dpt_lrn_planes(a, row);
    const float *x = DPT_FLOATS_AT(1), *s = DPT_FLOATS_AT(2), *y = DPT_FLOATS_AT(3), *dy = DPT_FLOATS_AT(4);
    int64_t first = row * a->columns;
    float *dx = DPT_FLOATS_AT(0) + first, weight = 2 * a->alpha * a->beta / (float)a->lrn.size;
    DPT_EACH (i)
        dx[i] = dy[first + i] * dpt_lrn_factor(a, s[first + i]);
    for (int64_t other = planes.begin * a->columns; other < planes.end * a->columns; other += a->columns)
        DPT_EACH (i)
            dx[i] -= weight * x[first + i] * dy[other + i] * y[other + i] / s[other + i];
}

#endif
