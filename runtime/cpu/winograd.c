/* 3x3 convolutions of stride 1 by Winograd's F(4x4, 3x3), in a quarter of the multiplications. oneDNN has it only for
 * AVX-512, and not at all in 3.x. Each 4x4 tile of the output becomes 36 points, and at each point the convolution is a
 * matrix product over the channels. Tiles go through in chunks that stay in the cache. The error is about 1e-5 of the
 * result's size, against 1e-6 for the direct sum. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/kernels.h"

enum { POINTS = 36, TILE = 4, FILTER = 9 };

typedef struct {
    const dpt_tensor *tensor;
    int64_t channels, height, width;
} images;

/* The gradient of X is the same convolution from dY, with each filter flipped and the channels' roles swapped. */
typedef struct {
    const dpt_vector_code *code;
    dpt_conv conv;
    images in, out;
    int64_t top, left; /* the padding */
    int64_t across, each, tiles, chunk;
    /* By point: `in_points` is [chunk, in channels], and the other two are in panels of out channels, each [chunk,
     * panel] or [in channels, panel]. */
    dpt_tensor *in_points, *out_points, *filter_points;
    int64_t in_row, in_stride, out_stride, filter_stride;
} winograd;

static dpt_patch patch_of(const winograd *w, const images *side, int64_t tile, int64_t channel)
{
    int64_t within = tile % w->each, first = (tile / w->each * side->channels + channel) * side->height * side->width;
    bool is_in = side == &w->in;
    return (dpt_patch){(float *)dpt_data(side->tensor) + first, side->height, side->width,
                       within / w->across * TILE - (is_in ? w->top : 0),
                       within % w->across * TILE - (is_in ? w->left : 0)};
}

static int64_t panel_width(const winograd *w)
{
    return 2 * w->code->lanes;
}

/* Where out channel CHANNEL of row ROW lies, in panels of ROWS rows. */
static float *in_panels(const winograd *w, const dpt_tensor *points, int64_t rows, int64_t row, int64_t channel)
{
    int64_t lane = channel & (panel_width(w) - 1);
    return (float *)dpt_data(points) + (channel - lane) * rows + row * panel_width(w) + lane;
}

static void transform_filters(const winograd *w)
{
    bool flipped = w->conv.pass == DPT_CONV_X;
    int64_t in_step = FILTER * (flipped ? w->out.channels : 1), out_step = FILTER * (flipped ? 1 : w->in.channels);
#pragma omp for schedule(static)
    for (int64_t panel = 0; panel < w->out.channels; panel += panel_width(w)) {
        for (int64_t c = 0; c < w->in.channels; c++) {
            for (int64_t k = panel; k < panel + panel_width(w) && k < w->out.channels; k += w->code->lanes) {
                float *points = in_panels(w, w->filter_points, w->in.channels, c, k);
                float *filter = (float *)dpt_data(w->conv.w) + c * in_step + k * out_step;
                if (w->conv.pass == DPT_CONV_W_AND_BIAS)
                    w->code->filter_from_points(points, w->filter_stride, filter, out_step);
                else
                    w->code->filter_to_points(points, w->filter_stride, filter, out_step, flipped);
            }
        }
    }
}

static void transform_tiles(const winograd *w, const images *side, int64_t first, int64_t count)
{
    const dpt_vector_code *code = w->code;
    const float *bias = w->conv.pass == DPT_CONV_Y ? dpt_data(w->conv.bias) : NULL;
#pragma omp for schedule(static)
    for (int64_t t = 0; t < count; t++) {
        dpt_patch patch = patch_of(w, side, first + t, 0);
        for (int64_t c = 0; c < side->channels;
             c += code->lanes, patch.image += code->lanes * side->height * side->width) {
            if (side == &w->in)
                code->input_to_points((float *)dpt_data(w->in_points) + t * w->in_row + c, w->in_stride, patch);
            else if (w->conv.pass == DPT_CONV_W_AND_BIAS)
                code->gradient_to_points(in_panels(w, w->out_points, w->chunk, t, c), w->out_stride, patch);
            else
                code->output_from_points(in_panels(w, w->out_points, w->chunk, t, c), w->out_stride, patch,
                                         bias ? bias + c : NULL, w->conv.relu);
        }
    }
}

static void multiply_points(const winograd *w, int64_t count, bool adds)
{
    int64_t width = panel_width(w), channels = w->in.channels;
#pragma omp for schedule(static)
    for (int64_t point = 0; point < POINTS; point++) {
        const float *in = (const float *)dpt_data(w->in_points) + point * w->in_stride;
        for (int64_t k = 0; k < w->out.channels; k += width) {
            float *out = in_panels(w, w->out_points, w->chunk, 0, k) + point * w->out_stride;
            float *filter = in_panels(w, w->filter_points, channels, 0, k) + point * w->filter_stride;
            int64_t n = w->out.channels - k < width ? w->out.channels - k : width;
            w->code->multiply(
                w->conv.pass == DPT_CONV_W_AND_BIAS
                    ? &(dpt_product){filter, in, out, channels, n, count, width, 1, w->in_row, width, adds}
                    : &(dpt_product){out, in, filter, count, n, channels, width, w->in_row, 1, width});
        }
    }
}

static dpt_status run(void *state, dpt_device *device)
{
    const winograd *w = state;
    bool of_weights = w->conv.pass == DPT_CONV_W_AND_BIAS;
#pragma omp parallel if (dpt_cpu_of(device)->threads > 1)
    {
        if (!of_weights)
            transform_filters(w);
        for (int64_t first = 0; first < w->tiles; first += w->chunk) {
            int64_t count = w->tiles - first < w->chunk ? w->tiles - first : w->chunk;
            transform_tiles(w, &w->in, first, count);
            if (!of_weights)
                multiply_points(w, count, false);
            transform_tiles(w, &w->out, first, count);
            if (of_weights)
                multiply_points(w, count, first > 0);
        }
        if (of_weights)
            transform_filters(w);
    }
    return DPT_OK;
}

/* At least that many floats: an odd number of cache lines, so that rows so far apart do not evict each other. */
static int64_t odd_lines(int64_t floats)
{
    return ((floats + 15) / 16 | 1) * 16;
}

static bool suits(const dpt_conv *conv, int64_t lanes)
{
    bool fits = conv->groups == 1 && conv->x->block == lanes && conv->y->block == lanes &&
                conv->w_shape.dims[0] >= 16 && conv->w_shape.dims[1] >= 16 &&
                conv->w_shape.dims[0] * conv->w_shape.dims[1] <= 1 << 22;
    for (int axis = 0; axis < 2; axis++)
        fits &= conv->window.kernel[axis] == 3 && conv->window.stride[axis] == 1 && conv->window.dilation[axis] == 1 &&
                conv->window.pad[axis] <= 2 && conv->window.pad[2 + axis] <= 2 &&
                conv->y_shape.dims[2 + axis] >= TILE && conv->y_shape.dims[2 + axis] <= 1 << 20;
    return fits;
}

bool dpt_cpu_add_winograd(dpt_node *node, const dpt_conv *conv)
{
    enum { FEWEST_TILES = 24, CACHED_FLOATS = 96 << 10 };
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    if (!suits(conv, cpu->lanes))
        return false;
    const int64_t *x = conv->x_shape.dims, *y = conv->y_shape.dims, *pad = conv->window.pad;
    images xs = {conv->x, x[1], x[2], x[3]}, ys = {conv->y, y[1], y[2], y[3]};
    winograd w = conv->pass == DPT_CONV_X ? (winograd){cpu->code, *conv, ys, xs, 2 - pad[0], 2 - pad[1]}
                                          : (winograd){cpu->code, *conv, xs, ys, pad[0], pad[1]};
    w.across = (w.out.width + TILE - 1) / TILE;
    w.each = w.across * ((w.out.height + TILE - 1) / TILE);
    w.tiles = w.each * x[0];
    if (w.tiles < FEWEST_TILES) /* they would not repay transforming the filters */
        return false;
    /* Once the filters outgrow the cache, it is better to pass over them seldom. */
    int64_t most = (POINTS * x[1] * y[1] > CACHED_FLOATS ? 96 : 24) * (int64_t)cpu->threads,
            chunks = (w.tiles + most - 1) / most;
    w.chunk = (int64_t)dpt_align((size_t)((w.tiles + chunks - 1) / chunks), 6);
    int64_t panels = (int64_t)dpt_align((size_t)w.out.channels, (size_t)panel_width(&w));
    w.in_row = odd_lines(w.in.channels);
    w.in_stride = odd_lines(w.chunk * w.in_row);
    w.out_stride = odd_lines(w.chunk * panels);
    w.filter_stride = odd_lines(w.in.channels * panels);
    w.in_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(POINTS * w.in_stride), 1);
    w.out_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(POINTS * w.out_stride), 1);
    w.filter_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(POINTS * w.filter_stride), 1);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &w, sizeof w)});
    if (conv->pass == DPT_CONV_W_AND_BIAS && conv->bias)
        dpt_add_sum_to(node, dpt_by_channel(node, conv->bias), conv->y, NULL, 1);
    return true;
}
