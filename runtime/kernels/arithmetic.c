/* Arithmetic on several tensors. It works in whatever layout its inputs have, where broadcasting allows. */
#include "runtime/kernels/runs.h"

enum { DPT_SUM_TERMS = 4 };

DPT_RUN_CODE void add_term(float *totals, dpt_numbers x, dpt_numbers weight, int64_t at, int64_t n)
{
    if (!x.data)
        return;
    float factor = weight.data ? dpt_number(weight, 0) : 1;
    DPT_GET(xs, x, at, n);
    DPT_LANES (i, n, )
        totals[i] += factor * xs[i];
}

/* Any term or weight may be absent. y may be any of the terms. */
DPT_WIDE(weighted_sum, dpt_numbers y, dpt_numbers p, dpt_numbers p_weight, dpt_numbers q, dpt_numbers q_weight,
         dpt_numbers r, dpt_numbers r_weight, dpt_numbers s, dpt_numbers s_weight)
{
    DPT_RUNS (at, n) {
        float totals[DPT_RUN];
        dpt_repeat(totals, -0.0F, n);
        add_term(totals, p, p_weight, at, n);
        add_term(totals, q, q_weight, at, n);
        add_term(totals, r, r_weight, at, n);
        add_term(totals, s, s_weight, at, n);
        dpt_put(y, at, totals, n);
    }
}

/* `left`, if given, gets what is left of dy for later inputs. */
DPT_MAP(max_gradient, float *dx, const float *x, const float *y, const float *dy, float *left)
{
    DPT_EACH (i) {
        float all = dy[i], own = x[i] == y[i] ? all : 0;
        dx[i] = own;
        if (left)
            left[i] = all - own;
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

/* Only the last launch writes the output, which may be a term. */
static void sum(dpt_node *node)
{
    bool has_weights = node->signature->kind == DPT_OP_WEIGHTED_SUM;
    size_t count = dpt_input_count(node, "x");
    int64_t block = dpt_any_block(node);
    dpt_tensor *so_far = NULL;
    for (size_t i = 0; i < count;) {
        dpt_tensor *x[DPT_SUM_TERMS] = {so_far}, *w[DPT_SUM_TERMS] = {0};
        for (size_t term = so_far != NULL; term < DPT_SUM_TERMS && i < count; term++, i++) {
            x[term] = dpt_input(node, dpt_nth(node, "x", i), block);
            w[term] = has_weights ? dpt_input(node, dpt_nth(node, "weight", i), 1) : NULL;
        }
        if (i < count && !so_far)
            so_far = dpt_scratch(node, DPT_FLOAT, dpt_output_shape(node, "y"), block);
        dpt_tensor *y = i < count ? so_far : dpt_output(node, "y", block);
        DPT_LAUNCH(node, weighted_sum, DPT_FLAT(y), y, x[0], w[0], x[1], w[1], x[2], w[2], x[3], w[3]);
    }
}

static void maximum(dpt_node *node)
{
    size_t count = dpt_input_count(node, "x");
    int64_t block = dpt_any_block(node);
    dpt_tensor *so_far = dpt_input(node, "x", block);
    dpt_tensor *scratch = count > 2 ? dpt_scratch(node, DPT_FLOAT, so_far->shape, block) : NULL;
    for (size_t i = count > 1; i < count; i++) {
        dpt_tensor *next = dpt_input(node, dpt_nth(node, "x", i), block);
        dpt_tensor *y = i + 1 < count ? scratch : dpt_output(node, "y", block);
        dpt_add_binary(node, DPT_FUNCTION_max, y, (dpt_operand){so_far}, (dpt_operand){next});
        so_far = y;
    }
}

static void maximum_gradient(dpt_node *node)
{
    int64_t block = dpt_any_block(node);
    dpt_tensor *y = dpt_input(node, "y", block), *dy = dpt_input(node, "dy", block);
    dpt_tensor *left = dpt_plan_int(node->op, "first_wins") ? dpt_scratch(node, DPT_FLOAT, y->shape, block) : NULL;
    for (size_t i = 0; i < dpt_output_count(node, "dx"); i++) {
        dpt_tensor *x = dpt_input(node, dpt_nth(node, "x", i), block);
        dpt_tensor *dx = dpt_optional_output(node, dpt_nth(node, "dx", i), block);
        DPT_LAUNCH(node, max_gradient, DPT_FLAT(y), dx ? dx : dpt_scratch(node, DPT_FLOAT, y->shape, block), x, y, dy,
                   left);
        dy = left ? left : dy;
    }
}

/* One of the two operands of a broadcast. */
typedef struct {
    const char *name, *gradient;
    bool follows_axis; /* the attribute says where it lies */
} side;

static const side first = {"a", "da"}, second = {"b", "db", true};

/* Where an operand of that SHAPE lies in WHOLE. */
static int offset_of(const dpt_node *node, const side *s, const dpt_shape *shape, const dpt_shape *whole)
{
    return dpt_broadcast_offset(s->follows_axis ? dpt_plan_int(node->op, "axis") : -1, shape, whole);
}

static bool is_whole(const dpt_shape *shape, const dpt_shape *whole)
{
    return dpt_shape_count(shape) == dpt_shape_count(whole);
}

/* Whether it can go with a result in a blocked layout. */
static bool suits_blocks(const dpt_node *node, const side *s, const dpt_shape *shape, const dpt_shape *whole)
{
    return dpt_suits_blocks(shape, offset_of(node, s, shape, whole), whole);
}

/* The layout for a broadcast of shapes A and B to WHOLE. */
static int64_t broadcast_block(const dpt_node *node, dpt_shape a, dpt_shape b, const dpt_shape *whole)
{
    return suits_blocks(node, &first, &a, whole) && suits_blocks(node, &second, &b, whole) ? dpt_any_block(node) : 1;
}

static dpt_operand input_operand(dpt_node *node, const side *s, const dpt_shape *whole, int64_t block)
{
    dpt_shape shape = dpt_input_shape(node, s->name);
    return (dpt_operand){dpt_input(node, s->name, is_whole(&shape, whole) ? block : 1),
                         offset_of(node, s, &shape, whole)};
}

/* Here and in the gradient, the variant is the operation. */
static void binary(dpt_node *node)
{
    dpt_shape whole = dpt_output_shape(node, "y");
    int64_t block = broadcast_block(node, dpt_input_shape(node, "a"), dpt_input_shape(node, "b"), &whole);
    dpt_operand u = input_operand(node, &first, &whole, block), v = input_operand(node, &second, &whole, block);
    bool or_zero = node->variant == DPT_FUNCTION_div && dpt_plan_int(node->op, "or_zero");
    dpt_add_binary(node, or_zero ? DPT_FUNCTION_div_or_zero : (dpt_function)node->variant, dpt_output(node, "y", block),
                   u, v);
}

/* The gradient of the operand S is SIGN times dY, times OTHER if it has a tensor, summed. */
static void add_operand_gradient(dpt_node *node, const side *s, dpt_tensor *dy, dpt_operand other, float sign)
{
    dpt_shape shape = dpt_output_shape(node, s->gradient);
    bool sums = !is_whole(&shape, &dy->shape);
    if (!sums && !other.tensor && sign == 1) {
        dpt_output_view(node, s->gradient, dy->block);
        return;
    }
    dpt_tensor *dx = dpt_output(node, s->gradient, sums ? 1 : dy->block), *terms = dy, *factor = other.tensor;
    if (factor && !(sums && is_whole(&factor->shape, &dy->shape))) {
        terms = sums ? dpt_scratch(node, DPT_FLOAT, dy->shape, dy->block) : dx;
        dpt_add_binary(node, DPT_FUNCTION_mul, dpt_view(node, terms, dy->shape, dy->block), (dpt_operand){dy}, other);
        factor = NULL;
    }
    if (sums)
        dpt_add_sum_to(node, (dpt_operand){dx, offset_of(node, s, &shape, &dy->shape)}, terms, factor, sign);
    else if (sign != 1)
        dpt_add_scale(node, dx, terms, sign);
}

static dpt_shape shape_in_gradient(dpt_node *node, const side *s)
{
    return dpt_has_output(node, s->gradient) ? dpt_output_shape(node, s->gradient)
           : dpt_has_input(node, s->name)    ? dpt_input_shape(node, s->name)
                                             : DPT_SCALAR;
}

static void binary_gradient(dpt_node *node)
{
    dpt_shape whole = dpt_input_shape(node, "dy");
    int64_t block = broadcast_block(node, shape_in_gradient(node, &first), shape_in_gradient(node, &second), &whole);
    dpt_tensor *dy = dpt_input(node, "dy", block);
    bool multiplies = node->variant == DPT_FUNCTION_mul;
    if (dpt_has_output(node, first.gradient))
        add_operand_gradient(node, &first, dy,
                             multiplies ? input_operand(node, &second, &whole, block) : (dpt_operand){0}, 1);
    if (dpt_has_output(node, second.gradient))
        add_operand_gradient(node, &second, dy,
                             multiplies ? input_operand(node, &first, &whole, block) : (dpt_operand){0},
                             node->variant == DPT_FUNCTION_sub ? -1 : 1);
}

static void sum_reduce_like(dpt_node *node)
{
    static const side like = {"like", "y", true};
    dpt_shape whole = dpt_input_shape(node, "x"), shape = dpt_output_shape(node, "y");
    int64_t block = suits_blocks(node, &like, &shape, &whole) ? dpt_input_block(node, "x") : 1;
    add_operand_gradient(node, &like, dpt_input(node, "x", block), (dpt_operand){0}, 1);
}

static void prelu(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", dpt_input_block(node, "x"));
    dpt_operand slopes = dpt_by_channel(node, dpt_input(node, "slope", 1));
    dpt_add_binary(node, DPT_FUNCTION_prelu, dpt_output(node, "y", x->block), (dpt_operand){x}, slopes);
}

static void prelu_gradient(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", dpt_input_block(node, "x")), *dy = dpt_input(node, "dy", x->block);
    const dpt_operand operands[] = {{x}, dpt_by_channel(node, dpt_input(node, "slope", 1)), {dy}};
    dpt_chain chain = {1, {{DPT_FUNCTION_prelu_db, {DPT_FROM(0), DPT_FROM(1), DPT_FROM_NOWHERE, DPT_FROM(2)}}}};
    if (dpt_has_output(node, "dslope")) {
        dpt_tensor *terms = dpt_scratch_like(node, x, DPT_FLOAT);
        dpt_add_chain(node, &chain, terms, operands, DPT_COUNT(operands));
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, "dslope", 1)), terms, NULL, 1);
    }
    chain.steps->function = DPT_FUNCTION_prelu_da;
    if (dpt_has_output(node, "dx"))
        dpt_add_chain(node, &chain, dpt_output(node, "dx", x->block), operands, DPT_COUNT(operands));
}

const dpt_kernel dpt_arithmetic_kernels[] = {
    {DPT_OP_PRELU, prelu, 0, DPT_TAKES_NARROW},
    {DPT_OP_PRELU_GRADIENT, prelu_gradient, 0, DPT_TAKES_NARROW},
    {DPT_OP_SUM, sum, 0, DPT_TAKES_NARROW},
    {DPT_OP_WEIGHTED_SUM, sum, 0, DPT_TAKES_NARROW},
    {DPT_OP_MAX, maximum},
    {DPT_OP_MAX_GRADIENT, maximum_gradient},
    {DPT_OP_ADD, binary, DPT_FUNCTION_add, DPT_TAKES_NARROW},
    {DPT_OP_SUB, binary, DPT_FUNCTION_sub, DPT_TAKES_NARROW},
    {DPT_OP_MUL, binary, DPT_FUNCTION_mul, DPT_TAKES_NARROW},
    {DPT_OP_DIV, binary, DPT_FUNCTION_div, DPT_TAKES_NARROW},
    {DPT_OP_ADD_GRADIENT, binary_gradient, DPT_FUNCTION_add, DPT_TAKES_NARROW},
    {DPT_OP_SUB_GRADIENT, binary_gradient, DPT_FUNCTION_sub, DPT_TAKES_NARROW},
    {DPT_OP_MUL_GRADIENT, binary_gradient, DPT_FUNCTION_mul, DPT_TAKES_NARROW},
    {DPT_OP_SUM_REDUCE_LIKE, sum_reduce_like, 0, DPT_TAKES_NARROW},
    {0},
};
#endif
