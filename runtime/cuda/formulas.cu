/* The shared formulas as kernels, with one item, one term or one run at a time for each thread. */
#include "runtime/cuda/sums.h"

#define DPT_ON_GPU
#include "runtime/kernels/formula_bodies.h"

namespace
{

/* Of floats, or of doubles if `wide`. */
DPT_MAP(add_into, void *total, const void *x)
{
    if (a->wide)
        ((double *)total)[begin] += ((const double *)x)[begin];
    else
        ((float *)total)[begin] += ((const float *)x)[begin];
}

#include "runtime/cuda/fusion_formulas.h"

#define ALL_MAPS(X) DPT_MAP_FORMULAS(X) X(add_into) X(settle_empty_rows)
#define ALL_WIDE(X) DPT_WIDE_FORMULAS(X) X(pad_channels) X(unpad_channels)
#define ALL_ROWS(X) DPT_ROW_FORMULAS(X) X(level_bias)
#define MAP_TYPE(name)                                                                                                 \
    struct map_##name {                                                                                                \
        DPT_DEVICE void at(const dpt_args *a, int64_t row, int64_t column)                                             \
        {                                                                                                              \
            dpt_formula_##name(a, row, column, column + 1);                                                            \
        }                                                                                                              \
    };
#define SUM_TYPE(name)                                                                                                 \
    struct terms_##name {                                                                                              \
        DPT_DEVICE double term(const dpt_args *a, int64_t row, int64_t group, int64_t column)                          \
        {                                                                                                              \
            return dpt_formula_##name(a, row, group, column, column + 1);                                              \
        }                                                                                                              \
    };
#define RUNS_TYPE(name)                                                                                                \
    struct runs_##name {                                                                                               \
        DPT_DEVICE void span(const dpt_args *a, int64_t row, int64_t begin, int64_t end, int64_t stride)               \
        {                                                                                                              \
            dpt_formula_##name(a, row, begin, end, stride);                                                            \
        }                                                                                                              \
    };
ALL_MAPS(MAP_TYPE)
ALL_WIDE(RUNS_TYPE)
ALL_ROWS(RUNS_TYPE)
DPT_SUM_FORMULAS(SUM_TYPE)

/* Map::at(args, row, column) does one item. Neighbouring threads take neighbouring items, however short the rows. */
template <class Map> __global__ void map_kernel(const __grid_constant__ dpt_args a)
{
    int64_t item = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, row = a.rows == 1 ? 0 : item / a.columns;
    if (item < a.rows * a.columns)
        Map::at(&a, row, item - row * a.columns);
}

/* A small grid has small blocks, which spreads it over more of the GPU. */
template <class Map> cudaError_t launch_map(const dpt_cuda_queue *queue, const dpt_args &a)
{
    int64_t items = a.rows * a.columns;
    int threads = items < THREADS * THREADS ? WARP : THREADS;
    return start(map_kernel<Map>, dim3((unsigned)divide_up(items, threads)), threads, a, queue->stream);
}

/* A thread has one run: the next would lie beyond any row. */
template <class Runs> __global__ void __launch_bounds__(THREADS, 3) wide_kernel(const __grid_constant__ dpt_args a)
{
    int64_t runs = (a.columns + DPT_RUN - 1) / DPT_RUN, item = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    int64_t row = a.rows == 1 ? 0 : item / runs, begin = (item - row * runs) * DPT_RUN;
    if (item < a.rows * runs)
        Runs::span(&a, row, begin, a.columns, INT64_MAX / 2);
}

template <class Runs> cudaError_t launch_wide(const dpt_cuda_queue *queue, const dpt_args &a)
{
    int64_t items = a.rows * divide_up(a.columns, DPT_RUN);
    int threads = items < THREADS * THREADS ? WARP : THREADS;
    return start(wide_kernel<Runs>, dim3((unsigned)divide_up(items, threads)), threads, a, queue->stream);
}

constexpr int MOST_ROW_THREADS = 1024;

template <class Runs> __global__ void __launch_bounds__(MOST_ROW_THREADS) row_kernel(const __grid_constant__ dpt_args a)
{
    int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    if (row < a.rows)
        Runs::span(&a, row, threadIdx.x * DPT_RUN, a.columns, blockDim.x * DPT_RUN);
}

/* A short row has a thread, a longer one a warp, and a long one a block. The longest have a block that fills a
 * multiprocessor, so few are under way at once, and every pass but the first finds its row in the caches. */
template <class Runs> cudaError_t launch_rows(const dpt_cuda_queue *queue, const dpt_args &a)
{
    constexpr int RUNS_A_THREAD = 4, BLOCK = 128;
    int threads = threads_for(divide_up(a.columns, RUNS_A_THREAD * DPT_RUN), MOST_ROW_THREADS);
    threads = threads > 1 && threads < WARP ? WARP : threads;
    int rows = threads <= WARP ? BLOCK / threads : 1;
    return start(row_kernel<Runs>, dim3((unsigned)divide_up(a.rows, rows)), dim3(threads, rows), a, queue->stream);
}

bool rows_adjoin(int formula, const dpt_args *a)
{
    if (formula == DPT_F_channel_moments || formula == DPT_F_norm_sums)
        return a->norm.image.block > 1;
    return formula == DPT_F_sum_axes && a->axes[DPT_GRID_RANK - 1] > 1;
}

} // namespace

#define MAP_CASE(name)                                                                                                 \
    case DPT_F_##name:                                                                                                 \
        return launch_map<map_##name>(queue, *args);
#define SUM_CASE(name)                                                                                                 \
    case DPT_F_##name:                                                                                                 \
        return launch_sum<terms_##name>(queue, *args, rows_adjoin(formula, args));
#define WIDE_CASE(name)                                                                                                \
    case DPT_F_##name:                                                                                                 \
        return launch_wide<runs_##name>(queue, *args);
#define ROW_CASE(name)                                                                                                 \
    case DPT_F_##name:                                                                                                 \
        return launch_rows<runs_##name>(queue, *args);

cudaError_t dpt_cuda_launch_formula(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    switch (formula) {
        ALL_MAPS(MAP_CASE)
        DPT_SUM_FORMULAS(SUM_CASE)
        ALL_WIDE(WIDE_CASE)
        ALL_ROWS(ROW_CASE)
    case DPT_F_sum_of_parts:
        return launch_sum<sum_of_parts>(queue, *args, false, false);
    default:
        return cudaErrorInvalidDeviceFunction;
    }
}
