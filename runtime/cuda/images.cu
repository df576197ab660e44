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

    DPT_DEVICE pack &packs(const dpt_args *a, int operand, int64_t index)
    {
        return ((pack *)a->p[operand])[index];
    }

    DPT_DEVICE int64_t channel_of(const dpt_args *a, int64_t index)
    {
        return (CHANNELS_LAST ? index * N : index * N / a->norm.image.pixels) % a->norm.image.channels;
    }

    /* From row ROW of an operand that is [rows, C]. */
    DPT_DEVICE pack by_channel(const dpt_args *a, int operand, int row, int64_t channel)
    {
        const float *first = DPT_FLOATS_AT(operand) + row * a->norm.image.channels + channel;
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

    /* y in place, [bias] */
    struct bias {
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            pack y = packs(a, 0, i), b = a->p[1] ? by_channel(a, 1, 0, channel_of(a, i)) : pack{};
            for (int k = 0; k < N; k++)
                y.v[k] += b.v[k];
            packs(a, 0, i) = rectified(a, y);
        }
    };

    /* As the formula `norm`. */
    struct norm {
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            int64_t c = channel_of(a, i);
            pack y = packs(a, 1, i), addend = a->p[3] ? pack(packs(a, 3, i)) : pack{};
            pack mean = by_channel(a, 2, 0, c), gain = by_channel(a, 2, 1, c), shift = by_channel(a, 2, 2, c);
            for (int k = 0; k < N; k++)
                y.v[k] = (y.v[k] - mean.v[k]) * gain.v[k] + shift.v[k] + addend.v[k];
            packs(a, 0, i) = rectified(a, y);
        }
    };

    /* As the formula `norm_gradient`. */
    struct norm_gradient {
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t i)
        {
            int64_t c = channel_of(a, i);
            pack x = packs(a, 1, i), g = packs(a, 2, i), mean = by_channel(a, 3, 0, c);
            pack gain = by_channel(a, 4, 0, c), slope = by_channel(a, 4, 1, c), shift = by_channel(a, 4, 2, c);
            for (int k = 0; k < N; k++)
                g.v[k] = gain.v[k] * g.v[k] + slope.v[k] * (x.v[k] - mean.v[k]) + shift.v[k];
            packs(a, 0, i) = g;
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

    /* stats, x: the sums of x and of its square. */
    struct moments : two_totals {
        using total = double;
        DPT_DEVICE void add(const dpt_args *a, int64_t row, int64_t group, int64_t column, double *totals)
        {
            pack x = packs(a, 1, (group * a->rows + row) * a->columns + column);
            for (int k = 0; k < N; k++) {
                totals[k % CHANNELS] += x.v[k];
                totals[CHANNELS + k % CHANNELS] += (double)x.v[k] * x.v[k];
            }
        }
    };

    /* sums, x, g, saved_mean, dy, [y], [dy2]: the formulas `norm_mask`, which writes g, and `norm_sums`. */
    struct sums : two_totals {
        using total = float;
        DPT_DEVICE void add(const dpt_args *a, int64_t row, int64_t group, int64_t column, float *totals)
        {
            int64_t i = (group * a->rows + row) * a->columns + column;
            pack x = packs(a, 1, i), g = packs(a, 4, i), mean = by_channel(a, 3, 0, row * CHANNELS);
            pack y = a->p[5] ? pack(packs(a, 5, i)) : pack{}, more = a->p[6] ? pack(packs(a, 6, i)) : pack{};
            for (int k = 0; k < N; k++) {
                g.v[k] = !a->p[5] || y.v[k] > 0 ? g.v[k] + more.v[k] : 0;
                totals[k % CHANNELS] += g.v[k] * (x.v[k] - mean.v[k]);
                totals[CHANNELS + k % CHANNELS] += g.v[k];
            }
            if (a->p[5] || a->p[6])
                packs(a, 2, i) = g;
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
