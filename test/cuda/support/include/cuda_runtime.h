/* Lets a host compiler build the kernels, whose threads fibres.c then runs. Shared memory must be declared in a
 * function, with its size. */
#ifndef DPT_TEST_CUDA_RUNTIME_H
#define DPT_TEST_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>
#include <string.h>
#include <vector_functions.h>

#include "test/cuda/support/kernels.h"

#undef __device__
#undef __forceinline__
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

/* GCC ignores `section` in a template, but not `noinit`. shared.ld gathers those variables. */
extern "C" __attribute__((visibility("hidden"))) char double_shared_begin[], double_shared_end[];
#define __shared__                                                                                                     \
    double_declare_shared(double_shared_begin, double_shared_end);                                                     \
    static __attribute__((noinit))

#define DOUBLE_QUOTE(line) #line
#define DOUBLE_SITE(line) "the barrier at " __FILE__ ":" DOUBLE_QUOTE(line)
#define __syncthreads() double_block_barrier(DOUBLE_SITE(__LINE__))

static inline void __syncwarp(unsigned mask = ~0u)
{
    double_warp_exchange(mask, 0, 0, 32);
}

template <class T> static inline T __shfl_xor_sync(unsigned mask, T value, int lane_xor, int width = 32)
{
    uint64_t bits = 0;
    static_assert(sizeof value <= sizeof bits, "a shuffle moves one number");
    memcpy(&bits, &value, sizeof value);
    bits = double_warp_exchange(mask, bits, lane_xor, width);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For whole warps. */
static inline unsigned __ballot_sync(unsigned mask, int predicate)
{
    unsigned bits = (unsigned)!!predicate << (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
    for (int distance = 16; distance; distance /= 2)
        bits |= __shfl_xor_sync(mask, bits, distance);
    return bits;
}

#define __ffs __builtin_ffs

template <class Parameter>
static cudaError_t cudaLaunchKernel(void (*kernel)(Parameter), dim3 grid, dim3 block, void **arguments, size_t shared,
                                    cudaStream_t stream)
{
    auto call = [](void *function, void *parameter) { ((void (*)(Parameter))function)(*(Parameter *)parameter); };
    return double_launch({call, (void *)kernel, grid, block}, arguments[0], sizeof(Parameter), stream);
}

#endif
