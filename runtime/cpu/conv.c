/* Chooses the way and the layouts for each convolution. */
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/images.h"
#include "runtime/kernels/kernels.h"

/* Its few channels are read as planes. */
static bool is_first_layer(const dpt_conv *conv)
{
    return conv->x_shape.dims[1] <= 3 && conv->groups == 1;
}

/* Blocks must not straddle groups, unless each channel is its own. */
static bool fills_blocks(const dpt_conv *conv, int64_t lanes)
{
    int64_t in = conv->x_shape.dims[1], out = conv->y_shape.dims[1];
    int64_t unit = conv->groups == in && in == out ? lanes : lanes * conv->groups;
    return out % unit == 0 && (is_first_layer(conv) || in % unit == 0);
}

void dpt_cpu_conv_layouts(const dpt_node *node, const dpt_conv *conv, int64_t *out_x_block, int64_t *out_y_block)
{
    int64_t lanes = dpt_cpu_of(node->device)->lanes, in = conv->x_shape.dims[1];
    bool in_blocks = fills_blocks(conv, lanes);
    *out_x_block = !in_blocks ? in : is_first_layer(conv) ? 1 : lanes;
    *out_y_block = in_blocks ? lanes : conv->y_shape.dims[1];
    if (dpt_cpu_is_depthwise(node, conv) && dpt_input_block(node, "x") == in)
        *out_x_block = in;
}

/* A convolution from one pixel to one, as in squeeze-and-excite, is an FC. oneDNN would reorder its weights. */
static bool add_as_product(dpt_node *node, const dpt_conv *conv)
{
    const int64_t *pad = conv->window.pad, rows = conv->x_shape.dims[0];
    const int64_t in = conv->x_shape.dims[1], out = conv->y_shape.dims[1];
    if (conv->groups > 1 || dpt_shape_span(&conv->x_shape, 2, 4) > 1 || pad[0] || pad[1] || pad[2] || pad[3])
        return false;
    dpt_matrices x = {conv->x, in, 1}, w = {conv->w, in, 1}, y = {conv->y, out, 1};
    dpt_gemm gemm = conv->pass == DPT_CONV_Y
                        ? (dpt_gemm){y, x, {conv->w, 1, in}, rows, out, in, .bias = conv->bias, .relu = conv->relu}
                    : conv->pass == DPT_CONV_X ? (dpt_gemm){x, y, w, rows, in, out}
                                               : (dpt_gemm){w, {conv->y, 1, out}, x, out, in, rows};
    gemm.batch = 1;
    gemm.precision = conv->precision;
    dpt_cpu_add_gemm(node, &gemm);
    if (conv->pass == DPT_CONV_W_AND_BIAS && conv->bias)
        dpt_add_sum_to(node, dpt_by_channel(node, conv->bias), dpt_in_type(node, conv->y, conv->precision), NULL, 1);
    return true;
}

/* oneDNN 2.6 gives wrong gradients in bf16 for an image that is narrower than the stride, and for several shapes whose
 * channels fill no blocks: dilated ones, and 1x1 with an odd number of outputs. */
static bool is_trusted_in_bf16(const dpt_cpu *cpu, const dpt_conv *conv)
{
    return cpu->bf16 != DPT_BF16_ABSENT && fills_blocks(conv, cpu->lanes) &&
           conv->x_shape.dims[3] >= conv->window.stride[1];
}

/* Winograd's products are in float even for bf16, whose instructions would only double the direct sum's speed. */
void dpt_cpu_add_conv(dpt_node *node, const dpt_conv *conv)
{
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    if (add_as_product(node, conv) || dpt_cpu_add_direct_conv(node, conv) ||
        (cpu->code && dpt_cpu_add_winograd(node, conv)))
        return;
    if (conv->precision == DPT_FLOAT)
        dpt_dnnl_add_conv(node, conv);
    else if (!(is_trusted_in_bf16(cpu, conv) && dpt_dnnl_try_conv(node, conv)) && !node->status)
        dpt_cpu_add_rounded_conv(node, *conv);
}
