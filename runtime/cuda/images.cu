/* The passes over whole images that surround a convolution: its bias, and BatchNorm with its add and ReLU. They are
 * bound by memory, so a thread moves four floats at once where it can, and each pass reads its operands once. */
#include "runtime/cuda/grids.h"

namespace
{

template <int N> struct alignas(N * sizeof(float)) floats {
    float v[N];
};

/* N floats that adjoin: channels of one pixel if CHANNELS_LAST, and otherwise pixels of one channel. */
template <int N, bool CHANNELS_LAST> struct images {
    using pack = floats<N>;
    static constexpr int CHANNELS = CHANNELS_LAST ? N : 1;

    DPT_DEVICE int64_t channel_of(const dpt_args *a, int64_t index)
    {
        return (CHANNELS_LAST ? index * N : index * N / a->norm.image.pixels) % a->norm.image.channels;
    }

    /* From row ROW of an operand that is [rows, C]. */
    DPT_DEVICE pack by_channel(const dpt_args *a, const float *operand, int row, int64_t channel)
    {
        const float *first = operand + row * a->norm.image.channels + channel;
        pack same;
        for (int k = 0; k < N; k++)
            same.v[k] = *first;
        return CHANNELS_LAST ? pack(*(const pack *)first) : same;
    }

    DPT_DEVICE pack rectified(const dpt_args *a, pack y)
    {
        for (int k = 0; k < N; k++)
            y.v[k] = a->relu && y.v[k] < 0 ? 0 : y.v[k];
        return y;
    }

    /* y is in place, and the bias may be absent. */
    struct bias {
        DPT_DEVICE void on(const dpt_args *a, int64_t i, pack *ys, const float *biases)
        {
            pack y = ys[i], b = biases ? by_channel(a, biases, 0, channel_of(a, i)) : pack{};
            for (int k = 0; k < N; k++)
                y.v[k] += b.v[k];
            ys[i] = rectified(a, y);
        }
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            on(a, i, DPT_OPERANDS_2(DPT_OPERAND));
        }
    };

    /* As the formula `norm`. */
    struct norm {
        DPT_DEVICE void on(const dpt_args *a, int64_t i, pack *ys, const pack *xs, const float *f, const pack *addends)
        {
            int64_t c = channel_of(a, i);
            pack y = xs[i], addend = addends ? pack(addends[i]) : pack{};
            pack mean = by_channel(a, f, 0, c), gain = by_channel(a, f, 1, c), shift = by_channel(a, f, 2, c);
            for (int k = 0; k < N; k++)
                y.v[k] = (y.v[k] - mean.v[k]) * gain.v[k] + shift.v[k] + addend.v[k];
            ys[i] = rectified(a, y);
        }
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            on(a, i, DPT_OPERANDS_4(DPT_OPERAND));
        }
    };

    /* As the formula `norm_gradient`. */
    struct norm_gradient {
        DPT_DEVICE void on(const dpt_args *a, int64_t i, pack *dxs, const pack *xs, const pack *gs,
                           const float *saved_mean, const float *f)
        {
            int64_t c = channel_of(a, i);
            pack x = xs[i], g = gs[i], mean = by_channel(a, saved_mean, 0, c);
            pack gain = by_channel(a, f, 0, c), slope = by_channel(a, f, 1, c), shift = by_channel(a, f, 2, c);
            for (int k = 0; k < N; k++)
                g.v[k] = gain.v[k] * g.v[k] + slope.v[k] * (x.v[k] - mean.v[k]) + shift.v[k];
            dxs[i] = g;
        }
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            on(a, i, DPT_OPERANDS_5(DPT_OPERAND));
        }
    };

    /* Results are [2, C]. A row is the channels of one pack, and the groups are pixels if those come last, or else
     * samples. */
    struct two_totals {
        static constexpr int WIDTH = 2 * CHANNELS;
        DPT_DEVICE int64_t place(const dpt_args *a, int64_t row, int k)
        {
            return k / CHANNELS * a->norm.image.channels + row * CHANNELS + k % CHANNELS;
        }
    };

    /* The sums of x and of its square. */
    struct moments : two_totals {
        using total = double;
        DPT_DEVICE void on(int64_t i, double *totals, double *stats, const pack *xs)
        {
            pack x = xs[i];
            for (int k = 0; k < N; k++) {
                totals[k % CHANNELS] += x.v[k];
                totals[CHANNELS + k % CHANNELS] += (double)x.v[k] * x.v[k];
            }
        }
        DPT_DEVICE void add(const dpt_args *a, int64_t row, int64_t group, int64_t column, double *totals)
        {
            on((group * a->rows + row) * a->columns + column, totals, DPT_OPERANDS_2(DPT_OPERAND));
        }
    };

    /* The formulas `norm_mask`, which writes g, and `norm_sums`. */
    struct sums : two_totals {
        using total = float;
        DPT_DEVICE void on(const dpt_args *a, int64_t row, int64_t i, float *totals, double *result, const pack *xs,
                           pack *gs, const float *saved_mean, const pack *dys, const pack *ys, const pack *dy2s)
        {
            pack x = xs[i], g = dys[i], mean = by_channel(a, saved_mean, 0, row * CHANNELS);
            pack y = ys ? pack(ys[i]) : pack{}, more = dy2s ? pack(dy2s[i]) : pack{};
            for (int k = 0; k < N; k++) {
                g.v[k] = !ys || y.v[k] > 0 ? g.v[k] + more.v[k] : 0;
                totals[k % CHANNELS] += g.v[k] * (x.v[k] - mean.v[k]);
                totals[CHANNELS + k % CHANNELS] += g.v[k];
            }
            if (ys || dy2s)
                gs[i] = g;
        }
        DPT_DEVICE void add(const dpt_args *a, int64_t row, int64_t group, int64_t column, float *totals)
        {
            on(a, row, (group * a->rows + row) * a->columns + column, totals, DPT_OPERANDS_7(DPT_OPERAND));
        }
    };

    static cudaError_t launch(const dpt_cuda_queue *queue, int formula, const dpt_args &a)
    {
        const dpt_image_args &image = a.norm.image;
        dpt_args map = a, sum = a;
        map.rows = 1;
        map.columns = a.groups * image.channels * image.pixels / N;
        sum.rows = image.channels / CHANNELS;
        sum.groups = CHANNELS_LAST ? a.groups * image.pixels : a.groups;
        sum.columns = CHANNELS_LAST ? 1 : image.pixels / N;
        switch (formula) {
        case DPT_F_image_bias:
            return launch_map<bias>(queue, map);
        case DPT_F_image_norm:
            return launch_map<norm>(queue, map);
        case DPT_F_image_norm_gradient:
            return launch_map<norm_gradient>(queue, map);
        case DPT_F_image_moments:
            return launch_sum<moments>(queue, sum, CHANNELS_LAST);
        case DPT_F_image_sums:
            return launch_sum<sums>(queue, sum, CHANNELS_LAST);
        default:
            return cudaErrorInvalidDeviceFunction;
        }
    }
};

} // namespace

cudaError_t dpt_cuda_launch_image(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    const dpt_image_args &image = args->norm.image;
    bool channels_last = image.block > 1 || image.pixels == 1;
    bool in_fours = (channels_last ? image.channels : image.pixels) % 4 == 0;
    for (const void *operand : args->p)
        in_fours &= (uintptr_t)operand % sizeof(floats<4>) == 0;
    if (channels_last)
        return (in_fours ? images<4, true>::launch : images<1, true>::launch)(queue, formula, *args);
    return (in_fours ? images<4, false>::launch : images<1, false>::launch)(queue, formula, *args);
}
