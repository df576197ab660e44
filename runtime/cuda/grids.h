/* What every file of kernels uses to size and start its grids. */
#ifndef DPT_RUNTIME_CUDA_GRIDS_H
#define DPT_RUNTIME_CUDA_GRIDS_H

#include <cuda_runtime.h>

#include "runtime/cuda/launch.h"

#define DPT_DEVICE static __device__ __forceinline__

namespace
{

constexpr int THREADS = 256, WARP = 32;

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

} // namespace

#endif
