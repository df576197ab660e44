/* FC and MatMul, which the back end multiplies. */
#include "runtime/kernels/products.h"

dpt_status dpt_precision_of(const Dpt__Op *op, dpt_type *out_precision)
{
    const char *name = dpt_signature_takes(dpt_plan_signature(op), "compute") ? dpt_plan_text(op, "compute") : "float";
    *out_precision = dpt_equal(name, "bf16") ? DPT_BF16 : dpt_equal(name, "float16") ? DPT_FLOAT16 : DPT_FLOAT;
    if (dpt_equal(name, dpt_type_name(*out_precision)))
        return DPT_OK;
    return dpt_error("there is no kernel that computes in '%s'; upgrade dpt", name);
}

dpt_type dpt_product_type(dpt_node *node)
{
    dpt_type precision;
    dpt_node_check(node, dpt_precision_of(node->op, &precision));
    return precision;
}

dpt_tensor *dpt_factor(dpt_node *node, const char *name)
{
    dpt_tensor *x = dpt_input(node, name, 1);
    return dpt_compute_of(node)->converts_operands ? x : dpt_input_as(node, x, dpt_product_type(node), 1);
}

void dpt_add_gemm(dpt_node *node, dpt_gemm gemm)
{
    gemm.precision = dpt_product_type(node);
    gemm.batch += !gemm.batch;
    if (!node->status)
        dpt_compute_of(node)->add_gemm(node, &gemm);
}

dpt_fc dpt_fc_of(dpt_node *node)
{
    dpt_shape x = dpt_input_shape(node, "x"), w = dpt_input_shape(node, "w");
    int64_t k = dpt_shape_span(&x, (int)dpt_plan_int(node->op, "axis"), x.rank);
    return (dpt_fc){dpt_shape_count(&x) / k, dpt_shape_count(&w) / k, k, dpt_plan_int(node->op, "transpose")};
}

/* As [k, n]. */
static dpt_matrices weights_of(dpt_fc fc, dpt_tensor *w)
{
    return fc.transpose ? dpt_rows_of(w, fc.n) : dpt_turned(dpt_rows_of(w, fc.k));
}

dpt_gemm dpt_fc_y(dpt_fc fc, dpt_matrices y, dpt_tensor *x, dpt_tensor *w, dpt_tensor *bias)
{
    return (dpt_gemm){y, dpt_rows_of(x, fc.k), weights_of(fc, w), fc.m, fc.n, fc.k, .bias = bias};
}

dpt_gemm dpt_fc_dx(dpt_fc fc, dpt_tensor *dx, dpt_matrices dy, dpt_tensor *w)
{
    return (dpt_gemm){dpt_rows_of(dx, fc.k), dy, dpt_turned(weights_of(fc, w)), fc.m, fc.k, fc.n};
}

dpt_gemm dpt_fc_dw(dpt_fc fc, dpt_tensor *dw, dpt_matrices dy, dpt_tensor *x)
{
    dpt_matrices xs = dpt_rows_of(x, fc.k);
    return fc.transpose ? (dpt_gemm){dpt_rows_of(dw, fc.n), dpt_turned(xs), dy, fc.k, fc.n, fc.m}
                        : (dpt_gemm){dpt_rows_of(dw, fc.k), dpt_turned(dy), xs, fc.n, fc.k, fc.m};
}

static void fc(dpt_node *node)
{
    dpt_fc fc = dpt_fc_of(node);
    dpt_tensor *x = dpt_factor(node, "x"), *w = dpt_factor(node, "w"), *bias = dpt_optional_input(node, "bias", 1);
    dpt_gemm gemm = dpt_fc_y(fc, dpt_rows_of(dpt_output(node, "y", 1), fc.n), x, w, bias);
    gemm.relu = dpt_plan_int(node->op, "relu");
    dpt_add_gemm(node, gemm);
}

static void fc_gradient(dpt_node *node)
{
    dpt_fc fc = dpt_fc_of(node);
    dpt_matrices dy = dpt_rows_of(dpt_factor(node, "dy"), fc.n);
    if (dpt_has_output(node, "dbias"))
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, "dbias", 1)),
                       dpt_view(node, dpt_input(node, "dy", 1), DPT_SHAPE(fc.m, fc.n), 1), NULL, 1);
    if (dpt_has_output(node, "dw")) {
        dpt_tensor *x = dpt_factor(node, "x");
        dpt_add_gemm(node, dpt_fc_dw(fc, dpt_output(node, "dw", 1), dy, x));
    }
    if (dpt_has_output(node, "dx")) {
        dpt_tensor *w = dpt_factor(node, "w");
        dpt_add_gemm(node, dpt_fc_dx(fc, dpt_output(node, "dx", 1), dy, w));
    }
}

/* The matrices in the last two axes of X. */
static dpt_matrices stack_of(dpt_tensor *x, bool is_turned)
{
    int rows = x->shape.rank - 2;
    dpt_matrices stack = {x, x->shape.dims[rows + 1], 1, dpt_shape_span(&x->shape, rows, rows + 2)};
    return is_turned ? dpt_turned(stack) : stack;
}

static void mat_mul(dpt_node *node)
{
    dpt_tensor *a = dpt_factor(node, "a"), *b = dpt_factor(node, "b"), *y = dpt_output(node, "y", 1);
    if (node->status)
        return;
    int rows = y->shape.rank - 2;
    int64_t m = y->shape.dims[rows], batch = dpt_shape_span(&y->shape, 0, rows);
    dpt_add_gemm(node, (dpt_gemm){stack_of(y, false), stack_of(a, dpt_plan_int(node->op, "transpose_a")),
                                  stack_of(b, dpt_plan_int(node->op, "transpose_b")), m, y->shape.dims[rows + 1],
                                  dpt_count(a) / batch / m, batch});
}

const dpt_kernel dpt_product_kernels[] = {
    {DPT_OP_FC, fc, 0, DPT_TAKES_NARROW},
    {DPT_OP_FC_GRADIENT, fc_gradient, 0, DPT_TAKES_NARROW},
    {DPT_OP_MAT_MUL, mat_mul, 0, DPT_TAKES_NARROW},
    {0},
};
