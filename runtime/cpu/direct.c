/* Convolutions with few terms to each sum: depthwise ones, and first layers, whose inputs are a few planes. A band of
 * the image that is read is copied into the cache with its padding, as floats, so that the inner loops meet no edges.
 * The gradient of X reads dY, and each of its phases, the pixels that are alike modulo the stride, has its own taps. */
#include "runtime/cpu/images.h"
#include "runtime/kernels/kernels.h"
#include "runtime/kernels/runs.h"

enum { MOST_STRIDE = 4, MOST_PLANES = 3, BAND_FLOATS = 16 << 10, MOST_BAND_PIXELS = 1024 };

/* Place i of a phase P is the pixel P + i * phases, and reads from i * stride + lowest to i * stride + highest. */
typedef struct {
    int64_t stride, phases, lowest, highest, places;
} axis;

typedef struct {
    const dpt_image_code *code;
    dpt_conv conv;
    dpt_tensor *banded, *other; /* X and Y, or dY and dX */
    bool is_of_planes, has_bf16;
    axis axes[2];
    int64_t lanes, threads, vectors;
    int64_t band_places, bands;                    /* of one image */
    int64_t pixel_step, row_step, plane_step;      /* in a band */
    int64_t taps, *offsets, *weight_of;            /* by tap, phase after phase */
    int64_t firsts[MOST_STRIDE * MOST_STRIDE + 1]; /* tap of each phase */
    /* For each thread. The filters are the bias and then the taps of each vector of channels, or their gradients. */
    dpt_tensor *band, *filters;
    int64_t band_floats, filter_floats;
} direct;

/* ROWS and COLUMNS of an image must lie within it. */
static dpt_pixels pixels_of(const direct *d, const dpt_tensor *t, int64_t sample, int64_t channel, dpt_range rows,
                            dpt_range columns)
{
    const int64_t *dims = t->shape.dims, pixels = dims[2] * dims[3], block = pixels == 1 ? dims[1] : t->block;
    int64_t lane = channel % block, first = rows.begin * dims[3] + columns.begin;
    return (dpt_pixels){dpt_data(t),
                        t->type == DPT_BF16,
                        d->has_bf16,
                        dpt_least(dims[1] - channel, d->lanes),
                        (sample * dims[1] + channel - lane) * pixels + first * block + lane,
                        rows.end - rows.begin,
                        dims[3] * block,
                        columns.end - columns.begin,
                        block};
}

static dpt_range reach_of(const axis *a, dpt_range places)
{
    return (dpt_range){places.begin * a->stride + a->lowest, (places.end - 1) * a->stride + a->highest + 1};
}

static int64_t clamped(int64_t x, dpt_range range)
{
    return x < range.begin ? range.begin : dpt_least(x, range.end);
}

/* The columns of padding are never written, and so stay 0. */
static void fill_band(const direct *d, float *band, int64_t sample, int64_t channel, dpt_range places)
{
    dpt_range down = reach_of(&d->axes[0], places), across = reach_of(&d->axes[1], (dpt_range){0, d->axes[1].places});
    dpt_range rows = {clamped(0, down), clamped(d->banded->shape.dims[2], down)};
    dpt_range columns = {clamped(0, across), clamped(d->banded->shape.dims[3], across)};
    size_t row_bytes = (size_t)d->row_step * sizeof *band;
    memset(band, 0, (size_t)(rows.begin - down.begin) * row_bytes);
    memset(band + (rows.end - down.begin) * d->row_step, 0, (size_t)(down.end - rows.end) * row_bytes);
    if (rows.begin == rows.end || columns.begin == columns.end)
        return;
    dpt_pixels from = pixels_of(d, d->banded, sample, channel, rows, columns);
    band += (rows.begin - down.begin) * d->row_step + (columns.begin - across.begin) * d->pixel_step;
    if (!d->is_of_planes) {
        d->code->copy_to_band(band, d->row_step, &from);
        return;
    }
    dpt_numbers all = {from.data, (int)d->banded->type, 1};
    for (int64_t i = 0; i < from.rows; i++)
        dpt_cpu_read_run(band + i * d->row_step, dpt_from(all, from.at + i * from.row_step, from.step), 0,
                         from.columns);
}

static void run_phases(const direct *d, const float *band, float *filter, int64_t sample, int64_t channel,
                       dpt_range places)
{
    const axis *down = &d->axes[0], *across = &d->axes[1];
    const int64_t *dims = d->other->shape.dims;
    for (int64_t phase = 0; phase < down->phases * across->phases; phase++) {
        dpt_range rows = {phase / across->phases + places.begin * down->phases,
                          dpt_least(places.end * down->phases, dims[2])};
        dpt_pixels p = pixels_of(d, d->other, sample, channel, rows, (dpt_range){phase % across->phases, dims[3]});
        if (p.rows <= 0 || p.columns <= 0)
            continue;
        p.rows = dpt_parts(p.rows, down->phases);
        p.row_step *= down->phases;
        p.columns = dpt_parts(p.columns, across->phases);
        p.step *= across->phases;
        int64_t first = d->firsts[phase];
        dpt_taps taps = {band,
                         down->stride * d->row_step,
                         across->stride * d->pixel_step,
                         d->firsts[phase + 1] - first,
                         d->offsets + first,
                         filter + (1 + first) * d->lanes,
                         filter,
                         d->is_of_planes,
                         d->conv.pass == DPT_CONV_Y && d->conv.relu};
        (d->conv.pass == DPT_CONV_W_AND_BIAS ? d->code->add_weight_gradients : d->code->convolve)(&taps, &p);
    }
}

static float *filter_of(const direct *d, int64_t thread, int64_t vector)
{
    return (float *)dpt_data(d->filters) + (thread * d->vectors + vector) * d->filter_floats;
}

static void pack_filters(const direct *d, int64_t thread)
{
    const float *bias = d->conv.pass == DPT_CONV_Y ? dpt_data(d->conv.bias) : NULL, *w = dpt_data(d->conv.w);
    for (int64_t c = 0; c < d->conv.w_shape.dims[0]; c++) {
        float *lane = filter_of(d, thread, c / d->lanes) + c % d->lanes;
        *lane = bias ? bias[c] : 0;
        for (int64_t tap = 0; tap < d->taps; tap++)
            lane[(1 + tap) * d->lanes] = w[c * d->taps + d->weight_of[tap]];
    }
}

static void unpack_gradients(const direct *d)
{
    float *totals = filter_of(d, 0, 0), *dw = dpt_data(d->conv.w), *dbias = dpt_data(d->conv.bias);
    for (int64_t thread = 1; thread < d->threads; thread++)
        for (int64_t i = 0; i < d->vectors * d->filter_floats; i++)
            totals[i] += filter_of(d, thread, 0)[i];
    for (int64_t c = 0; c < d->conv.w_shape.dims[0]; c++) {
        const float *lane = filter_of(d, 0, c / d->lanes) + c % d->lanes;
        if (dbias)
            dbias[c] = *lane;
        for (int64_t tap = 0; tap < d->taps; tap++)
            dw[c * d->taps + d->weight_of[tap]] = lane[(1 + tap) * d->lanes];
    }
}

static void run_thread(const direct *d, int64_t thread)
{
    float *band = (float *)dpt_data(d->band) + thread * d->band_floats;
    memset(band, 0, (size_t)d->band_floats * sizeof *band);
    memset(filter_of(d, thread, 0), 0, (size_t)(d->vectors * d->filter_floats) * sizeof(float));
    if (d->conv.pass != DPT_CONV_W_AND_BIAS)
        pack_filters(d, thread);
    int64_t items = d->conv.x_shape.dims[0] * d->bands;
    for (int64_t item = items * thread / d->threads; item < items * (thread + 1) / d->threads; item++) {
        int64_t sample = item / d->bands, first = item % d->bands * d->band_places;
        dpt_range places = {first, dpt_least(first + d->band_places, d->axes[0].places)};
        for (int64_t plane = 0; d->is_of_planes && plane < d->conv.x_shape.dims[1]; plane++)
            fill_band(d, band + plane * d->plane_step, sample, plane, places);
        for (int64_t v = 0; v < d->vectors; v++) {
            if (!d->is_of_planes)
                fill_band(d, band, sample, v * d->lanes, places);
            run_phases(d, band, filter_of(d, thread, v), sample, v * d->lanes, places);
        }
    }
}

static dpt_status run(void *state, dpt_device *device)
{
    const direct *d = state;
#pragma omp parallel for schedule(static) if (d->threads > 1)
    for (int64_t thread = 0; thread < d->threads; thread++)
        run_thread(d, thread);
    if (d->conv.pass == DPT_CONV_W_AND_BIAS)
        unpack_gradients(d);
    return DPT_OK;
}

/* Whether the weight K along an axis is among the taps of PHASE, and if so how far from its place it reads. */
static bool find_tap(const dpt_conv *conv, int along, int64_t phase, int64_t k, int64_t *out_distance)
{
    int64_t shift = k * conv->window.dilation[along] - conv->window.pad[along], stride = conv->window.stride[along];
    *out_distance = conv->pass == DPT_CONV_X ? (phase - shift) / stride : shift;
    return conv->pass != DPT_CONV_X || (phase - shift) % stride == 0;
}

static axis axis_of(const direct *d, int along)
{
    int64_t stride = d->conv.window.stride[along], distance;
    bool is_of_x = d->conv.pass == DPT_CONV_X;
    axis a = {is_of_x ? 1 : stride, is_of_x ? stride : 1, INT64_MAX, INT64_MIN};
    a.places = dpt_parts(d->other->shape.dims[2 + along], a.phases);
    for (int64_t phase = 0; phase < a.phases; phase++) {
        for (int64_t k = 0; k < d->conv.window.kernel[along]; k++) {
            if (find_tap(&d->conv, along, phase, k, &distance)) {
                a.lowest = dpt_least(a.lowest, distance);
                a.highest = a.highest > distance ? a.highest : distance;
            }
        }
    }
    return a;
}

static void size_bands(direct *d)
{
    const axis *down = &d->axes[0], *across = &d->axes[1];
    dpt_range columns = reach_of(across, (dpt_range){0, across->places});
    d->pixel_step = d->is_of_planes ? 1 : d->lanes;
    d->row_step = (columns.end - columns.begin) * d->pixel_step;
    int64_t fitting =
        dpt_least(dpt_parts(BAND_FLOATS, d->row_step * down->stride), dpt_parts(MOST_BAND_PIXELS, across->places));
    d->band_places = dpt_even_part(down->places, fitting, 1);
    d->bands = dpt_parts(down->places, d->band_places);
    dpt_range rows = reach_of(down, (dpt_range){0, d->band_places});
    d->plane_step = (rows.end - rows.begin) * d->row_step;
    int64_t spare = DPT_PIXELS_AT_ONCE * across->stride * d->pixel_step;
    d->band_floats = dpt_odd_lines(d->conv.w_shape.dims[1] * d->plane_step + spare);
}

static void list_taps(direct *d, dpt_arena *arena)
{
    const int64_t *w = d->conv.w_shape.dims, phases_across = d->axes[1].phases;
    d->taps = w[1] * w[2] * w[3];
    d->offsets = DPT_NEW(arena, int64_t, (size_t)d->taps + DPT_TAPS_AT_ONCE);
    d->weight_of = DPT_NEW(arena, int64_t, (size_t)d->taps);
    for (int64_t phase = 0, count = 0, i, j; phase < d->axes[0].phases * phases_across; d->firsts[++phase] = count) {
        for (int64_t k = 0; k < d->taps; k++) {
            if (find_tap(&d->conv, 0, phase / phases_across, k / w[3] % w[2], &i) &&
                find_tap(&d->conv, 1, phase % phases_across, k % w[3], &j)) {
                d->weight_of[count] = k;
                d->offsets[count++] = k / (w[2] * w[3]) * d->plane_step + (i - d->axes[0].lowest) * d->row_step +
                                      (j - d->axes[1].lowest) * d->pixel_step;
            }
        }
    }
}

static bool has_short_strides(const dpt_node *node, const dpt_conv *conv)
{
    return dpt_image_code_of(node->device) && conv->window.stride[0] <= MOST_STRIDE &&
           conv->window.stride[1] <= MOST_STRIDE;
}

bool dpt_cpu_is_depthwise(const dpt_node *node, const dpt_conv *conv)
{
    return conv->groups > 1 && conv->x_shape.dims[1] == conv->groups && conv->y_shape.dims[1] == conv->groups &&
           has_short_strides(node, conv);
}

bool dpt_cpu_add_direct_conv(dpt_node *node, const dpt_conv *conv)
{
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    bool is_of_x = conv->pass == DPT_CONV_X;
    direct d = {dpt_image_code_of(node->device), *conv, is_of_x ? conv->y : conv->x, is_of_x ? conv->x : conv->y};
    d.is_of_planes = conv->groups == 1 && conv->x_shape.dims[1] <= MOST_PLANES && !is_of_x;
    if (!(d.is_of_planes ? has_short_strides(node, conv) : dpt_cpu_is_depthwise(node, conv)))
        return false;
    if (conv->precision == DPT_BF16) {
        d.banded = dpt_in_type(node, d.banded, DPT_BF16);
        if (conv->pass == DPT_CONV_W_AND_BIAS)
            d.other = dpt_in_type(node, d.other, DPT_BF16);
        else
            d.conv.w = dpt_cpu_rounded(node, conv->w);
    }
    d.has_bf16 = cpu->bf16 == DPT_BF16_NATIVE;
    d.lanes = cpu->lanes;
    d.threads = cpu->threads;
    d.vectors = dpt_parts(conv->w_shape.dims[0], d.lanes);
    d.axes[0] = axis_of(&d, 0);
    d.axes[1] = axis_of(&d, 1);
    size_bands(&d);
    list_taps(&d, node->arena);
    d.filter_floats = (1 + dpt_parts(d.taps, DPT_TAPS_AT_ONCE) * DPT_TAPS_AT_ONCE) * d.lanes;
    d.band = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(d.threads * d.band_floats), 1);
    d.filters = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(d.threads * d.vectors * d.filter_floats), 1);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &d, sizeof d)});
    return true;
}
