/* Ops that treat each element alone. Most are a line of formats/plan/functions.def, which the variant names. */
#include "compiler/onnx/node.h"

#include <math.h>

static dpt_term *x_of(dpt_onnx_node *node)
{
    return dpt_onnx_input(node, "x");
}

static dpt_term *of_one(const char *function, dpt_term *x)
{
    return dpt_apply(function, x, NULL, NULL);
}

static dpt_term *with_number(const char *function, dpt_term *x, double number)
{
    return dpt_apply(function, x, dpt_scalar(x, number), NULL);
}

static dpt_term *where_above(dpt_term *x, double limit, dpt_term *then, dpt_term *otherwise)
{
    return dpt_apply("where", dpt_apply("less", dpt_scalar(x, limit), x, NULL), then, otherwise);
}

static dpt_term *unary(dpt_onnx_node *node)
{
    return of_one(node->op->variant, x_of(node));
}

/* Greater is Less with the names of its inputs the other way round. */
static dpt_term *binary(dpt_onnx_node *node)
{
    return dpt_apply(node->op->variant, dpt_onnx_input(node, "a"), dpt_onnx_input(node, "b"), NULL);
}

static dpt_term *chain(dpt_onnx_node *node)
{
    dpt_term *y = *node->inputs.items;
    for (size_t i = 1; i < node->inputs.count; i++)
        y = dpt_apply(node->op->variant, y, node->inputs.items[i], NULL);
    return y;
}

static dpt_term *mean(dpt_onnx_node *node)
{
    return with_number("div", chain(node), (double)node->inputs.count);
}

static dpt_term *negate(dpt_onnx_node *node)
{
    return with_number("mul", x_of(node), -1);
}

static dpt_term *reciprocal(dpt_onnx_node *node)
{
    return dpt_div(dpt_scalar(x_of(node), 1), x_of(node));
}

static dpt_term *logical_not(dpt_onnx_node *node)
{
    return with_number("equal", x_of(node), 0);
}

static dpt_term *is_inf(dpt_onnx_node *node)
{
    dpt_term *x = dpt_convert(x_of(node), DPT_REAL);
    return dpt_apply("max", with_number("equal", x, dpt_onnx_int(node, "detect_positive", 1) ? INFINITY : NAN),
                     with_number("equal", x, dpt_onnx_int(node, "detect_negative", 1) ? -INFINITY : NAN), NULL);
}

/* GELU is often spelt with a cube, and products are much faster than powers. */
static dpt_term *power(dpt_onnx_node *node)
{
    dpt_term *x = x_of(node), *exponent = dpt_onnx_input(node, "exponent");
    exponent = x->domain == DPT_REAL ? dpt_convert(exponent, DPT_REAL) : exponent;
    if (dpt_is_known(exponent) && dpt_size(exponent) == 1 && dpt_known_number(exponent, "exponent") == 3)
        return dpt_expand(dpt_mul(with_number("pow", x, 2), x), exponent->shape);
    return dpt_apply("pow", x, exponent, NULL);
}

static dpt_term *modulo(dpt_onnx_node *node)
{
    return dpt_apply(dpt_onnx_int(node, "fmod", 0) ? "fmod" : "mod", dpt_onnx_input(node, "a"),
                     dpt_onnx_input(node, "b"), NULL);
}

static dpt_term *where(dpt_onnx_node *node)
{
    return dpt_apply("where", dpt_onnx_input(node, "condition"), dpt_onnx_input(node, "a"), dpt_onnx_input(node, "b"));
}

static dpt_term *bound(dpt_onnx_node *node, const char *name, double sign)
{
    dpt_term *given = dpt_onnx_optional(node, name);
    return given ? given
                 : dpt_scalar(x_of(node),
                              dpt_onnx_number(node, name, sign * (x_of(node)->domain == DPT_REAL ? INFINITY : 0x1p62)));
}

static dpt_term *clip(dpt_onnx_node *node)
{
    return dpt_apply("clip", x_of(node), bound(node, "min", -1), bound(node, "max", 1));
}

/* Integers are computed in 64 bits, so only a Cast wraps them. */
static dpt_term *cast(dpt_onnx_node *node)
{
    int64_t to = dpt_onnx_int(node, "to", 0);
    dpt_term *y = dpt_convert(x_of(node), dpt_onnx_domain(node->algebra, to));
    size_t bytes = dpt_onnx_type_size((int)to);
    if (y->domain != DPT_INTEGER || bytes >= sizeof(int32_t) || x_of(node)->domain == DPT_TRUTH)
        return y;
    double range = exp2(8.0 * (double)bytes), below = to == DPT_ONNX_INT8 || to == DPT_ONNX_INT16 ? range / 2 : 0;
    return with_number("sub", with_number("mod", with_number("add", y, below), range), below);
}

static dpt_term *cast_like(dpt_onnx_node *node)
{
    return dpt_convert(x_of(node), dpt_onnx_input(node, "like")->domain);
}

static dpt_term *relu(dpt_onnx_node *node)
{
    dpt_term *x = x_of(node);
    return x->domain == DPT_REAL && !dpt_is_known(x) ? dpt_each(DPT_OP_RELU, x, DPT_NO_ATTRS)
                                                     : with_number("max", x, 0);
}

static dpt_term *sigmoid(dpt_onnx_node *node)
{
    return dpt_each(DPT_OP_SIGMOID, x_of(node), DPT_NO_ATTRS);
}

static dpt_term *hyperbolic_tangent(dpt_onnx_node *node)
{
    return dpt_each(DPT_OP_TANH, x_of(node), DPT_NO_ATTRS);
}

static dpt_term *leaky_relu(dpt_onnx_node *node)
{
    return with_number("prelu", x_of(node), dpt_onnx_float(node, "alpha", 0.01F));
}

/* The op Elu tells the two sides apart by its result, which needs an alpha of at least 0. */
static dpt_term *elu_of(dpt_term *x, float alpha)
{
    if (alpha >= 0)
        return dpt_each(DPT_OP_ELU, x, DPT_ATTRS(DPT_NUMBER("alpha", alpha)));
    return where_above(x, 0, x, dpt_scale(dpt_each(DPT_OP_ELU, x, DPT_NO_ATTRS), alpha));
}

static dpt_term *elu(dpt_onnx_node *node)
{
    return elu_of(x_of(node), dpt_onnx_float(node, "alpha", 1));
}

static dpt_term *selu(dpt_onnx_node *node)
{
    return dpt_scale(elu_of(x_of(node), dpt_onnx_float(node, "alpha", 1.67326319F)),
                     dpt_onnx_float(node, "gamma", 1.05070102F));
}

static dpt_term *celu(dpt_onnx_node *node)
{
    float alpha = dpt_onnx_float(node, "alpha", 1);
    dpt_term *x = x_of(node), *below = where_above(x, 0, dpt_scalar(x, 0), x);
    return where_above(x, 0, x, dpt_scale(of_one("expm1", with_number("div", below, alpha)), alpha));
}

static dpt_term *thresholded_relu(dpt_onnx_node *node)
{
    return where_above(x_of(node), dpt_onnx_float(node, "alpha", 1), x_of(node), dpt_scalar(x_of(node), 0));
}

static dpt_term *shrink(dpt_onnx_node *node)
{
    dpt_term *x = dpt_convert(x_of(node), DPT_REAL),
             *shrunk = dpt_sub(x, dpt_scale(of_one("sign", x), dpt_onnx_float(node, "bias", 0)));
    return dpt_convert(where_above(of_one("abs", x), dpt_onnx_float(node, "lambd", 0.5F), shrunk, dpt_scalar(x, 0)),
                       x_of(node)->domain);
}

static dpt_term *softsign(dpt_onnx_node *node)
{
    return dpt_div(x_of(node), with_number("add", of_one("abs", x_of(node)), 1));
}

static dpt_term *mish(dpt_onnx_node *node)
{
    return dpt_mul(x_of(node), dpt_each(DPT_OP_TANH, of_one("softplus", x_of(node)), DPT_NO_ATTRS));
}

static dpt_term *swish(dpt_onnx_node *node)
{
    return dpt_mul(x_of(node),
                   dpt_each(DPT_OP_SIGMOID, dpt_scale(x_of(node), dpt_onnx_float(node, "alpha", 1)), DPT_NO_ATTRS));
}

static dpt_term *gelu(dpt_onnx_node *node)
{
    return of_one(dpt_equal(dpt_onnx_choice(node, "approximate", "none tanh"), "tanh") ? "gelu_tanh" : "gelu",
                  x_of(node));
}

static dpt_term *hard_sigmoid(dpt_onnx_node *node)
{
    dpt_term *x = x_of(node);
    return dpt_apply("hard_sigmoid", x, dpt_scalar(x, dpt_onnx_float(node, "alpha", 0.2F)),
                     dpt_scalar(x, dpt_onnx_float(node, "beta", 0.5F)));
}

/* Whatever its training_mode, it drops in training and only then. */
static dpt_term *dropout(dpt_onnx_node *node)
{
    dpt_term *x = x_of(node);
    double ratio = dpt_onnx_number(node, "ratio", 0.5);
    if (ratio == 0 || node->algebra->model->options.forward_only) {
        dpt_onnx_give(node, 1, dpt_expand(dpt_convert(dpt_scalar(x, 1), DPT_TRUTH), x->shape));
        return x;
    }
    return dpt_layer(DPT_OP_DROPOUT, x, (dpt_terms){0}, DPT_ATTRS(DPT_NUMBER("ratio", ratio), DPT_INT("is_test", 1)));
}

const dpt_onnx_op dpt_onnx_elementwise_ops[] = {
    {"Abs", unary, "x", "abs"},
    {"Acos", unary, "x", "acos"},
    {"Acosh", unary, "x", "acosh"},
    {"Add", binary, "a b", "add"},
    {"And", binary, "a b", "mul"},
    {"Asin", unary, "x", "asin"},
    {"Asinh", unary, "x", "asinh"},
    {"Atan", unary, "x", "atan"},
    {"Atanh", unary, "x", "atanh"},
    {"BitwiseAnd", binary, "a b", "bit_and"},
    {"BitwiseOr", binary, "a b", "bit_or"},
    {"BitwiseXor", binary, "a b", "bit_xor"},
    {"Cast", cast, "x", .ignores = "saturate round_mode"},
    {"CastLike", cast_like, "x like", .ignores = "saturate round_mode"},
    {"Ceil", unary, "x", "ceil"},
    {"Celu", celu, "x"},
    {"Clip", clip, "x min max"},
    {"Cos", unary, "x", "cos"},
    {"Cosh", unary, "x", "cosh"},
    {"Div", binary, "a b", "div"},
    {"Dropout", dropout, "x ratio training_mode", .ignores = "seed"},
    {"Elu", elu, "x"},
    {"Equal", binary, "a b", "equal"},
    {"Erf", unary, "x", "erf"},
    {"Exp", unary, "x", "exp"},
    {"Floor", unary, "x", "floor"},
    {"Gelu", gelu, "x"},
    {"Greater", binary, "b a", "less"},
    {"GreaterOrEqual", binary, "b a", "at_most"},
    {"HardSigmoid", hard_sigmoid, "x"},
    {"HardSwish", unary, "x", "hard_swish"},
    {"Identity", x_of, "x"},
    {"IsInf", is_inf, "x"},
    {"IsNaN", unary, "x", "is_nan"},
    {"LeakyRelu", leaky_relu, "x"},
    {"Less", binary, "a b", "less"},
    {"LessOrEqual", binary, "a b", "at_most"},
    {"Log", unary, "x", "log"},
    {"Max", chain, NULL, "max"},
    {"Mean", mean, NULL, "add"},
    {"Min", chain, NULL, "min"},
    {"Mish", mish, "x"},
    {"Mod", modulo, "a b"},
    {"Mul", binary, "a b", "mul"},
    {"Neg", negate, "x"},
    {"Not", logical_not, "x"},
    {"Or", binary, "a b", "max"},
    {"PRelu", binary, "a b", "prelu"},
    {"Pow", power, "x exponent"},
    {"Reciprocal", reciprocal, "x"},
    {"Relu", relu, "x"},
    {"Round", unary, "x", "round"},
    {"Selu", selu, "x"},
    {"Shrink", shrink, "x"},
    {"Sigmoid", sigmoid, "x"},
    {"Sign", unary, "x", "sign"},
    {"Sin", unary, "x", "sin"},
    {"Sinh", unary, "x", "sinh"},
    {"Softplus", unary, "x", "softplus"},
    {"Softsign", softsign, "x"},
    {"Sqrt", unary, "x", "sqrt"},
    {"Sub", binary, "a b", "sub"},
    {"Sum", chain, NULL, "add"},
    {"Swish", swish, "x"},
    {"Tan", unary, "x", "tan"},
    {"Tanh", hyperbolic_tangent, "x"},
    {"ThresholdedRelu", thresholded_relu, "x"},
    {"Where", where, "condition a b"},
    {"Xor", binary, "a b", "differ"},
    {0},
};
