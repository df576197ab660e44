/* How C starts the kernels. This header is also CUDA C++. */
#ifndef DPT_RUNTIME_CUDA_LAUNCH_H
#define DPT_RUNTIME_CUDA_LAUNCH_H

#include "runtime/kernels/formulas.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The GPU's own formulas, numbered after the shared ones. The .cu files give their operands. */
enum {
    DPT_F_sweep_moments = DPT_FORMULA_COUNT,
    DPT_F_finish_moments,
    DPT_F_sweep_norm,
    DPT_F_sweep_sums,
    DPT_F_finish_sums,
    DPT_F_sweep_gradient,
    DPT_F_pool_packs,
    DPT_F_pool_packs_gradient,
    DPT_F_batch_correction,
    DPT_F_batch_updates,
    DPT_F_batch_moments,
    DPT_F_sum_of_parts,
    DPT_F_add_into,
    DPT_F_pad_channels,
    DPT_F_unpad_channels,
    DPT_F_level_bias,
    DPT_F_settle_empty_rows
};

/* The settings of settle_empty_rows: the sizes of y, and those of the fates along samples, heads and queries. */
typedef struct dpt_empty_rows {
    int64_t heads, queries, depth, fates[3];
} dpt_empty_rows;

enum { DPT_CUDA_PARTIAL_SUMS = 1 << 15 };

typedef struct dpt_cuda_queue {
    cudaStream_t stream;
    double *partial_sums; /* DPT_CUDA_PARTIAL_SUMS of them, for this stream alone; NULL if it runs no sum */
} dpt_cuda_queue;

cudaError_t dpt_cuda_launch(const dpt_cuda_queue *queue, int formula, const dpt_args *args);

/* What that calls: one for each .cu file. */
cudaError_t dpt_cuda_launch_formula(const dpt_cuda_queue *queue, int formula, const dpt_args *args);
cudaError_t dpt_cuda_launch_sweep(const dpt_cuda_queue *queue, int formula, const dpt_args *args);
cudaError_t dpt_cuda_launch_pool(const dpt_cuda_queue *queue, int formula, const dpt_args *args);
cudaError_t dpt_cuda_launch_batch(const dpt_cuda_queue *queue, int formula, const dpt_args *args);
cudaError_t dpt_cuda_launch_scatter(const dpt_cuda_queue *queue, const dpt_args *args);
cudaError_t dpt_cuda_launch_tiles(const dpt_cuda_queue *queue, const dpt_args *args);

#ifdef __cplusplus
}
#endif

#endif
