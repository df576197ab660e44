/* Assumes shapes, and no gradient ops.
 * Guarantees that a normalisation along the last axis which a file spells out is one LayerNorm, and that a LayerNorm
 * takes in the scale and the bias that follow it, and the residual Add that comes before it. */
#include "passes/match/patterns.h"
#include "passes/passes.h"

static int64_t width_of(const dpt_value *x)
{
    return x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
}

/* What MEAN is the mean of, along the last axis; or NULL. */
static dpt_value *averaged_by(dpt_value *mean)
{
    double gain = 1;
    const dpt_op *sum = dpt_made_by(dpt_before_scales(mean, &gain), DPT_OP_REDUCE);
    dpt_value *x = sum ? DPT_INPUT(sum, "x") : NULL;
    return x && x->type == DPT_FLOAT && dpt_equal(dpt_op_text(sum, "function"), "sum") &&
                   dpt_op_int(sum, "axis") == x->shape.rank - 1 && dpt_is_about(gain, 1 / (double)width_of(x))
               ? x
               : NULL;
}

static dpt_value *squared_by(const dpt_value *squares)
{
    const dpt_op *power = dpt_made_by(squares, DPT_OP_POW), *product = dpt_combined_by(squares, DPT_OP_MUL);
    if (power && dpt_op_float(power, "exponent") == 2)
        return DPT_INPUT(power, "x");
    return product && DPT_INPUT(product, "a") == DPT_INPUT(product, "b") ? DPT_INPUT(product, "a") : NULL;
}

/* What X is, less its mean; or NULL. */
static dpt_value *centred_by(const dpt_value *x)
{
    const dpt_op *difference = dpt_combined_by(x, DPT_OP_SUB);
    return difference && averaged_by(DPT_INPUT(difference, "b")) == DPT_INPUT(difference, "a")
               ? DPT_INPUT(difference, "a")
               : NULL;
}

/* X over ROOT, if that is the root of epsilon plus the mean of X's squares. */
static dpt_value *normalised(dpt_builder *builder, dpt_value *x, const dpt_value *root, const char *name)
{
    double gain = 1, epsilon = 0;
    const dpt_op *sqrt = dpt_mapped_by(root, "sqrt");
    dpt_value *mean = sqrt ? dpt_before_affine(DPT_INPUT(sqrt, "a"), &gain, &epsilon) : NULL;
    dpt_value *squared = mean && gain == 1 ? squared_by(averaged_by(mean)) : NULL, *uncentred = centred_by(x);
    if (!squared || (squared != x && (!uncentred || centred_by(squared) != uncentred)))
        return NULL;
    return dpt_build(builder, DPT_OP_LAYER_NORM, DPT_IN(uncentred ? uncentred : x), name,
                     DPT_ATTRS(DPT_NUMBER("epsilon", epsilon), DPT_INT("rms", !uncentred)));
}

/* The B of 1 / B, or NULL. */
static dpt_value *inverted_by(const dpt_value *value)
{
    const dpt_op *quotient = dpt_combined_by(value, DPT_OP_DIV);
    float one;
    return quotient && dpt_model_constant(DPT_INPUT(quotient, "a"), &one) && one == 1 ? DPT_INPUT(quotient, "b") : NULL;
}

/* A LayerNorm that gives X, but with WEIGHT as its operand NAME; or NULL. */
static dpt_value *with_weight(dpt_builder *builder, const dpt_value *x, const char *name, dpt_value *weight,
                              const char *result)
{
    const dpt_op *norm = dpt_made_by(x, DPT_OP_LAYER_NORM);
    if (!norm || x != DPT_OUTPUT(norm, "y") || DPT_INPUT(norm, name) || DPT_INPUT(norm, "bias") || !weight->state ||
        !dpt_shape_equal(&weight->shape, &DPT_SHAPE(width_of(x))))
        return NULL;
    bool is_scale = dpt_equal(name, "scale");
    return dpt_build(
        builder, DPT_OP_LAYER_NORM,
        DPT_IN(DPT_INPUT(norm, "x"), is_scale ? weight : DPT_INPUT(norm, "scale"), is_scale ? NULL : weight), result,
        norm->attrs);
}

static dpt_value *match(dpt_builder *builder, dpt_op *op, void *unused)
{
    const dpt_value *y = dpt_op_result(op);
    if (dpt_combined_by(y, DPT_OP_DIV))
        return normalised(builder, DPT_INPUT(op, "a"), DPT_INPUT(op, "b"), y->name);
    bool multiplies = dpt_combined_by(y, DPT_OP_MUL);
    dpt_value *found = NULL;
    for (int turn = 0; !found && turn < 2 && (multiplies || dpt_combined_by(y, DPT_OP_ADD)); turn++) {
        dpt_value *x = DPT_INPUT(op, turn ? "b" : "a"), *other = DPT_INPUT(op, turn ? "a" : "b");
        found = multiplies && inverted_by(other)
                    ? normalised(builder, x, inverted_by(other), y->name)
                    : with_weight(builder, x, multiplies ? "scale" : "bias", other, y->name);
    }
    return found && dpt_shape_equal(&found->shape, &y->shape) ? found : NULL;
}

/* The Add that gives X, seen through Reshapes that keep the lines; NULL unless both its terms are whole. */
static dpt_op *residual_of(const dpt_value *x)
{
    while (dpt_made_by(x, DPT_OP_RESHAPE) && width_of(DPT_INPUT(x->producer, "x")) == width_of(x))
        x = DPT_INPUT(x->producer, "x");
    dpt_op *add = dpt_combined_by(x, DPT_OP_ADD);
    return add && !x->state && dpt_shape_equal(&DPT_INPUT(add, "a")->shape, &x->shape) &&
                   dpt_shape_equal(&DPT_INPUT(add, "b")->shape, &x->shape)
               ? add
               : NULL;
}

static bool has_only_stored_weights(const dpt_op *norm)
{
    const dpt_value *scale = DPT_INPUT(norm, "scale"), *bias = DPT_INPUT(norm, "bias");
    return !(scale && scale->producer) && !(bias && bias->producer);
}

/* The fused op stands where the Add did, as others may read the sum. Of several that an Add feeds, the last is the one
 * that has its weights. */
static dpt_status take_in_adds(dpt_graph *graph)
{
    dpt_op **norms = DPT_VALUE_TABLE(graph, dpt_op *);
    DPT_FOR (op, graph->ops) {
        const dpt_op *add = dpt_op_is(op, DPT_OP_LAYER_NORM) ? residual_of(DPT_INPUT(op, "x")) : NULL;
        if (add && has_only_stored_weights(op))
            norms[DPT_OUTPUT(add, "y")->id] = op;
    }
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_graph_append(graph, op);
        const dpt_op *norm = dpt_op_is(op, DPT_OP_ADD) ? norms[DPT_OUTPUT(op, "y")->id] : NULL;
        if (!norm)
            continue;
        dpt_value *sum = DPT_OUTPUT(op, "y"), *y = DPT_OUTPUT(norm, "y");
        dpt_builder builder = dpt_builder_for(graph, norm);
        const dpt_op *fused = dpt_build_op(
            &builder, DPT_OP_LAYER_NORM,
            DPT_IN(DPT_INPUT(op, "a"), DPT_INPUT(norm, "scale"), DPT_INPUT(norm, "bias"), DPT_INPUT(op, "b")),
            DPT_OUT(y->name, NULL, sum->name), norm->attrs);
        sum->replacement = DPT_OUTPUT(fused, "sum");
        y->replacement = dpt_reshaped(&builder, DPT_OUTPUT(fused, "y"), y->shape);
        DPT_TRY(builder.status);
    }
    dpt_graph_resolve(graph);
    return DPT_OK;
}

static dpt_status match_all(dpt_graph *graph)
{
    DPT_TRY(dpt_match_ops(graph, match, NULL));
    return graph->is_of_primitives ? take_in_adds(graph) : DPT_OK;
}

dpt_status dpt_pass_match_layer_norm(dpt_model *model)
{
    return dpt_model_each_graph(model, match_all);
}
