/* Convolutions, which the back end multiplies. */
#include "runtime/kernels/kernels.h"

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
                   .groups = dpt_plan_int(node->op, "group"),
                   .precision = dpt_product_type(node)}};
    dpt_compute_of(node)->conv_layouts(node, &op.conv, transposed ? &op.out_block : &op.in_block,
                                       transposed ? &op.in_block : &op.out_block);
    return op;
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
    dpt_tensor *x = dpt_input(node, "x", op.in_block), *w = dpt_input(node, "w", 1);
    dpt_tensor *bias = dpt_optional_input(node, "bias", 1), *y = dpt_output(node, "y", op.out_block);
    op.conv.bias = node->variant ? NULL : bias;
    op.conv.relu = !node->variant && dpt_plan_int(node->op, "relu");
    add_conv(node, op.conv, DPT_CONV_Y, x, w, y);
    if (node->variant && bias)
        dpt_add_binary(node, DPT_FUNCTION_add, y, (dpt_operand){y}, dpt_by_channel(node, bias));
}

static void conv_gradient(dpt_node *node)
{
    conv_op op = conv_of(node, dpt_input_shape(node, "dy"));
    dpt_tensor *dy = dpt_input(node, "dy", op.out_block), *db = dpt_optional_output(node, "dbias", 1);
    if (dpt_has_output(node, "dw")) {
        dpt_conv weights = op.conv;
        weights.bias = node->variant ? NULL : db;
        db = weights.bias ? NULL : db;
        dpt_tensor *x = dpt_input(node, "x", op.in_block);
        add_conv(node, weights, DPT_CONV_W_AND_BIAS, x, dpt_output(node, "dw", 1), dy);
    }
    if (db)
        dpt_add_sum_to(node, dpt_by_channel(node, db), dy, NULL, 1);
    if (dpt_has_output(node, "dx")) {
        dpt_tensor *w = dpt_input(node, "w", 1);
        add_conv(node, op.conv, DPT_CONV_X, dpt_output(node, "dx", op.in_block), w, dy);
    }
}

const dpt_kernel dpt_convolution_kernels[] = {
    {DPT_OP_CONV, conv, false, DPT_TAKES_NARROW},
    {DPT_OP_CONV_GRADIENT, conv_gradient, false, DPT_TAKES_NARROW},
    {DPT_OP_CONV_TRANSPOSE, conv, true, DPT_TAKES_NARROW},
    {DPT_OP_CONV_TRANSPOSE_GRADIENT, conv_gradient, true, DPT_TAKES_NARROW},
    {0},
};
