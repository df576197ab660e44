/* The only two kernels, as CUDA C++ templates: a map, and a sum whose order depends on nothing but its sizes. */
#ifndef DPT_RUNTIME_CUDA_GRIDS_H
#define DPT_RUNTIME_CUDA_GRIDS_H

#include <cuda_runtime.h>

#include "runtime/cuda/launch.h"

#define DPT_DEVICE static __device__ __forceinline__

namespace
{

constexpr int THREADS = 256, WARP = 32, MOST_SUM_BLOCKS = 1024, LEAST_TERMS_A_THREAD = 8;

constexpr int64_t divide_up(int64_t count, int64_t size)
{
    return (count + size - 1) / size;
}

/* The least power of 2 that is COUNT or more, up to MOST. */
constexpr int threads_for(int64_t count, int most)
{
    int threads = 1;
    while (threads < count && threads < most)
        threads *= 2;
    return threads;
}

template <class Job> cudaError_t start(void (*kernel)(Job), dim3 blocks, dim3 threads, Job job, cudaStream_t stream)
{
    void *arguments[] = {&job};
    return cudaLaunchKernel(kernel, blocks, threads, arguments, 0, stream);
}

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

/* A block has `lanes` threads for each of its `rows` rows. Several blocks may share a row's terms; each then leaves a
 * partial sum, and a second launch adds those. */
struct sum_job {
    dpt_args args;
    int rows, lanes;
    bool rows_adjoin; /* in memory, so neighbouring threads take neighbouring rows, and not neighbouring terms */
    double *partial_sums;
};

/* A row has Sum::WIDTH totals of the type Sum::total. Sum::add(args, row, group, column, totals) adds a term to each,
 * and Sum::place(args, row, k) says where in the result the k-th goes. */
template <class Sum> __global__ void sum_kernel(const __grid_constant__ sum_job job)
{
    __shared__ double shared[Sum::WIDTH][THREADS];
    const dpt_args *a = &job.args;
    int self = (int)threadIdx.x, lane = job.rows_adjoin ? self / job.rows : self % job.lanes;
    int64_t row = (int64_t)blockIdx.x * job.rows + (job.rows_adjoin ? self % job.rows : self / job.lanes);
    int64_t first = (int64_t)blockIdx.y * job.lanes + lane, step = (int64_t)gridDim.y * job.lanes;
    int64_t group = first / a->columns, column = first % a->columns;
    int64_t group_step = step / a->columns, column_step = step % a->columns;
    typename Sum::total totals[Sum::WIDTH] = {};
    while (row < a->rows && group < a->groups) {
        Sum::add(a, row, group, column, totals);
        column += column_step;
        group += group_step + (column >= a->columns);
        column -= column >= a->columns ? a->columns : 0;
    }
    for (int k = 0; k < Sum::WIDTH; k++)
        shared[k][self] = totals[k];
    for (int half = job.lanes / 2; half; half /= 2) {
        __syncthreads();
        for (int k = 0; lane < half && k < Sum::WIDTH; k++)
            shared[k][self] += shared[k][self + half * (job.rows_adjoin ? job.rows : 1)];
    }
    for (int k = 0; lane == 0 && row < a->rows && k < Sum::WIDTH; k++) {
        int64_t place = Sum::place(a, row, k);
        if (gridDim.y > 1)
            job.partial_sums[place * gridDim.y + blockIdx.y] = shared[k][self];
        else if (a->wide)
            ((double *)DPT_RESULT(a))[place] = a->scale * shared[k][self];
        else
            ((float *)DPT_RESULT(a))[place] = (float)(a->scale * shared[k][self]);
    }
}

struct one_total {
    using total = double;
    static constexpr int WIDTH = 1;
    DPT_DEVICE int64_t place(const dpt_args *a, int64_t row, int k)
    {
        return row;
    }
};

/* Of the operand PARTS, which is [rows, columns]. */
struct sum_of_parts : one_total {
    static constexpr int PARTS = 1;
    DPT_DEVICE void add(const dpt_args *a, int64_t row, int64_t group, int64_t column, double *totals)
    {
        *totals += ((const double *)a->p[PARTS])[row * a->columns + column];
    }
};

template <class Sum>
cudaError_t launch_sum(const dpt_cuda_queue *queue, const dpt_args &a, bool rows_adjoin, bool may_split = true)
{
    static_assert(MOST_SUM_BLOCKS * WARP * Sum::WIDTH <= DPT_CUDA_PARTIAL_SUMS,
                  "a block that shares its terms has at most a warp of rows");
    int64_t terms = a.groups * a.columns;
    int lanes = threads_for(terms, THREADS / (rows_adjoin ? threads_for(a.rows, WARP) : 1));
    int rows = threads_for(a.rows, THREADS / lanes);
    int64_t blocks = divide_up(a.rows, rows), parts = terms / (lanes * LEAST_TERMS_A_THREAD);
    parts = parts < MOST_SUM_BLOCKS / blocks ? parts : MOST_SUM_BLOCKS / blocks;
    parts = may_split && parts > 1 ? parts : 1;
    cudaError_t error = start(sum_kernel<Sum>, dim3((unsigned)blocks, (unsigned)parts), rows * lanes,
                              sum_job{a, rows, lanes, rows_adjoin, queue->partial_sums}, queue->stream);
    if (error || parts == 1)
        return error;
    dpt_args rest = a;
    rest.rows = a.rows * Sum::WIDTH;
    rest.groups = 1;
    rest.columns = parts;
    rest.p[sum_of_parts::PARTS] = queue->partial_sums;
    return launch_sum<sum_of_parts>(queue, rest, false, false);
}

} // namespace

#endif
