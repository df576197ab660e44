/* The double's cuBLAS. */
#include "test/cuda/support/double.h"
#include "test/cuda/support/numbers.h"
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
    const void *a, *b;
    cudaDataType type; /* of A and B */
    int m, n, k;
    bool transpose_a, transpose_b;
} product;

static float *widened(cudaDataType type, const void *data, int64_t count)
{
    float *floats = malloc(sizeof *floats * count);
    for (int64_t i = 0; i < count; i++)
        floats[i] = load_number(type, data, i);
    return floats;
}

/* A column-major matrix is its transpose in row-major. */
static bool run_product(void *state)
{
    const product *p = state;
    float *a = widened(p->type, p->a, (int64_t)p->m * p->k), *b = widened(p->type, p->b, (int64_t)p->k * p->n);
    naive_gemm(p->c, b, a, p->n, p->m, p->k, p->transpose_b, p->transpose_a);
    free(a);
    free(b);
    return true;
}

/* Only for dense matrices, and with no blending. */
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                            int k, const void *alpha, const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C, cudaDataType Ctype, int ldc,
                            cublasComputeType_t computeType, cublasGemmAlgo_t algo)
{
    REQUIRE(Atype == Btype && (Atype == CUDA_R_32F || Atype == CUDA_R_16F || Atype == CUDA_R_16BF));
    REQUIRE(Ctype == CUDA_R_32F && computeType == CUBLAS_COMPUTE_32F && algo == CUBLAS_GEMM_DEFAULT);
    REQUIRE(m > 0 && n > 0 && k > 0 && *(const float *)alpha == 1 && *(const float *)beta == 0 && C != A && C != B);
    REQUIRE(lda == (transa ? k : m) && ldb == (transb ? n : k) && ldc == m);
    REQUIRE(handle->has_workspace || !double_is_capturing());
    if (Atype != CUDA_R_32F)
        TRACE("cublasGemmEx %s\n", Atype == CUDA_R_16F ? "float16" : "bf16");
    product p = {double_memory(handle->gpu, C, sizeof(float) * m * n),
                 double_memory(handle->gpu, A, size_of(Atype) * m * k),
                 double_memory(handle->gpu, B, size_of(Btype) * k * n),
                 Atype,
                 m,
                 n,
                 k,
                 transa,
                 transb};
    double_submit(handle->stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                          int m, int n, int k, const void *alpha, const void *A, cudaDataType Atype,
                                          int lda, long long strideA, const void *B, cudaDataType Btype, int ldb,
                                          long long strideB, const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount, cublasComputeType_t computeType,
                                          cublasGemmAlgo_t algo)
{
    REQUIRE(batchCount > 0 && strideC >= (long long)m * n);
    double_count(handle->stream, __func__, batchCount * (size_of(Atype) * k * (m + n) + size_of(Ctype) * m * n), C);
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    for (long long i = 0; !status && i < batchCount; i++)
        status = cublasGemmEx(handle, transa, transb, m, n, k, alpha, (const char *)A + i * strideA * size_of(Atype),
                              Atype, lda, (const char *)B + i * strideB * size_of(Btype), Btype, ldb, beta,
                              (float *)C + i * strideC, Ctype, ldc, computeType, algo);
    return status;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                           int k, const float *alpha, const float *A, int lda, const float *B, int ldb,
                           const float *beta, float *C, int ldc)
{
    TRACE("cublasSgemm %s\n", handle->math == CUBLAS_DEFAULT_MATH ? "float" : "tf32");
    double_count(handle->stream, __func__, sizeof(float) * k * (m + n) + sizeof(float) * m * n, C);
    return cublasGemmEx(handle, transa, transb, m, n, k, alpha, A, CUDA_R_32F, lda, B, CUDA_R_32F, ldb, beta, C,
                        CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
