/* The CPU's matrix products. */
#ifndef DPT_RUNTIME_CPU_GEMM_H
#define DPT_RUNTIME_CPU_GEMM_H

#include "runtime/cpu/cpu.h"

DPT_MUST_USE dpt_status dpt_rooms_create(dpt_shard *shard);
void dpt_rooms_destroy(struct dpt_rooms *rooms); /* accepts NULL */

void dpt_cpu_add_gemm(dpt_node *node, const dpt_gemm *gemm);
void dpt_dnnl_add_gemm(dpt_node *node, const dpt_gemm *gemm);

/* ROWS and COLUMNS of X, from TOP and LEFT on. */
static inline dpt_region dpt_region_part(dpt_region x, int64_t top, int64_t left, int64_t rows, int64_t columns)
{
    char *first = (char *)x.first + (top * x.row + left) * (x.is_narrow ? 2 : 4);
    return (dpt_region){first, rows, columns, x.row, x.is_narrow};
}

#endif
