/* Questions about the layers that have a matrix or filters, for fine-tuning. */
#ifndef DPT_COMPILER_IR_LAYERS_H
#define DPT_COMPILER_IR_LAYERS_H

#include "compiler/ir/op.h"

static inline bool dpt_op_is_layer(const dpt_op *op)
{
    return dpt_op_is(op, DPT_OP_FC) || dpt_op_is(op, DPT_OP_CONV) || dpt_op_is(op, DPT_OP_CONV_TRANSPOSE);
}

/* The state that VALUE is, or is a rearrangement of; or NULL. VALUE may be NULL. */
static inline dpt_state *dpt_weight_behind(const dpt_value *value)
{
    while (value && (dpt_op_is(value->producer, DPT_OP_NHWC2NCHW) || dpt_op_is(value->producer, DPT_OP_RESHAPE)))
        value = DPT_INPUT(value->producer, "x");
    return value ? value->state : NULL;
}

static inline bool dpt_graph_has_gradient_ops(const dpt_graph *graph)
{
    DPT_FOR (op, graph->ops)
        if (dpt_op_is_gradient(op) || dpt_op_has(op, DPT_IS_OPTIMIZER))
            return true;
    return false;
}

#endif
