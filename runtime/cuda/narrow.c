/* Tensors of 16-bit numbers, which exist only as the operands of one call of cuBLAS or cuDNN. */
#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

dpt_tensor *dpt_cuda_narrow_like(dpt_node *node, const dpt_tensor *tensor)
{
    return dpt_scratch(node, DPT_UINT8, DPT_SHAPE(dpt_count(tensor), sizeof(uint16_t)), 1);
}

dpt_tensor *dpt_cuda_narrowed(dpt_node *node, dpt_precision precision, dpt_tensor *tensor)
{
    dpt_tensor *copy = dpt_cuda_narrow_like(node, tensor);
    DPT_LAUNCH(node, narrow, DPT_FLAT(tensor, .precision = precision), copy, tensor);
    return copy;
}
