/* Assumes forward graphs.
 * Guarantees that a Mul and an Add by channel that follow a SpatialBN, as Caffe's Scale layer does, are part of its
 * scale and bias: (x s + b) w + c = x (s w) + (b w + c). That trades passes over an activation for sums over vectors.
 */
#include "passes/passes.h"

static bool is_channel_vector(const dpt_value *value, const dpt_value *x)
{
    return !value || (value->shape.rank == 1 && value->shape.dims[0] == x->shape.dims[1]);
}

/* The SpatialBN that OP can join, or NULL. */
static dpt_op *norm_before(const dpt_op *op)
{
    if (!dpt_op_is(op, DPT_OP_MUL) && !dpt_op_is(op, DPT_OP_ADD))
        return NULL;
    const dpt_value *y = op->inputs[0], *vector = op->inputs[1];
    dpt_op *norm = y->producer;
    bool fits = dpt_op_is(norm, DPT_OP_SPATIAL_BN) && y == norm->outputs[0] && y->uses == 1 && y->shape.rank >= 2 &&
                vector->state && !vector->producer && dpt_attr_int(&op->attrs, "axis", -1) == 1 &&
                !op->outputs[0]->state;
    return fits && is_channel_vector(vector, y) && is_channel_vector(norm->inputs[1], y) &&
                   is_channel_vector(norm->inputs[2], y)
               ? norm
               : NULL;
}

static dpt_value *combine(dpt_builder *builder, dpt_op_kind kind, dpt_value *own, dpt_value *vector)
{
    return own ? dpt_build(builder, kind, DPT_IN(own, vector), dpt_build_name(builder, own->name, "_folded"),
                           DPT_NO_ATTRS)
               : vector;
}

static dpt_status fold(dpt_graph *graph)
{
    bool *is_folded = DPT_VALUE_TABLE(graph, bool);
    dpt_graph_count_uses(graph);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        if (op->outputs[0] && is_folded[op->outputs[0]->id])
            continue;
        dpt_builder builder = dpt_builder_for(graph, op);
        for (dpt_op *next; op->outputs[0] && (next = op->outputs[0]->last_reader) && norm_before(next) == op;) {
            dpt_op_kind kind = dpt_op_is(next, DPT_OP_MUL) ? DPT_OP_MUL : DPT_OP_ADD;
            if (kind == DPT_OP_MUL)
                op->inputs[1] = combine(&builder, kind, op->inputs[1], next->inputs[1]);
            if (kind == DPT_OP_ADD || op->inputs[2])
                op->inputs[2] = combine(&builder, kind, op->inputs[2], next->inputs[1]);
            op->outputs[0] = next->outputs[0];
            op->outputs[0]->producer = op;
            is_folded[op->outputs[0]->id] = true;
        }
        DPT_TRY(builder.status);
        dpt_graph_append(graph, op);
    }
    return DPT_OK;
}

dpt_status dpt_pass_fold_scale(dpt_model *model)
{
    return dpt_model_each_graph(model, fold);
}
