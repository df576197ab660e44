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

/* Of an op with two inputs. */
static dpt_value *other_term(const dpt_op *op, const dpt_value *term)
{
    return term == dpt_op_subject(op) ? op->inputs[op->input_count - 1] : dpt_op_subject(op);
}

static bool adds_two(const dpt_op *op)
{
    if (!(dpt_op_is(op, DPT_OP_SUM) || dpt_op_is(op, DPT_OP_ADD)) || op->input_count != 2)
        return false;
    const dpt_value *a = dpt_op_subject(op), *b = other_term(op, a);
    return a->placement == DPT_SPLIT && b->placement == DPT_SPLIT && dpt_shape_known(&a->shape) &&
           dpt_shape_equal(&a->shape, &b->shape);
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

/* OP, at index AT, is an addition or a Relu; its input Y may come from a BatchNorm. */
static bool fuse_forward(dpt_graph *graph, position *positions, dpt_op *op, size_t at, dpt_value *y)
{
    dpt_op *norm = y->producer;
    bool is_relu = dpt_op_is(op, DPT_OP_RELU);
    if (!dpt_op_is(norm, DPT_OP_BATCH_NORM) || y != DPT_OUTPUT(norm, "y") || y->uses != 1 ||
        y->placement != DPT_SPLIT || dpt_op_int(norm, "relu") || (!is_relu && DPT_INPUT(norm, "addend")))
        return false;
    for (size_t i = 0; i < norm->output_count; i++)
        if (norm->outputs[i] && norm->outputs[i] != y && positions[norm->outputs[i]->id].first_read_at <= at)
            return false;
    if (is_relu)
        dpt_attr_set(graph->arena, &norm->attrs, DPT_INT("relu", 1));
    else
        DPT_INPUT(norm, "addend") = other_term(op, y);
    DPT_OUTPUT(norm, "y") = DPT_OUTPUT(op, "y");
    move(graph, positions, norm, positions[y->id].written_at, at);
    return true;
}

/* The masked gradient becomes an output of NORM, so NORM moves up to where the ReluGradient was. */
static void fuse_backward(dpt_graph *graph, position *positions, dpt_op *norm, size_t at)
{
    dpt_value *masked = DPT_INPUT(norm, "dy");
    dpt_op *relu = masked->producer;
    size_t to = positions[masked->id].written_at;
    if (!dpt_op_is(relu, DPT_OP_RELU_GRADIENT) || masked->placement != DPT_SPLIT)
        return;
    for (size_t i = 0; i < norm->input_count; i++)
        if (!dpt_op_input_is(norm, i, "dy") && norm->inputs[i] && norm->inputs[i]->producer &&
            positions[norm->inputs[i]->id].written_at >= to)
            return;
    dpt_value *dy = DPT_INPUT(norm, "dy") = DPT_INPUT(relu, "dy");
    DPT_INPUT(norm, "y") = DPT_INPUT(relu, "y");
    DPT_OUTPUT(norm, "daddend") = masked;
    if (dy->uses == 1 && adds_two(dy->producer)) {
        DPT_INPUT(norm, "dy") = dpt_op_subject(dy->producer);
        DPT_INPUT(norm, "dy2") = other_term(dy->producer, dpt_op_subject(dy->producer));
    }
    move(graph, positions, norm, at, to);
}

static dpt_status fuse(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    position *positions = find_positions(graph);
    DPT_FOR (op, graph->ops) {
        if (dpt_op_is(op, DPT_OP_RELU) || adds_two(op))
            for (size_t side = 0;
                 side < op->input_count && !fuse_forward(graph, positions, op, op_at, op->inputs[side]);)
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
