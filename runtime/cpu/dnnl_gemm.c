/* Readies a product for oneDNN, which has it on a CPU with AMX or without dpt's vector code. */
#include "runtime/cpu/gemm.h"
#include "runtime/kernels/kernels.h"

/* One copy of an input, such as a weight, serves all the products of a step. */
static dpt_tensor *narrowed(dpt_node *node, dpt_tensor *x)
{
    for (size_t i = 0; i < node->op->n_inputs; i++)
        if (node->asked[i] == x)
            return dpt_input_as(node, x, DPT_BF16, x->block);
    return dpt_in_type(node, x, DPT_BF16);
}

static void copy_matrices(dpt_node *node, const dpt_gemm *g, dpt_matrices to, dpt_matrices from)
{
    for (int64_t i = 0; i < g->batch; i++)
        dpt_add_row_copy(node, dpt_part(node, to.tensor, i * to.batch, (g->m - 1) * to.row + g->n), to.row,
                         dpt_part(node, from.tensor, i * from.batch, (g->m - 1) * from.row + g->n), from.row, g->m,
                         g->n);
}

void dpt_dnnl_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    dpt_gemm g = *gemm;
    bool is_native = dpt_cpu_of(node->device)->bf16 == DPT_BF16_NATIVE;
    if (g.precision == DPT_BF16) {
        g.a.tensor = is_native ? narrowed(node, g.a.tensor) : dpt_cpu_rounded(node, g.a.tensor);
        g.b.tensor = is_native ? narrowed(node, g.b.tensor) : dpt_cpu_rounded(node, g.b.tensor);
    }
    if (!g.relu && (is_native || g.c.tensor->type == DPT_FLOAT)) {
        dpt_dnnl_add_product(node, &g);
        return;
    }
    g.c = (dpt_matrices){dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(g.batch, g.m, g.n), 1), g.n, 1, g.m * g.n};
    if (g.adds)
        copy_matrices(node, &g, g.c, gemm->c);
    dpt_dnnl_add_product(node, &g);
    if (g.relu) /* oneDNN's own would turn a NaN into 0 */
        dpt_add_relu(node, g.c.tensor);
    copy_matrices(node, &g, gemm->c, g.c);
}
