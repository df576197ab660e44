/* FC, MatMul and convolutions, which the back end multiplies. */
#include "runtime/kernels/formulas.h"

/* y is [rows, columns], in place. A NaN stays one, so that it reaches the loss. */
DPT_MAP(add_bias, float *y, const float *bias)
{
    y += row * a->columns;
    DPT_EACH (i) {
        float sum = bias ? y[i] + bias[i] : y[i];
        y[i] = a->relu && sum < 0 ? 0 : sum;
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

dpt_status dpt_precision_of(const Dpt__Op *op, dpt_precision *out_precision)
{
    const char *name = dpt_signature_takes(dpt_plan_signature(op), "compute") ? dpt_plan_text(op, "compute") : NULL;
    *out_precision = DPT_IN_FLOAT;
    if (!name || dpt_equal(name, "float"))
        return DPT_OK;
    *out_precision = dpt_equal(name, "bf16") ? DPT_IN_BF16 : DPT_IN_FLOAT16;
    if (dpt_has_word("bf16 float16", name))
        return DPT_OK;
    return dpt_error("there is no kernel that computes in '%s'; upgrade dpt", name);
}

static void add_gemm(dpt_node *node, dpt_gemm gemm)
{
    if (dpt_node_check(node, dpt_precision_of(node->op, &gemm.precision)))
        dpt_compute_of(node)->add_gemm(node, &gemm);
}

/* X is [m, k] and Y is [m, n]. W is [n, k], or with `transpose` [k, n]. */
static dpt_gemm fc_sizes(dpt_node *node)
{
    dpt_shape x = dpt_input_shape(node, "x"), w = dpt_input_shape(node, "w");
    int64_t k = dpt_shape_span(&x, (int)dpt_plan_int(node->op, "axis"), x.rank);
    return (dpt_gemm){.m = dpt_shape_count(&x) / k,
                      .n = dpt_shape_count(&w) / k,
                      .k = k,
                      .transpose_b = !dpt_plan_int(node->op, "transpose")};
}

static void fc(dpt_node *node)
{
    dpt_gemm gemm = fc_sizes(node);
    gemm.a = dpt_input(node, "x", 1);
    gemm.b = dpt_input(node, "w", 1);
    gemm.c = dpt_output(node, "y", 1);
    add_gemm(node, gemm);
    dpt_args args = {gemm.m, .columns = gemm.n, .relu = dpt_plan_int(node->op, "relu")};
    if (dpt_has_input(node, "bias") || args.relu)
        DPT_LAUNCH(node, add_bias, args, gemm.c, dpt_optional_input(node, "bias", 1));
}

void dpt_add_relu(dpt_node *node, dpt_tensor *image, const dpt_shape *shape)
{
    dpt_args args = {dpt_shape_span(shape, 0, 2), .columns = dpt_shape_span(shape, 2, shape->rank), .relu = true};
    DPT_LAUNCH(node, add_bias, args, image, NULL);
}

static void fc_gradient(dpt_node *node)
{
    dpt_gemm s = fc_sizes(node);
    dpt_tensor *dy = dpt_view(node, dpt_input(node, "dy", 1), DPT_SHAPE(s.m, s.n), 1);
    if (dpt_has_output(node, "dw")) {
        dpt_tensor *x = dpt_input(node, "x", 1), *dw = dpt_output(node, "dw", 1);
        add_gemm(node, s.transpose_b ? (dpt_gemm){dw, dy, x, s.n, s.k, s.m, .transpose_a = true}
                                     : (dpt_gemm){dw, x, dy, s.k, s.n, s.m, .transpose_a = true});
    }
    if (dpt_has_output(node, "dbias"))
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, "dbias", 1)), dy, NULL, 1);
    if (dpt_has_output(node, "dx")) {
        dpt_tensor *w = dpt_input(node, "w", 1), *dx = dpt_output(node, "dx", 1);
        add_gemm(node, (dpt_gemm){dx, dy, w, s.m, s.k, s.n, .transpose_b = !s.transpose_b});
    }
}

static void mat_mul(dpt_node *node)
{
    dpt_tensor *a = dpt_input(node, "a", 1), *b = dpt_input(node, "b", 1), *y = dpt_output(node, "y", 1);
    if (node->status)
        return;
    int rows = y->shape.rank - 2;
    dpt_gemm gemm = {y,
                     a,
                     b,
                     y->shape.dims[rows],
                     y->shape.dims[rows + 1],
                     .transpose_a = dpt_plan_int(node->op, "transpose_a"),
                     .transpose_b = dpt_plan_int(node->op, "transpose_b"),
                     .batch = dpt_shape_span(&y->shape, 0, rows)};
    gemm.k = dpt_count(a) / gemm.batch / gemm.m;
    add_gemm(node, gemm);
}

dpt_window dpt_window_of(const dpt_node *node)
{
    dpt_window window;
    dpt_plan_ints(node->op, "kernels", DPT_COUNT(window.kernel), window.kernel);
    dpt_plan_ints(node->op, "strides", DPT_COUNT(window.stride), window.stride);
    dpt_plan_ints(node->op, "dilations", DPT_COUNT(window.dilation), window.dilation);
    dpt_plan_ints(node->op, "pads", DPT_COUNT(window.pad), window.pad);
    return window;
}

/* A transposed convolution, which the variant marks, is the data gradient of one that runs the other way. */
typedef struct {
    dpt_conv conv;
    int64_t in_block, out_block; /* of the op's own input and output */
} conv_op;

static conv_op conv_of(dpt_node *node, dpt_shape out)
{
    bool transposed = node->variant;
    dpt_shape in = dpt_input_shape(node, "x");
    conv_op op = {{.x_shape = transposed ? out : in,
                   .w_shape = dpt_input_shape(node, "w"),
                   .y_shape = transposed ? in : out,
                   .window = dpt_window_of(node),
                   .groups = dpt_plan_int(node->op, "group")}};
    dpt_node_check(node, dpt_precision_of(node->op, &op.conv.precision));
    dpt_compute_of(node)->conv_layouts(node, &op.conv, transposed ? &op.out_block : &op.in_block,
                                       transposed ? &op.in_block : &op.out_block);
    return op;
}

static dpt_tensor *image_input(dpt_node *node, const conv_op *op, const char *name, int64_t block)
{
    return (op->conv.precision == DPT_IN_BF16 ? dpt_narrow_input : dpt_input)(node, name, block);
}

static void add_conv(dpt_node *node, dpt_conv conv, int pass, dpt_tensor *in, dpt_tensor *w, dpt_tensor *out)
{
    bool transposed = node->variant;
    conv.pass = !transposed || pass == DPT_CONV_W_AND_BIAS ? pass : pass == DPT_CONV_Y ? DPT_CONV_X : DPT_CONV_Y;
    conv.x = transposed ? out : in;
    conv.y = transposed ? in : out;
    conv.w = w;
    if (!node->status)
        dpt_compute_of(node)->add_conv(node, &conv);
}

static void conv(dpt_node *node)
{
    conv_op op = conv_of(node, dpt_output_shape(node, "y"));
    dpt_tensor *x = image_input(node, &op, "x", op.in_block), *w = dpt_input(node, "w", 1);
    dpt_tensor *bias = dpt_optional_input(node, "bias", 1), *y = dpt_output(node, "y", op.out_block);
    op.conv.bias = node->variant ? NULL : bias;
    op.conv.relu = !node->variant && dpt_plan_int(node->op, "relu");
    add_conv(node, op.conv, DPT_CONV_Y, x, w, y);
    if (node->variant && bias)
        dpt_add_binary(node, DPT_ADD, y, (dpt_operand){y}, dpt_by_channel(node, bias));
}

static void conv_gradient(dpt_node *node)
{
    conv_op op = conv_of(node, dpt_input_shape(node, "dy"));
    dpt_tensor *dy = image_input(node, &op, "dy", op.out_block), *db = dpt_optional_output(node, "dbias", 1);
    if (dpt_has_output(node, "dw")) {
        dpt_conv weights = op.conv;
        weights.bias = node->variant ? NULL : db;
        db = weights.bias ? NULL : db;
        dpt_tensor *x = image_input(node, &op, "x", op.in_block);
        add_conv(node, weights, DPT_CONV_W_AND_BIAS, x, dpt_output(node, "dw", 1), dy);
    }
    if (db)
        dpt_add_sum_to(node, dpt_by_channel(node, db), dpt_input(node, "dy", op.out_block), NULL, 1);
    if (dpt_has_output(node, "dx")) {
        dpt_tensor *w = dpt_input(node, "w", 1);
        add_conv(node, op.conv, DPT_CONV_X, dpt_output(node, "dx", op.in_block), w, dy);
    }
}

const dpt_kernel dpt_layer_kernels[] = {
    {DPT_OP_FC, fc},
    {DPT_OP_FC_GRADIENT, fc_gradient},
    {DPT_OP_MAT_MUL, mat_mul},
    {DPT_OP_CONV, conv, false},
    {DPT_OP_CONV_GRADIENT, conv_gradient, false},
    {DPT_OP_CONV_TRANSPOSE, conv, true},
    {DPT_OP_CONV_TRANSPOSE_GRADIENT, conv_gradient, true},
    {0},
};
#endif
