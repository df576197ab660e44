/* How kernels that were compiled for the host reach the double. This header is also C++. */
#ifndef DPT_TEST_CUDA_KERNELS_H
#define DPT_TEST_CUDA_KERNELS_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void (*call)(void *function, void *parameter); /* as one thread */
    void *function;
    dim3 grid, block;
} double_kernel;

cudaError_t double_launch(double_kernel kernel, const void *parameter, size_t size_bytes, cudaStream_t stream);

/* fibres.c. The double runs one kernel at a time; all that follows double_run_grid is for its threads. */
void double_run_grid(const double_kernel *kernel, void *parameter);
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
/* SITE tells one barrier from another, by its address. */
void double_block_barrier(const char *site);
/* As __shfl_xor_sync. */
uint64_t double_warp_exchange(unsigned mask, uint64_t value, unsigned lane_xor, unsigned width);
/* The first call in each block fills the range, which holds every shared variable, with garbage. */
void double_declare_shared(char *begin, const char *end);

#ifdef __cplusplus
}
#endif

#endif
