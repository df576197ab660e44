// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_map
/* Map: each line of functions.def against a definition of its own, and each gradient against that one's differences. */
#include "formats/plan/functions.h"
#include "test/support/rig.h"

#include <stdio.h>

enum { A, B, C, OPERANDS, POINTS = 203 };

static double logical(double a, double b, const char *truth_table)
{
    uint64_t bits = 0;
    for (int i = 0; i < 64; i++)
        bits |= (uint64_t)(truth_table[((uint64_t)(int64_t)a >> i & 1) + ((uint64_t)(int64_t)b >> i & 1)] == '1') << i;
    return (double)(int64_t)bits;
}

#define DEFINE(function, ...)                                                                                          \
    case DPT_FUNCTION_##function:                                                                                      \
        return __VA_ARGS__

static double defined(dpt_function function, const double x[OPERANDS])
{
    const double a = x[A], b = x[B], c = x[C], pi = 4 * atan(1);
    switch (function) {
        DEFINE(div_or_zero, b == 0 ? 0 : a / b);
        DEFINE(scale, a * b + c);
        DEFINE(copy, a);
        DEFINE(abs, fabs(a));
        DEFINE(exp, exp(a));
        DEFINE(expm1, exp(a) - 1);
        DEFINE(log, log(a));
        DEFINE(sqrt, pow(a, 0.5));
        DEFINE(length, sqrt(a));
        DEFINE(erf, 1 - erfc(a));
        DEFINE(sin, sin(a));
        DEFINE(cos, cos(a));
        DEFINE(tan, sin(a) / cos(a));
        DEFINE(asin, asin(a));
        DEFINE(acos, pi / 2 - asin(a));
        DEFINE(atan, atan2(a, 1));
        DEFINE(sinh, (exp(a) - exp(-a)) / 2);
        DEFINE(cosh, (exp(a) + exp(-a)) / 2);
        DEFINE(asinh, log(a + hypot(a, 1)));
        DEFINE(acosh, log(a + sqrt(a * a - 1)));
        DEFINE(atanh, log((1 + a) / (1 - a)) / 2);
        DEFINE(softplus, log(1 + exp(a)));
        DEFINE(gelu, a * erfc(-a / sqrt(2)) / 2);
        DEFINE(gelu_tanh, a / (1 + exp(-2 * sqrt(2 / pi) * (a + 0.044715 * pow(a, 3)))));
        DEFINE(hard_swish, a * fmin(fmax(a + 3, 0), 6) / 6);
        DEFINE(hard_sigmoid, fmax(0, fmin(1, a * b + c)));
        DEFINE(prelu, fmax(a, 0) + b * fmin(a, 0));
        DEFINE(clip, fmin(fmax(a, b), c));
        DEFINE(where, a == 0 ? c : b);
        DEFINE(add, a + b);
        DEFINE(sub, a - b);
        DEFINE(mul, a * b);
        DEFINE(div, a / b);
        DEFINE(pow, pow(a, b));
        DEFINE(fmod, a - b * trunc(a / b));
        DEFINE(mod, a - b * floor(a / b));
        DEFINE(max, fmax(a, b));
        DEFINE(min, fmin(a, b));
        DEFINE(floor, floor(a));
        DEFINE(ceil, -floor(-a));
        DEFINE(round, a - remainder(a, 1));
        DEFINE(sign, (a > 0) - (a < 0));
        DEFINE(is_nan, isnan(a) != 0);
        DEFINE(equal, a - b == 0);
        DEFINE(differ, a - b != 0);
        DEFINE(less, b - a > 0);
        DEFINE(at_most, b - a >= 0);
        DEFINE(bit_and, logical(a, b, "001"));
        DEFINE(bit_or, logical(a, b, "011"));
        DEFINE(bit_xor, logical(a, b, "010"));
    default:
        check_failed(__FILE__, __LINE__, "the function '%s' has no definition here", dpt_function_name(function));
    }
}

static double slope(dpt_function function, const double x[OPERANDS], int operand)
{
    const double nudge = 1e-7;
    double above[OPERANDS] = {x[A], x[B], x[C]}, below[OPERANDS] = {x[A], x[B], x[C]};
    CHECK(operand >= A && operand < OPERANDS);
    above[operand] += nudge;
    below[operand] -= nudge;
    return (defined(function, above) - defined(function, below)) / (2 * nudge);
}

/* With an OPERAND, LINE is that one's gradient, and otherwise FUNCTION itself. Halves give ties and kinks, so only a
 * function gets them. No result is so large that it would hide the errors of the others. */
static void test_line(dpt_function line, dpt_function function, const int *operand)
{
    dpt_shape shape = DPT_SHAPE(POINTS);
    tensor *inputs[OPERANDS] = {zeros(shape), zeros(shape), zeros(shape)}, *y = zeros(shape);
    tensor *dy = operand ? noise(shape) : NULL;
    for (int64_t i = 0; i < POINTS;) {
        double x[OPERANDS], *drawn = between(DPT_SHAPE(OPERANDS), -4, 4)->at;
        for (int k = 0; k < OPERANDS; k++)
            inputs[k]->at[i] = x[k] = !operand && i % 2 ? round(2 * drawn[k]) / 2 : drawn[k];
        y->at[i] = operand ? dy->at[i] * slope(function, x, *operand) : defined(function, x);
        i += fabs(y->at[i]) < 20;
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_TEXT("function", dpt_function_name(line)));
    expect_op(DPT_OP_MAP, TENSORS(inputs[A], inputs[B], inputs[C], dy), attrs, TENSORS(y));
    /* A double among the operands takes the other kernel. */
    expect_op(DPT_OP_MAP, TENSORS(typed(DPT_DOUBLE, inputs[A]), inputs[B], inputs[C], dy), attrs, TENSORS(y));
}

static void test_lines(void)
{
    for (dpt_function line = 0; line < DPT_FUNCTION_COUNT; line++) {
        char name[64];
        size_t length = strlen(dpt_function_name(line));
        if (isupper(*dpt_function_name(line))) /* it is tested as an op */
            continue;
        if (!dpt_function_reads(line, "dy")) {
            test_line(line, line, NULL);
            continue;
        }
        snprintf(name, sizeof name, "%.*s", (int)(length - strlen("_da")), dpt_function_name(line));
        CHECK(dpt_function_find(name) != DPT_FUNCTION_COUNT);
        test_line(line, dpt_function_find(name), &(int){dpt_function_name(line)[length - 1] - 'a'});
    }
}

/* Where differences say nothing, these follow PyTorch. dy is 1. */
static void test_edges(void)
{
    static const struct {
        const char *function;
        double a, b, c, y;
    } edges[] = {
        {"abs_da", 0, .y = 0},
        {"length_da", 0, .y = 0},
        {"sqrt_da", 0, .y = INFINITY},
        {"max_da", 2, 2, .y = 0.5},
        {"max_db", 2, 2, .y = 0.5},
        {"min_da", 2, 2, .y = 0.5},
        {"min_db", 2, 2, .y = 0.5},
        {"clip_da", 1, 1, 2, 1},
        {"clip_da", 2, 1, 2, 1},
        {"prelu_da", 0, 0.25, .y = 0.25},
        {"where_db", 0, .y = 0},
        {"where_dc", 0, .y = 1},
        {"pow_da", 0, 0, .y = 0},
        {"pow_da", -2, 3, .y = 12},
        {"pow_db", 0, 2, .y = 0},
        {"softplus", 200, .y = 200},
        {"softplus_da", -200, .y = 0},
        {"gelu_tanh_da", 200, .y = 1},
        {"gelu_tanh_da", -200, .y = 0},
        {"where", 0, NAN, 3, 3},
        {"where", 1, -INFINITY, 3, -INFINITY},
        {"max", NAN, 1, .y = NAN},
        {"max", 1, NAN, .y = NAN},
        {"min", NAN, 1, .y = NAN},
        {"min", 1, NAN, .y = NAN},
        {"clip", NAN, 0, 1, NAN},
        {"is_nan", NAN, .y = 1},
        {"log", -1, .y = NAN},
    };
    for (size_t i = 0; i < DPT_COUNT(edges); i++) {
        tensor *dy = dpt_function_reads(dpt_function_find(edges[i].function), "dy") ? scalar(1) : NULL;
        expect_op(DPT_OP_MAP, TENSORS(scalar(edges[i].a), scalar(edges[i].b), scalar(edges[i].c), dy),
                  DPT_ATTRS(DPT_TEXT("function", edges[i].function)), TENSORS(scalar(edges[i].y)));
    }
}

static void test_map(dpt_function function, tensors inputs, dpt_shape shape, dpt_type to)
{
    tensor *y = typed(to, zeros(shape));
    EACH (i, y) {
        double x[OPERANDS] = {0};
        DPT_FOR (input, inputs)
            x[input_at] = stretched(input, &shape, i);
        y->at[i] = to == DPT_FLOAT || to == DPT_DOUBLE ? defined(function, x) : trunc(defined(function, x));
    }
    y->tolerance = to == DPT_FLOAT ? y->tolerance : 0;
    expect_op(DPT_OP_MAP, inputs,
              DPT_ATTRS(DPT_TEXT("function", dpt_function_name(function)), DPT_TEXT("to", dpt_type_name(to))),
              TENSORS(y));
}

static void test_broadcasts(void)
{
    dpt_shape image = DPT_SHAPE(3, 32, 19, 21), deep = DPT_SHAPE(2, 3, 2, 3, 2, 3, 2, 3);
    tensor *x = noise(image), *other = noise(image), *mask = typed(DPT_UINT8, labels(image, 2));
    test_map(DPT_FUNCTION_gelu, TENSORS(x), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_sub, TENSORS(x, other), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_sub, TENSORS(scalar(2), x), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_clip, TENSORS(x, scalar(-0.5), between(DPT_SHAPE(1, 1, 1, 1), 0, 1)), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_prelu, TENSORS(x, noise(DPT_SHAPE(32, 1, 1))), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_sub, TENSORS(noise(DPT_SHAPE(3, 32, 1, 21)), noise(DPT_SHAPE(19, 1))), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_where, TENSORS(mask, x, other), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_where, TENSORS(labels(DPT_SHAPE(3, 1, 1, 21), 2), x, scalar(-9)), image, DPT_FLOAT);
    test_map(DPT_FUNCTION_less, TENSORS(x, other), image, DPT_UINT8);
    test_map(DPT_FUNCTION_sub, TENSORS(noise(DPT_SHAPE(2, 1, 2, 1, 2, 1, 2, 1)), noise(DPT_SHAPE(3, 1, 3, 1, 3, 1, 3))),
             deep, DPT_FLOAT);

    tensor *dx = zeros(image);
    EACH (i, dx)
        dx->at[i] = 3 * other->at[i];
    expect_op(DPT_OP_MAP, TENSORS(scalar(3), x, NULL, other), DPT_ATTRS(DPT_TEXT("function", "mul_db")), TENSORS(dx));
    expect_op(DPT_OP_MAP, TENSORS(x, scalar(3), NULL, other), DPT_ATTRS(DPT_TEXT("function", "mul_da")), TENSORS(dx));
}

/* The large numbers need more digits than a float has. */
static void test_integers(void)
{
    static const dpt_function functions[] = {DPT_FUNCTION_add, DPT_FUNCTION_mul,   DPT_FUNCTION_div,
                                             DPT_FUNCTION_mod, DPT_FUNCTION_fmod,  DPT_FUNCTION_max,
                                             DPT_FUNCTION_abs, DPT_FUNCTION_floor, DPT_FUNCTION_bit_xor};
    tensor *large = typed(DPT_INT64, labels(DPT_SHAPE(5, 7), 1LL << 40)), *small = labels(DPT_SHAPE(7), 50);
    EACH (i, large)
        large->at[i] -= 0x1p39;
    EACH (i, small)
        small->at[i] = 2 * small->at[i] - 49;
    for (size_t i = 0; i < DPT_COUNT(functions); i++)
        test_map(functions[i], TENSORS(large, small), large->shape, DPT_INT64);
    tensor *x = labels(DPT_SHAPE(37), 100);
    for (dpt_type from = DPT_FLOAT; from < DPT_STORED_TYPES; from++)
        for (dpt_type to = DPT_FLOAT; to < DPT_STORED_TYPES; to++)
            test_map(DPT_FUNCTION_add, TENSORS(typed(from, copy_of(x)), x), x->shape, to);
}

static void test_refusals(void)
{
    tensor *x = noise(DPT_SHAPE(2, 3));
    expect_refusal(DPT_OP_MAP, TENSORS(x), DPT_ATTRS(DPT_TEXT("function", "cube")), "no function 'cube'");
    expect_refusal(DPT_OP_MAP, TENSORS(x), DPT_ATTRS(DPT_TEXT("function", "add")), "reads 'b'");
    expect_refusal(DPT_OP_MAP, TENSORS(x, NULL, NULL, x), DPT_ATTRS(DPT_TEXT("function", "exp")), "no gradient");
    expect_refusal(DPT_OP_MAP, TENSORS(x, NULL, NULL, scalar(1)), DPT_ATTRS(DPT_TEXT("function", "exp_da")),
                   "expected shape");
    expect_refusal(DPT_OP_MAP, TENSORS(x, noise(DPT_SHAPE(2))), DPT_ATTRS(DPT_TEXT("function", "add")), "line up");
}

/* Rows that are longer than a run, and end within one. */
static void test_chain(void)
{
    tensor *u = noise(DPT_SHAPE(3, 2, 301)), *v = noise(DPT_SHAPE(2, 1)), *w = noise(DPT_SHAPE(301));
    tensor *y = zeros(u->shape);
    EACH (i, y)
        y->at[i] = u->at[i] - tanh(0.5 * u->at[i] * stretched(v, &y->shape, i) + 2) * stretched(w, &y->shape, i);
    const float constants[] = {0, 0, 0, 0, 0, 0.5F, 2};
    dpt_attrs attrs = DPT_ATTRS(DPT_TEXT("functions", "mul scale TANH mul sub"),
                                INTS("sources", 3, 4, 0, 0, 2, 1, 1, 0, 2, 0, 0, 0, 5, 2, 0, 0, 3, 2, 0, 0),
                                DPT_FLOATS("constants", constants, DPT_COUNT(constants)));
    expect_op(DPT_OP_CHAIN, TENSORS(u, v, w), attrs, TENSORS(y));
    expect_refusal(DPT_OP_CHAIN, TENSORS(u, v), attrs, "'mul' reads an operand that is absent");
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_lines();
    test_edges();
    test_broadcasts();
    test_integers();
    test_refusals();
    test_chain();
    rig_check_rows(DPT_OP_MAP, DPT_OP_REDUCE);
    return rig_end();
}
