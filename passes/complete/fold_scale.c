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
    const dpt_value *y = DPT_INPUT(op, "a"), *vector = DPT_INPUT(op, "b");
    dpt_op *norm = y->producer;
    bool fits = dpt_op_is(norm, DPT_OP_SPATIAL_BN) && y == DPT_OUTPUT(norm, "y") && y->uses == 1 &&
                y->shape.rank >= 2 && vector->state && !vector->producer && dpt_op_int(op, "axis") == 1 &&
                !DPT_OUTPUT(op, "y")->state;
    return fits && is_channel_vector(vector, y) && is_channel_vector(DPT_INPUT(norm, "scale"), y) &&
                   is_channel_vector(DPT_INPUT(norm, "bias"), y)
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
        if (dpt_op_result(op) && is_folded[dpt_op_result(op)->id])
            continue;
        dpt_builder builder = dpt_builder_for(graph, op);
        for (dpt_op *next; dpt_op_result(op) && (next = dpt_op_result(op)->last_reader) && norm_before(next) == op;) {
            dpt_op_kind kind = dpt_op_is(next, DPT_OP_MUL) ? DPT_OP_MUL : DPT_OP_ADD;
            if (kind == DPT_OP_MUL)
                DPT_INPUT(op, "scale") = combine(&builder, kind, DPT_INPUT(op, "scale"), DPT_INPUT(next, "b"));
            if (kind == DPT_OP_ADD || DPT_INPUT(op, "bias"))
                DPT_INPUT(op, "bias") = combine(&builder, kind, DPT_INPUT(op, "bias"), DPT_INPUT(next, "b"));
            DPT_OUTPUT(op, "y") = DPT_OUTPUT(next, "y");
            dpt_op_result(op)->producer = op;
            is_folded[dpt_op_result(op)->id] = true;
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
