/* The double's cuDNN: handles. */
#include "test/cuda/support/cudnn_double.h"

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return "error";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    *handle = calloc(1, sizeof **handle);
    (*handle)->gpu = double_gpu;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    REQUIRE(double_stream_gpu(streamId) == handle->gpu);
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}
