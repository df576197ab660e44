/* Pooling and its gradient, with a pack of channels of one pixel for each thread. `groups` is the numbers in a pack.
 * The operands are the result, what it comes from, and for a maximum its winners. */
#include "runtime/cuda/packs.h"

#include <type_traits>

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/pooling.c"

namespace
{

enum { RESULT, SOURCE, WINNERS };
constexpr unsigned NO_WINNER = UINT8_MAX;

/* A byte for each number of a pack. */
template <int N> using winners_of = std::conditional_t<N == 8, uint64_t, std::conditional_t<N == 4, uint32_t, uint8_t>>;

/* A pack's place among images of some size. */
struct place {
    uint32_t image, line, pixel, column;

    DPT_DEVICE place of(const dpt_args *a, const int64_t *size, uint32_t index)
    {
        uint32_t pixels = index / (uint32_t)a->columns, lines = pixels / (uint32_t)size[1];
        return {lines / (uint32_t)size[0], lines % (uint32_t)size[0], pixels % (uint32_t)size[1],
                index % (uint32_t)a->columns};
    }

    /* The index of the same channels at another pixel, among images of SIZE. */
    DPT_MEMBER uint32_t at(const dpt_args *a, const int64_t *size, int other_line, int other_pixel) const
    {
        return ((image * (uint32_t)size[0] + other_line) * (uint32_t)size[1] + other_pixel) * (uint32_t)a->columns +
               column;
    }
};

/* Which cell of an output's window an input is. */
DPT_DEVICE unsigned cell_of(const dpt_args *a, int out_line, int out_pixel, int line, int pixel)
{
    const dpt_window *w = &a->pool.window;
    int down = line + (int)w->pad[0] - out_line * (int)w->stride[0];
    return down * (int)w->kernel[1] + pixel + (int)w->pad[1] - out_pixel * (int)w->stride[1];
}

template <class Pack, bool IS_MAX> __global__ void pool_kernel(const __grid_constant__ dpt_args args)
{
    const dpt_args *a = &args;
    const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= a->rows * a->columns)
        return;
    const place out = place::of(a, a->pool.out, index);
    const dpt_range lines = dpt_pool_inputs(a, 0, out.line), pixels = dpt_pool_inputs(a, 1, out.pixel);
    float y[Pack::N];
    unsigned winners[Pack::N];
    DPT_EACH_OF (k, Pack::N) {
        y[k] = IS_MAX ? DPT_POOL_LOWEST : 0;
        winners[k] = NO_WINNER;
    }
    for (int line = (int)lines.begin; line < (int)lines.end; line++) {
        for (int pixel = (int)pixels.begin; pixel < (int)pixels.end; pixel++) {
            const Pack x = load<Pack>(a, SOURCE, out.at(a, a->pool.in, line, pixel));
            const unsigned cell = cell_of(a, out.line, out.pixel, line, pixel);
            DPT_EACH_OF (k, Pack::N) {
                bool wins = dpt_pool_wins(x[k], y[k]);
                winners[k] = wins ? cell : winners[k];
                y[k] = !IS_MAX ? y[k] + x[k] : wins ? x[k] : y[k];
            }
        }
    }
    winners_of<Pack::N> bytes = 0;
    const float cells = IS_MAX ? 1 : dpt_pool_cells(a, 0, out.line) * dpt_pool_cells(a, 1, out.pixel);
    DPT_EACH_OF (k, Pack::N) {
        y[k] /= cells;
        bytes |= (winners_of<Pack::N>)winners[k] << 8 * k;
    }
    store<Pack>(a, RESULT, index, y);
    if (IS_MAX)
        ((winners_of<Pack::N> *)a->p[WINNERS])[index] = bytes;
}

/* Each input gathers from the outputs that read it. */
template <class Pack, bool IS_MAX> __global__ void pool_gradient_kernel(const __grid_constant__ dpt_args args)
{
    const dpt_args *a = &args;
    const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= a->rows * a->columns)
        return;
    const place in = place::of(a, a->pool.in, index);
    const dpt_range lines = dpt_pool_readers(a, 0, in.line), pixels = dpt_pool_readers(a, 1, in.pixel);
    float dx[Pack::N] = {};
    for (int line = (int)lines.begin; line < (int)lines.end; line++) {
        DPT_PRAGMA(unroll 1)
        for (int pixel = (int)pixels.begin; pixel < (int)pixels.end; pixel++) {
            const uint32_t from = in.at(a, a->pool.out, line, pixel);
            const Pack dy = load<Pack>(a, SOURCE, from);
            const auto winners = IS_MAX ? ((const winners_of<Pack::N> *)a->p[WINNERS])[from] : 0;
            const unsigned cell = cell_of(a, line, pixel, in.line, in.pixel);
            const float share = IS_MAX ? 1 : 1 / (dpt_pool_cells(a, 0, line) * dpt_pool_cells(a, 1, pixel));
            DPT_EACH_OF (k, Pack::N)
                dx[k] += !IS_MAX || (uint8_t)(winners >> 8 * k) == cell ? share * dy[k] : 0;
        }
    }
    store<Pack>(a, RESULT, index, dx);
}

} // namespace

cudaError_t dpt_cuda_launch_pool(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    return with_pack(args->groups > 1 ? (dpt_type)args->types[RESULT] : DPT_HANDLE, [&](auto example) {
        using Pack = decltype(example);
        auto forward = args->p[WINNERS] ? pool_kernel<Pack, true> : pool_kernel<Pack, false>;
        auto backward = args->p[WINNERS] ? pool_gradient_kernel<Pack, true> : pool_gradient_kernel<Pack, false>;
        return start(formula == DPT_F_pool_packs ? forward : backward,
                     (unsigned)divide_up(args->rows * args->columns, THREADS), THREADS, *args, queue->stream);
    });
}
