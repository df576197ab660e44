/* How kernels that were compiled for the host reach the double. This header is also C++. */
#ifndef DPT_TEST_CUDA_KERNELS_H
#define DPT_TEST_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void double_runner(void *kernel, dim3 grid, dim3 block, void *parameter);
cudaError_t double_launch(double_runner *run, void *kernel, dim3 grid, dim3 block, const void *parameter,
                          size_t size_bytes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
