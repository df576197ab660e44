#include "runtime/kernels/kernels.h"

static const dpt_kernel *find(const dpt_kernel *table, const char *op)
{
    for (; table && table->op; table++)
        if (dpt_equal(table->op, op))
            return table;
    return NULL;
}

const dpt_kernel *dpt_kernel_find(const dpt_shard *shard, const char *op)
{
    static const dpt_kernel *const tables[] = {dpt_layer_kernels,      dpt_norm_kernels, dpt_update_kernels,
                                               dpt_arithmetic_kernels, dpt_loss_kernels, dpt_tensor_kernels};
    const dpt_kernel *kernel =
        shard && !shard->options.portable_only ? find(shard->backend->compute.kernels, op) : NULL;
    for (size_t i = 0; !kernel && i < DPT_COUNT(tables); i++)
        kernel = find(tables[i], op);
    return kernel;
}

int64_t dpt_any_block(const dpt_node *node, size_t first)
{
    for (size_t i = first; i < node->op->n_inputs; i++)
        if (dpt_input_block(node, i) != 1)
            return dpt_input_block(node, i);
    return 1;
}
