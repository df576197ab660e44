/* What Caffe2 has to say of an op beyond its signature. */
#include "compiler/caffe2/importer.h"

static const dpt_caffe2_usage usages[DPT_OP_COUNT] = {
    [DPT_OP_FC] = {.decayed = "w"},
    [DPT_OP_CONV] = {"Conv2D", "x w y", "w"},
    [DPT_OP_CONV_GRADIENT] = {"Conv2DGradient"},
    [DPT_OP_CONV_TRANSPOSE] = {NULL, "x w y", "w"},
    [DPT_OP_MAX_POOL] = {"MaxPool2D", "x y"},
    [DPT_OP_MAX_POOL_GRADIENT] = {"MaxPool2DGradient"},
    [DPT_OP_AVERAGE_POOL] = {"AveragePool2D", "x y"},
    [DPT_OP_AVERAGE_POOL_GRADIENT] = {"AveragePool2DGradient"},
    [DPT_OP_LRN] = {NULL, "x y scales"},
    [DPT_OP_SPATIAL_BN] = {NULL, "x y", "scale"},
    [DPT_OP_PRELU] = {NULL, "x y"},
    [DPT_OP_MUL] = {.decayed = "b"},
    [DPT_OP_CONCAT] = {"DepthConcat"},
    [DPT_OP_SPLIT] = {"DepthSplit"},
    [DPT_OP_COPY] = {"EnsureCPUOutput CopyFromCPUInput CopyCPUToGPU CopyGPUToCPU Alias"},
    [DPT_OP_GIVEN_TENSOR_FILL] = {"GivenTensorIntFill GivenTensorInt64Fill"},
};

const dpt_caffe2_usage *dpt_caffe2_usage_of(dpt_op_kind kind)
{
    return &usages[kind];
}

const dpt_signature *dpt_caffe2_signature(const char *type)
{
    for (size_t kind = 0; kind < DPT_OP_COUNT; kind++)
        if (usages[kind].aliases && dpt_has_word(usages[kind].aliases, type))
            return &dpt_signatures[kind];
    const dpt_signature *signature = dpt_signature_find(type);
    return signature->flags & DPT_IS_INTERNAL ? &dpt_signatures[DPT_OP_UNKNOWN] : signature;
}
