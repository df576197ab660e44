/* The double's cuDNN: handles, tensors and BatchNorm. */
#include "test/cuda/support/cudnn_double.h"

#include <math.h>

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

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensorDesc)
{
    *tensorDesc = calloc(1, sizeof **tensorDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc)
{
    free(tensorDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnTensorFormat_t format,
                                         cudnnDataType_t dataType, int n, int c, int h, int w)
{
    *tensorDesc = (layout){{n, c, h, w},
                           format == CUDNN_TENSOR_NHWC,
                           dataType == CUDNN_DATA_HALF       ? CUDA_R_16F
                           : dataType == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                                             : CUDA_R_32F};
    REQUIRE(dataType == CUDNN_DATA_FLOAT || (tensorDesc->type != CUDA_R_32F && tensorDesc->channels_last));
    REQUIRE(n > 0 && c > 0 && h > 0 && w > 0 && count_of(tensorDesc) <= INT32_MAX);
    return CUDNN_STATUS_SUCCESS;
}

/* The cache is cuDNN's own affair, so here it holds the mean negated, and the deviation. */
typedef struct {
    layout images;
    double epsilon, factor;
    float *x, *scale, *cache[2];
    float *bias, *y, *running[2];
    float *dy, *dx, *dscale, *dbias;
} norm;

static int64_t values_per_channel(const norm *n)
{
    return count_of(&n->images) / n->images.dims[1];
}

/* Where the I-th value of channel C lies. */
static int64_t at(const norm *n, int64_t c, int64_t i)
{
    int64_t pixels = n->images.dims[2] * n->images.dims[3];
    return place_of(&n->images, (i / pixels * n->images.dims[1] + c) * pixels + i % pixels);
}

static bool run_forward(void *state)
{
    const norm *n = state;
    int64_t count = values_per_channel(n);
    for (int64_t c = 0; c < n->images.dims[1]; c++) {
        double mean = 0, squares = 0;
        for (int64_t i = 0; i < count; i++)
            mean += n->x[at(n, c, i)] / (double)count;
        for (int64_t i = 0; i < count; i++)
            squares += pow(n->x[at(n, c, i)] - mean, 2);
        double deviation = sqrt(squares / (double)count + n->epsilon);
        for (int64_t i = 0; i < count; i++)
            n->y[at(n, c, i)] = (float)((n->x[at(n, c, i)] - mean) / deviation * n->scale[c] + n->bias[c]);
        n->running[0][c] = (float)(n->running[0][c] * (1 - n->factor) + mean * n->factor);
        n->running[1][c] = (float)(n->running[1][c] * (1 - n->factor) + squares / (double)(count - 1) * n->factor);
        n->cache[0][c] = (float)-mean;
        n->cache[1][c] = (float)deviation;
    }
    return true;
}

static bool run_backward(void *state)
{
    const norm *n = state;
    int64_t count = values_per_channel(n);
    for (int64_t c = 0; c < n->images.dims[1]; c++) {
        double mean = -n->cache[0][c], deviation = n->cache[1][c], dscale = 0, dbias = 0;
        for (int64_t i = 0; i < count; i++) {
            dscale += n->dy[at(n, c, i)] * (n->x[at(n, c, i)] - mean) / deviation;
            dbias += n->dy[at(n, c, i)];
        }
        for (int64_t i = 0; i < count; i++) {
            double shared = (dbias + dscale * (n->x[at(n, c, i)] - mean) / deviation) / (double)count;
            n->dx[at(n, c, i)] = (float)(n->scale[c] / deviation * (n->dy[at(n, c, i)] - shared));
        }
        n->dscale[c] = (float)dscale;
        n->dbias[c] = (float)dbias;
    }
    return true;
}

static norm norm_of(cudnnHandle_t handle, cudnnBatchNormMode_t mode, const layout *images, const layout *channels,
                    const void *x, const void *scale, double epsilon, const void *mean, const void *inverse)
{
    REQUIRE(mode == CUDNN_BATCHNORM_SPATIAL && epsilon >= CUDNN_BN_MIN_EPSILON);
    REQUIRE(channels->dims[1] == images->dims[1] && count_of(channels) == images->dims[1]);
    return (norm){*images,
                  epsilon,
                  .x = floats_of(handle, images, x),
                  floats_of(handle, channels, scale),
                  {floats_of(handle, channels, mean), floats_of(handle, channels, inverse)}};
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void *alpha, const void *beta, cudnnTensorDescriptor_t xDesc,
    const void *x, cudnnTensorDescriptor_t yDesc, void *y, cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc,
    const void *bnScale, const void *bnBias, double exponentialAverageFactor, void *resultRunningMean,
    void *resultRunningVariance, double epsilon, void *resultSaveMean, void *resultSaveInvVariance)
{
    const layout *channels = bnScaleBiasMeanVarDesc;
    REQUIRE(overwrites(alpha, beta) && xDesc == yDesc && x != y);
    TRACE("cudnnBatchNormalizationForwardTraining\n");
    norm n = norm_of(handle, mode, xDesc, channels, x, bnScale, epsilon, resultSaveMean, resultSaveInvVariance);
    n.factor = exponentialAverageFactor;
    n.bias = floats_of(handle, channels, bnBias);
    n.y = floats_of(handle, yDesc, y);
    n.running[0] = floats_of(handle, channels, resultRunningMean);
    n.running[1] = floats_of(handle, channels, resultRunningVariance);
    double_count(handle->stream, __func__, sizeof(float) * (2 * count_of(xDesc) + 8 * count_of(channels)), y);
    double_submit(handle->stream, run_forward, &n, sizeof n);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationBackward(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, cudnnTensorDescriptor_t xDesc, const void *x,
    cudnnTensorDescriptor_t dyDesc, const void *dy, cudnnTensorDescriptor_t dxDesc, void *dx,
    cudnnTensorDescriptor_t dBnScaleBiasDesc, const void *bnScale, void *dBnScaleResult, void *dBnBiasResult,
    double epsilon, const void *savedMean, const void *savedInvVariance)
{
    REQUIRE(overwrites(alphaDataDiff, betaDataDiff) && overwrites(alphaParamDiff, betaParamDiff));
    REQUIRE(xDesc == dyDesc && xDesc == dxDesc && dx != x && dx != dy);
    TRACE("cudnnBatchNormalizationBackward\n");
    norm n = norm_of(handle, mode, xDesc, dBnScaleBiasDesc, x, bnScale, epsilon, savedMean, savedInvVariance);
    n.dy = floats_of(handle, dyDesc, dy);
    n.dx = floats_of(handle, dxDesc, dx);
    n.dscale = floats_of(handle, dBnScaleBiasDesc, dBnScaleResult);
    n.dbias = floats_of(handle, dBnScaleBiasDesc, dBnBiasResult);
    double_count(handle->stream, __func__, sizeof(float) * (3 * count_of(xDesc) + 5 * xDesc->dims[1]), dx);
    double_submit(handle->stream, run_backward, &n, sizeof n);
    return CUDNN_STATUS_SUCCESS;
}
