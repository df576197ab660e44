/* The double's cuDNN: handles. */
#include "test/cuda/support/cudnn_graph.h"

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return "error";
}

size_t cudnnGetVersion(void)
{
    return has_real_cudnn() ? real_version() : (size_t)double_setting("DPT_DOUBLE_CUDNN_VERSION", 91900);
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    *message = 0;
    if (has_real_cudnn())
        real_last_error(message, max_size);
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
