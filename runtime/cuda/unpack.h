/* This header is also CUDA C++. */
#ifndef DPT_RUNTIME_CUDA_UNPACK_H
#define DPT_RUNTIME_CUDA_UNPACK_H

#include "formats/data/packing.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Turns ROWS packed samples into floats. They, TO and PACKING's table are on the GPU, and aligned to 16 bytes. */
cudaError_t dpt_cuda_unpack(cudaStream_t stream, float *to, const void *from, size_t rows, const dpt_packing *packing);

#ifdef __cplusplus
}
#endif

#endif
