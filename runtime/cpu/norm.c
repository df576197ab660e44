/* BatchNorm, with its addition and Relu, one vector of channels at a time: the second pass over those then finds them
 * in the cache. oneDNN has no such kernel. The arithmetic by channel is that of the shared formulas. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/formulas_norm.h"
#include "runtime/kernels/kernels.h"

enum { MAX_LANES = 16, PIXELS_IN_FLOAT = 256 };

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE(l) DPT_SIMD() for (int64_t l = 0; l < lanes; l++)

/* Neighbouring channels, from FIRST on. Their pixels are STEP apart, and come in RUNS of LENGTH. */
typedef struct {
    int64_t first, start, step, runs, run_stride, length;
} strip;

static strip strip_of(const dpt_norm *n, int64_t first)
{
    const dpt_image_args *image = &n->args.norm.image;
    bool one_run = image->block == image->channels;
    return (strip){first,
                   dpt_norm_start(image, 0, first),
                   image->block,
                   one_run ? 1 : n->samples,
                   image->channels * image->pixels,
                   one_run ? n->samples * image->pixels : image->pixels};
}

/* Visits the strip in chunks short enough to sum in floats. */
#define EACH_CHUNK(s, chunk, chunk_end)                                                                                \
    for (int64_t run = 0; run < (s).runs; run++)                                                                       \
        for (int64_t chunk = (s).start + run * (s).run_stride, run_end = chunk + (s).length * (s).step, chunk_end;     \
             chunk_end = chunk + PIXELS_IN_FLOAT * (s).step < run_end ? chunk + PIXELS_IN_FLOAT * (s).step : run_end,  \
                     chunk < run_end;                                                                                  \
             chunk = chunk_end)

/* Each chunk is summed about its first pixel, so that floats lose little to a large mean. */
INLINE void measure(const dpt_norm *n, strip s, int64_t lanes)
{
    const float *x = dpt_data(n->x);
    double sums[MAX_LANES] = {0}, squares[MAX_LANES] = {0}, *stats = dpt_data(n->stats);
    EACH_CHUNK (s, chunk, chunk_end) {
        float centre[MAX_LANES], sum[MAX_LANES] = {0}, square[MAX_LANES] = {0};
        double count = (double)(chunk_end - chunk) / (double)s.step;
        EACH_LANE (l)
            centre[l] = x[chunk + l];
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            EACH_LANE (l) {
                float offset = x[at + l] - centre[l];
                sum[l] += offset;
                square[l] += offset * offset;
            }
        }
        EACH_LANE (l) {
            sums[l] += sum[l] + count * centre[l];
            squares[l] += square[l] + centre[l] * (2.0 * sum[l] + count * centre[l]);
        }
    }
    for (int64_t l = 0; l < lanes; l++) {
        stats[s.first + l] = sums[l] / (double)n->args.norm.count;
        stats[n->args.columns + s.first + l] = squares[l] / (double)n->args.norm.count;
    }
}

INLINE void load_factors(const dpt_norm *n, strip s, int64_t lanes, float f[3][MAX_LANES])
{
    for (int k = 0; k < 3; k++)
        EACH_LANE (l)
            f[k][l] = ((const float *)dpt_data(n->factors))[k * n->args.columns + s.first + l];
}

static void bind(dpt_args *args, dpt_tensor *const operands[DPT_MAX_OPERANDS])
{
    for (size_t i = 0; i < DPT_MAX_OPERANDS; i++)
        args->p[i] = dpt_data(operands[i]);
}

INLINE void forward(const dpt_norm *n, strip s, int64_t lanes)
{
    if (n->stats && !n->given_stats)
        measure(n, s, lanes);
    if (!n->y)
        return;
    dpt_args args = n->args;
    bind(&args, (dpt_tensor *[DPT_MAX_OPERANDS]){n->factors, n->stats, n->scale, n->bias, n->saved_mean,
                                                 n->saved_inv_std, n->moments});
    if (n->stats)
        dpt_formula_norm_factors(&args, 0, s.first, s.first + lanes);
    const float *x = dpt_data(n->x), *addend = dpt_data(n->addend), floor = args.relu ? 0 : -INFINITY;
    float *y = dpt_data(n->y), f[3][MAX_LANES];
    load_factors(n, s, lanes, f);
    EACH_CHUNK (s, chunk, chunk_end) {
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            EACH_LANE (l) {
                float value = (x[at + l] - f[0][l]) * f[1][l] + f[2][l];
                value = addend ? value + addend[at + l] : value;
                y[at + l] = value < floor ? floor : value;
            }
        }
    }
}

INLINE void mask_and_sum(const dpt_norm *n, strip s, int64_t lanes, const float *mean, bool has_y, bool has_dy2)
{
    const float *x = dpt_data(n->x), *y = dpt_data(n->y), *dy = dpt_data(n->dy), *dy2 = dpt_data(n->dy2);
    float *masked = dpt_data(n->masked);
    double products[MAX_LANES] = {0}, sums[MAX_LANES] = {0}, *out = dpt_data(n->sums);
    EACH_CHUNK (s, chunk, chunk_end) {
        float product[MAX_LANES] = {0}, sum[MAX_LANES] = {0};
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            EACH_LANE (l) {
                float g = has_dy2 ? dy[at + l] + dy2[at + l] : dy[at + l];
                g = !has_y || y[at + l] > 0 ? g : 0;
                product[l] += g * (x[at + l] - mean[l]);
                sum[l] += g;
                if (has_y || has_dy2)
                    masked[at + l] = g;
            }
        }
        EACH_LANE (l) {
            products[l] += product[l];
            sums[l] += sum[l];
        }
    }
    for (int64_t l = 0; out && l < lanes; l++) {
        out[s.first + l] = products[l];
        out[n->args.columns + s.first + l] = sums[l];
    }
}

INLINE void backward(const dpt_norm *n, strip s, int64_t lanes)
{
    float mean[MAX_LANES], f[3][MAX_LANES], *dx = dpt_data(n->dx);
    EACH_LANE (l)
        mean[l] = ((const float *)dpt_data(n->saved_mean))[s.first + l];
    if (n->y && n->dy2)
        mask_and_sum(n, s, lanes, mean, true, true);
    else if (n->y)
        mask_and_sum(n, s, lanes, mean, true, false);
    else if (n->sums || n->dy2)
        mask_and_sum(n, s, lanes, mean, false, n->dy2);
    dpt_args args = n->args;
    bind(&args, (dpt_tensor *[DPT_MAX_OPERANDS]){n->factors, n->sums, n->scale, n->saved_inv_std, n->dscale, n->dbias,
                                                 n->whole_dscale, n->whole_dbias});
    dpt_formula_norm_gradient_factors(&args, 0, s.first, s.first + lanes);
    if (!dx)
        return;
    const float *x = dpt_data(n->x), *g = dpt_data(n->masked);
    load_factors(n, s, lanes, f);
    EACH_CHUNK (s, chunk, chunk_end)
        for (int64_t at = chunk; at < chunk_end; at += s.step)
            EACH_LANE (l)
                dx[at + l] = f[0][l] * g[at + l] + f[1][l] * (x[at + l] - mean[l]) + f[2][l];
}

INLINE void run_lanes(const dpt_norm *n, strip s, int64_t lanes)
{
    if (n->dy)
        backward(n, s, lanes);
    else
        forward(n, s, lanes);
}

DPT_VECTORISED static void run_strip(const dpt_norm *n, int64_t first, int64_t lanes)
{
    if (lanes == 8)
        run_lanes(n, strip_of(n, first), 8);
    else if (lanes == MAX_LANES)
        run_lanes(n, strip_of(n, first), MAX_LANES);
    else
        run_lanes(n, strip_of(n, first), lanes);
}

static dpt_status run(void *state, dpt_device *device)
{
    const dpt_norm *n = state;
    int64_t channels = n->args.columns, block = n->args.norm.image.block, lanes = block < MAX_LANES ? block : MAX_LANES;
#pragma omp parallel for schedule(static) if (dpt_cpu_of(device)->threads > 1)
    for (int64_t first = 0; first < channels; first += lanes)
        run_strip(n, first, first + lanes < channels ? lanes : channels - first);
    return DPT_OK;
}

static void add(dpt_node *node, dpt_norm (*describe)(dpt_node *, int64_t))
{
    dpt_shape x = dpt_input_shape(node, 0);
    int64_t channels = x.dims[1],
            block = dpt_input_block(node, 0) == channels ? channels : dpt_cpu_block(node, channels);
    dpt_norm n = describe(node, block);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &n, sizeof n)});
}

void dpt_cpu_batch_norm(dpt_node *node)
{
    add(node, dpt_norm_forward);
}

void dpt_cpu_batch_norm_gradient(dpt_node *node)
{
    add(node, dpt_norm_backward);
}

void dpt_cpu_batch_norm_again(dpt_node *node)
{
    add(node, dpt_norm_again);
}

void dpt_cpu_channel_moments(dpt_node *node)
{
    add(node, dpt_norm_moments);
}
