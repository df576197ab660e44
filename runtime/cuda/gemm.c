/* Matrix products. cuBLAS is column-major, so it sees each matrix transposed, and is asked for C' = B' A'. */
#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

static cudaDataType type_of(dpt_matrices x)
{
    return x.tensor->type == DPT_FLOAT ? CUDA_R_32F : x.tensor->type == DPT_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static dpt_status run_gemm(void *state, dpt_device *device)
{
    const dpt_gemm *g = state;
    const float one = 1, kept = g->adds;
    bool turns_a = g->a.column != 1 || g->a.row < g->k, turns_b = g->b.column != 1 || g->b.row < g->n;
    return DPT_CUBLAS(cublasGemmStridedBatchedEx, dpt_replica_of(device)->cublas, turns_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                      turns_a ? CUBLAS_OP_T : CUBLAS_OP_N, (int)g->n, (int)g->m, (int)g->k, &one, dpt_data(g->b.tensor),
                      type_of(g->b), (int)(turns_b ? g->b.column : g->b.row), g->b.batch, dpt_data(g->a.tensor),
                      type_of(g->a), (int)(turns_a ? g->a.column : g->a.row), g->a.batch, &kept, dpt_data(g->c.tensor),
                      type_of(g->c), (int)g->c.row, g->c.batch, (int)g->batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

void dpt_cuda_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    if (gemm->m > INT32_MAX || gemm->n > INT32_MAX || gemm->k > INT32_MAX || gemm->batch > INT32_MAX)
        dpt_node_check(node, dpt_error("on a GPU, each side of a matrix must be below 2^31"));
    dpt_add_task(node, (dpt_task){run_gemm, .state = dpt_arena_copy(node->arena, gemm, sizeof *gemm)});
    dpt_tensor *c = dpt_view(node, gemm->c.tensor, DPT_SHAPE(gemm->m, gemm->c.row), 1);
    if (gemm->bias)
        dpt_add_binary(node, DPT_FUNCTION_add, c, (dpt_operand){c}, dpt_by_channel(node, gemm->bias));
    if (gemm->relu)
        dpt_add_relu(node, c);
}
