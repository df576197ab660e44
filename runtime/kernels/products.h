/* What the kernels that multiply matrices share. */
#ifndef DPT_RUNTIME_KERNELS_PRODUCTS_H
#define DPT_RUNTIME_KERNELS_PRODUCTS_H

#include "runtime/kernels/kernels.h"

/* The input NAME, as the back end wants an operand of the op's products. */
dpt_tensor *dpt_factor(dpt_node *node, const char *name);
/* In the op's precision. A `batch` of 0 stands for 1. */
void dpt_add_gemm(dpt_node *node, dpt_gemm gemm);

/* TENSOR as one row-major matrix, whose rows are WIDTH apart. */
static inline dpt_matrices dpt_rows_of(dpt_tensor *tensor, int64_t width)
{
    return (dpt_matrices){tensor, width, 1};
}

static inline dpt_matrices dpt_turned(dpt_matrices x)
{
    return (dpt_matrices){x.tensor, x.column, x.row, x.batch};
}

/* X is [m, k] and Y is [m, n]. W is [n, k], or with `transpose` [k, n]. */
typedef struct dpt_fc {
    int64_t m, n, k;
    bool transpose;
} dpt_fc;

/* Of an op that has FC's x, w, axis and transpose. Then its three products. */
dpt_fc dpt_fc_of(dpt_node *node);
dpt_gemm dpt_fc_y(dpt_fc fc, dpt_matrices y, dpt_tensor *x, dpt_tensor *w, dpt_tensor *bias);
dpt_gemm dpt_fc_dx(dpt_fc fc, dpt_tensor *dx, dpt_matrices dy, dpt_tensor *w);
dpt_gemm dpt_fc_dw(dpt_fc fc, dpt_tensor *dw, dpt_matrices dy, dpt_tensor *x);

/* One operand of Attention or its gradient, as a matrix [tokens, depth] for each sample and head. A stride of the bias,
 * whose matrices are [queries, keys], is 0 along an axis that it is stretched along. */
typedef struct dpt_heads {
    dpt_tensor *tensor; /* from its first element on; NULL if it is absent */
    int64_t sample, head, row, column;
} dpt_heads;

/* For a back end that has its own way to run either. The gradient has `dy`, and the forward op has not. */
typedef struct dpt_attention {
    int64_t samples, heads, queries, keys, depth, value_depth;
    float scale;
    bool zeroes_empty_rows;
    dpt_type precision;
    dpt_heads q, k, v, bias, y, dy, dq, dk, dv;
    dpt_tensor *result; /* the forward op's y, which may be given a companion */
} dpt_attention;

dpt_attention dpt_attention_of(dpt_node *node);
/* The shared way: products, with a part of the scores at a time. */
void dpt_add_attention(dpt_node *node, const dpt_attention *t);

#endif
