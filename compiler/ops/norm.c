/* SpatialBN, and the ops that lower-batch-norm makes of it. */
#include "compiler/ops/rules.h"

/* What each operand is shaped like, by its name. */
static const char images[] = "x y addend dx dy dy2 daddend", pairs[] = "stats moments";

static dpt_shape shape_for(const char *name, const dpt_shape *x)
{
    return dpt_has_word(images, name)              ? *x
           : dpt_has_word(pairs, name)             ? DPT_SHAPE(2, x->dims[1])
           : dpt_has_word("count new_count", name) ? DPT_SHAPE(1)
                                                   : DPT_SHAPE(x->dims[1]);
}

static dpt_status infer_norm(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    DPT_TRY(dpt_expect_rank(x, 2, DPT_MAX_RANK));
    DPT_FOR (slot, op->signature->inputs)
        DPT_TRY((dpt_has_word(images, slot.name) ? dpt_expect_shape : dpt_expect_count)(
            op->inputs[slot_at], shape_for(slot.name, &x->shape)));
    DPT_FOR (slot, op->signature->outputs)
        dpt_infer_set(op, slot.name, shape_for(slot.name, &x->shape));
    return DPT_OK;
}

/* The running statistics keep whatever shape they are stored in. */
static dpt_status infer_spatial_bn(dpt_arena *arena, dpt_op *op)
{
    DPT_TRY(infer_norm(arena, op));
    return dpt_infer_in_place(arena, op);
}

static dpt_status infer_norm_gradient(dpt_arena *arena, dpt_op *op)
{
    if (!DPT_INPUT(op, "whole_dscale") != !DPT_INPUT(op, "whole_dbias"))
        return dpt_error("expected the whole gradients of both the scale and the bias, or of neither");
    if (DPT_OUTPUT(op, "daddend") && !DPT_INPUT(op, "y") && !DPT_INPUT(op, "dy2"))
        return dpt_error("expected a fused Relu or sum, to give the gradient of an addend");
    if (dpt_op_int(op, "hard_swish") && (DPT_INPUT(op, "y") || DPT_OUTPUT(op, "daddend")))
        return dpt_error("expected no fused Relu or addend beside a hard-swish");
    return infer_norm(arena, op);
}

static dpt_status infer_channel_moments(dpt_arena *arena, dpt_op *op)
{
    DPT_OUTPUT(op, "stats")->type = DPT_DOUBLE;
    return infer_norm(arena, op);
}

static dpt_status infer_stored_moments(dpt_arena *arena, dpt_op *op)
{
    DPT_OUTPUT(op, "stats")->type = DPT_DOUBLE;
    dpt_infer_set(op, "stats", DPT_SHAPE(2, dpt_shape_count(&DPT_INPUT(op, "mean")->shape)));
    return DPT_OK;
}

/* Without statistics from outside, each device has its own, and its share of their mean. An x that every device has
 * whole is normalised whole. */
static dpt_split follow_batch_norm(const dpt_question *q)
{
    const char *name = q->to.slot->name;
    bool has_stats = DPT_INPUT(q->op, "stats");
    if (dpt_has_word(images, name))
        return has_stats || DPT_INPUT(q->op, "x")->placement == DPT_SPLIT ? dpt_follow_first_axis(q) : DPT_IS_MIXED;
    return has_stats ? DPT_IS_WHOLE : dpt_equal(name, "moments") ? DPT_IS_SUMMED : DPT_IS_OWN;
}

/* dx depends on sums over all the rows that the statistics came from. A device's own rows are all of them only if the
 * statistics are its own. */
static dpt_split follow_batch_norm_gradient(const dpt_question *q)
{
    const dpt_op *op = q->op;
    bool has_sums = DPT_INPUT(op, "whole_dscale"), needs_sums = DPT_OUTPUT(op, "dx") && !dpt_op_int(op, "frozen");
    if (has_sums ? DPT_OUTPUT(op, "dscale") || DPT_OUTPUT(op, "dbias")
                 : needs_sums && DPT_INPUT(op, "saved_mean")->placement != DPT_LOCAL)
        return DPT_IS_MIXED;
    return dpt_follow_first_axis(q);
}

const dpt_rules dpt_norm_rules[] = {
    {DPT_OP_SPATIAL_BN, infer_spatial_bn, dpt_follow_first_axis},
    {DPT_OP_BATCH_NORM, infer_norm, follow_batch_norm},
    {DPT_OP_BATCH_NORM_GRADIENT, infer_norm_gradient, follow_batch_norm_gradient},
    {DPT_OP_BATCH_NORM_AGAIN, infer_norm, dpt_follow_first_axis},
    {DPT_OP_CHANNEL_MOMENTS, infer_channel_moments, dpt_follow_first_axis},
    {DPT_OP_STORED_MOMENTS, infer_stored_moments},
    {DPT_OP_RUNNING_MOMENTS, dpt_infer_in_place},
    {DPT_OP_COUNT},
};
