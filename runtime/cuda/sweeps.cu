/* BatchNorm's passes over whole images, with its add and ReLU. Each reads its operands once. A sum leaves a part for
 * each block, and one more launch adds those, in an order that depends only on the sizes, and works out the factors. */
#include "runtime/cuda/packs.h"
#include "runtime/cuda/sweeps.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/norm.c"

namespace
{

/* The operands. RESULT is y, dx, or the parts of a sum. G, if given, gets the gradient from behind the ReLU. */
enum { RESULT, X, FACTORS, ADDEND, BITS };
enum { DY = FACTORS + 1, DY2, MASK, G, MEAN };

/* What a thread keeps for the channels of its row. */
template <int CHANNELS> struct alignas(CHANNELS > 1 ? 16 : 4) by_channel {
    float at[CHANNELS];

    /* From line LINE of an operand that is [lines, C]. */
    DPT_MEMBER void read(const dpt_args *a, int operand, uint32_t line, uint32_t row)
    {
        *this = ((const by_channel *)a->p[operand])[line * DPT_SETTINGS(dpt_sweep)->rows + row];
    }

    /* For the K-th number of a pack. */
    DPT_MEMBER float &operator[](int k)
    {
        return at[k % CHANNELS];
    }
};

/* A pass has `begin`, for its row and first pack; `fetch` and `use`, for each pack, of which it fetches AHEAD at once;
 * and, if it SUMS, a `total` for each of two kinds and each channel. */

/* Of x and of its square. They are summed about the first value, so that floats lose little to a large mean. */
template <class Pack, int CHANNELS> struct moments {
    static constexpr int AHEAD = 4, SUMS = true;
    using fetched = Pack;
    by_channel<CHANNELS> centre, sum, squares;
    uint32_t count;

    DPT_MEMBER void begin(const dpt_args *a, uint32_t row, uint32_t first)
    {
        Pack x = fetch(a, first);
        DPT_EACH_OF (k, CHANNELS)
            centre[k] = x[k];
    }

    DPT_MEMBER fetched fetch(const dpt_args *a, uint32_t i)
    {
        return load<Pack>(a, X, i);
    }

    DPT_MEMBER void use(const dpt_args *a, uint32_t i, const fetched &x)
    {
        count += Pack::N / CHANNELS;
        DPT_EACH_OF (k, Pack::N) {
            sum[k] += x[k] - centre[k];
            squares[k] += (x[k] - centre[k]) * (x[k] - centre[k]);
        }
    }

    DPT_MEMBER double total(int kind, int k)
    {
        double of_x = sum[k] + (double)count * centre[k];
        return kind == 0 ? of_x : squares[k] + centre[k] * (of_x + sum[k]);
    }
};

template <class Pack, int CHANNELS> struct normalise {
    static constexpr int AHEAD = 2, SUMS = false;
    struct fetched {
        Pack x, addend;
    };
    by_channel<CHANNELS> mean, gain, shift;

    DPT_MEMBER void begin(const dpt_args *a, uint32_t row, uint32_t first)
    {
        mean.read(a, FACTORS, 0, row);
        gain.read(a, FACTORS, 1, row);
        shift.read(a, FACTORS, 2, row);
    }

    DPT_MEMBER fetched fetch(const dpt_args *a, uint32_t i)
    {
        return {load<Pack>(a, X, i), a->p[ADDEND] ? load<Pack>(a, ADDEND, i) : Pack{}};
    }

    DPT_MEMBER void use(const dpt_args *a, uint32_t i, const fetched &in)
    {
        float y[Pack::N];
        unsigned bits = 0;
        DPT_EACH_OF (k, Pack::N) {
            y[k] = dpt_normalised(in.x[k], mean[k], gain[k], shift[k]) + in.addend[k];
            bits |= (unsigned)(y[k] > 0) << k;
            y[k] = a->relu && y[k] < 0 ? 0 : y[k];
        }
        store<Pack>(a, RESULT, i, y);
        if (a->p[BITS])
            ((uint8_t *)a->p[BITS])[i] = (uint8_t)bits;
    }
};

/* What the two passes of the gradient share. */
template <class Pack, int CHANNELS> struct backward {
    static constexpr int AHEAD = 1;
    struct fetched {
        Pack x, dy, dy2, y;
        unsigned bits;
    };
    by_channel<CHANNELS> mean, gain, bias;

    DPT_MEMBER void begin(const dpt_args *a, uint32_t row, uint32_t first)
    {
        mean.read(a, MEAN, 0, row);
        if (DPT_SETTINGS(dpt_sweep)->mask == DPT_MASK_OF_X) {
            gain.read(a, MASK, 1, row);
            bias.read(a, MASK, 2, row);
        }
    }

    DPT_MEMBER fetched fetch(const dpt_args *a, uint32_t i)
    {
        dpt_mask mask = DPT_SETTINGS(dpt_sweep)->mask;
        return {load<Pack>(a, X, i), load<Pack>(a, DY, i), a->p[DY2] ? load<Pack>(a, DY2, i) : Pack{},
                mask == DPT_MASK_OF_Y ? load<Pack>(a, MASK, i) : Pack{},
                mask == DPT_MASK_OF_BITS ? ((const uint8_t *)a->p[MASK])[i]
                : mask == DPT_NO_MASK    ? ~0U
                                         : 0};
    }

    DPT_MEMBER void masked(const dpt_args *a, uint32_t i, const fetched &in, float *out_g)
    {
        dpt_mask mask = DPT_SETTINGS(dpt_sweep)->mask;
        unsigned bits = in.bits;
        if (mask == DPT_MASK_OF_X) {
            DPT_EACH_OF (k, Pack::N)
                bits |= (unsigned)(dpt_normalised(in.x[k], mean[k], gain[k], bias[k]) > 0) << k;
        } else if (mask == DPT_MASK_OF_Y) {
            DPT_EACH_OF (k, Pack::N)
                bits |= (unsigned)(in.y[k] > 0) << k;
        }
        DPT_EACH_OF (k, Pack::N)
            out_g[k] = bits >> k & 1 ? in.dy[k] + in.dy2[k] : 0;
        if (a->p[G])
            store<Pack>(a, G, i, out_g);
    }
};

/* Of g (x - mean), and of g. */
template <class Pack, int CHANNELS> struct gradient_sums : backward<Pack, CHANNELS> {
    static constexpr int SUMS = true;
    by_channel<CHANNELS> for_scale, for_bias;

    DPT_MEMBER void use(const dpt_args *a, uint32_t i, const typename gradient_sums::fetched &in)
    {
        float g[Pack::N];
        this->masked(a, i, in, g);
        DPT_EACH_OF (k, Pack::N) {
            for_scale[k] += g[k] * (in.x[k] - this->mean[k]);
            for_bias[k] += g[k];
        }
    }

    DPT_MEMBER double total(int kind, int k)
    {
        return kind == 0 ? for_scale[k] : for_bias[k];
    }
};

/* Its gain is the forward pass's. dx may be absent. */
template <class Pack, int CHANNELS> struct gradient : backward<Pack, CHANNELS> {
    static constexpr int SUMS = false;
    by_channel<CHANNELS> slope, shift;

    DPT_MEMBER void begin(const dpt_args *a, uint32_t row, uint32_t first)
    {
        backward<Pack, CHANNELS>::begin(a, row, first);
        this->gain.read(a, FACTORS, 0, row);
        slope.read(a, FACTORS, 1, row);
        shift.read(a, FACTORS, 2, row);
    }

    DPT_MEMBER void use(const dpt_args *a, uint32_t i, const typename gradient::fetched &in)
    {
        float g[Pack::N];
        this->masked(a, i, in, g);
        DPT_EACH_OF (k, Pack::N)
            g[k] = dpt_norm_slope(g[k], in.x[k] - this->mean[k], this->gain[k], slope[k], shift[k]);
        if (a->p[RESULT])
            store<Pack>(a, RESULT, i, g);
    }
};

/* Adds up the block's totals, where each thread has the PLACE lane * block_rows + row. */
template <int CHANNELS, class Pass>
DPT_DEVICE void leave_parts(const dpt_args *a, Pass &pass, uint32_t place, uint32_t first_row, uint32_t part)
{
    __shared__ double totals[2 * CHANNELS][DPT_SWEEP_THREADS];
    const dpt_sweep *s = DPT_SETTINGS(dpt_sweep);
    DPT_EACH_OF (k, 2 * CHANNELS)
        totals[k][place] = pass.total(k / CHANNELS, k % CHANNELS);
    __syncthreads();
    for (uint32_t item = place; item < 2 * CHANNELS * s->block_rows; item += DPT_SWEEP_THREADS) {
        uint32_t k = item / s->block_rows, row = item % s->block_rows;
        double total = 0;
        for (uint32_t other = row; other < DPT_SWEEP_THREADS; other += s->block_rows)
            total += totals[k][other];
        size_t line = k / CHANNELS * s->channels + (first_row + row) * CHANNELS + k % CHANNELS;
        if (first_row + row < s->rows)
            ((double *)a->p[RESULT])[line * s->parts + part] = total;
    }
}

/* Neighbouring threads take neighbouring packs: of rows if the run is 1, and otherwise of terms. */
template <class Pass, int CHANNELS>
__global__ void __launch_bounds__(DPT_SWEEP_THREADS, 3) sweep_kernel(const __grid_constant__ dpt_args args)
{
    const dpt_args *a = &args;
    const dpt_sweep *s = DPT_SETTINGS(dpt_sweep);
    const uint32_t run = CHANNELS > 1 ? 1 : s->run, lanes = DPT_SWEEP_THREADS / s->block_rows;
    const uint32_t own_row = run == 1 ? threadIdx.x % s->block_rows : threadIdx.x / lanes;
    const uint32_t lane = run == 1 ? threadIdx.x / s->block_rows : threadIdx.x % lanes;
    const uint32_t row_blocks = gridDim.x / s->parts, part = blockIdx.x / row_blocks, step = s->parts * lanes;
    const uint32_t first_row = blockIdx.x % row_blocks * s->block_rows, row = first_row + own_row;
    const auto index_of = [&](uint32_t term) { return (term / run * s->rows + row) * run + term % run; };
    uint32_t term = row < s->rows ? part * lanes + lane : s->terms;
    Pass pass = {};
    if (term < s->terms)
        pass.begin(a, row, index_of(term));
    DPT_PRAGMA(unroll 1)
    for (; term < s->terms; term += Pass::AHEAD * step) {
        typename Pass::fetched in[Pass::AHEAD] = {};
        DPT_EACH_OF (k, Pass::AHEAD)
            if (term + k * step < s->terms)
                in[k] = pass.fetch(a, index_of(term + k * step));
        DPT_EACH_OF (k, Pass::AHEAD)
            if (term + k * step < s->terms)
                pass.use(a, index_of(term + k * step), in[k]);
    }
    if constexpr (Pass::SUMS)
        leave_parts<CHANNELS>(a, pass, lane * s->block_rows + own_row, first_row, part);
}

template <template <class, int> class Pass> cudaError_t launch_sweep(const dpt_cuda_queue *queue, const dpt_args *a)
{
    const dpt_sweep *s = DPT_SETTINGS(dpt_sweep);
    const dim3 blocks((unsigned)divide_up(s->rows, s->block_rows) * s->parts);
    if (s->packed == DPT_FLOAT && s->rows == s->channels)
        return start(sweep_kernel<Pass<pack<DPT_FLOAT>, 1>, 1>, blocks, DPT_SWEEP_THREADS, *a, queue->stream);
    return with_pack(s->packed, [&](auto example) {
        using Pack = decltype(example);
        return start(sweep_kernel<Pass<Pack, Pack::N>, Pack::N>, blocks, DPT_SWEEP_THREADS, *a, queue->stream);
    });
}

/* A warp adds a channel's parts into the second operand. The operands are those of the formula that then follows. */
template <bool IS_GRADIENT> __global__ void finish_kernel(const __grid_constant__ dpt_args a)
{
    const int64_t channel = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    if (channel >= a.columns)
        return;
    const double *parts = (const double *)a.p[DPT_SWEEP_PARTS] + channel * a.groups;
    double totals[2] = {};
    for (uint32_t part = threadIdx.x; part < (uint32_t)a.groups; part += WARP)
        DPT_EACH_OF (kind, 2)
            totals[kind] += parts[kind * a.columns * a.groups + part];
    for (int distance = WARP / 2; distance; distance /= 2)
        DPT_EACH_OF (kind, 2)
            totals[kind] += __shfl_xor_sync(~0U, totals[kind], distance);
    if (threadIdx.x)
        return;
    DPT_EACH_OF (kind, 2)
        ((double *)a.p[1])[kind * a.columns + channel] =
            IS_GRADIENT ? totals[kind] : totals[kind] / (double)a.norm.count;
    if (IS_GRADIENT)
        dpt_formula_norm_gradient_factors(&a, 0, channel, channel + 1);
    else if (a.p[RESULT])
        dpt_formula_norm_factors(&a, 0, channel, channel + 1);
}

template <bool IS_GRADIENT> cudaError_t launch_finish(const dpt_cuda_queue *queue, const dpt_args *a)
{
    constexpr int WARPS = 4;
    return start(finish_kernel<IS_GRADIENT>, (unsigned)divide_up(a->columns, WARPS), dim3(WARP, WARPS), *a,
                 queue->stream);
}

} // namespace

cudaError_t dpt_cuda_launch_sweep(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    switch (formula) {
    case DPT_F_sweep_moments:
        return launch_sweep<moments>(queue, args);
    case DPT_F_finish_moments:
        return launch_finish<false>(queue, args);
    case DPT_F_sweep_norm:
        return launch_sweep<normalise>(queue, args);
    case DPT_F_sweep_sums:
        return launch_sweep<gradient_sums>(queue, args);
    case DPT_F_finish_sums:
        return launch_finish<true>(queue, args);
    default:
        return launch_sweep<gradient>(queue, args);
    }
}
