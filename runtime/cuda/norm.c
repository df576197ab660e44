/* BatchNorm. cuDNN takes no statistics from outside, and fuses no add or ReLU in float, so it gets the plain case, and
 * images.cu the rest. Both leave the saved statistics to the shared formula, so either gradient can follow. */
#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

enum { MOST_CUDNN_SAMPLES = 65535 };

/* Plain or channels last, whichever is nearer to the input's layout. */
static int64_t block_for(dpt_node *node)
{
    return dpt_input_block(node, "x") == 1 ? 1 : dpt_input_shape(node, "x").dims[1];
}

static dpt_args image_args(const dpt_norm *n, double scale)
{
    return (dpt_args){.groups = n->samples, .scale = scale, .wide = true, .relu = n->args.relu, .norm = n->args.norm};
}

typedef struct {
    dpt_norm n;
    cudnnTensorDescriptor_t images, channels;
    dpt_tensor *moments; /* [2, C]: the mean and the unbiased variance */
    dpt_tensor *cache;   /* [2, C]: what cuDNN keeps for its own gradient */
} call;

static void destroy_call(void *state)
{
    call *c = state;
    if (c->images)
        cudnnDestroyTensorDescriptor(c->images);
    if (c->channels)
        cudnnDestroyTensorDescriptor(c->channels);
}

static void add_call(dpt_node *node, dpt_status (*run)(void *, dpt_device *), call given)
{
    call *c = dpt_arena_copy(node->arena, &given, sizeof given);
    dpt_node_check(node, dpt_cudnn_describe(&c->n.x->shape, CUDNN_DATA_FLOAT, c->n.x->block != 1, &c->images));
    dpt_node_check(node,
                   dpt_cudnn_describe(&DPT_SHAPE(1, c->n.args.columns, 1, 1), CUDNN_DATA_FLOAT, false, &c->channels));
    dpt_add_task(node, (dpt_task){run, destroy_call, c});
}

/* A factor of 1 makes cuDNN's running statistics those of this batch. */
static dpt_status run_forward(void *state, dpt_device *device)
{
    const call *c = state;
    const dpt_norm *n = &c->n;
    const float one = 1, zero = 0;
    float *moments = dpt_data(c->moments), *cache = dpt_data(c->cache);
    return DPT_CUDNN(cudnnBatchNormalizationForwardTraining, dpt_replica_of(device)->cudnn, CUDNN_BATCHNORM_SPATIAL,
                     &one, &zero, c->images, dpt_data(n->x), c->images, dpt_data(n->y), c->channels, dpt_data(n->scale),
                     dpt_data(n->bias), 1, moments, moments + n->args.columns, n->args.alpha, cache,
                     cache + n->args.columns);
}

static dpt_status run_backward(void *state, dpt_device *device)
{
    const call *c = state;
    const dpt_norm *n = &c->n;
    const float one = 1, zero = 0, *cache = dpt_data(c->cache);
    return DPT_CUDNN(cudnnBatchNormalizationBackward, dpt_replica_of(device)->cudnn, CUDNN_BATCHNORM_SPATIAL, &one,
                     &zero, &one, &zero, c->images, dpt_data(n->x), c->images, dpt_data(n->dy), c->images,
                     dpt_data(n->dx), c->channels, dpt_data(n->scale), dpt_data(n->dscale), dpt_data(n->dbias),
                     n->args.alpha, cache, cache + n->args.columns);
}

/* Channels come in fours so that each half of the moments and of the cache is aligned. */
static bool suits_cudnn(const dpt_norm *n)
{
    return !n->given_stats && !n->addend && !n->args.relu && n->scale && n->bias && n->saved_inv_std &&
           n->x->buffer != n->y->buffer && n->args.norm.image.pixels > 1 && n->args.columns % 4 == 0 &&
           n->samples <= MOST_CUDNN_SAMPLES && dpt_count(n->x) <= INT32_MAX;
}

/* Writes Y and `stats`. The moments start as zeros, as cuDNN multiplies what was there by 0, and a NaN would stay. */
static void add_cudnn_forward(dpt_node *node, const dpt_norm *n)
{
    int64_t channels = n->args.columns, count = n->args.norm.count;
    dpt_tensor *moments = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(2, channels), 1);
    dpt_tensor *variance = dpt_part(node, moments, channels, channels);
    n->saved_inv_std->companion = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(2, channels), 1);
    dpt_add_fill(node, moments, 0);
    add_call(node, run_forward, (call){*n, .moments = moments, .cache = n->saved_inv_std->companion});
    dpt_add_scale(node, variance, variance, (float)(1 - 1 / (double)count));
    DPT_LAUNCH(node, stored_moments, DPT_FLAT(variance), n->stats, moments, variance);
}

static void batch_norm(dpt_node *node)
{
    dpt_norm n = dpt_norm_forward(node, block_for(node));
    bool by_cudnn = !node->status && suits_cudnn(&n);
    if (by_cudnn)
        add_cudnn_forward(node, &n);
    else if (!n.given_stats)
        DPT_CUDA_LAUNCH(node, image_moments, image_args(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
    DPT_LAUNCH(node, norm_factors, n.args, n.factors, n.stats, n.scale, n.bias, n.saved_mean, n.saved_inv_std,
               n.moments);
    if (!by_cudnn)
        DPT_CUDA_LAUNCH(node, image_norm, image_args(&n, 1), n.y, n.x, n.factors, n.addend);
    dpt_norm_add_hard_swish(node, &n);
}

/* Gives false if cuDNN did not run the forward pass, or something is fused into this one. cuDNN does not promise to
 * work in place, so dX has memory of its own. */
static bool add_cudnn_backward(dpt_node *node)
{
    bool is_fused = dpt_has_input(node, "y") || dpt_has_input(node, "dy2") || dpt_has_input(node, "whole_dscale") ||
                    dpt_plan_int(node->op, "hard_swish");
    bool gives_all = dpt_has_output(node, "dx") && dpt_has_output(node, "dscale") && dpt_has_output(node, "dbias");
    dpt_tensor *cache = !is_fused && gives_all ? dpt_input_companion(node, "saved_inv_std") : NULL;
    if (!cache)
        return false;
    int64_t block = block_for(node);
    dpt_norm n = {
        .x = dpt_input(node, "x", block), .scale = dpt_input(node, "scale", 1), .dy = dpt_input(node, "dy", block)};
    n.args = DPT_FLAT(n.scale, .alpha = dpt_plan_float(node->op, "epsilon"));
    n.dx = dpt_output_apart(node, "dx", block);
    n.dscale = dpt_output(node, "dscale", 1);
    n.dbias = dpt_output(node, "dbias", 1);
    add_call(node, run_backward, (call){n, .cache = cache});
    return true;
}

static void batch_norm_gradient(dpt_node *node)
{
    if (add_cudnn_backward(node))
        return;
    dpt_norm n = dpt_norm_backward(node, block_for(node));
    dpt_norm_add_hard_swish_gradient(node, &n);
    if (n.sums)
        DPT_CUDA_LAUNCH(node, image_sums, image_args(&n, 1), n.sums, n.x, n.masked, n.saved_mean, n.dy, n.y, n.dy2);
    else if (n.y || n.dy2)
        DPT_LAUNCH(node, norm_mask, DPT_FLAT(n.x), n.masked, n.dy, n.y, n.dy2);
    DPT_LAUNCH(node, norm_gradient_factors, n.args, n.factors, n.sums, n.scale, n.saved_inv_std, n.dscale, n.dbias,
               n.whole_dscale, n.whole_dbias);
    if (n.dx)
        DPT_CUDA_LAUNCH(node, image_norm_gradient, image_args(&n, 1), n.dx, n.x, n.masked, n.saved_mean, n.factors);
}

static void channel_moments(dpt_node *node)
{
    dpt_norm n = dpt_norm_moments(node, block_for(node));
    DPT_CUDA_LAUNCH(node, image_moments, image_args(&n, 1 / (double)n.args.norm.count), n.stats, n.x);
}

const dpt_kernel dpt_cuda_kernels[] = {
    {DPT_OP_BATCH_NORM, batch_norm},
    {DPT_OP_BATCH_NORM_GRADIENT, batch_norm_gradient},
    {DPT_OP_CHANNEL_MOMENTS, channel_moments},
    {DPT_OP_ATTENTION, dpt_cuda_attention, 0, DPT_TAKES_NARROW},
    {DPT_OP_ATTENTION_GRADIENT, dpt_cuda_attention, 0, DPT_TAKES_NARROW},
    {0},
};
