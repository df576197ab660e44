/* Matrix products by oneDNN, in floats. */
#include "runtime/cpu/gemm.h"
#include "runtime/kernels/elements.h"

#include <dnnl.h>
#include <stdlib.h>

static float *rounded(dpt_matrices x, int64_t index, int64_t rows, int64_t columns, dpt_type precision)
{
    float *copy = dpt_alloc((size_t)(rows * columns), sizeof *copy);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            float value =
                (float)dpt_load(dpt_data(x.tensor), x.tensor->type, index * x.batch + i * x.row + j * x.column);
            copy[i * columns + j] = precision == DPT_FLOAT ? value : dpt_widen(precision, dpt_narrow(precision, value));
        }
    }
    return copy;
}

static bool multiply(const dpt_gemm *g, int64_t index)
{
    float *a = rounded(g->a, index, g->m, g->k, g->precision), *b = rounded(g->b, index, g->k, g->n, g->precision);
    float *c = rounded(g->c, index, g->m, g->n, DPT_FLOAT), *bias = dpt_data(g->bias);
    bool done = dnnl_sgemm('N', 'N', g->m, g->n, g->k, 1, a, g->k, b, g->n, g->adds, c, g->n) == dnnl_success;
    for (int64_t i = 0; i < g->m; i++) {
        for (int64_t j = 0; j < g->n; j++) {
            float value = c[i * g->n + j] + (bias ? bias[j] : 0);
            dpt_store(dpt_data(g->c.tensor), g->c.tensor->type, index * g->c.batch + i * g->c.row + j,
                      g->relu && value < 0 ? 0 : value);
        }
    }
    free(a);
    free(b);
    free(c);
    return done;
}

static dpt_status run_gemm(void *state, dpt_device *device)
{
    const dpt_gemm *g = state;
    for (int64_t index = 0; index < g->batch; index++)
        if (!multiply(g, index))
            return dpt_error("oneDNN could not multiply two matrices");
    return DPT_OK;
}

void dpt_dnnl_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    dpt_add_task(node, (dpt_task){run_gemm, .state = dpt_arena_copy(node->arena, gemm, sizeof *gemm)});
}
