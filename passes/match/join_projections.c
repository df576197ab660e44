/* Assumes Attention ops, a chosen batch, and no gradient ops.
 * Guarantees that where one value gives q, k and v through three FCs, one FC gives them all. Its weights are joined in
 * each step, so this is done only where a device has at least as many tokens as a weight has rows. */
#include "passes/match/patterns.h"
#include "passes/passes.h"

static bool are_alike(const dpt_value *u, const dpt_value *v)
{
    if (!u || !v)
        return u == v;
    return u->state && v->state && u->state->kind == v->state->kind && dpt_shape_equal(&u->shape, &v->shape);
}

static dpt_value *joined(dpt_builder *builder, const dpt_op *const *fcs, const char *name, int64_t axis)
{
    dpt_value *first = DPT_INPUT(fcs[0], name);
    return first ? dpt_build(builder, DPT_OP_CONCAT, DPT_IN(first, DPT_INPUT(fcs[1], name), DPT_INPUT(fcs[2], name)),
                             first->name, DPT_ATTRS(DPT_INT("axis", axis)))
                 : NULL;
}

static dpt_value *match(dpt_builder *builder, dpt_op *op, void *context)
{
    const dpt_model *model = context;
    static const char *const names[] = {"q", "k", "v"};
    const dpt_op *fcs[DPT_COUNT(names)];
    if (!dpt_op_is(op, DPT_OP_ATTENTION))
        return NULL;
    for (size_t i = 0; i < DPT_COUNT(names); i++) {
        const dpt_op *fc = fcs[i] = dpt_made_by(DPT_INPUT(op, names[i]), DPT_OP_FC);
        if (!fc || DPT_INPUT(fc, "x") != DPT_INPUT(fcs[0], "x") || DPT_INPUT(fc, "w")->shape.rank != 2 ||
            dpt_op_int(fc, "transpose") != dpt_op_int(fcs[0], "transpose") || dpt_op_int(fc, "relu") ||
            !are_alike(DPT_INPUT(fc, "w"), DPT_INPUT(fcs[0], "w")) ||
            !are_alike(DPT_INPUT(fc, "bias"), DPT_INPUT(fcs[0], "bias")))
            return NULL;
    }
    const dpt_value *q = DPT_INPUT(op, "q");
    dpt_value *x = DPT_INPUT(fcs[0], "x");
    int64_t tokens = dpt_shape_span(&q->shape, 0, 2);
    if (!builder->graph->batch || tokens * model->rows / builder->graph->batch < dpt_shape_count(&x->shape) / tokens)
        return NULL;
    dpt_value *w = joined(builder, fcs, "w", dpt_op_int(fcs[0], "transpose")), *bias = joined(builder, fcs, "bias", 0);
    dpt_value *all = dpt_build(builder, DPT_OP_FC, DPT_IN(x, w, bias), q->name, fcs[0]->attrs);
    return dpt_build(builder, DPT_OP_ATTENTION, DPT_IN(all, NULL, NULL, DPT_INPUT(op, "bias")),
                     DPT_OUTPUT(op, "y")->name, op->attrs);
}

dpt_status dpt_pass_join_projections(dpt_model *model)
{
    return dpt_match_ops(model->step, match, model);
}
