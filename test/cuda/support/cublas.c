/* The double's cuBLASLt. Its one algorithm leans on all that the search allowed: the whole workspace, each alignment,
 * and a split sum in the result's type. It has no bias for a single row of results. */
#include "test/cuda/support/double.h"
#include "test/cuda/support/numbers.h"
#include "test/support/naive.h"

#include <cublasLt.h>

enum { A, B, C, D, MATRICES };

struct cublasLtContext {
    int gpu;
};

typedef struct {
    cudaDataType type;
    int64_t rows, columns, leading, apart;
    int32_t batch;
} layout;

typedef struct {
    cublasComputeType_t compute;
    int32_t turns[2];
    uint32_t epilogue;
    const void *bias;
} operation;

/* An algorithm is the preference that it was found under. */
typedef struct {
    uint64_t workspace_bytes;
    uint32_t alignments[MATRICES], reductions, epilogue;
    uintptr_t bias_alignment;
} algorithm;
_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it travels in one");

static void *copy_of(const void *value, size_t size_bytes)
{
    return memcpy(malloc(size_bytes), value, size_bytes);
}

static cublasStatus_t release(void *descriptor)
{
    REQUIRE(descriptor);
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

#define FIELD(name, field)                                                                                             \
    if (attr == (name)) {                                                                                              \
        REQUIRE(sizeInBytes == sizeof(field));                                                                         \
        memcpy(&(field), buf, sizeInBytes);                                                                            \
        return CUBLAS_STATUS_SUCCESS;                                                                                  \
    }

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return "error";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    *lightHandle = copy_of(&(struct cublasLtContext){double_gpu}, sizeof **lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return release(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld)
{
    REQUIRE(rows > 0 && cols > 0 && ld >= (int64_t)rows);
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF);
    *matLayout = copy_of(&(layout){type, (int64_t)rows, (int64_t)cols, ld, .batch = 1}, sizeof(layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    layout *l = (layout *)matLayout;
    FIELD(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, l->batch)
    FIELD(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, l->apart)
    double_refuse(__func__, "an attribute that the double knows");
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return release(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType)
{
    REQUIRE(computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_FAST_TF32);
    REQUIRE(scaleType == CUDA_R_32F);
    *matmulDesc = copy_of(&(operation){computeType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT}, sizeof(operation));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    operation *o = (operation *)matmulDesc;
    FIELD(CUBLASLT_MATMUL_DESC_TRANSA, o->turns[A])
    FIELD(CUBLASLT_MATMUL_DESC_TRANSB, o->turns[B])
    FIELD(CUBLASLT_MATMUL_DESC_EPILOGUE, o->epilogue)
    FIELD(CUBLASLT_MATMUL_DESC_BIAS_POINTER, o->bias)
    double_refuse(__func__, "an attribute that the double knows");
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return release(matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    *pref = copy_of(&(algorithm){0, {256, 256, 256, 256}, CUBLASLT_REDUCTION_SCHEME_MASK}, sizeof(algorithm));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    algorithm *a = (algorithm *)pref;
    FIELD(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, a->workspace_bytes)
    FIELD(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, a->reductions)
    FIELD(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a->alignments[A])
    FIELD(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a->alignments[B])
    FIELD(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, a->alignments[C])
    FIELD(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, a->alignments[D])
    double_refuse(__func__, "an attribute that the double knows");
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return release(pref);
}

/* D [m, n] = A [m, k] B [k, n] + beta D + bias [m] */
typedef struct {
    operation how;
    layout of[MATRICES];
    void *data[MATRICES];
    int64_t m, n, k;
    float beta;
} product;

static product product_of(const void *how, const void *a, const void *b, const void *c, const void *d)
{
    product p = {*(const operation *)how,
                 {*(const layout *)a, *(const layout *)b, *(const layout *)c, *(const layout *)d}};
    const layout *of = p.of;
    p.m = of[D].rows;
    p.n = of[D].columns;
    p.k = p.how.turns[A] ? of[A].rows : of[A].columns;
    REQUIRE(c == d && of[A].type == of[B].type && (of[D].type == of[A].type || of[D].type == CUDA_R_32F));
    REQUIRE(p.how.compute == CUBLAS_COMPUTE_32F || of[A].type == CUDA_R_32F);
    REQUIRE((p.how.turns[A] ? of[A].columns : of[A].rows) == p.m);
    REQUIRE(of[B].rows == (p.how.turns[B] ? p.n : p.k) && of[B].columns == (p.how.turns[B] ? p.k : p.n));
    REQUIRE(of[D].batch > 0 && of[A].batch == of[D].batch && of[B].batch == of[D].batch);
    REQUIRE(p.how.epilogue == (p.how.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT));
    return p;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    product p = product_of(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    REQUIRE(lightHandle->gpu == double_gpu && requestedAlgoCount > 0);
    *returnAlgoCount = !p.how.bias || p.n > 1;
    if (!*returnAlgoCount)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    algorithm found = *(const algorithm *)preference;
    found.epilogue = p.how.epilogue;
    found.bias_alignment = (uintptr_t)1 << __builtin_ctzl((uintptr_t)p.how.bias | 256);
    *heuristicResultsArray = (cublasLtMatmulHeuristicResult_t){.workspaceSize = found.workspace_bytes};
    memcpy(&heuristicResultsArray->algo, &found, sizeof found);
    return CUBLAS_STATUS_SUCCESS;
}

static int64_t place_of(const layout *l, int64_t matrix, int64_t i)
{
    return matrix * l->apart + i / l->rows * l->leading + i % l->rows;
}

static float *gathered(const product *p, int which, int64_t matrix)
{
    const layout *l = &p->of[which];
    float *floats = malloc(sizeof *floats * l->rows * l->columns);
    for (int64_t i = 0; i < l->rows * l->columns; i++)
        floats[i] = load_number(l->type, p->data[which], place_of(l, matrix, i));
    return floats;
}

/* A column-major matrix is its transpose in row-major. */
static bool run_product(void *state)
{
    const product *p = state;
    cudaDataType type = p->of[D].type;
    for (int64_t matrix = 0; matrix < p->of[D].batch; matrix++) {
        float *a = gathered(p, A, matrix), *b = gathered(p, B, matrix), *d = malloc(sizeof *d * p->m * p->n);
        naive_gemm(d, b, a, p->n, p->m, p->k, p->how.turns[B], p->how.turns[A]);
        for (int64_t i = 0; i < p->m * p->n; i++) {
            int64_t at = place_of(&p->of[D], matrix, i);
            d[i] += p->beta != 0 ? p->beta * load_number(type, p->data[D], at) : 0;
            store_number(type, p->data[D], at, d[i] + (p->how.bias ? load_number(type, p->how.bias, i % p->m) : 0));
        }
        free(a);
        free(b);
        free(d);
    }
    return true;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t Adesc, const void *b, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    product p = product_of(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    cudaDataType type = p.of[A].type, result = p.of[D].type;
    REQUIRE(*(const float *)alpha == 1 && c == d && d != a && d != b && chosen.epilogue == p.how.epilogue);
    REQUIRE(workspaceSizeInBytes >= chosen.workspace_bytes && (uintptr_t)workspace % 256 == 0);
    REQUIRE(double_memory(lightHandle->gpu, workspace, workspaceSizeInBytes));
    bool sums_in_float = result == CUDA_R_32F || !(chosen.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    REQUIRE(sums_in_float && (uintptr_t)p.how.bias % chosen.bias_alignment == 0);
    TRACE("cublasLtMatmul %s%s\n",
          type == CUDA_R_16F                    ? "float16"
          : type == CUDA_R_16BF                 ? "bf16"
          : p.how.compute == CUBLAS_COMPUTE_32F ? "float"
                                                : "tf32",
          p.how.bias ? " with bias" : "");
    p.beta = *(const float *)beta;
    size_t moved_bytes = p.how.bias ? size_of(result) * p.m : 0;
    p.how.bias = p.how.bias ? double_memory(lightHandle->gpu, p.how.bias, moved_bytes) : NULL;
    const void *addresses[] = {a, b, c, d};
    for (int i = 0; i < MATRICES; i++) {
        const layout *l = &p.of[i];
        int64_t count = l->rows * l->columns, size = size_of(l->type);
        REQUIRE(((uintptr_t)addresses[i] | (l->batch > 1 ? l->apart * size : 0)) % chosen.alignments[i] == 0);
        p.data[i] = double_memory(lightHandle->gpu, addresses[i], size * (place_of(l, l->batch - 1, count - 1) + 1));
        moved_bytes += i != C || p.beta != 0 ? size * count * l->batch : 0;
    }
    double_count(stream, __func__, moved_bytes, d);
    double_submit(stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
