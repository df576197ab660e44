/* Assumes shapes, and no gradient ops.
 * Guarantees that a GELU which a file spells out, with erf or with tanh and with its factors in any order, is one Map.
 * The backward pass then keeps one value of its five or more. */
#include "passes/match/patterns.h"
#include "passes/passes.h"

#include <math.h>

enum { TERMS = 4, MOST_DEPTH = 8 };

/* The coefficients of 1, x, x^2 and x^3. */
typedef struct {
    bool exists;
    double of[TERMS];
} cubic;

static cubic product_of(cubic u, cubic v)
{
    cubic product = {u.exists && v.exists};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product.of[i + j] += u.of[i] * v.of[j];
            else
                product.exists &= u.of[i] * v.of[j] == 0;
        }
    }
    return product;
}

static cubic cubic_in(const dpt_value *x, const dpt_value *value, int depth)
{
    const dpt_op *op = value->producer;
    if (value == x || depth == MOST_DEPTH)
        return (cubic){value == x, {0, 1}};
    double gain = 1, shift = 0;
    const dpt_value *before = dpt_before_affine(value, &gain, &shift);
    if (before) {
        cubic y = product_of(cubic_in(x, before, depth + 1), (cubic){true, {gain}});
        y.of[0] += shift;
        return y;
    }
    if (dpt_op_is(op, DPT_OP_POW) && dpt_op_float(op, "exponent") == 2) {
        cubic root = cubic_in(x, DPT_INPUT(op, "x"), depth + 1);
        return product_of(root, root);
    }
    if (!dpt_combined_by(value, DPT_OP_MUL) && !dpt_combined_by(value, DPT_OP_ADD))
        return (cubic){false};
    cubic u = cubic_in(x, DPT_INPUT(op, "a"), depth + 1), v = cubic_in(x, DPT_INPUT(op, "b"), depth + 1);
    if (dpt_op_is(op, DPT_OP_MUL))
        return product_of(u, v);
    for (int i = 0; i < TERMS; i++)
        u.of[i] += v.of[i];
    u.exists &= v.exists;
    return u;
}

static bool is_odd_cubic(cubic c, double linear, double cubed)
{
    return c.exists && c.of[0] == 0 && c.of[2] == 0 && dpt_is_about(c.of[1], linear) && dpt_is_about(c.of[3], cubed);
}

/* The function of which GAIN times X times GATE is the result, or NULL. */
static const char *gelu_of(double gain, const dpt_value *x, const dpt_value *gate)
{
    double shift = 0;
    for (const dpt_value *before; (before = dpt_before_affine(gate, &gain, &shift));)
        gate = before;
    if (!dpt_is_about(gain, 0.5) || !dpt_is_about(shift, 0.5))
        return NULL;
    if (dpt_mapped_by(gate, "erf") && is_odd_cubic(cubic_in(x, DPT_INPUT(gate->producer, "a"), 0), M_SQRT1_2, 0))
        return "gelu";
    bool is_tanh = dpt_made_by(gate, DPT_OP_TANH) &&
                   is_odd_cubic(cubic_in(x, DPT_INPUT(gate->producer, "x"), 0), sqrt(M_2_PI), 0.044715 * sqrt(M_2_PI));
    return is_tanh ? "gelu_tanh" : NULL;
}

static dpt_value *match(dpt_builder *builder, dpt_op *op, void *unused)
{
    double outer = 1;
    dpt_value *y = dpt_op_result(op);
    const dpt_op *product = dpt_combined_by(dpt_before_scales(y, &outer), DPT_OP_MUL);
    for (int turn = 0; product && turn < 2; turn++) {
        double gain = outer;
        dpt_value *x = dpt_before_scales(DPT_INPUT(product, turn ? "b" : "a"), &gain);
        const char *function = gelu_of(gain, x, DPT_INPUT(product, turn ? "a" : "b"));
        if (function && dpt_shape_equal(&x->shape, &y->shape))
            return dpt_build(builder, DPT_OP_MAP, DPT_IN(x), y->name, DPT_ATTRS(DPT_TEXT("function", function)));
    }
    return NULL;
}

static dpt_status match_all(dpt_graph *graph)
{
    return dpt_match_ops(graph, match, NULL);
}

dpt_status dpt_pass_match_gelu(dpt_model *model)
{
    return dpt_model_each_graph(model, match_all);
}
