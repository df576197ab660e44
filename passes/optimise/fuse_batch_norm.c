/* Assumes lowered BatchNorm.
 * Guarantees that an addition and a Relu that follow a BatchNorm are part of it, and that the Sum and the ReluGradient
 * that lead to its gradient are part of that. A residual block then passes over each activation twice each way. */
#include "passes/passes.h"

/* By value id, the index of the op that writes it, and of the first that reads it. A fused op takes the place of
 * another, so it must not move past a reader, or before a writer. */
typedef struct {
    size_t written_at, first_read_at;
} position;

static position *find_positions(const dpt_graph *graph)
{
    position *positions = DPT_VALUE_TABLE(graph, position);
    DPT_FOR (value, graph->values)
        positions[value->id].first_read_at = SIZE_MAX;
    for (size_t at = graph->ops.count; at-- > 0;) {
        const dpt_op *op = graph->ops.items[at];
        for (size_t i = 0; i < op->input_count; i++)
            if (op->inputs[i])
                positions[op->inputs[i]->id].first_read_at = at;
        for (size_t i = 0; i < op->output_count; i++)
            if (op->outputs[i])
                positions[op->outputs[i]->id].written_at = at;
    }
    return positions;
}

static bool adds_two(const dpt_op *op)
{
    return (dpt_op_is(op, DPT_OP_SUM) || dpt_op_is(op, DPT_OP_ADD)) && op->input_count == 2 &&
           op->inputs[0]->placement == DPT_SPLIT && op->inputs[1]->placement == DPT_SPLIT &&
           dpt_shape_known(&op->inputs[0]->shape) && dpt_shape_equal(&op->inputs[0]->shape, &op->inputs[1]->shape);
}

static void move(dpt_graph *graph, position *positions, dpt_op *op, size_t from, size_t to)
{
    graph->ops.items[from] = NULL;
    graph->ops.items[to] = op;
    for (size_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i]) {
            op->outputs[i]->producer = op;
            positions[op->outputs[i]->id].written_at = to;
        }
    }
}

/* OP, at index AT, is an addition or a Relu; its input SIDE may come from a BatchNorm. */
static bool fuse_forward(dpt_graph *graph, position *positions, dpt_op *op, size_t at, size_t side)
{
    dpt_value *y = op->inputs[side];
    dpt_op *norm = y->producer;
    bool is_relu = dpt_op_is(op, DPT_OP_RELU);
    if (!dpt_op_is(norm, DPT_OP_BATCH_NORM) || y != norm->outputs[0] || y->uses != 1 || y->placement != DPT_SPLIT ||
        dpt_attr_int(&norm->attrs, "relu", 0) || (!is_relu && norm->inputs[4]))
        return false;
    for (size_t i = 1; i < norm->output_count; i++)
        if (norm->outputs[i] && positions[norm->outputs[i]->id].first_read_at <= at)
            return false;
    if (is_relu)
        dpt_attr_set(graph->arena, &norm->attrs, DPT_INT("relu", 1));
    else
        norm->inputs[4] = op->inputs[!side];
    norm->outputs[0] = op->outputs[0];
    move(graph, positions, norm, positions[y->id].written_at, at);
    return true;
}

/* The masked gradient becomes an output of NORM, so NORM moves up to where the ReluGradient was. */
static void fuse_backward(dpt_graph *graph, position *positions, dpt_op *norm, size_t at)
{
    dpt_value *masked = norm->inputs[2];
    dpt_op *relu = masked->producer;
    size_t to = positions[masked->id].written_at;
    if (!dpt_op_is(relu, DPT_OP_RELU_GRADIENT) || masked->placement != DPT_SPLIT)
        return;
    for (size_t i = 0; i < norm->input_count; i++)
        if (i != 2 && norm->inputs[i] && norm->inputs[i]->producer && positions[norm->inputs[i]->id].written_at >= to)
            return;
    dpt_value *dy = norm->inputs[2] = relu->inputs[1];
    norm->inputs[5] = relu->inputs[0];
    norm->outputs[3] = masked;
    if (dy->uses == 1 && adds_two(dy->producer)) {
        norm->inputs[2] = dy->producer->inputs[0];
        norm->inputs[6] = dy->producer->inputs[1];
    }
    move(graph, positions, norm, at, to);
}

static dpt_status fuse(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    position *positions = find_positions(graph);
    DPT_FOR (op, graph->ops) {
        if (dpt_op_is(op, DPT_OP_RELU) || adds_two(op))
            for (size_t side = 0; side < op->input_count && !fuse_forward(graph, positions, op, op_at, side);)
                side++;
        else if (dpt_op_is(op, DPT_OP_BATCH_NORM_GRADIENT))
            fuse_backward(graph, positions, op, op_at);
    }
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops)
        if (op)
            dpt_graph_append(graph, op);
    dpt_graph_prune(graph);
    return DPT_OK;
}

dpt_status dpt_pass_fuse_batch_norm(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
