/* Attention and LayerNorm, which work within each sample's tokens. */
#include "compiler/ops/rules.h"

#include <inttypes.h>

enum { SAMPLES, TOKENS, WIDTH, TOKENS_RANK };

static dpt_status infer_attention(dpt_arena *arena, dpt_op *op)
{
    dpt_value *q = DPT_INPUT(op, "q"), *k = DPT_INPUT(op, "k"), *v = DPT_INPUT(op, "v"), *bias = DPT_INPUT(op, "bias");
    int64_t heads = dpt_op_int(op, "heads"), parts = k ? 1 : 3;
    if (!k != !v)
        return dpt_error("expected both keys and values, or neither");
    k = k ? k : q;
    v = v ? v : q;
    DPT_TRY(dpt_expect_rank(q, TOKENS_RANK, TOKENS_RANK));
    DPT_TRY(dpt_expect_rank(v, TOKENS_RANK, TOKENS_RANK));
    const int64_t *queries = q->shape.dims, *values = v->shape.dims;
    DPT_TRY(dpt_expect_shape(k, DPT_SHAPE(queries[SAMPLES], values[TOKENS], queries[WIDTH])));
    DPT_TRY(dpt_expect_shape(v, DPT_SHAPE(queries[SAMPLES], values[TOKENS], values[WIDTH])));
    if (heads < 1 || heads > queries[WIDTH] || queries[WIDTH] % (parts * heads) || values[WIDTH] % (parts * heads))
        return dpt_error("%" PRId64 " heads do not divide '%s' and '%s'", heads, q->name, v->name);
    dpt_shape scores = DPT_SHAPE(queries[SAMPLES], heads, queries[TOKENS], values[TOKENS]);
    for (int axis = 0; bias && axis < scores.rank; axis++)
        if (bias->shape.rank != scores.rank ||
            (bias->shape.dims[axis] > 1 && bias->shape.dims[axis] != scores.dims[axis]))
            return dpt_error("'%s' (%s) does not line up with %s", bias->name, dpt_shape_text(&bias->shape).text,
                             dpt_shape_text(&scores).text);
    dpt_infer_set(op, "y", DPT_SHAPE(queries[SAMPLES], queries[TOKENS], values[WIDTH] / parts));
    return DPT_OK;
}

/* A bias may be stretched along the samples. With one of those, only its placement can tell. */
static dpt_split follow_attention(const dpt_question *q)
{
    const dpt_value *from = q->from.value, *to = q->to.value;
    if (from->split.axis != SAMPLES)
        return DPT_IS_MIXED;
    if (dpt_equal(q->to.slot->name, "bias") && to->shape.dims[SAMPLES] == 1 && to->placement != DPT_SPLIT)
        return DPT_IS_WHOLE;
    return q->to.is_output || to->shape.dims[SAMPLES] == from->shape.dims[SAMPLES] ? from->split : DPT_IS_MIXED;
}

static dpt_shape two_a_line(dpt_shape shape)
{
    shape.dims[shape.rank - 1] = 2;
    return shape;
}

static dpt_shape line_of(const dpt_value *x)
{
    return DPT_SHAPE(x->shape.dims[x->shape.rank - 1]);
}

static dpt_status infer_layer_norm(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    DPT_TRY(dpt_expect_rank(x, 1, DPT_MAX_RANK));
    if (DPT_OUTPUT(op, "sum") && !DPT_INPUT(op, "addend"))
        return dpt_error("there is no sum without an addend");
    dpt_infer_set(op, "y", x->shape);
    dpt_infer_set(op, "sum", x->shape);
    dpt_infer_set(op, "stats", two_a_line(x->shape));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "scale"), line_of(x)));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "bias"), line_of(x)));
    return dpt_expect_shape(DPT_INPUT(op, "addend"), x->shape);
}

static dpt_status infer_layer_norm_gradient(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    DPT_TRY(dpt_expect_rank(x, 1, DPT_MAX_RANK));
    dpt_infer_set(op, "dx", x->shape);
    dpt_infer_set(op, "dscale", line_of(x));
    dpt_infer_set(op, "dbias", line_of(x));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "scale"), line_of(x)));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "stats"), two_a_line(x->shape)));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "dsum"), x->shape));
    return dpt_expect_shape(DPT_INPUT(op, "dy"), x->shape);
}

static dpt_split follow_layer_norm(const dpt_question *q)
{
    const dpt_value *from = q->from.value;
    return from->split.axis == from->shape.rank - 1 ? DPT_IS_MIXED : from->split;
}

/* Both terms of the sum get its gradient. */
static void layer_norm_gradient(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    dpt_value *dx = DPT_DY(b, "sum");
    if (DPT_DY(b, "y")) {
        dpt_value *x = DPT_INPUT(op, "addend") ? dpt_gradient_reads(b, "sum") : DPT_INPUT(op, "x");
        const char *name = DPT_WANTED(b, "x") ? DPT_WANTED(b, "x") : DPT_WANTED(b, "addend");
        dpt_op *gradient =
            dpt_build_op(b->builder, DPT_OP_LAYER_NORM_GRADIENT,
                         DPT_IN(x, DPT_INPUT(op, "scale"), dpt_gradient_reads(b, "stats"), DPT_DY(b, "y"), dx),
                         DPT_OUT(name, DPT_WANTED(b, "scale"), DPT_WANTED(b, "bias")), op->attrs);
        dx = DPT_OUTPUT(gradient, "dx");
        DPT_DX(b, "scale") = DPT_OUTPUT(gradient, "dscale");
        DPT_DX(b, "bias") = DPT_OUTPUT(gradient, "dbias");
    }
    DPT_DX(b, "x") = DPT_WANTED(b, "x") ? dx : NULL;
    DPT_DX(b, "addend") = DPT_WANTED(b, "addend") ? dx : NULL;
}

const dpt_rules dpt_attention_rules[] = {
    {DPT_OP_ATTENTION, infer_attention, follow_attention},
    {DPT_OP_LAYER_NORM, infer_layer_norm, follow_layer_norm, layer_norm_gradient},
    {DPT_OP_LAYER_NORM_GRADIENT, infer_layer_norm_gradient},
    {DPT_OP_COUNT},
};
