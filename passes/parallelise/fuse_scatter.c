/* Assumes the reduces, so that a Sum's terms have the placements that they will keep.
 * Guarantees that a ScatterAdd that is only a term of a Sum adds to the other terms in place. The gradient of a tied
 * embedding then has one table, and no pass over it but the product's. */
#include "passes/passes.h"

static bool is_own_term(const dpt_value *term, const dpt_op *sum)
{
    return term->uses == 1 && term->producer && !term->state && term->producer->role == sum->role &&
           term->placement == dpt_op_result(sum)->placement && term->placement != DPT_SPLIT;
}

static bool is_scatter(const dpt_value *term)
{
    return dpt_op_is(term->producer, DPT_OP_SCATTER_ADD) && !DPT_INPUT(term->producer, "addend");
}

static bool can_fuse(const dpt_op *op)
{
    bool has_scatter = false;
    if (!dpt_op_is(op, DPT_OP_SUM) || op->role != DPT_GRADIENT)
        return false;
    for (size_t i = 0; i < op->input_count; i++) {
        if (!is_own_term(op->inputs[i], op))
            return false;
        has_scatter |= is_scatter(op->inputs[i]);
    }
    return has_scatter;
}

static void fuse(dpt_graph *step, const dpt_op *sum)
{
    dpt_value_list others = {0}, scattered = {0};
    for (size_t i = 0; i < sum->input_count; i++) {
        dpt_value_list *list = is_scatter(sum->inputs[i]) ? &scattered : &others;
        DPT_PUSH(step->arena, *list, sum->inputs[i]);
    }
    dpt_value *total = others.count ? others.items[0] : NULL;
    if (others.count > 1) {
        dpt_builder builder = dpt_builder_for(step, sum);
        total = dpt_graph_value_like(step, dpt_op_result(sum));
        dpt_build_onto(&builder, DPT_OP_SUM, (dpt_values){others.items, others.count}, DPT_IN(total), DPT_NO_ATTRS);
    }
    DPT_FOR (term, scattered) {
        dpt_op *scatter = term->producer;
        DPT_INPUT(scatter, "addend") = total;
        total = DPT_OUTPUT(scatter, "y") = term_at + 1 < scattered.count ? term : dpt_op_result(sum);
        dpt_graph_append(step, scatter);
    }
}

dpt_status dpt_pass_fuse_scatter(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_graph_count_uses(step);
    bool *is_fused = DPT_VALUE_TABLE(step, bool); /* the result of such a Sum */
    DPT_FOR (op, step->ops)
        if (can_fuse(op))
            is_fused[dpt_op_result(op)->id] = true;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        const dpt_op *reader = dpt_op_is(op, DPT_OP_SCATTER_ADD) ? dpt_op_result(op)->last_reader : NULL;
        if (dpt_op_is(op, DPT_OP_SUM) && is_fused[dpt_op_result(op)->id])
            fuse(step, op);
        else if (!dpt_op_is(reader, DPT_OP_SUM) || !is_fused[dpt_op_result(reader)->id])
            dpt_graph_append(step, op);
    }
    return DPT_OK;
}
