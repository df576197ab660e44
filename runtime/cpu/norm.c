/* BatchNorm, with its addition and Relu, one vector of channels at a time: the second pass over those then finds them
 * in the cache. oneDNN has no such kernel. The arithmetic by channel is that of the shared formulas. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/elements.h"
#include "runtime/kernels/kernels.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/norm.c" // NOLINT(bugprone-suspicious-include)

enum { MAX_LANES = 16, PIXELS_IN_FLOAT = 256 };

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE(l) DPT_SIMD() for (int64_t l = 0; l < lanes; l++)

/* In a loop that mixes 16 and 32 bits, the compiler would halve its vectors. */
typedef uint32_t words __attribute__((vector_size(MAX_LANES * sizeof(uint32_t))));
typedef uint16_t half_words __attribute__((vector_size(MAX_LANES * sizeof(uint16_t))));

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

/* Where Y or dX goes. In bf16, what only convolutions read is never written in float. Either may be NULL. */
typedef struct {
    float *wide;
    uint16_t *narrow;
} result;

static result result_of(const dpt_tensor *t)
{
    return (result){t->type == DPT_FLOAT ? dpt_data(t) : NULL, t->type == DPT_BF16 ? dpt_data(t) : NULL};
}

INLINE void store(result to, int64_t at, const float *values, int64_t lanes)
{
    if (to.wide)
        EACH_LANE (l)
            to.wide[at + l] = values[l];
    if (!to.narrow)
        return;
    words bits = {0};
    EACH_LANE (l)
        bits[l] = dpt_bf16_bits(values[l]);
    half_words halves = __builtin_convertvector(bits, half_words);
    memcpy(to.narrow + at, &halves, (size_t)lanes * sizeof *to.narrow);
}

INLINE void forward(const dpt_norm *n, strip s, int64_t lanes)
{
    if (n->stats && !n->given_stats)
        measure(n, s, lanes);
    if (!n->y)
        return;
    if (n->stats)
        dpt_span_norm_factors(&n->args, 0, s.first, s.first + lanes, dpt_data(n->factors), dpt_data(n->stats),
                              dpt_data(n->scale), dpt_data(n->bias), dpt_data(n->saved_mean),
                              dpt_data(n->saved_inv_std), dpt_data(n->moments));
    const float *x = dpt_data(n->x), *addend = dpt_data(n->addend), floor = n->args.relu ? 0 : -INFINITY;
    float f[3][MAX_LANES], values[MAX_LANES];
    result y = result_of(n->y);
    load_factors(n, s, lanes, f);
    EACH_CHUNK (s, chunk, chunk_end) {
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            EACH_LANE (l) {
                float value = (x[at + l] - f[0][l]) * f[1][l] + f[2][l];
                value = addend ? value + addend[at + l] : value;
                values[l] = value < floor ? floor : value;
            }
            store(y, at, values, lanes);
        }
    }
}

typedef enum { NO_Y, WIDE_Y, NARROW_Y } y_kind;

INLINE void load(float *to, y_kind kind, const void *y, int64_t at, int64_t lanes)
{
    if (kind == WIDE_Y) {
        memcpy(to, (const float *)y + at, (size_t)lanes * sizeof *to);
    } else if (kind == NARROW_Y) {
        half_words halves = {0};
        memcpy(&halves, (const uint16_t *)y + at, (size_t)lanes * sizeof(uint16_t));
        words bits = __builtin_convertvector(halves, words) << 16;
        memcpy(to, &bits, (size_t)lanes * sizeof *to);
    }
}

INLINE void mask_and_sum(const dpt_norm *n, strip s, int64_t lanes, const float *mean, y_kind kind, bool has_dy2)
{
    const float *x = dpt_data(n->x), *dy = dpt_data(n->dy), *dy2 = dpt_data(n->dy2);
    const void *y = dpt_data(n->y);
    float *masked = dpt_data(n->masked);
    double products[MAX_LANES] = {0}, sums[MAX_LANES] = {0}, *out = dpt_data(n->sums);
    EACH_CHUNK (s, chunk, chunk_end) {
        float product[MAX_LANES] = {0}, sum[MAX_LANES] = {0};
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            float ys[MAX_LANES];
            load(ys, kind, y, at, lanes);
            EACH_LANE (l) {
                float g = has_dy2 ? dy[at + l] + dy2[at + l] : dy[at + l];
                g = kind == NO_Y || ys[l] > 0 ? g : 0;
                product[l] += g * (x[at + l] - mean[l]);
                sum[l] += g;
                if (kind != NO_Y || has_dy2)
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

INLINE void sum_gradients(const dpt_norm *n, strip s, int64_t lanes, const float *mean, bool has_dy2)
{
    if (n->y && n->y->type == DPT_BF16)
        mask_and_sum(n, s, lanes, mean, NARROW_Y, has_dy2);
    else if (n->y)
        mask_and_sum(n, s, lanes, mean, WIDE_Y, has_dy2);
    else if (n->sums || has_dy2)
        mask_and_sum(n, s, lanes, mean, NO_Y, has_dy2);
}

INLINE void backward(const dpt_norm *n, strip s, int64_t lanes)
{
    float mean[MAX_LANES], f[3][MAX_LANES], values[MAX_LANES];
    EACH_LANE (l)
        mean[l] = ((const float *)dpt_data(n->saved_mean))[s.first + l];
    if (n->dy2)
        sum_gradients(n, s, lanes, mean, true);
    else
        sum_gradients(n, s, lanes, mean, false);
    dpt_span_norm_gradient_factors(&n->args, 0, s.first, s.first + lanes, dpt_data(n->factors), dpt_data(n->sums),
                                   dpt_data(n->scale), dpt_data(n->saved_inv_std), dpt_data(n->dscale),
                                   dpt_data(n->dbias), dpt_data(n->whole_dscale), dpt_data(n->whole_dbias));
    if (!n->dx)
        return;
    const float *x = dpt_data(n->x), *g = dpt_data(n->masked);
    load_factors(n, s, lanes, f);
    result dx = result_of(n->dx);
    EACH_CHUNK (s, chunk, chunk_end) {
        for (int64_t at = chunk; at < chunk_end; at += s.step) {
            EACH_LANE (l)
                values[l] = f[0][l] * g[at + l] + f[1][l] * (x[at + l] - mean[l]) + f[2][l];
            store(dx, at, values, lanes);
        }
    }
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
    dpt_shape x = dpt_input_shape(node, "x");
    int64_t channels = x.dims[1],
            block = dpt_input_block(node, "x") == channels ? channels : dpt_cpu_block(node, channels);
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
