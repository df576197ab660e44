/* FC, convolutions, pooling and LRN. */
#include "runtime/kernels/kernels.h"

static const dpt_backend *backend_of(const dpt_node *node)
{
    return node->device->shard->backend;
}

dpt_status dpt_precision_of(const Dpt__Op *op, dpt_precision *out_precision)
{
    const char *name = dpt_plan_text(op, "compute", "float");
    *out_precision = dpt_equal(name, "bf16") ? DPT_IN_BF16 : dpt_equal(name, "float16") ? DPT_IN_FLOAT16 : DPT_IN_FLOAT;
    if (*out_precision == DPT_IN_FLOAT && !dpt_equal(name, "float"))
        return dpt_error("there is no kernel that computes in '%s'; upgrade dpt", name);
    return DPT_OK;
}

static void add_gemm(dpt_node *node, dpt_gemm gemm)
{
    if (dpt_node_check(node, dpt_precision_of(node->op, &gemm.precision)))
        backend_of(node)->compute.add_gemm(node, &gemm);
}

/* X is [m, k] and Y is [m, n]. W is [n, k], or with `transpose` [k, n]. */
static dpt_gemm fc_sizes(dpt_node *node)
{
    dpt_shape x = dpt_input_shape(node, 0), w = dpt_input_shape(node, 1);
    int64_t k = dpt_shape_span(&x, (int)dpt_plan_int(node->op, "axis", 1), x.rank);
    return (dpt_gemm){.m = dpt_shape_count(&x) / k,
                      .n = dpt_shape_count(&w) / k,
                      .k = k,
                      .transpose_b = !dpt_plan_int(node->op, "transpose", 0)};
}

static void fc(dpt_node *node)
{
    dpt_gemm gemm = fc_sizes(node);
    gemm.a = dpt_input(node, 0, 1);
    gemm.b = dpt_input(node, 1, 1);
    gemm.c = dpt_output(node, 0, 1, NULL);
    add_gemm(node, gemm);
    dpt_args args = {gemm.m, .columns = gemm.n, .relu = dpt_plan_int(node->op, "relu", 0)};
    if (dpt_has_input(node, 2) || args.relu)
        DPT_LAUNCH(node, add_bias, args, gemm.c, dpt_optional_input(node, 2, 1));
}

static void fc_gradient(dpt_node *node)
{
    dpt_gemm s = fc_sizes(node);
    dpt_tensor *dy = dpt_view(node, dpt_input(node, 2, 1), DPT_SHAPE(s.m, s.n), 1);
    if (dpt_has_output(node, 0)) {
        dpt_tensor *x = dpt_input(node, 0, 1), *dw = dpt_output(node, 0, 1, NULL);
        add_gemm(node, s.transpose_b ? (dpt_gemm){dw, dy, x, s.n, s.k, s.m, .transpose_a = true}
                                     : (dpt_gemm){dw, x, dy, s.k, s.n, s.m, .transpose_a = true});
    }
    if (dpt_has_output(node, 1))
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, 1, 1, NULL)), dy, NULL, 1);
    if (dpt_has_output(node, 2)) {
        dpt_tensor *w = dpt_input(node, 1, 1), *dx = dpt_output(node, 2, 1, NULL);
        add_gemm(node, (dpt_gemm){dx, dy, w, s.m, s.k, s.n, .transpose_b = !s.transpose_b});
    }
}

static void read_list(const dpt_node *node, const char *name, int64_t *values, size_t count)
{
    const Dpt__Attr *list = dpt_plan_attr(node->op, name);
    if (list && list->n_ints == count)
        memcpy(values, list->ints, count * sizeof *values);
}

static dpt_window window_of(const dpt_node *node)
{
    dpt_window window = {{1, 1}, {1, 1}, {1, 1}};
    read_list(node, "kernels", window.kernel, 2);
    read_list(node, "strides", window.stride, 2);
    read_list(node, "dilations", window.dilation, 2);
    read_list(node, "pads", window.pad, 4);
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
    dpt_shape in = dpt_input_shape(node, 0);
    conv_op op = {{.x_shape = transposed ? out : in,
                   .w_shape = dpt_input_shape(node, 1),
                   .y_shape = transposed ? in : out,
                   .window = window_of(node),
                   .groups = dpt_plan_int(node->op, "group", 1)}};
    dpt_node_check(node, dpt_precision_of(node->op, &op.conv.precision));
    backend_of(node)->compute.conv_layouts(node, &op.conv, transposed ? &op.out_block : &op.in_block,
                                           transposed ? &op.in_block : &op.out_block);
    return op;
}

static dpt_tensor *image_input(dpt_node *node, const conv_op *op, size_t index, int64_t block)
{
    return (op->conv.precision == DPT_IN_BF16 ? dpt_narrow_input : dpt_input)(node, index, block);
}

static void add_conv(dpt_node *node, dpt_conv conv, int pass, dpt_tensor *in, dpt_tensor *w, dpt_tensor *out)
{
    bool transposed = node->variant;
    conv.pass = !transposed || pass == DPT_CONV_W_AND_BIAS ? pass : pass == DPT_CONV_Y ? DPT_CONV_X : DPT_CONV_Y;
    conv.x = transposed ? out : in;
    conv.y = transposed ? in : out;
    conv.w = w;
    if (!node->status)
        backend_of(node)->compute.add_conv(node, &conv);
}

static void conv(dpt_node *node)
{
    conv_op op = conv_of(node, dpt_output_shape(node, 0));
    dpt_tensor *x = image_input(node, &op, 0, op.in_block), *w = dpt_input(node, 1, 1);
    dpt_tensor *bias = dpt_optional_input(node, 2, 1), *y = dpt_output(node, 0, op.out_block, NULL);
    op.conv.bias = node->variant ? NULL : bias;
    op.conv.relu = dpt_plan_int(node->op, "relu", 0);
    add_conv(node, op.conv, DPT_CONV_Y, x, w, y);
    if (node->variant && bias)
        dpt_add_binary(node, DPT_ADD, y, (dpt_operand){y}, dpt_by_channel(node, bias));
}

static void conv_gradient(dpt_node *node)
{
    conv_op op = conv_of(node, dpt_input_shape(node, 2));
    dpt_tensor *dy = image_input(node, &op, 2, op.out_block), *db = dpt_optional_output(node, 1, 1, NULL);
    if (dpt_has_output(node, 0)) {
        dpt_conv weights = op.conv;
        weights.bias = node->variant ? NULL : db;
        db = weights.bias ? NULL : db;
        dpt_tensor *x = image_input(node, &op, 0, op.in_block);
        add_conv(node, weights, DPT_CONV_W_AND_BIAS, x, dpt_output(node, 0, 1, NULL), dy);
    }
    if (db)
        dpt_add_sum_to(node, dpt_by_channel(node, db), dpt_input(node, 2, op.out_block), NULL, 1);
    if (dpt_has_output(node, 2)) {
        dpt_tensor *w = dpt_input(node, 1, 1);
        add_conv(node, op.conv, DPT_CONV_X, dpt_output(node, 2, op.in_block, NULL), w, dy);
    }
}

/* The grid runs over X for a gradient, and otherwise over Y. */
static dpt_args pool_args(dpt_node *node, const dpt_shape *x, const dpt_shape *y, int64_t block, bool over_x)
{
    const dpt_shape *grid = over_x ? x : y;
    dpt_args args = {.columns = block};
    args.pool.window = window_of(node);
    memcpy(args.pool.in, x->dims + 2, sizeof args.pool.in);
    memcpy(args.pool.out, y->dims + 2, sizeof args.pool.out);
    args.pool.run = backend_of(node)->compute.likes_long_rows ? grid->dims[3] : 1;
    args.pool.divisor = dpt_plan_int(node->op, "caffe", 0)               ? DPT_COUNT_PADDED
                        : dpt_plan_int(node->op, "count_include_pad", 0) ? DPT_COUNT_WINDOW
                                                                         : DPT_COUNT_INSIDE;
    args.rows = dpt_shape_count(grid) / block / args.pool.run;
    if (x->dims[2] * x->dims[3] > INT32_MAX / 2)
        dpt_node_check(node, dpt_error("an image may have at most 2^30 pixels"));
    return args;
}

/* Gives the winners, which the gradient needs. */
static dpt_tensor *add_max_pool(dpt_node *node, dpt_tensor *y, dpt_tensor *x)
{
    dpt_tensor *winners = dpt_scratch(node, DPT_INT32, y->shape, x->block);
    DPT_LAUNCH(node, max_pool, pool_args(node, &x->shape, &y->shape, x->block, false), y, x, winners);
    return winners;
}

/* The variant says whether it is a maximum. */
static void pool(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, dpt_input_block(node, 0)), *y = dpt_output(node, 0, x->block, NULL);
    if (node->variant)
        y->companion = add_max_pool(node, y, x);
    else
        DPT_LAUNCH(node, average_pool, pool_args(node, &x->shape, &y->shape, x->block, false), y, x);
}

static void pool_gradient(dpt_node *node)
{
    dpt_shape shape = dpt_output_shape(node, 0);
    int64_t block = dpt_image_of(&shape, dpt_input_block(node, 0)).block;
    dpt_tensor *dy = dpt_input(node, 2, block), *winners = node->variant ? dpt_input_companion(node, 1) : NULL;
    if (node->variant && (!winners || winners->block != dy->block))
        winners = add_max_pool(node, dpt_scratch(node, DPT_FLOAT, dy->shape, block), dpt_input(node, 0, block));
    DPT_LAUNCH_ID(node, node->variant ? DPT_F_max_pool_gradient : DPT_F_average_pool_gradient,
                  pool_args(node, &shape, &dy->shape, block, true), dpt_output(node, 0, block, NULL), dy, winners);
}

/* The variant says whether it is the gradient, which works the scales out again. */
static void lrn(dpt_node *node)
{
    const Dpt__Op *op = node->op;
    dpt_tensor *x = dpt_input(node, 0, 1);
    dpt_image_args image = dpt_image_of(&x->shape, 1);
    dpt_args args = {dpt_count(x) / image.pixels, .columns = image.pixels, .alpha = dpt_plan_float(op, "alpha", 0),
                     .beta = dpt_plan_float(op, "beta", 0),
                     .lrn = {image.channels, dpt_plan_int(op, "size", 1), dpt_plan_float(op, "bias", 1)}};
    dpt_tensor *s = dpt_has_output(node, 1) ? dpt_output(node, 1, 1, NULL) : dpt_scratch(node, DPT_FLOAT, x->shape, 1);
    DPT_LAUNCH(node, lrn_scale, args, s, x);
    dpt_tensor *y = dpt_optional_input(node, 1, 1), *dy = dpt_optional_input(node, 2, 1);
    DPT_LAUNCH_ID(node, node->variant ? DPT_F_lrn_gradient : DPT_F_lrn, args, dpt_output(node, 0, 1, NULL), x, s, y,
                  dy);
}

const dpt_kernel dpt_layer_kernels[] = {
    {"FC", fc},
    {"FCGradient", fc_gradient},
    {"Conv", conv, false},
    {"ConvGradient", conv_gradient, false},
    {"ConvTranspose", conv, true},
    {"ConvTransposeGradient", conv_gradient, true},
    {"MaxPool", pool, true},
    {"MaxPoolGradient", pool_gradient, true},
    {"AveragePool", pool, false},
    {"AveragePoolGradient", pool_gradient, false},
    {"LRN", lrn, false},
    {"LRNGradient", lrn, true},
    {NULL},
};
