/* Windows over pixels and over channels: pooling and LRN. */
#include "runtime/kernels/formulas.h"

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

#define DPT_POOL_LOWEST (-3.402823466e38F)

/* The first wins a tie, and a NaN beats a number. */
DPT_PORTABLE bool dpt_pool_wins(float x, float so_far)
{
    return (x > so_far) | (x != x);
}

/* A winner says which pixel of its image each maximum is. */
DPT_MAP(max_pool, float *ys, const float *xs, int32_t *all_winners)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.out);
    dpt_range lines = dpt_pool_inputs(a, 0, at.line);
    for (int64_t out = at.run.begin; out < at.run.end; out++) {
        dpt_range pixels = dpt_pool_inputs(a, 1, out);
        int64_t index = dpt_pool_index(a, a->pool.out, at.image, at.line, out);
        float *y = ys + index;
        int32_t *winners = all_winners + index;
        DPT_EACH (i) {
            y[i] = DPT_POOL_LOWEST;
            winners[i] = -1;
        }
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                const float *x = xs + dpt_pool_index(a, a->pool.in, at.image, line, pixel);
                int32_t place = (int32_t)(line * a->pool.in[1] + pixel);
                DPT_EACH (i) {
                    bool wins = dpt_pool_wins(x[i], y[i]);
                    winners[i] = wins ? place : winners[i];
                    y[i] = wins ? x[i] : y[i];
                }
            }
        }
    }
}

DPT_MAP(average_pool, float *ys, const float *xs)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.out);
    dpt_range lines = dpt_pool_inputs(a, 0, at.line);
    for (int64_t out = at.run.begin; out < at.run.end; out++) {
        dpt_range pixels = dpt_pool_inputs(a, 1, out);
        float *y = ys + dpt_pool_index(a, a->pool.out, at.image, at.line, out);
        float cells = dpt_pool_cells(a, 0, at.line) * dpt_pool_cells(a, 1, out);
        DPT_EACH (i)
            y[i] = 0;
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                const float *x = xs + dpt_pool_index(a, a->pool.in, at.image, line, pixel);
                DPT_EACH (i)
                    y[i] += x[i];
            }
        }
        DPT_EACH (i)
            y[i] /= cells;
    }
}

/* Each input gathers from the outputs that read it, so no two items write the same place. */
DPT_PORTABLE void pool_gather(const dpt_args *a, bool is_max, int64_t row, int64_t begin, int64_t end, float *dxs,
                              const float *dys, const int32_t *winners)
{
    dpt_pool_row at = dpt_pool_locate(a, row, a->pool.in);
    dpt_range lines = dpt_pool_readers(a, 0, at.line);
    for (int64_t in = at.run.begin; in < at.run.end; in++) {
        dpt_range pixels = dpt_pool_readers(a, 1, in);
        float *dx = dxs + dpt_pool_index(a, a->pool.in, at.image, at.line, in);
        int32_t place = (int32_t)(at.line * a->pool.in[1] + in);
        DPT_EACH (i)
            dx[i] = 0;
        for (int64_t line = lines.begin; line < lines.end; line++) {
            for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
                int64_t index = dpt_pool_index(a, a->pool.out, at.image, line, pixel);
                float share = is_max ? 1 : 1 / (dpt_pool_cells(a, 0, line) * dpt_pool_cells(a, 1, pixel));
                DPT_EACH (i) {
                    float dy = dys[index + i];
                    dx[i] += !is_max ? share * dy : winners[index + i] == place ? dy : 0;
                }
            }
        }
    }
}

DPT_MAP(max_pool_gradient, float *dx, const float *dy, const int32_t *winners)
{
    pool_gather(a, true, row, begin, end, dx, dy, winners);
}

DPT_MAP(average_pool_gradient, float *dx, const float *dy)
{
    pool_gather(a, false, row, begin, end, dx, dy, NULL);
}

typedef struct {
    int64_t channels, size;
    float bias;
} lrn_settings;

/* LRN is on NCHW. Rows are planes, and these are the planes of a row's window. */
DPT_PORTABLE dpt_range lrn_planes(const dpt_args *a, int64_t row)
{
    const lrn_settings *s = DPT_SETTINGS(lrn_settings);
    int64_t channel = row % s->channels, half = s->size / 2, after = s->channels - 1 - channel;
    dpt_range range = {row - (channel < half ? channel : half), row + (after < half ? after : half) + 1};
    return range;
}

DPT_PORTABLE float lrn_factor(const dpt_args *a, float scale)
{
    return a->beta == 0.75F ? 1 / sqrtf(scale * sqrtf(scale)) : powf(scale, -a->beta);
}

DPT_MAP(lrn_scale, float *scales, const float *xs)
{
    dpt_range planes = lrn_planes(a, row);
    float weight = a->alpha / (float)DPT_SETTINGS(lrn_settings)->size, bias = DPT_SETTINGS(lrn_settings)->bias;
    scales += row * a->columns;
    DPT_EACH (i)
        scales[i] = bias;
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        const float *x = xs + plane * a->columns;
        DPT_EACH (i)
            scales[i] += weight * x[i] * x[i];
    }
}

DPT_MAP(lrn, float *y, const float *x, const float *scales)
{
    int64_t first = row * a->columns;
    DPT_EACH (i)
        y[first + i] = x[first + i] * lrn_factor(a, scales[first + i]);
}

DPT_MAP(lrn_gradient, float *dx, const float *x, const float *scales, const float *y, const float *dy)
{
    dpt_range planes = lrn_planes(a, row);
    int64_t first = row * a->columns;
    float weight = 2 * a->alpha * a->beta / (float)DPT_SETTINGS(lrn_settings)->size;
    dx += first;
    DPT_EACH (i)
        dx[i] = dy[first + i] * lrn_factor(a, scales[first + i]);
    for (int64_t other = planes.begin * a->columns; other < planes.end * a->columns; other += a->columns)
        DPT_EACH (i)
            dx[i] -= weight * x[first + i] * dy[other + i] * y[other + i] / scales[other + i];
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

dpt_args dpt_pool_args(dpt_node *node, const dpt_shape *x, const dpt_shape *y, int64_t block, bool over_x)
{
    const dpt_shape *grid = over_x ? x : y;
    dpt_args args = {.columns = block};
    args.pool.window = dpt_window_of(node);
    memcpy(args.pool.in, x->dims + 2, sizeof args.pool.in);
    memcpy(args.pool.out, y->dims + 2, sizeof args.pool.out);
    args.pool.run = dpt_compute_of(node)->likes_long_rows ? grid->dims[3] : 1;
    args.pool.divisor = dpt_plan_int(node->op, "caffe")               ? DPT_COUNT_PADDED
                        : dpt_plan_int(node->op, "count_include_pad") ? DPT_COUNT_WINDOW
                                                                      : DPT_COUNT_INSIDE;
    args.rows = dpt_shape_count(grid) / block / args.pool.run;
    if (x->dims[2] * x->dims[3] > INT32_MAX / 2)
        dpt_node_check(node, dpt_error("an image may have at most 2^30 pixels"));
    return args;
}

/* Gives the winners, which the gradient needs. */
static dpt_tensor *add_max_pool(dpt_node *node, dpt_tensor *y, dpt_tensor *x)
{
    dpt_tensor *winners = dpt_scratch(node, DPT_INT32, y->shape, x->block);
    DPT_LAUNCH(node, max_pool, dpt_pool_args(node, &x->shape, &y->shape, x->block, false), y, x, winners);
    return winners;
}

/* Here and in the gradient, the variant says whether it is a maximum. */
static void pool(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", dpt_input_block(node, "x")), *y = dpt_output(node, "y", x->block);
    if (node->variant)
        y->companion = add_max_pool(node, y, x);
    else
        DPT_LAUNCH(node, average_pool, dpt_pool_args(node, &x->shape, &y->shape, x->block, false), y, x);
}

static void pool_gradient(dpt_node *node)
{
    dpt_shape shape = dpt_output_shape(node, "dx");
    int64_t block = dpt_image_of(&shape, dpt_input_block(node, "x")).block;
    dpt_tensor *dy = dpt_input(node, "dy", block), *winners = node->variant ? dpt_input_companion(node, "y") : NULL;
    if (node->variant && (!winners || winners->block != dy->block))
        winners = add_max_pool(node, dpt_scratch(node, DPT_FLOAT, dy->shape, block), dpt_input(node, "x", block));
    DPT_LAUNCH_ID(node, node->variant ? DPT_F_max_pool_gradient : DPT_F_average_pool_gradient,
                  dpt_pool_args(node, &shape, &dy->shape, block, true), dpt_output(node, "dx", block), dy, winners);
}

/* Also its gradient, which works the scales out again. */
static void lrn(dpt_node *node)
{
    const Dpt__Op *op = node->op;
    dpt_tensor *x = dpt_input(node, "x", 1);
    dpt_image_args image = dpt_image_of(&x->shape, 1);
    lrn_settings s = {image.channels, dpt_plan_int(op, "size"), dpt_plan_float(op, "bias")};
    dpt_args args = {dpt_count(x) / image.pixels, .columns = image.pixels, .alpha = dpt_plan_float(op, "alpha"),
                     .beta = dpt_plan_float(op, "beta")};
    args = DPT_WITH(args, s);
    dpt_tensor *scales = dpt_node_is_gradient(node) ? NULL : dpt_optional_output(node, "scales", 1);
    scales = scales ? scales : dpt_scratch(node, DPT_FLOAT, x->shape, 1);
    DPT_LAUNCH(node, lrn_scale, args, scales, x);
    if (dpt_node_is_gradient(node)) {
        dpt_tensor *y = dpt_input(node, "y", 1), *dy = dpt_input(node, "dy", 1);
        DPT_LAUNCH(node, lrn_gradient, args, dpt_output(node, "dx", 1), x, scales, y, dy);
    } else {
        DPT_LAUNCH(node, lrn, args, dpt_output(node, "y", 1), x, scales);
    }
}

const dpt_kernel dpt_pooling_kernels[] = {
    {DPT_OP_MAX_POOL, pool, true},
    {DPT_OP_MAX_POOL_GRADIENT, pool_gradient, true},
    {DPT_OP_AVERAGE_POOL, pool, false},
    {DPT_OP_AVERAGE_POOL_GRADIENT, pool_gradient, false},
    {DPT_OP_LRN, lrn},
    {DPT_OP_LRN_GRADIENT, lrn},
    {0},
};
#endif
