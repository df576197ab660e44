/* bf16 where oneDNN has no fast code for it. The product of two bf16 numbers is exact in float, so rounding the
 * operands and multiplying in float is the same arithmetic, at no gain in speed. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/kernels.h"

static dpt_tensor *rounded(dpt_node *node, dpt_tensor *tensor)
{
    dpt_tensor *copy = dpt_scratch(node, DPT_FLOAT, tensor->shape, tensor->block);
    DPT_LAUNCH(node, round_to_bf16, DPT_FLAT(tensor), copy, tensor);
    return copy;
}

dpt_gemm dpt_cpu_round_gemm(dpt_node *node, dpt_gemm gemm)
{
    gemm.a = rounded(node, gemm.a);
    gemm.b = rounded(node, gemm.b);
    gemm.precision = DPT_IN_FLOAT;
    return gemm;
}

dpt_conv dpt_cpu_round_conv(dpt_node *node, dpt_conv conv)
{
    if (conv.pass != DPT_CONV_X)
        conv.x = rounded(node, conv.x);
    if (conv.pass != DPT_CONV_W_AND_BIAS)
        conv.w = rounded(node, conv.w);
    if (conv.pass != DPT_CONV_Y)
        conv.y = rounded(node, conv.y);
    conv.precision = DPT_IN_FLOAT;
    return conv;
}
