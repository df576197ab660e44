/* Operands for bf16 products that run in float. The product of two bf16 numbers is exact in float, so rounding the
 * operands and multiplying in float is the same arithmetic. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/kernels.h"

dpt_tensor *dpt_cpu_narrowed(dpt_node *node, dpt_tensor *tensor)
{
    if (tensor->is_narrow)
        return tensor;
    dpt_tensor *copy = dpt_narrow_scratch(node, tensor);
    DPT_LAUNCH(node, narrow, DPT_FLAT(tensor, .precision = DPT_IN_BF16), copy, tensor);
    return copy;
}

dpt_tensor *dpt_cpu_rounded(dpt_node *node, dpt_tensor *tensor)
{
    dpt_tensor *copy = dpt_scratch(node, DPT_FLOAT, tensor->shape, tensor->block);
    DPT_LAUNCH_ID(node, tensor->is_narrow ? DPT_F_widen : DPT_F_round_to_bf16,
                  DPT_FLAT(tensor, .precision = DPT_IN_BF16), copy, tensor);
    return copy;
}

dpt_gemm dpt_cpu_round_gemm(dpt_node *node, dpt_gemm gemm)
{
    gemm.a = dpt_cpu_rounded(node, gemm.a);
    gemm.b = dpt_cpu_rounded(node, gemm.b);
    gemm.precision = DPT_IN_FLOAT;
    return gemm;
}

dpt_conv dpt_cpu_round_conv(dpt_node *node, dpt_conv conv)
{
    if (conv.pass != DPT_CONV_X)
        conv.x = dpt_cpu_rounded(node, conv.x);
    if (conv.pass != DPT_CONV_W_AND_BIAS)
        conv.w = dpt_cpu_rounded(node, conv.w);
    if (conv.pass != DPT_CONV_Y)
        conv.y = dpt_cpu_rounded(node, conv.y);
    conv.precision = DPT_IN_FLOAT;
    return conv;
}
