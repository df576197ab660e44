/* The kernel of a DPT_SUM. The order of its additions depends on nothing but its sizes. */
#ifndef DPT_RUNTIME_CUDA_SUMS_H
#define DPT_RUNTIME_CUDA_SUMS_H

#include "runtime/cuda/grids.h"

namespace
{

constexpr int MOST_SUM_BLOCKS = 1024, LEAST_TERMS_A_THREAD = 8;
static_assert(MOST_SUM_BLOCKS * WARP <= DPT_CUDA_PARTIAL_SUMS,
              "a block that shares its terms has at most a warp of rows");

/* A block has `lanes` threads for each of its `rows` rows. Several blocks may share a row's terms; each then leaves a
 * partial sum, and a second launch adds those. */
struct sum_job {
    dpt_args args;
    int rows, lanes;
    bool rows_adjoin; /* in memory, so neighbouring threads take neighbouring rows, and not neighbouring terms */
    double *partial_sums;
};

/* Sum::term(args, row, group, column) gives one term. */
template <class Sum> __global__ void sum_kernel(const __grid_constant__ sum_job job)
{
    __shared__ double shared[THREADS];
    const dpt_args *a = &job.args;
    int self = (int)threadIdx.x, lane = job.rows_adjoin ? self / job.rows : self % job.lanes;
    int64_t row = (int64_t)blockIdx.x * job.rows + (job.rows_adjoin ? self % job.rows : self / job.lanes);
    int64_t first = (int64_t)blockIdx.y * job.lanes + lane, step = (int64_t)gridDim.y * job.lanes;
    int64_t group = first / a->columns, column = first % a->columns;
    int64_t group_step = step / a->columns, column_step = step % a->columns;
    double total = 0;
    while (row < a->rows && group < a->groups) {
        total += Sum::term(a, row, group, column);
        column += column_step;
        group += group_step + (column >= a->columns);
        column -= column >= a->columns ? a->columns : 0;
    }
    shared[self] = total;
    for (int half = job.lanes / 2; half; half /= 2) {
        __syncthreads();
        if (lane < half)
            shared[self] += shared[self + half * (job.rows_adjoin ? job.rows : 1)];
    }
    if (lane || row >= a->rows)
        return;
    if (gridDim.y > 1)
        job.partial_sums[row * gridDim.y + blockIdx.y] = shared[self];
    else if (a->wide)
        ((double *)DPT_RESULT(a))[row] = a->scale * shared[self];
    else
        ((float *)DPT_RESULT(a))[row] = (float)(a->scale * shared[self]);
}

/* Of the operand PARTS, which is [rows, columns]. */
struct sum_of_parts {
    static constexpr int PARTS = 1;
    DPT_DEVICE double term(const dpt_args *a, int64_t row, int64_t group, int64_t column)
    {
        return ((const double *)a->p[PARTS])[row * a->columns + column];
    }
};

template <class Sum>
cudaError_t launch_sum(const dpt_cuda_queue *queue, const dpt_args &a, bool rows_adjoin, bool may_split = true)
{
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
    rest.groups = 1;
    rest.columns = parts;
    rest.p[sum_of_parts::PARTS] = queue->partial_sums;
    rest.traffic = {2 * (size_t)(a.rows * parts) * sizeof(double)}; /* written, and read */
    return dpt_cuda_launch(queue, DPT_F_sum_of_parts, &rest);
}

} // namespace

#endif
