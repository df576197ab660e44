/* The table of the ops that a GPU prepares in its own way. */
#include "runtime/cuda/kernels.h"

void dpt_cuda_prepare_shared(dpt_node *node)
{
    dpt_kernel shared = dpt_kernel_find(NULL, node->signature->kind);
    node->variant = shared.variant;
    node->takes_narrow = shared.takes_narrow;
    shared.prepare(node);
}

bool dpt_cuda_leaves_large(dpt_node *node, const char *input)
{
    dpt_shape shape = dpt_input_shape(node, input);
    bool is_large = dpt_shape_count(&shape) > INT32_MAX;
    if (is_large)
        dpt_cuda_prepare_shared(node);
    return is_large;
}

int64_t dpt_cuda_pack_width(dpt_type packed)
{
    return packed == DPT_HANDLE ? 1 : DPT_PACK_BYTES / (int64_t)dpt_type_size(packed);
}

dpt_type dpt_cuda_packed_type(int64_t run, dpt_tensor *const *tensors, size_t count)
{
    dpt_type type = tensors[0]->type;
    for (size_t i = 0; i < count; i++)
        if (tensors[i] && (tensors[i]->type != type || tensors[i]->offset_bytes % DPT_PACK_BYTES))
            return DPT_HANDLE;
    return run % dpt_cuda_pack_width(type) ? DPT_HANDLE : type;
}

const dpt_kernel dpt_cuda_kernels[] = {
    {DPT_OP_BATCH_NORM, dpt_cuda_batch_norm, 0, DPT_TAKES_NARROW},
    {DPT_OP_BATCH_NORM_AGAIN, dpt_cuda_batch_norm_again, 0, DPT_TAKES_NARROW},
    {DPT_OP_BATCH_NORM_GRADIENT, dpt_cuda_batch_norm_gradient, 0, DPT_TAKES_NARROW},
    {DPT_OP_CHANNEL_MOMENTS, dpt_cuda_channel_moments, 0, DPT_TAKES_NARROW},
    {DPT_OP_MAX_POOL, dpt_cuda_pool, true, DPT_TAKES_NARROW},
    {DPT_OP_MAX_POOL_GRADIENT, dpt_cuda_pool_gradient, true, DPT_TAKES_NARROW},
    {DPT_OP_AVERAGE_POOL, dpt_cuda_pool, false, DPT_TAKES_NARROW},
    {DPT_OP_AVERAGE_POOL_GRADIENT, dpt_cuda_pool_gradient, false, DPT_TAKES_NARROW},
    {DPT_OP_ATTENTION, dpt_cuda_attention, 0, DPT_TAKES_NARROW},
    {DPT_OP_ATTENTION_GRADIENT, dpt_cuda_attention, 0, DPT_TAKES_NARROW},
    {DPT_OP_UPDATE, dpt_cuda_batch},
    {DPT_OP_ADAM, dpt_cuda_batch},
    {DPT_OP_ADAGRAD, dpt_cuda_batch},
    {DPT_OP_RUNNING_MOMENTS, dpt_cuda_batch},
    {0},
};
