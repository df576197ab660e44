/* Convolutions by cuDNN. Its float kernels are written for NCHW and its tensor-core kernels for NHWC, so --tf32 and
 * --dtype decide the layout. The weights must then be in the same one, and are reordered for each use. */
#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

enum { MOST_ALGORITHMS = 32, DEFAULT_WORKSPACE_MB = 1024 };

/* All that the choice of an algorithm depends on. It has no padding, so it compares as bytes. */
typedef struct {
    int64_t pass, groups, precision, gpu, x[4], w[4];
    dpt_window window;
} problem;

typedef struct dpt_cuda_choice {
    problem problem;
    int algorithm;
    cudnnMathType_t math;
    size_t workspace_bytes;
} choice;

typedef struct {
    dpt_conv conv; /* as cuDNN sees it: padded evenly, and with weights in the images' layout */
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t how;
    choice choice;
    dpt_tensor *workspace;
} call;

/* And so whether its images are channels-last. */
static bool uses_tensor_cores(const dpt_node *node, const dpt_conv *conv)
{
    return node->device->shard->options.tf32 || conv->precision != DPT_FLOAT;
}

void dpt_cuda_conv_layouts(const dpt_node *node, const dpt_conv *conv, int64_t *out_x_block, int64_t *out_y_block)
{
    *out_x_block = uses_tensor_cores(node, conv) ? conv->x_shape.dims[1] : 1;
    *out_y_block = uses_tensor_cores(node, conv) ? conv->y_shape.dims[1] : 1;
}

dpt_status dpt_cudnn_describe(const dpt_shape *shape, cudnnDataType_t type, bool channels_last,
                              cudnnTensorDescriptor_t *out)
{
    if (dpt_shape_count(shape) > INT32_MAX)
        return dpt_error("cuDNN takes tensors of under 2^31 elements, and this one is %s; compile with a smaller "
                         "--batch-size and --accumulate",
                         dpt_shape_text(shape).text);
    DPT_TRY(DPT_CUDNN(cudnnCreateTensorDescriptor, out));
    return DPT_CUDNN(cudnnSetTensor4dDescriptor, *out, channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, type,
                     (int)shape->dims[0], (int)shape->dims[1], (int)shape->dims[2],
                     (int)dpt_shape_span(shape, 3, shape->rank));
}

/* cuDNN's default math allows TF32. Whatever the tensors' type, the sums are in float. */
static dpt_status describe(const dpt_node *node, call *c)
{
    const dpt_window *window = &c->conv.window;
    const int64_t *w = c->conv.w_shape.dims;
    static const cudnnDataType_t types[] = {
        [DPT_FLOAT] = CUDNN_DATA_FLOAT, [DPT_BF16] = CUDNN_DATA_BFLOAT16, [DPT_FLOAT16] = CUDNN_DATA_HALF};
    cudnnDataType_t type = types[c->conv.precision];
    bool last = uses_tensor_cores(node, &c->conv);
    DPT_TRY(dpt_cudnn_describe(&c->conv.x_shape, type, last, &c->x));
    DPT_TRY(dpt_cudnn_describe(&c->conv.y_shape, type, last, &c->y));
    DPT_TRY(DPT_CUDNN(cudnnCreateFilterDescriptor, &c->w));
    DPT_TRY(DPT_CUDNN(cudnnSetFilter4dDescriptor, c->w, type, last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, (int)w[0],
                      (int)w[1], (int)w[2], (int)w[3]));
    DPT_TRY(DPT_CUDNN(cudnnCreateConvolutionDescriptor, &c->how));
    DPT_TRY(DPT_CUDNN(cudnnSetConvolution2dDescriptor, c->how, (int)window->pad[0], (int)window->pad[1],
                      (int)window->stride[0], (int)window->stride[1], (int)window->dilation[0],
                      (int)window->dilation[1], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    DPT_TRY(DPT_CUDNN(cudnnSetConvolutionGroupCount, c->how, (int)c->conv.groups));
    return DPT_CUDNN(cudnnSetConvolutionMathType, c->how,
                     type != CUDNN_DATA_FLOAT ? CUDNN_TENSOR_OP_MATH
                     : last                   ? CUDNN_DEFAULT_MATH
                                              : CUDNN_FMA_MATH);
}

static void destroy_call(void *state)
{
    call *c = state;
    if (c->x)
        cudnnDestroyTensorDescriptor(c->x);
    if (c->y)
        cudnnDestroyTensorDescriptor(c->y);
    if (c->w)
        cudnnDestroyFilterDescriptor(c->w);
    if (c->how)
        cudnnDestroyConvolutionDescriptor(c->how);
}

typedef struct {
    int count;
    struct {
        int algorithm;
        cudnnMathType_t math;
        bool works, is_deterministic;
    } items[MOST_ALGORITHMS];
} ranking;

/* cuDNN has a type and a pair of functions for each pass, which differ only in their names. */
#define RANK(Short, Long, ...)                                                                                         \
    do {                                                                                                               \
        cudnnConvolution##Short##AlgoPerf_t found[MOST_ALGORITHMS];                                                    \
        DPT_TRY(timed ? DPT_CUDNN(cudnnFindConvolution##Long##Algorithm, cudnn, __VA_ARGS__, MOST_ALGORITHMS,          \
                                  &out->count, found)                                                                  \
                      : DPT_CUDNN(cudnnGetConvolution##Long##Algorithm_v7, cudnn, __VA_ARGS__, MOST_ALGORITHMS,        \
                                  &out->count, found));                                                                \
        for (int i = 0; i < out->count; i++)                                                                           \
            out->items[i] = (__typeof__(*out->items)){(int)found[i].algo, found[i].mathType, !found[i].status,         \
                                                      found[i].determinism == CUDNN_DETERMINISTIC};                    \
    } while (0)

/* Best first: by timing each, in memory of cuDNN's own, or else by its rules of thumb. */
static dpt_status rank(cudnnHandle_t cudnn, const call *c, bool timed, ranking *out)
{
    if (c->conv.pass == DPT_CONV_Y)
        RANK(Fwd, Forward, c->x, c->w, c->how, c->y);
    else if (c->conv.pass == DPT_CONV_X)
        RANK(BwdData, BackwardData, c->w, c->y, c->how, c->x);
    else
        RANK(BwdFilter, BackwardFilter, c->x, c->y, c->how, c->w);
    return DPT_OK;
}

/* Fails if the algorithm does not serve this convolution with this math. */
static cudnnStatus_t measure_workspace(cudnnHandle_t cudnn, const call *c, choice *way)
{
    cudnnStatus_t error = cudnnSetConvolutionMathType(c->how, way->math);
    size_t *bytes = &way->workspace_bytes;
    if (error)
        return error;
    if (c->conv.pass == DPT_CONV_Y)
        return cudnnGetConvolutionForwardWorkspaceSize(cudnn, c->x, c->w, c->how, c->y, way->algorithm, bytes);
    if (c->conv.pass == DPT_CONV_X)
        return cudnnGetConvolutionBackwardDataWorkspaceSize(cudnn, c->w, c->y, c->how, c->x, way->algorithm, bytes);
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnn, c->x, c->y, c->how, c->w, way->algorithm, bytes);
}

static bool take_best(const dpt_node *node, call *c, const ranking *ranked, int64_t limit_mb)
{
    const dpt_backend_options *options = &node->device->shard->options;
    bool tensor_cores = uses_tensor_cores(node, &c->conv);
    for (int i = 0; i < ranked->count; i++) {
        cudnnMathType_t math = ranked->items[i].math;
        if (!ranked->items[i].works || (options->deterministic && !ranked->items[i].is_deterministic) ||
            math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION || (math == CUDNN_TENSOR_OP_MATH && !tensor_cores))
            continue;
        c->choice.algorithm = ranked->items[i].algorithm;
        c->choice.math = tensor_cores ? math : CUDNN_FMA_MATH;
        if (!measure_workspace(dpt_replica_of(node->device)->cudnn, c, &c->choice) &&
            (double)c->choice.workspace_bytes <= (double)limit_mb * (1 << 20))
            return true;
    }
    return false;
}

/* Timing may choose differently in each run, so --deterministic does without. So does a GPU with too little memory to
 * time in, which is then reported with the plan's whole need. */
static dpt_status search(const dpt_node *node, call *c)
{
    const dpt_backend_options *options = &node->device->shard->options;
    cudnnHandle_t cudnn = dpt_replica_of(node->device)->cudnn;
    int64_t limit_mb = options->workspace_limit_mb ? options->workspace_limit_mb : DEFAULT_WORKSPACE_MB;
    ranking timed = {0}, guessed = {0};
    if (!options->deterministic)
        dpt_status_free(rank(cudnn, c, true, &timed));
    DPT_TRY(rank(cudnn, c, false, &guessed));
    if (take_best(node, c, &timed, limit_mb) || take_best(node, c, &guessed, limit_mb))
        return DPT_OK;
    return dpt_error("cuDNN has no %salgorithm for this convolution within %lld MB; raise --cudnn-workspace-limit-mb",
                     options->deterministic ? "deterministic " : "", (long long)limit_mb);
}

/* Each GPU searches once for each problem. One search runs at a time, so that none disturbs another's timing. */
static dpt_status choose(const dpt_node *node, call *c)
{
    dpt_cuda *cuda = dpt_cuda_of(node->device);
    problem *p = &c->choice.problem;
    *p = (problem){c->conv.pass, c->conv.groups, c->conv.precision, .window = c->conv.window};
    memcpy(p->x, c->conv.x_shape.dims, sizeof p->x);
    memcpy(p->w, c->conv.w_shape.dims, sizeof p->w);
    p->gpu = dpt_replica_of(node->device)->gpu->ordinal;
    DPT_FOR (known, cuda->choices) {
        if (memcmp(&known->problem, p, sizeof *p) == 0) {
            c->choice = *known;
            return DPT_CUDNN(cudnnSetConvolutionMathType, c->how, known->math);
        }
    }
    DPT_TRY(search(node, c));
    DPT_PUSH(&cuda->arena, cuda->choices, dpt_arena_copy(&cuda->arena, &c->choice, sizeof c->choice));
    return DPT_OK;
}

static dpt_status run_call(void *state, dpt_device *device)
{
    const call *c = state;
    const float one = 1, zero = 0;
    cudnnHandle_t cudnn = dpt_replica_of(device)->cudnn;
    void *x = dpt_data(c->conv.x), *w = dpt_data(c->conv.w), *y = dpt_data(c->conv.y), *room = dpt_data(c->workspace);
    int algorithm = c->choice.algorithm;
    size_t bytes = c->choice.workspace_bytes;
    if (c->conv.pass == DPT_CONV_Y)
        return DPT_CUDNN(cudnnConvolutionForward, cudnn, &one, c->x, x, c->w, w, c->how, algorithm, room, bytes, &zero,
                         c->y, y);
    if (c->conv.pass == DPT_CONV_X)
        return DPT_CUDNN(cudnnConvolutionBackwardData, cudnn, &one, c->w, w, c->y, y, c->how, algorithm, room, bytes,
                         &zero, c->x, x);
    return DPT_CUDNN(cudnnConvolutionBackwardFilter, cudnn, &one, c->x, x, c->y, y, c->how, algorithm, room, bytes,
                     &zero, c->w, w);
}

static void add_call(dpt_node *node, const dpt_conv *conv)
{
    dpt_cuda *cuda = dpt_cuda_of(node->device);
    call *c = DPT_NEW(node->arena, call, 1);
    c->conv = *conv;
    dpt_add_task(node, (dpt_task){run_call, destroy_call, c});
    if (!dpt_node_check(node, describe(node, c)))
        return;
    pthread_mutex_lock(&cuda->choosing);
    dpt_node_check(node, choose(node, c));
    pthread_mutex_unlock(&cuda->choosing);
    if (!node->status && c->choice.workspace_bytes)
        c->workspace = dpt_scratch(node, DPT_UINT8, DPT_SHAPE((int64_t)c->choice.workspace_bytes), 1);
}

/* cuDNN wants all three tensors in one type, so the result is rounded to 16 bits as well, once it is summed. */
static void add_narrow_call(dpt_node *node, dpt_conv conv)
{
    dpt_tensor **operands[] = {[DPT_CONV_Y] = &conv.y, [DPT_CONV_X] = &conv.x, [DPT_CONV_W_AND_BIAS] = &conv.w};
    dpt_tensor *result = *operands[conv.pass];
    for (size_t i = 0; i < DPT_COUNT(operands); i++)
        *operands[i] = i == conv.pass ? dpt_scratch_like(node, result, conv.precision)
                                      : dpt_in_type(node, *operands[i], conv.precision);
    add_call(node, &conv);
    dpt_add_copy(node, result, *operands[conv.pass]);
}

/* cuDNN pads both ends of an axis alike. That is the same convolution if it gives as many outputs. */
static bool pads_evenly(const dpt_conv *conv)
{
    for (int axis = 0; axis < 2; axis++) {
        const dpt_window *window = &conv->window;
        int64_t span = (conv->w_shape.dims[2 + axis] - 1) * window->dilation[axis] + 1;
        int64_t room = conv->x_shape.dims[2 + axis] + 2 * window->pad[axis] - span;
        if (room < 0 || room / window->stride[axis] + 1 != conv->y_shape.dims[2 + axis])
            return false;
    }
    return true;
}

static void add_shift(dpt_node *node, const dpt_conv *conv, dpt_tensor *to, dpt_tensor *from, int64_t down,
                      int64_t right)
{
    int64_t block = uses_tensor_cores(node, conv) ? to->shape.dims[1] : 1;
    dpt_args args = {dpt_count(to) / block, .columns = block, .pool = {.window.pad = {down, right}, .run = 1}};
    memcpy(args.pool.in, from->shape.dims + 2, sizeof args.pool.in);
    memcpy(args.pool.out, to->shape.dims + 2, sizeof args.pool.out);
    DPT_CUDA_LAUNCH(node, shift_image, args, to, from);
}

static void add_float_conv(dpt_node *node, const dpt_conv *conv)
{
    const int64_t *pad = conv->window.pad;
    dpt_conv seen = *conv;
    if (!pads_evenly(conv)) {
        seen.x_shape.dims[2] += pad[0] + pad[2];
        seen.x_shape.dims[3] += pad[1] + pad[3];
        memset(seen.window.pad, 0, sizeof seen.window.pad);
        seen.x = dpt_scratch(node, DPT_FLOAT, seen.x_shape, 1);
        if (conv->pass != DPT_CONV_X)
            add_shift(node, conv, seen.x, conv->x, pad[0], pad[1]);
    }
    int64_t w_block = dpt_image_of(&conv->w_shape, uses_tensor_cores(node, conv) ? conv->w_shape.dims[1] : 1).block;
    if (w_block != 1)
        seen.w = dpt_scratch(node, DPT_FLOAT, conv->w_shape, w_block);
    if (conv->pass != DPT_CONV_W_AND_BIAS)
        dpt_add_copy(node, seen.w, conv->w);

    if (conv->precision == DPT_FLOAT)
        add_call(node, &seen);
    else
        add_narrow_call(node, seen);

    if (conv->pass == DPT_CONV_X && seen.x != conv->x)
        add_shift(node, conv, conv->x, seen.x, -pad[0], -pad[1]);
    if (conv->pass == DPT_CONV_W_AND_BIAS)
        dpt_add_copy(node, conv->w, seen.w);
    if (conv->pass == DPT_CONV_W_AND_BIAS && conv->bias)
        dpt_add_sum_to(node, dpt_by_channel(node, conv->bias), conv->y, NULL, 1);
    if (conv->pass == DPT_CONV_Y && (conv->bias || conv->relu))
        DPT_CUDA_LAUNCH(node, image_bias,
                        ((dpt_args){.groups = conv->y_shape.dims[0],
                                    .relu = conv->relu,
                                    .norm.image = dpt_image_of(&conv->y_shape, conv->y->block)}),
                        conv->y, conv->bias);
}

void dpt_cuda_add_conv(dpt_node *node, const dpt_conv *conv)
{
    dpt_conv wide = *conv;
    wide.x = conv->pass == DPT_CONV_X && dpt_is_narrow(conv->x->type) ? dpt_scratch_like(node, conv->x, DPT_FLOAT)
                                                                      : dpt_in_type(node, conv->x, DPT_FLOAT);
    wide.y = conv->pass == DPT_CONV_Y && dpt_is_narrow(conv->y->type) ? dpt_scratch_like(node, conv->y, DPT_FLOAT)
                                                                      : dpt_in_type(node, conv->y, DPT_FLOAT);
    add_float_conv(node, &wide);
    if (conv->pass != DPT_CONV_W_AND_BIAS)
        dpt_add_copy(node, conv->pass == DPT_CONV_X ? conv->x : conv->y, conv->pass == DPT_CONV_X ? wide.x : wide.y);
}
