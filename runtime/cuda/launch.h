/* How C starts the kernels. This header is also CUDA C++. */
#ifndef DPT_RUNTIME_CUDA_LAUNCH_H
#define DPT_RUNTIME_CUDA_LAUNCH_H

#include "runtime/kernels/formulas.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The GPU's own formulas, numbered after the shared ones. From image_bias on, they work on `groups` images that are
 * `norm.image`, in NCHW or NHWC. The .cu files give their operands. */
enum {
    DPT_F_add_into = DPT_FORMULA_COUNT,
    DPT_F_pad_channels,
    DPT_F_unpad_channels,
    DPT_F_level_bias,
    DPT_F_settle_empty_rows,
    DPT_F_image_bias,
    DPT_F_image_moments,
    DPT_F_image_norm,
    DPT_F_image_sums,
    DPT_F_image_norm_gradient
};

/* The settings of settle_empty_rows: the sizes of y, and those of the fates along samples, heads and queries. */
typedef struct dpt_empty_rows {
    int64_t heads, queries, depth, fates[3];
} dpt_empty_rows;

enum { DPT_CUDA_PARTIAL_SUMS = 1 << 18 };

typedef struct dpt_cuda_queue {
    cudaStream_t stream;
    double *partial_sums; /* DPT_CUDA_PARTIAL_SUMS of them, for this stream alone; NULL if it runs no sum */
} dpt_cuda_queue;

cudaError_t dpt_cuda_launch(const dpt_cuda_queue *queue, int formula, const dpt_args *args);
cudaError_t dpt_cuda_launch_image(const dpt_cuda_queue *queue, int formula, const dpt_args *args);

#ifdef __cplusplus
}
#endif

#endif
