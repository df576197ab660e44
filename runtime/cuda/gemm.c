/* Matrix products by cuBLASLt. It is column-major, so it sees each matrix transposed, and is asked for C' = B' A'. */
#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

typedef struct {
    dpt_gemm gemm; /* its bias is the epilogue's, and has the type of C */
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulHeuristicResult_t best;
} product;

/* SET(cublasLtMatmulDesc, descriptor, attribute, type, value) */
#define SET(kind, descriptor, attribute, type, value)                                                                  \
    DPT_CUBLAS(kind##SetAttribute, descriptor, attribute, &(type){value}, sizeof(type))

static bool is_turned(dpt_matrices x, int64_t columns)
{
    return x.column != 1 || x.row < columns;
}

static dpt_status describe_matrices(dpt_matrices x, int64_t rows, int64_t columns, int64_t batch,
                                    cublasLtMatrixLayout_t *out)
{
    dpt_type type = x.tensor->type;
    bool turned = is_turned(x, columns);
    DPT_TRY(DPT_CUBLAS(cublasLtMatrixLayoutCreate, out,
                       type == DPT_FLOAT  ? CUDA_R_32F
                       : type == DPT_BF16 ? CUDA_R_16BF
                                          : CUDA_R_16F,
                       (uint64_t)(turned ? rows : columns), (uint64_t)(turned ? columns : rows),
                       turned ? x.column : x.row));
    DPT_TRY(SET(cublasLtMatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch));
    return SET(cublasLtMatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               batch > 1 ? x.batch : 0);
}

static dpt_status describe(product *p, bool tf32)
{
    const dpt_gemm *g = &p->gemm;
    if (g->m > INT32_MAX || g->n > INT32_MAX || g->k > INT32_MAX || g->batch > INT32_MAX)
        return dpt_error("on a GPU, each side of a matrix must be below 2^31");
    DPT_TRY(describe_matrices(g->a, g->m, g->k, g->batch, &p->a));
    DPT_TRY(describe_matrices(g->b, g->k, g->n, g->batch, &p->b));
    DPT_TRY(describe_matrices(g->c, g->m, g->n, g->batch, &p->c));
    DPT_TRY(DPT_CUBLAS(cublasLtMatmulDescCreate, &p->operation,
                       tf32 && g->precision == DPT_FLOAT ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                       CUDA_R_32F));
    DPT_TRY(SET(cublasLtMatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
                is_turned(g->b, g->n) ? CUBLAS_OP_T : CUBLAS_OP_N));
    return SET(cublasLtMatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
               is_turned(g->a, g->k) ? CUBLAS_OP_T : CUBLAS_OP_N);
}

static void destroy_product(void *state)
{
    product *p = state;
    cublasLtMatrixLayout_t layouts[] = {p->a, p->b, p->c};
    for (size_t i = 0; i < DPT_COUNT(layouts); i++)
        if (layouts[i])
            cublasLtMatrixLayoutDestroy(layouts[i]);
    if (p->operation)
        cublasLtMatmulDescDestroy(p->operation);
}

static uint32_t alignment_of(dpt_matrices x, int64_t batch)
{
    size_t apart_bytes = batch > 1 ? (size_t)x.batch * dpt_type_size(x.tensor->type) : 0;
    return (uint32_t)dpt_cuda_alignment(x.tensor, apart_bytes);
}

/* A sum that is split in place has its parts rounded to the type of C. */
static dpt_status restrict_algorithms(const dpt_gemm *g, cublasLtMatmulPreference_t wishes)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(g->b, g->batch)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(g->a, g->batch)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(g->c, g->batch)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(g->c, g->batch)},
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE |
             (g->c.tensor->type == DPT_FLOAT ? CUBLASLT_REDUCTION_SCHEME_INPLACE : 0)},
    };
    for (size_t i = 0; i < DPT_COUNT(limits); i++)
        DPT_TRY(SET(cublasLtMatmulPreference, wishes, limits[i].name, uint32_t, limits[i].value));
    return SET(cublasLtMatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
               DPT_CUBLAS_WORKSPACE_BYTES);
}

/* The bias may have no address yet, and the search reads only the alignment of the one that it is given. */
static dpt_status search(const dpt_replica *replica, product *p, cublasLtMatmulPreference_t wishes)
{
    const dpt_tensor *bias = p->gemm.bias;
    int found = 0;
    DPT_TRY(restrict_algorithms(&p->gemm, wishes));
    DPT_TRY(SET(cublasLtMatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
                bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT));
    DPT_TRY(SET(cublasLtMatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *,
                bias ? (char *)replica->workspace + dpt_cuda_alignment(bias, 0) : NULL));
    DPT_TRY(DPT_CUBLAS(cublasLtMatmulAlgoGetHeuristic, replica->cublas, p->operation, p->b, p->a, p->c, p->c, wishes, 1,
                       &p->best, &found));
    return found ? DPT_OK : dpt_error("cuBLASLt has no algorithm for this product");
}

static dpt_status choose(const dpt_node *node, product *p)
{
    cublasLtMatmulPreference_t wishes;
    DPT_TRY(DPT_CUBLAS(cublasLtMatmulPreferenceCreate, &wishes));
    dpt_status status = search(dpt_replica_of(node->device), p, wishes);
    cublasLtMatmulPreferenceDestroy(wishes);
    return status;
}

/* Without an epilogue for the bias, the product is added to copies of it. */
static dpt_status choose_with_bias(dpt_node *node, product *p)
{
    dpt_gemm *g = &p->gemm;
    dpt_status status = choose(node, p);
    if (!status || !g->bias || g->adds || g->batch > 1)
        return status;
    dpt_status_free(status);
    dpt_add_row_copy(node, g->c.tensor, g->c.row, g->bias, 0, g->m, g->n);
    g->bias = NULL;
    g->adds = true;
    return choose(node, p);
}

static dpt_status run_product(void *state, dpt_device *device)
{
    const product *p = state;
    const dpt_gemm *g = &p->gemm;
    const dpt_replica *replica = dpt_replica_of(device);
    const float one = 1, kept = g->adds;
    void *c = dpt_data(g->c.tensor);
    DPT_TRY(SET(cublasLtMatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *, dpt_data(g->bias)));
    return DPT_CUBLAS(cublasLtMatmul, replica->cublas, p->operation, &one, dpt_data(g->b.tensor), p->b,
                      dpt_data(g->a.tensor), p->a, &kept, c, p->c, c, p->c, &p->best.algo, replica->workspace,
                      DPT_CUBLAS_WORKSPACE_BYTES, replica->compute.stream);
}

/* cuBLASLt's own is max(x, 0), with no promise to keep a NaN. */
static void add_relu(dpt_node *node, const dpt_gemm *g)
{
    int64_t rows_a_run = g->c.row == g->n ? g->m : 1;
    for (int64_t row = 0; row < g->batch * g->m; row += rows_a_run)
        dpt_add_relu(node,
                     dpt_part(node, g->c.tensor, row / g->m * g->c.batch + row % g->m * g->c.row, rows_a_run * g->n));
}

void dpt_cuda_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    product *p = DPT_NEW(node->arena, product, 1);
    p->gemm = *gemm;
    if (gemm->bias)
        p->gemm.bias = dpt_input_as(node, gemm->bias, gemm->c.tensor->type, 1);
    if (dpt_node_check(node, describe(p, node->device->shard->options.tf32)))
        dpt_node_check(node, choose_with_bias(node, p));
    dpt_add_task(node, (dpt_task){run_product, destroy_product, p});
    if (gemm->relu)
        add_relu(node, gemm);
}
