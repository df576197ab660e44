/* What the double's files for cuDNN share. */
#ifndef DPT_TEST_CUDA_CUDNN_DOUBLE_H
#define DPT_TEST_CUDA_CUDNN_DOUBLE_H

#include "test/cuda/support/double.h"
#include "test/cuda/support/numbers.h"

#include <cudnn.h>

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

/* Filters are described by the same. */
typedef struct cudnnTensorStruct {
    int64_t dims[4];
    bool channels_last;
    cudaDataType type;
} layout;

static inline int64_t count_of(const layout *l)
{
    return l->dims[0] * l->dims[1] * l->dims[2] * l->dims[3];
}

/* Where the element lies that would be at INDEX in NCHW. */
static inline int64_t place_of(const layout *l, int64_t index)
{
    int64_t channels = l->dims[1], pixels = l->dims[2] * l->dims[3], plane = index / pixels;
    return l->channels_last ? (plane / channels * pixels + index % pixels) * channels + plane % channels : index;
}

static inline void *numbers_of(cudnnHandle_t handle, const layout *l, const void *address)
{
    return double_memory(handle->gpu, address, size_of(l->type) * count_of(l));
}

static inline float *floats_of(cudnnHandle_t handle, const layout *l, const void *address)
{
    REQUIRE(l->type == CUDA_R_32F);
    return numbers_of(handle, l, address);
}

static inline bool overwrites(const void *alpha, const void *beta)
{
    return *(const float *)alpha == 1 && *(const float *)beta == 0;
}

#endif
