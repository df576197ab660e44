/* Operands for bf16 products that run in float. The product of two bf16 numbers is exact in float, so rounding the
 * operands and multiplying in float is the same arithmetic. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/kernels.h"

dpt_tensor *dpt_cpu_rounded(dpt_node *node, dpt_tensor *tensor)
{
    return dpt_in_type(node, dpt_in_type(node, tensor, DPT_BF16), DPT_FLOAT);
}

void dpt_cpu_add_rounded_conv(dpt_node *node, dpt_conv conv)
{
    if (conv.pass != DPT_CONV_X)
        conv.x = dpt_cpu_rounded(node, conv.x);
    if (conv.pass != DPT_CONV_W_AND_BIAS)
        conv.w = dpt_cpu_rounded(node, conv.w);
    if (conv.pass != DPT_CONV_Y)
        conv.y = dpt_cpu_rounded(node, conv.y);
    conv.precision = DPT_FLOAT;
    dpt_tensor **result = conv.pass == DPT_CONV_Y ? &conv.y : conv.pass == DPT_CONV_X ? &conv.x : &conv.w;
    dpt_tensor *wanted = *result;
    *result = wanted->type == DPT_FLOAT ? wanted : dpt_scratch_like(node, wanted, DPT_FLOAT);
    dpt_dnnl_add_conv(node, &conv);
    dpt_add_copy(node, wanted, *result);
}
