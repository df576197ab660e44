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

#endif
