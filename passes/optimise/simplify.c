/* Assumes placements.
 * Guarantees that no op is left that only passes a value on, and that nothing waits for a value whose shape is all that
 * it wants, where that shape is known and does not follow the batch. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"

static bool undoes(const dpt_op *op, const dpt_op *before)
{
    return (dpt_op_is(op, DPT_OP_NHWC2NCHW) && dpt_op_is(before, DPT_OP_NCHW2NHWC)) ||
           (dpt_op_is(op, DPT_OP_NCHW2NHWC) && dpt_op_is(before, DPT_OP_NHWC2NCHW));
}

/* The value that output INDEX equals, or NULL. */
static dpt_value *same_as(const dpt_op *op, size_t index)
{
    dpt_value *x = dpt_op_subject(op);
    const dpt_value *y = op->outputs[index];
    if (!x || !dpt_shape_known(&y->shape))
        return NULL;
    if (undoes(op, x->producer))
        return DPT_INPUT(x->producer, "x");
    bool drops = dpt_op_is(op, DPT_OP_DROPOUT) || dpt_op_is(op, DPT_OP_DROPOUT_GRADIENT);
    bool copies = dpt_op_is(op, DPT_OP_COPY) || dpt_op_is(op, DPT_OP_STOP_GRADIENT) || dpt_op_is(op, DPT_OP_CAST) ||
                  dpt_op_is(op, DPT_OP_ADD_GRADIENT) || dpt_op_is(op, DPT_OP_SUM_REDUCE_LIKE) ||
                  (dpt_op_is(op, DPT_OP_SUB_GRADIENT) && dpt_op_output_is(op, index, "da")) ||
                  (dpt_op_is(op, DPT_OP_SUM) && op->input_count == 1) || (drops && dpt_op_int(op, "is_test"));
    return copies && x->type == y->type && x->placement == y->placement && dpt_shape_equal(&x->shape, &y->shape) ? x
                                                                                                                 : NULL;
}

static void drop_shape_operands(dpt_graph *graph, dpt_op *op)
{
    if (dpt_op_touches(op, DPT_SPLIT) || !dpt_op_result(op) || !dpt_shape_known(&dpt_op_result(op)->shape))
        return;
    for (size_t i = 0; i < op->input_count; i++) {
        if (!op->inputs[i] || !dpt_op_reads_shape(op, i))
            continue;
        if (dpt_op_takes(op, "shape"))
            dpt_attr_set(graph->arena, &op->attrs,
                         DPT_INTS("shape", op->inputs[i]->shape.dims, op->inputs[i]->shape.rank));
        op->inputs[i] = NULL;
    }
}

static dpt_status simplify(dpt_graph *graph)
{
    dpt_graph_place(graph);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_graph_append(graph, op);
        for (size_t i = 0; i < op->output_count; i++) {
            /* A copy of state keeps its value after the state is overwritten. */
            dpt_value *same = op->outputs[i] && !op->outputs[i]->state ? same_as(op, i) : NULL;
            if (same && !same->state)
                op->outputs[i]->replacement = same;
        }
        drop_shape_operands(graph, op);
    }
    dpt_graph_resolve(graph);
    dpt_graph_prune(graph);
    return DPT_OK;
}

dpt_status dpt_pass_simplify(dpt_model *model)
{
    return dpt_model_each_graph(model, simplify);
}
