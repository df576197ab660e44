/* `reorder` between NCHW and NHWC, which transposes a matrix for each sample and may change its type. A block passes a
 * tile through shared memory, so that neighbouring threads both read and write neighbouring numbers. */
#include "runtime/cuda/packs.h"

#include <type_traits>

namespace
{

constexpr int TILE = 4096, SIDE = 64, AHEAD = 8;

/* `from` is [matrices, rows, columns]. A tile's sides are powers of 2. */
struct tile_job {
    void *to;
    const void *from;
    uint32_t rows, columns, tiles_down, tiles_across;
    int to_type, from_type, row_bits, column_bits;
};

/* The type is fixed for the loads, so that none waits for the one before to be widened. */
template <bool FROM_FLOATS> __global__ void transpose_kernel(const __grid_constant__ tile_job job)
{
    using raw = std::conditional_t<FROM_FLOATS, float, uint16_t>;
    __shared__ float tile[TILE + TILE / 2]; /* a row has one more than its 2 or more columns, to spread over banks */
    const uint32_t height = 1U << job.row_bits, width = 1U << job.column_bits, strip = blockIdx.x / job.tiles_across;
    const uint32_t top = strip % job.tiles_down * height, left = blockIdx.x % job.tiles_across * width;
    const uint32_t first = strip / job.tiles_down * job.rows * job.columns;
    for (uint32_t start = threadIdx.x; start < height * width; start += AHEAD * THREADS) {
        raw numbers[AHEAD] = {};
        DPT_EACH_OF (k, AHEAD) {
            uint32_t item = start + k * THREADS, row = top + (item >> job.column_bits), column = left + item % width;
            if (item < height * width && row < job.rows && column < job.columns)
                numbers[k] = ((const raw *)job.from)[first + row * job.columns + column];
        }
        DPT_EACH_OF (k, AHEAD) {
            uint32_t item = start + k * THREADS;
            if (item < height * width)
                tile[item + (item >> job.column_bits)] =
                    FROM_FLOATS ? numbers[k] : dpt_widen((dpt_type)job.from_type, (uint32_t)numbers[k]);
        }
    }
    __syncthreads();
    for (uint32_t item = threadIdx.x; item < height * width; item += THREADS) {
        uint32_t row = item % height, column = item >> job.row_bits;
        if (top + row < job.rows && left + column < job.columns)
            single::store(job.to, job.to_type, first + (left + column) * job.rows + top + row,
                          &tile[row * (width + 1) + column]);
    }
}

} // namespace

/* A tile is square, unless one side of the matrix is short. */
cudaError_t dpt_cuda_launch_tiles(const dpt_cuda_queue *queue, const dpt_args *args)
{
    const dpt_image_args &to = args->reorder.to;
    const int64_t rows = to.block > 1 ? to.channels : to.pixels, columns = to.channels * to.pixels / rows;
    const int height = threads_for(rows, TILE / threads_for(columns, SIDE)),
              width = threads_for(columns, TILE / height);
    const tile_job job = {args->p[0],
                          args->p[1],
                          (uint32_t)rows,
                          (uint32_t)columns,
                          (uint32_t)divide_up(rows, height),
                          (uint32_t)divide_up(columns, width),
                          args->types[0],
                          args->types[1],
                          __builtin_ctz(height),
                          __builtin_ctz(width)};
    return start(job.from_type == DPT_FLOAT ? transpose_kernel<true> : transpose_kernel<false>,
                 (unsigned)(args->rows / to.channels) * job.tiles_down * job.tiles_across, THREADS, job, queue->stream);
}
