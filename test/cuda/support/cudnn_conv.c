/* The double's convolutions. Each pass offers the same algorithms, which all give the same result. */
#include "test/cuda/support/cudnn_double.h"
#include "test/support/naive.h"

/* Fastest first. Each has some drawback, so that a caller has to choose. */
static const struct {
    cudnnStatus_t status;
    size_t workspace_bytes;
    bool is_deterministic, uses_tensor_cores;
} algorithms[] = {
    {CUDNN_STATUS_NOT_SUPPORTED}, {CUDNN_STATUS_SUCCESS, 4096, true, true}, {CUDNN_STATUS_SUCCESS, (1 << 20) + 1},
    {CUDNN_STATUS_SUCCESS, 0},    {CUDNN_STATUS_SUCCESS, 1000, true},
};
enum { ALGORITHMS = sizeof algorithms / sizeof *algorithms };

struct cudnnConvolutionStruct {
    naive_conv sizes;
    cudnnMathType_t math;
};

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *filterDesc)
{
    return cudnnCreateTensorDescriptor((layout **)filterDesc);
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc)
{
    return cudnnDestroyTensorDescriptor((layout *)filterDesc);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w)
{
    return cudnnSetTensor4dDescriptor((layout *)filterDesc, format, dataType, k, c, h, w);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convDesc)
{
    *convDesc = calloc(1, sizeof **convDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc)
{
    free(convDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convDesc, int pad_h, int pad_w, int u, int v,
                                              int dilation_h, int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType)
{
    REQUIRE(pad_h >= 0 && pad_w >= 0 && u > 0 && v > 0 && dilation_h > 0 && dilation_w > 0);
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && computeType == CUDNN_DATA_FLOAT);
    convDesc->sizes = (naive_conv){.groups = 1, {u, v}, {dilation_h, dilation_w}, {pad_h, pad_w, pad_h, pad_w}};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount)
{
    convDesc->sizes.groups = groupCount;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc, cudnnMathType_t mathType)
{
    convDesc->math = mathType;
    return CUDNN_STATUS_SUCCESS;
}

enum { X, W, Y, OPERANDS };

typedef struct {
    int written;
    naive_conv sizes;
    cudnnMathType_t math;
    layout layouts[OPERANDS];
    void *data[OPERANDS];
    void *workspace;
    size_t workspace_bytes;
} call;

static call call_of(int written, cudnnConvolutionDescriptor_t how, const layout *x, const void *filter, const layout *y)
{
    const layout *w = filter;
    call c = {written, how->sizes, how->math, {*x, *w, *y}};
    memcpy(c.sizes.x, x->dims, sizeof x->dims);
    memcpy(c.sizes.w, w->dims, sizeof w->dims);
    memcpy(c.sizes.y, y->dims, sizeof y->dims);
    REQUIRE(x->channels_last == w->channels_last && x->channels_last == y->channels_last);
    REQUIRE(x->type == w->type && x->type == y->type);
    REQUIRE(x->dims[0] == y->dims[0] && x->dims[1] == w->dims[1] * c.sizes.groups && y->dims[1] == w->dims[0]);
    for (int axis = 0; axis < 2; axis++) {
        int64_t room = x->dims[2 + axis] + 2 * c.sizes.pad[axis] - (w->dims[2 + axis] - 1) * c.sizes.dilation[axis] - 1;
        REQUIRE(room >= 0 && y->dims[2 + axis] == room / c.sizes.stride[axis] + 1);
    }
    return c;
}

static bool run_call(void *state)
{
    const call *c = state;
    float *plain[OPERANDS];
    if (c->workspace)
        memset(c->workspace, 0xff, c->workspace_bytes);
    for (int k = 0; k < OPERANDS; k++) {
        plain[k] = malloc(sizeof(float) * count_of(&c->layouts[k]));
        for (int64_t i = 0; i < count_of(&c->layouts[k]); i++)
            plain[k][i] = load_number(c->layouts[k].type, c->data[k], place_of(&c->layouts[k], i));
    }
    if (c->written == Y)
        naive_conv_y(&c->sizes, plain[Y], plain[X], plain[W], NULL);
    else if (c->written == X)
        naive_conv_dx(&c->sizes, plain[X], plain[W], plain[Y]);
    else
        naive_conv_dw(&c->sizes, plain[W], NULL, plain[X], plain[Y]);
    for (int k = 0; k < OPERANDS; k++) {
        for (int64_t i = 0; k == c->written && i < count_of(&c->layouts[k]); i++)
            store_number(c->layouts[k].type, c->data[k], place_of(&c->layouts[k], i), plain[k][i]);
        free(plain[k]);
    }
    return true;
}

static cudnnStatus_t measure(call c, unsigned algorithm, size_t *out_bytes)
{
    REQUIRE(algorithm < ALGORITHMS);
    *out_bytes = algorithms[algorithm].workspace_bytes;
    return algorithms[algorithm].status;
}

static cudnnStatus_t submit(cudnnHandle_t handle, call c, unsigned algorithm, const void *x, const void *w,
                            const void *y, void *workspace, size_t workspace_bytes)
{
    REQUIRE(!measure(c, algorithm, &c.workspace_bytes) && workspace_bytes >= c.workspace_bytes && x != y);
    REQUIRE(c.math != CUDNN_FMA_MATH || !algorithms[algorithm].uses_tensor_cores);
    TRACE("convolution %s %s algorithm %u\n",
          c.layouts[X].type == CUDA_R_16F    ? "float16"
          : c.layouts[X].type == CUDA_R_16BF ? "bf16"
          : c.math == CUDNN_FMA_MATH         ? "float"
                                             : "tf32",
          c.layouts[X].channels_last ? "NHWC" : "NCHW", algorithm);
    c.workspace = workspace_bytes ? double_memory(handle->gpu, workspace, workspace_bytes) : NULL;
    c.data[X] = numbers_of(handle, &c.layouts[X], x);
    c.data[W] = numbers_of(handle, &c.layouts[W], w);
    c.data[Y] = numbers_of(handle, &c.layouts[Y], y);
    double_count(handle->stream, "cudnnConvolution",
                 size_of(c.layouts[X].type) *
                     (count_of(&c.layouts[X]) + count_of(&c.layouts[W]) + count_of(&c.layouts[Y])),
                 (const void *[]){x, w, y}[c.written]);
    double_submit(handle->stream, run_call, &c, sizeof c);
    return CUDNN_STATUS_SUCCESS;
}

/* The three functions that choose for a pass. The arguments after its names are its descriptors, in its order. */
#define SEARCH(function, Short, written, ...)                                                                          \
    cudnnStatus_t function(cudnnHandle_t handle, __VA_ARGS__, int requestedAlgoCount, int *returnedAlgoCount,          \
                           cudnnConvolution##Short##AlgoPerf_t *perfResults)                                           \
    {                                                                                                                  \
        call c = call_of(written, how, x, w, y);                                                                       \
        REQUIRE(handle->gpu == double_gpu && !double_is_capturing() && requestedAlgoCount >= ALGORITHMS);              \
        TRACE("%s\n", __func__);                                                                                       \
        for (int i = 0; i < ALGORITHMS; i++)                                                                           \
            perfResults[i] = (cudnnConvolution##Short##AlgoPerf_t){                                                    \
                i,                                                                                                     \
                algorithms[i].status,                                                                                  \
                (float)i,                                                                                              \
                algorithms[i].workspace_bytes,                                                                         \
                algorithms[i].is_deterministic,                                                                        \
                algorithms[i].uses_tensor_cores ? CUDNN_TENSOR_OP_MATH : c.math};                                      \
        *returnedAlgoCount = ALGORITHMS;                                                                               \
        return CUDNN_STATUS_SUCCESS;                                                                                   \
    }
#define CHOOSERS(Short, Long, written, ...)                                                                            \
    SEARCH(cudnnFindConvolution##Long##Algorithm, Short, written, __VA_ARGS__)                                         \
    SEARCH(cudnnGetConvolution##Long##Algorithm_v7, Short, written, __VA_ARGS__)                                       \
    cudnnStatus_t cudnnGetConvolution##Long##WorkspaceSize(cudnnHandle_t handle, __VA_ARGS__,                          \
                                                           cudnnConvolution##Short##Algo_t algo, size_t *sizeInBytes)  \
    {                                                                                                                  \
        return measure(call_of(written, how, x, w, y), algo, sizeInBytes);                                             \
    }
CHOOSERS(Fwd, Forward, Y, layout *x, cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t how, layout *y)
CHOOSERS(BwdData, BackwardData, X, cudnnFilterDescriptor_t w, layout *y, cudnnConvolutionDescriptor_t how, layout *x)
CHOOSERS(BwdFilter, BackwardFilter, W, layout *x, layout *y, cudnnConvolutionDescriptor_t how,
         cudnnFilterDescriptor_t w)

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, layout *xDesc, const void *x,
                                      cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                      void *workSpace, size_t workSpaceSizeInBytes, const void *beta, layout *yDesc,
                                      void *y)
{
    REQUIRE(overwrites(alpha, beta));
    return submit(handle, call_of(Y, convDesc, xDesc, wDesc, yDesc), algo, x, w, y, workSpace, workSpaceSizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha, cudnnFilterDescriptor_t wDesc,
                                           const void *w, layout *dyDesc, const void *dy,
                                           cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionBwdDataAlgo_t algo,
                                           void *workSpace, size_t workSpaceSizeInBytes, const void *beta,
                                           layout *dxDesc, void *dx)
{
    REQUIRE(overwrites(alpha, beta));
    return submit(handle, call_of(X, convDesc, dxDesc, wDesc, dyDesc), algo, dx, w, dy, workSpace,
                  workSpaceSizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha, layout *xDesc, const void *x,
                                             layout *dyDesc, const void *dy, cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void *workSpace,
                                             size_t workSpaceSizeInBytes, const void *beta,
                                             cudnnFilterDescriptor_t dwDesc, void *dw)
{
    REQUIRE(overwrites(alpha, beta));
    return submit(handle, call_of(W, convDesc, xDesc, dwDesc, dyDesc), algo, x, dw, dy, workSpace,
                  workSpaceSizeInBytes);
}
