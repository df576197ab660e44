/* How much memory a launch moves, going by its operands. */
#include "runtime/load/lowering.h"

static bool is_among(const dpt_node *node, const dpt_buffer *buffer, const int32_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const dpt_tensor *tensor = values[i] >= 0 ? node->lowering->tensors[values[i]] : NULL;
        if (tensor && tensor->buffer == buffer)
            return true;
    }
    return false;
}

static bool is_updated_state(const dpt_node *node, const dpt_buffer *buffer)
{
    const Dpt__Op *op = node->op;
    return op && buffer->is_pinned && is_among(node, buffer, op->inputs, op->n_inputs) &&
           is_among(node, buffer, op->outputs, op->n_outputs);
}

static bool is_given_twice(dpt_tensor *const operands[DPT_MAX_OPERANDS], const dpt_tensor *tensor)
{
    int count = 0;
    for (size_t i = 0; i < DPT_MAX_OPERANDS; i++)
        count +=
            operands[i] && operands[i]->buffer == tensor->buffer && operands[i]->offset_bytes == tensor->offset_bytes;
    return count > 1;
}

dpt_traffic dpt_traffic_of(const dpt_node *node, dpt_tensor *const operands[DPT_MAX_OPERANDS])
{
    dpt_traffic traffic = {0};
    for (size_t i = 0; i < DPT_MAX_OPERANDS; i++) {
        const dpt_tensor *tensor = operands[i];
        if (!tensor)
            continue;
        size_t size_bytes = dpt_size_bytes(tensor->type, &tensor->shape);
        traffic.moved_bytes += size_bytes;
        if (is_given_twice(operands, tensor))
            continue;
        if (is_updated_state(node, tensor->buffer))
            traffic.moved_bytes += size_bytes;
        else if (i == 0)
            traffic.unread_result_bytes = size_bytes;
    }
    return traffic;
}
