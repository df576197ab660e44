/* Which file's kernel runs a launch. */
#include "runtime/cuda/launch.h"

/* Whether a reorder is between NCHW and NHWC, and within 32 bits. */
static bool transposes(const dpt_args *args)
{
    const dpt_image_args *to = &args->reorder.to;
    int64_t from = args->reorder.from_block;
    return (to->block == 1 || from == 1) && to->block * from == to->channels && to->channels > 1 && to->pixels > 1 &&
           args->rows * args->columns <= INT32_MAX;
}

cudaError_t dpt_cuda_launch(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    switch (formula) {
    case DPT_F_sweep_moments:
    case DPT_F_finish_moments:
    case DPT_F_sweep_norm:
    case DPT_F_sweep_sums:
    case DPT_F_finish_sums:
    case DPT_F_sweep_gradient:
        return dpt_cuda_launch_sweep(queue, formula, args);
    case DPT_F_pool_packs:
    case DPT_F_pool_packs_gradient:
        return dpt_cuda_launch_pool(queue, formula, args);
    case DPT_F_batch_correction:
    case DPT_F_batch_updates:
    case DPT_F_batch_moments:
        return dpt_cuda_launch_batch(queue, formula, args);
    case DPT_F_scatter_add:
        return dpt_cuda_launch_scatter(queue, args);
    case DPT_F_reorder:
        return transposes(args) ? dpt_cuda_launch_tiles(queue, args) : dpt_cuda_launch_formula(queue, formula, args);
    default:
        return dpt_cuda_launch_formula(queue, formula, args);
    }
}
