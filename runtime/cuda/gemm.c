/* Matrix products. cuBLAS is column-major, so it sees each matrix transposed, and is asked for C' = B' A'. */
#include "runtime/cuda/gpu.h"

static dpt_status run_gemm(void *state, dpt_device *device)
{
    const dpt_gemm *g = state;
    const float one = 1, zero = 0;
    int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    return DPT_CUBLAS(cublasSgemm, dpt_replica_of(device)->cublas, g->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                      g->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, n, m, k, &one, dpt_data(g->b), g->transpose_b ? k : n,
                      dpt_data(g->a), g->transpose_a ? m : k, &zero, dpt_data(g->c), n);
}

/* With a float result, cuBLAS keeps every partial sum in float too. */
static dpt_status run_any_gemm(void *state, dpt_device *device)
{
    const dpt_gemm *g = state;
    const float one = 1, zero = 0;
    int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    cudaDataType type = g->precision == DPT_IN_FLOAT  ? CUDA_R_32F
                        : g->precision == DPT_IN_BF16 ? CUDA_R_16BF
                                                      : CUDA_R_16F;
    return DPT_CUBLAS(cublasGemmStridedBatchedEx, dpt_replica_of(device)->cublas,
                      g->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, g->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, n, m, k,
                      &one, dpt_data(g->b), type, g->transpose_b ? k : n, g->k * g->n, dpt_data(g->a), type,
                      g->transpose_a ? m : k, g->m * g->k, &zero, dpt_data(g->c), CUDA_R_32F, n, g->m * g->n,
                      g->batch ? (int)g->batch : 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

void dpt_cuda_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    if (gemm->m > INT32_MAX || gemm->n > INT32_MAX || gemm->k > INT32_MAX || gemm->batch > INT32_MAX)
        dpt_node_check(node, dpt_error("on a GPU, each side of a matrix must be below 2^31"));
    dpt_gemm *g = dpt_arena_copy(node->arena, gemm, sizeof *gemm);
    if (g->precision != DPT_IN_FLOAT) {
        g->a = dpt_cuda_narrowed(node, g->precision, g->a);
        g->b = dpt_cuda_narrowed(node, g->precision, g->b);
    }
    dpt_add_task(node, (dpt_task){g->precision == DPT_IN_FLOAT && g->batch <= 1 ? run_gemm : run_any_gemm, .state = g});
}
