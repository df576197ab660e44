/* Lets a host compiler build the kernels. A block's threads run one after another, from the highest to the lowest, so a
 * barrier is nothing; that is right only for kernels in which data flows down. */
#ifndef DPT_TEST_CUDA_RUNTIME_H
#define DPT_TEST_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>

#include "test/cuda/support/kernels.h"

#undef __device__
#undef __forceinline__
#undef __global__
#undef __grid_constant__
#undef __shared__
#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __shared__ static
#define __syncthreads()

/* The double runs one kernel at a time. */
static dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class Parameter>
static cudaError_t cudaLaunchKernel(void (*kernel)(Parameter), dim3 grid, dim3 block, void **arguments, size_t shared,
                                    cudaStream_t stream)
{
    auto run = [](void *function, dim3 blocks, dim3 threads, void *parameter) {
        gridDim = blocks;
        blockDim = threads;
        for (blockIdx.y = 0; blockIdx.y < blocks.y; blockIdx.y++)
            for (blockIdx.x = blocks.x; blockIdx.x--;)
                for (threadIdx.x = threads.x; threadIdx.x--;)
                    ((void (*)(Parameter))function)(*(Parameter *)parameter);
    };
    return double_launch(run, (void *)kernel, grid, block, arguments[0], sizeof(Parameter), stream);
}

#endif
