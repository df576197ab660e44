/* 3x3 and 5x5 convolutions of stride 1 by Winograd's F(4x4, 3x3) and F(4x4, 5x5), in a quarter and a sixth of the
 * multiplications. oneDNN has only the first, only for AVX-512, and not at all in 3.x. Each 4x4 tile of the output
 * becomes 36 or 64 points, and at each point the convolution is a matrix product over the channels. Tiles go through in
 * chunks that stay in the cache. The error is about 1e-5 of the result's size, against 1e-6 for the direct sum. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/kernels.h"

enum { TILE = DPT_WINOGRAD_TILE };

typedef struct {
    dpt_tensor *tensor;
    int64_t channels; /* of one group */
    int64_t height, width;
    int64_t top, left; /* the padding */
} images;

/* The gradient of X is the same convolution from dY, with each filter flipped and the channels' roles swapped. Where
 * dY has far fewer tiles, as a small image without padding does, it `scatters` instead: each tile of dY adds to its
 * patch of X, by the forward pass's transforms in reverse. */
typedef struct {
    const dpt_vector_code *code;
    const dpt_winograd_code *transforms;
    dpt_conv conv;
    images in, out;
    bool scatters, has_bf16;
    int64_t points, across, each, tiles, chunk, panels_at_once;
    /* By point: `in_points` is [chunk, in channels], and the other two are in panels of out channels, each [chunk,
     * panel] or [in channels, panel]. */
    dpt_tensor *in_points, *out_points, *filter_points;
    int64_t in_row, in_stride, out_stride, filter_stride;
} winograd;

/* The channel in the first lane of the vector at PLACE. One that the channels would not fill overlaps the one before.
 */
static int64_t channel_at(const winograd *w, const images *side, int64_t place)
{
    return dpt_least(place, side->channels - w->code->lanes);
}

static int64_t panel_width(const winograd *w)
{
    return 2 * w->code->lanes;
}

/* Where the vector at PLACE in row ROW lies, in panels of ROWS rows. */
static float *in_panels(const winograd *w, const dpt_tensor *points, int64_t rows, int64_t row, int64_t place)
{
    int64_t lane = place & (panel_width(w) - 1);
    return (float *)dpt_data(points) + (place - lane) * rows + row * panel_width(w) + lane;
}

/* Where vectors overlap, a weight's gradient is written twice: by one thread, as each panel has the same schedule. None
 * waits here, since the next transform of tiles does. */
static void transform_filters(const winograd *w, int64_t group)
{
    bool is_of_x = w->conv.pass == DPT_CONV_X;
    int64_t size = w->conv.w_shape.dims[2] * w->conv.w_shape.dims[3];
    int64_t in_step = size * (is_of_x ? w->out.channels : 1), out_step = size * (is_of_x ? 1 : w->in.channels);
    float *filters = (float *)dpt_data(w->conv.w) + group * w->in.channels * w->out.channels * size;
    for (int64_t panel = 0; panel < w->out.channels; panel += panel_width(w)) {
#pragma omp for schedule(static) nowait
        for (int64_t c = 0; c < w->in.channels; c++) {
            for (int64_t k = panel; k < panel + panel_width(w) && k < w->out.channels; k += w->code->lanes) {
                dpt_points points = {in_panels(w, w->filter_points, w->in.channels, c, k), w->filter_stride};
                dpt_filters f = {filters + c * in_step + channel_at(w, &w->out, k) * out_step, out_step,
                                 is_of_x && !w->scatters, w->conv.precision == DPT_BF16};
                if (w->conv.pass == DPT_CONV_W_AND_BIAS)
                    w->transforms->filter_from_points(points, &f);
                else
                    w->transforms->filter_to_points(points, &f);
            }
        }
    }
}

/* Of the first channel, as if there were no padding. */
static dpt_patch patch_of(const winograd *w, const images *side, int64_t tile)
{
    int64_t within = tile % w->each, sample_size = w->conv.groups * side->channels * side->height * side->width;
    return (dpt_patch){dpt_data(side->tensor),
                       tile / w->each * sample_size,
                       side->height,
                       side->width,
                       side->tensor->block,
                       within / w->across * TILE,
                       within % w->across * TILE,
                       side->tensor->type == DPT_BF16,
                       w->has_bf16};
}

/* The CPU does not foresee a walk over so many rows and planes, and would wait for memory half of the time. */
static void prefetch_tile(const dpt_patch *patch, int64_t offset)
{
    enum { LINE_BYTES = DPT_LINE_FLOATS * sizeof(float) };
    int64_t size = patch->is_narrow ? sizeof(uint16_t) : sizeof(float), step = patch->block * size;
    const char *image = (const char *)patch->data + (patch->image + offset) * size;
    for (int64_t i = patch->top; i < patch->top + TILE; i++)
        for (int64_t j = patch->left; j < patch->left + TILE; j += step < LINE_BYTES ? 2 : 1)
            __builtin_prefetch(image + (i * patch->width + j) * step, 0, 2);
}

/* From the start of a sample to a vector of its channels. */
static int64_t offset_of(const winograd *w, const images *side, int64_t channel)
{
    return side->tensor->block == w->code->lanes ? channel * side->height * side->width : channel;
}

static void transform_tiles(const winograd *w, const images *side, int64_t group, int64_t first, int64_t count)
{
    enum { TILES_AHEAD = 4 }; /* beyond the next row of them, which a patch reaches into */
    const float *bias = w->conv.pass == DPT_CONV_Y ? dpt_data(w->conv.bias) : NULL;
#pragma omp for schedule(static)
    for (int64_t t = 0; t < count; t++) {
        dpt_patch patch = patch_of(w, side, first + t);
        dpt_patch later = patch_of(w, side, dpt_least(first + t + w->across + TILES_AHEAD, w->tiles - 1));
        int64_t sample = patch.image;
        patch.top -= side->top;
        patch.left -= side->left;
        for (int64_t place = 0; place < side->channels; place += w->code->lanes) {
            int64_t c = channel_at(w, side, place), channel = group * side->channels + c;
            patch.image = sample + offset_of(w, side, channel);
            prefetch_tile(&later, offset_of(w, side, channel));
            if (side == &w->in) {
                dpt_points points = {(float *)dpt_data(w->in_points) + t * w->in_row + c, w->in_stride};
                (w->scatters ? w->transforms->gradient_to_points : w->transforms->input_to_points)(points, &patch);
                continue;
            }
            dpt_points points = {in_panels(w, w->out_points, w->chunk, t, place), w->out_stride};
            if (w->conv.pass == DPT_CONV_W_AND_BIAS)
                w->transforms->gradient_to_points(points, &patch);
            else
                w->transforms->output_from_points(points, &patch, bias ? bias + channel : NULL, w->conv.relu);
        }
    }
}

/* The chunk is of whole images. */
static void scatter_tiles(const winograd *w, int64_t group, int64_t first, int64_t count)
{
    const images *side = &w->out;
    dpt_tiling tiles = {w->each / w->across, w->across, panel_width(w)};
#pragma omp for schedule(static)
    for (int64_t t = 0; t < count; t += w->each) {
        for (int64_t place = 0; place < side->channels; place += w->code->lanes) {
            dpt_patch patch = patch_of(w, side, first + t);
            patch.image += offset_of(w, side, group * side->channels + channel_at(w, side, place));
            patch.top -= side->top;
            patch.left -= side->left;
            dpt_points points = {in_panels(w, w->out_points, w->chunk, t, place), w->out_stride};
            w->transforms->image_from_points(points, tiles, &patch);
        }
    }
}

static void multiply_points(const winograd *w, int64_t count, bool adds)
{
    int64_t width = panel_width(w), channels = w->in.channels, most = w->panels_at_once * width;
    int64_t out_panel = w->chunk * width, filter_panel = channels * width;
#pragma omp for schedule(static)
    for (int64_t point = 0; point < w->points; point++) {
        const float *in = (const float *)dpt_data(w->in_points) + point * w->in_stride;
        for (int64_t k = 0; k < w->out.channels; k += most) {
            float *out = in_panels(w, w->out_points, w->chunk, 0, k) + point * w->out_stride;
            float *filter = in_panels(w, w->filter_points, channels, 0, k) + point * w->filter_stride;
            int64_t n = dpt_least(w->out.channels - k, most);
            dpt_product p =
                w->conv.pass == DPT_CONV_W_AND_BIAS
                    ? (dpt_product){filter, in,           out,       channels,  n,    count,
                                    width,  filter_panel, w->in_row, out_panel, true, adds}
                    : (dpt_product){out, in, filter, count, n, channels, width, out_panel, w->in_row, filter_panel};
            w->code->multiply(&p);
        }
    }
}

static void convolve_group(const winograd *w, int64_t group)
{
    bool of_weights = w->conv.pass == DPT_CONV_W_AND_BIAS;
    if (!of_weights)
        transform_filters(w, group);
    for (int64_t first = 0; first < w->tiles; first += w->chunk) {
        int64_t count = dpt_least(w->tiles - first, w->chunk);
        transform_tiles(w, &w->in, group, first, count);
        if (!of_weights)
            multiply_points(w, count, false);
        if (w->scatters)
            scatter_tiles(w, group, first, count);
        else
            transform_tiles(w, &w->out, group, first, count);
        if (of_weights)
            multiply_points(w, count, first > 0);
    }
    if (of_weights)
        transform_filters(w, group);
}

static void convolve(const winograd *w)
{
    for (int64_t group = 0; group < w->conv.groups; group++)
        convolve_group(w, group);
}

/* Even a team of one thread makes a system call at each of its many barriers. */
static dpt_status run(void *state, dpt_device *device)
{
    if (dpt_cpu_of(device)->threads == 1) {
        convolve(state);
        return DPT_OK;
    }
#pragma omp parallel
    convolve(state);
    return DPT_OK;
}

/* Whether each vector of a group's channels lies together. */
static bool is_in_vectors(const images *side, int64_t groups, int64_t lanes)
{
    int64_t block = side->tensor->block;
    return side->channels >= 16 &&
           (block == groups * side->channels || (block == lanes && side->channels % lanes == 0));
}

static bool suits(const winograd *w)
{
    const dpt_conv *conv = &w->conv;
    int64_t size = conv->window.kernel[0];
    bool fits = (size == 3 || size == 5) && is_in_vectors(&w->in, conv->groups, w->code->lanes) &&
                is_in_vectors(&w->out, conv->groups, w->code->lanes) && w->in.channels * w->out.channels <= 1 << 22;
    for (int axis = 0; axis < 2; axis++)
        fits &= conv->window.kernel[axis] == size && conv->window.stride[axis] == 1 &&
                conv->window.dilation[axis] == 1 && conv->window.pad[axis] < size &&
                conv->window.pad[2 + axis] < size && conv->y_shape.dims[2 + axis] >= TILE;
    return fits;
}

static int64_t tiles_of(const images *side)
{
    return dpt_parts(side->height, TILE) * dpt_parts(side->width, TILE);
}

bool dpt_cpu_add_winograd(dpt_node *node, const dpt_conv *conv)
{
    enum { FEWEST_TILES = 24, MANY_FILTER_POINTS = 1 << 20 };
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    const int64_t *x = conv->x_shape.dims, *y = conv->y_shape.dims, *pad = conv->window.pad;
    int64_t reach = conv->window.kernel[0] - 1;
    images xs = {conv->x, x[1] / conv->groups, x[2], x[3]}, ys = {conv->y, y[1] / conv->groups, y[2], y[3]};
    bool is_of_x = conv->pass == DPT_CONV_X;
    winograd w = {cpu->code, reach == 2 ? cpu->code->winograd_3x3 : cpu->code->winograd_5x5, *conv, is_of_x ? ys : xs,
                  is_of_x ? xs : ys};
    if (!suits(&w))
        return false;
    w.has_bf16 = cpu->bf16 == DPT_BF16_NATIVE;
    w.scatters = is_of_x && tiles_of(&ys) <= DPT_MOST_SCATTERED_TILES && 3 * tiles_of(&ys) <= 2 * tiles_of(&xs);
    images *padded = w.scatters ? &w.out : &w.in, *tiled = w.scatters ? &w.in : &w.out;
    padded->top = is_of_x && !w.scatters ? reach - pad[0] : pad[0];
    padded->left = is_of_x && !w.scatters ? reach - pad[1] : pad[1];
    w.points = (TILE + reach) * (TILE + reach);
    w.across = dpt_parts(tiled->width, TILE);
    w.each = tiles_of(tiled);
    w.tiles = w.each * x[0];
    /* Few tiles do not repay transforming the filters. But in bf16 the batch must not decide: rounding would magnify
     * the difference between one topology's way and another's. */
    if (w.tiles < FEWEST_TILES && conv->precision == DPT_FLOAT)
        return false;
    if (conv->precision == DPT_BF16) {
        w.in.tensor = dpt_in_type(node, w.in.tensor, DPT_BF16);
        if (conv->pass == DPT_CONV_W_AND_BIAS)
            w.out.tensor = dpt_in_type(node, w.out.tensor, DPT_BF16);
    }
    /* Once the filters outgrow the cache, it is better to pass over them seldom. */
    int64_t most = (w.points * xs.channels * ys.channels > MANY_FILTER_POINTS ? 96 : 24) * (int64_t)cpu->threads;
    w.chunk = dpt_even_part(w.tiles, most, w.scatters ? w.each : 6);
    w.panels_at_once =
        dpt_parts(DPT_CACHED_FLOATS, panel_width(&w) * (conv->pass == DPT_CONV_W_AND_BIAS ? w.chunk : w.in.channels));
    int64_t panels = dpt_parts(w.out.channels, panel_width(&w)) * panel_width(&w);
    w.in_row = dpt_odd_lines(w.in.channels);
    w.in_stride = dpt_odd_lines(w.chunk * w.in_row);
    w.out_stride = dpt_odd_lines(w.chunk * panels);
    w.filter_stride = dpt_odd_lines(w.in.channels * panels);
    w.in_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(w.points * w.in_stride), 1);
    w.out_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(w.points * w.out_stride), 1);
    w.filter_points = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(w.points * w.filter_stride), 1);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &w, sizeof w)});
    if (conv->pass == DPT_CONV_W_AND_BIAS && conv->bias)
        dpt_add_sum_to(node, dpt_by_channel(node, conv->bias), conv->precision == DPT_BF16 ? w.out.tensor : conv->y,
                       NULL, 1);
    return true;
}
