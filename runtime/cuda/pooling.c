/* Pooling, by pools.cu. The companion of a maximum has a byte for each: its place in the window. */
#include "runtime/cuda/kernels.h"

/* Gives true if it has left the op to the shared kernel. An op and its gradient, whose Y is given, decide alike. */
static bool leaves(dpt_node *node, dpt_shape y)
{
    dpt_window window = dpt_window_of(node);
    if (dpt_shape_count(&y) <= INT32_MAX && (!node->variant || window.kernel[0] * window.kernel[1] <= UINT8_MAX))
        return dpt_cuda_leaves_large(node, "x");
    dpt_cuda_prepare_shared(node);
    return true;
}

/* The grid has a row for each pixel of the result, and its columns are packs. */
static void add_pool(dpt_node *node, bool is_gradient, int64_t block, dpt_tensor *result, dpt_tensor *source,
                     dpt_tensor *winners)
{
    const dpt_tensor *x = is_gradient ? result : source, *y = is_gradient ? source : result;
    dpt_args args = dpt_pool_args(node, &x->shape, &y->shape, block, is_gradient);
    args.groups = dpt_cuda_pack_width(dpt_cuda_packed_type(block, (dpt_tensor *[]){result, source}, 2));
    args.columns = block / args.groups;
    DPT_LAUNCH_ID(node, (dpt_formula)(is_gradient ? DPT_F_pool_packs_gradient : DPT_F_pool_packs), args, result, source,
                  winners);
}

static dpt_tensor *add_forward(dpt_node *node, dpt_tensor *y, dpt_tensor *x)
{
    dpt_tensor *winners = node->variant ? dpt_scratch_like(node, y, DPT_UINT8) : NULL;
    add_pool(node, false, x->block, y, x, winners);
    return winners;
}

void dpt_cuda_pool(dpt_node *node)
{
    if (leaves(node, dpt_output_shape(node, "y")))
        return;
    dpt_tensor *x = dpt_input(node, "x", dpt_input_block(node, "x")), *y = dpt_output(node, "y", x->block);
    y->companion = add_forward(node, y, x);
}

void dpt_cuda_pool_gradient(dpt_node *node)
{
    if (leaves(node, dpt_input_shape(node, "dy")))
        return;
    dpt_shape shape = dpt_output_shape(node, "dx");
    int64_t block = dpt_image_of(&shape, dpt_input_block(node, "x")).block;
    dpt_tensor *dy = dpt_input(node, "dy", block), *winners = node->variant ? dpt_input_companion(node, "y") : NULL;
    if (node->variant && (!winners || winners->block != dy->block))
        winners = add_forward(node, dpt_scratch_like(node, dy, dy->type), dpt_input(node, "x", block));
    add_pool(node, true, block, dpt_output(node, "dx", block), dy, winners);
}
