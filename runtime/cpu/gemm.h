/* The CPU's matrix products. */
#ifndef DPT_RUNTIME_CPU_GEMM_H
#define DPT_RUNTIME_CPU_GEMM_H

#include "runtime/cpu/cpu.h"

DPT_MUST_USE dpt_status dpt_rooms_create(dpt_shard *shard);
void dpt_rooms_destroy(struct dpt_rooms *rooms); /* accepts NULL */

void dpt_cpu_add_gemm(dpt_node *node, const dpt_gemm *gemm);
/* The same by oneDNN, and the part of it that oneDNN does itself: no relu, and A and B of one type that it has here. */
void dpt_dnnl_add_gemm(dpt_node *node, const dpt_gemm *gemm);
void dpt_dnnl_add_product(dpt_node *node, const dpt_gemm *gemm);

void dpt_cpu_attention(dpt_node *node);

/* A [m, k], or the transpose of B, [n, k]. If it `is_turned`, then k is the rows of `all`. */
typedef struct dpt_side {
    dpt_region all;
    bool is_turned;
} dpt_side;

/* One matrix of a dpt_gemm, in memory. */
typedef struct dpt_multiplication {
    dpt_ending c;
    dpt_side a, b;
    dpt_type precision;
    bool adds;
    const dpt_region *after; /* NULL, or DPT_REGIONS_AHEAD that the caller will want next */
} dpt_multiplication;

/* Works on the calling thread of DEVICE alone, with the CPU's vector code. */
void dpt_cpu_multiply(const dpt_device *device, const dpt_multiplication *product);

/* ROWS and COLUMNS of X, from TOP and LEFT on. */
static inline dpt_region dpt_region_part(dpt_region x, int64_t top, int64_t left, int64_t rows, int64_t columns)
{
    char *first = (char *)x.first + (top * x.row + left) * (x.is_narrow ? 2 : 4);
    return (dpt_region){first, rows, columns, x.row, x.is_narrow};
}

/* A region that starts at the element FIRST of X, and is empty so far. */
static inline dpt_region dpt_region_in(const dpt_tensor *x, int64_t first, int64_t row)
{
    return dpt_region_part((dpt_region){dpt_data(x), .row = row, .is_narrow = x->type != DPT_FLOAT}, 0, first, 0, 0);
}

#endif
