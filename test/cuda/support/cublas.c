/* The double's cuBLAS. */
#include "test/cuda/support/double.h"
#include "test/support/naive.h"

#include <cublas_v2.h>

struct cublasContext {
    int gpu;
    cudaStream_t stream;
    bool has_workspace;
    cublasMath_t math;
};

const char *cublasGetStatusString(cublasStatus_t status)
{
    return "error";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    *handle = calloc(1, sizeof **handle);
    (*handle)->gpu = double_gpu;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    REQUIRE(double_stream_gpu(streamId) == handle->gpu);
    handle->stream = streamId;
    handle->has_workspace = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes)
{
    REQUIRE((uintptr_t)workspace % 256 == 0);
    handle->has_workspace = double_memory(handle->gpu, workspace, workspaceSizeInBytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct {
    float *c;
    const float *a, *b;
    int m, n, k;
    bool transpose_a, transpose_b;
} product;

/* A column-major matrix is its transpose in row-major. */
static bool run_product(void *state)
{
    const product *p = state;
    naive_gemm(p->c, p->b, p->a, p->n, p->m, p->k, p->transpose_b, p->transpose_a);
    return true;
}

/* Only for dense matrices, and with no blending. */
cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                           int k, const float *alpha, const float *A, int lda, const float *B, int ldb,
                           const float *beta, float *C, int ldc)
{
    REQUIRE(m > 0 && n > 0 && k > 0 && *alpha == 1 && *beta == 0 && C != A && C != B);
    REQUIRE(lda == (transa ? k : m) && ldb == (transb ? n : k) && ldc == m);
    REQUIRE(handle->has_workspace || !double_is_capturing());
    TRACE("cublasSgemm %s\n", handle->math == CUBLAS_DEFAULT_MATH ? "float" : "tf32");
    product p = {double_memory(handle->gpu, C, sizeof *C * m * n),
                 double_memory(handle->gpu, A, sizeof *A * m * k),
                 double_memory(handle->gpu, B, sizeof *B * k * n),
                 m,
                 n,
                 k,
                 transa,
                 transb};
    double_submit(handle->stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
