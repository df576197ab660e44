/* Activations and arithmetic. They work in whatever layout their inputs have. */
#include "runtime/kernels/kernels.h"

static dpt_args unary_args(const dpt_node *node, const dpt_tensor *y)
{
    static const struct {
        const char *ops, *attr;
        float alpha;
    } settings[] = {
        {"LeakyRelu LeakyReluGradient", "alpha", 0.01F},
        {"Elu EluGradient", "alpha", 1},
        {"Scale", "scale", 1},
        {"Negative", "", -1},
        {"Pow Sqr", "exponent", 2},
    };
    dpt_args args = DPT_FLAT(y, .beta = dpt_plan_float(node->op, "shift", 0));
    for (size_t i = 0; i < DPT_COUNT(settings); i++)
        if (dpt_has_word(settings[i].ops, node->op->type))
            args.alpha = dpt_plan_float(node->op, settings[i].attr, settings[i].alpha);
    return args;
}

/* Of X, or for a gradient of Y and dY. */
static void elementwise(dpt_node *node)
{
    int64_t block = dpt_any_block(node, 0);
    dpt_tensor *first = dpt_input(node, 0, block), *dy = dpt_optional_input(node, 1, block);
    dpt_tensor *y = dpt_output(node, 0, block, dy ? dy : first);
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, unary_args(node, y), y, first, dy);
}

/* The variant is the inputs to a term: 2 with weights. Only the last launch writes the output, which may be a term. */
static void sum(dpt_node *node)
{
    size_t step = (size_t)node->variant, count = node->op->n_inputs;
    int64_t block = dpt_any_block(node, 0);
    dpt_tensor *so_far = NULL;
    for (size_t i = 0; i < count;) {
        dpt_tensor *operands[DPT_MAX_OPERANDS] = {NULL, so_far};
        for (size_t term = so_far != NULL; term < DPT_SUM_TERMS && i < count; term++, i += step) {
            operands[1 + 2 * term] = dpt_input(node, i, block);
            operands[2 + 2 * term] = step == 2 ? dpt_input(node, i + 1, 1) : NULL;
        }
        if (i < count && !so_far)
            so_far = dpt_scratch(node, DPT_FLOAT, dpt_output_shape(node, 0), block);
        operands[0] = i < count ? so_far : dpt_output(node, 0, block, operands[1]);
        dpt_add_launch(node, DPT_F_weighted_sum, DPT_FLAT(operands[0]), operands);
    }
}

static void maximum(dpt_node *node)
{
    size_t count = node->op->n_inputs;
    int64_t block = dpt_any_block(node, 0);
    dpt_tensor *so_far = dpt_input(node, 0, block);
    dpt_tensor *scratch = count > 2 ? dpt_scratch(node, DPT_FLOAT, so_far->shape, block) : NULL;
    for (size_t i = count > 1; i < count; i++) {
        dpt_tensor *next = dpt_input(node, i, block), *y = i + 1 < count ? scratch : dpt_output(node, 0, block, NULL);
        dpt_add_binary(node, DPT_MAX, y, (dpt_operand){so_far}, (dpt_operand){next});
        so_far = y;
    }
}

static void maximum_gradient(dpt_node *node)
{
    int64_t block = dpt_any_block(node, 0);
    dpt_tensor *y = dpt_input(node, 0, block), *dy = dpt_input(node, 1, block);
    dpt_tensor *left = dpt_plan_int(node->op, "first_wins", 0) ? dpt_scratch(node, DPT_FLOAT, y->shape, block) : NULL;
    for (size_t i = 0; i < node->op->n_outputs; i++) {
        dpt_tensor *x = dpt_input(node, 2 + i, block);
        dpt_tensor *dx =
            dpt_has_output(node, i) ? dpt_output(node, i, block, NULL) : dpt_scratch(node, DPT_FLOAT, y->shape, block);
        DPT_LAUNCH(node, max_gradient, DPT_FLAT(y), dx, x, y, dy, left);
        dy = left ? left : dy;
    }
}

/* Where the operand on SIDE, of that SHAPE, lies in WHOLE. */
static int offset_of(const dpt_node *node, int side, const dpt_shape *shape, const dpt_shape *whole)
{
    int64_t axis = side == 1 ? dpt_plan_int(node->op, "axis", -1) : -1;
    return axis >= 0 ? (int)axis : whole->rank - shape->rank;
}

static bool is_whole(const dpt_shape *shape, const dpt_shape *whole)
{
    return dpt_shape_count(shape) == dpt_shape_count(whole);
}

/* Whether it can go with a result in a blocked layout. */
static bool suits_blocks(const dpt_node *node, int side, const dpt_shape *shape, const dpt_shape *whole)
{
    int channel = 1 - offset_of(node, side, shape, whole);
    int64_t count = dpt_shape_count(shape);
    return count == 1 || dpt_shape_equal(shape, whole) ||
           (channel >= 0 && channel < shape->rank && shape->dims[channel] == count);
}

/* The layout for a broadcast of shapes A and B to WHOLE. */
static int64_t broadcast_block(const dpt_node *node, const dpt_shape *a, const dpt_shape *b, const dpt_shape *whole)
{
    return suits_blocks(node, 0, a, whole) && suits_blocks(node, 1, b, whole) ? dpt_any_block(node, 0) : 1;
}

static dpt_operand input_operand(dpt_node *node, size_t index, int side, const dpt_shape *whole, int64_t block)
{
    dpt_shape shape = dpt_input_shape(node, index);
    return (dpt_operand){dpt_input(node, index, is_whole(&shape, whole) ? block : 1),
                         offset_of(node, side, &shape, whole)};
}

static void binary(dpt_node *node)
{
    dpt_shape a = dpt_input_shape(node, 0), b = dpt_input_shape(node, 1), whole = dpt_output_shape(node, 0);
    int64_t block = broadcast_block(node, &a, &b, &whole);
    dpt_operand u = input_operand(node, 0, 0, &whole, block), v = input_operand(node, 1, 1, &whole, block);
    dpt_binary_kind kind = dpt_plan_int(node->op, "or_zero", 0) ? DPT_DIV_OR_ZERO : (dpt_binary_kind)node->variant;
    dpt_add_binary(node, kind, dpt_output(node, 0, block, u.tensor), u, v);
}

/* Output INDEX, the gradient of the operand on SIDE, is SIGN times dY, times OTHER if it has a tensor, summed. */
static void add_operand_gradient(dpt_node *node, size_t index, int side, dpt_tensor *dy, dpt_operand other, float sign)
{
    dpt_shape shape = dpt_output_shape(node, index);
    bool sums = !is_whole(&shape, &dy->shape);
    if (!sums && !other.tensor && sign == 1) {
        dpt_output_view(node, index, dy, dy->block);
        return;
    }
    dpt_tensor *dx = dpt_output(node, index, sums ? 1 : dy->block, NULL), *terms = dy, *factor = other.tensor;
    if (factor && !(sums && is_whole(&factor->shape, &dy->shape))) {
        terms = sums ? dpt_scratch(node, DPT_FLOAT, dy->shape, dy->block) : dx;
        dpt_add_binary(node, DPT_MUL, dpt_view(node, terms, dy->shape, dy->block), (dpt_operand){dy}, other);
        factor = NULL;
    }
    if (sums)
        dpt_add_sum_to(node, (dpt_operand){dx, offset_of(node, side, &shape, &dy->shape)}, terms, factor, sign);
    else if (sign != 1)
        DPT_LAUNCH(node, scale, DPT_FLAT(dx, .alpha = sign), dx, terms);
}

static void binary_gradient(dpt_node *node)
{
    dpt_shape whole = dpt_input_shape(node, 0), shapes[2];
    for (size_t side = 0; side < 2; side++)
        shapes[side] = dpt_has_output(node, side)      ? dpt_output_shape(node, side)
                       : dpt_has_input(node, 1 + side) ? dpt_input_shape(node, 1 + side)
                                                       : DPT_SCALAR;
    int64_t block = broadcast_block(node, &shapes[0], &shapes[1], &whole);
    dpt_tensor *dy = dpt_input(node, 0, block);
    for (int side = 0; side < 2; side++) {
        if (!dpt_has_output(node, (size_t)side))
            continue;
        dpt_operand other =
            node->variant == DPT_MUL ? input_operand(node, (size_t)(2 - side), !side, &whole, block) : (dpt_operand){0};
        add_operand_gradient(node, (size_t)side, side, dy, other, node->variant == DPT_SUB && side ? -1 : 1);
    }
}

static void sum_reduce_like(dpt_node *node)
{
    dpt_shape whole = dpt_input_shape(node, 0), shape = dpt_output_shape(node, 0);
    int64_t block = suits_blocks(node, 1, &shape, &whole) ? dpt_input_block(node, 0) : 1;
    add_operand_gradient(node, 0, 1, dpt_input(node, 0, block), (dpt_operand){0}, 1);
}

static void prelu(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, dpt_input_block(node, 0));
    dpt_operand slopes = dpt_by_channel(node, dpt_input(node, 1, 1));
    dpt_add_binary(node, DPT_PRELU, dpt_output(node, 0, x->block, x), (dpt_operand){x}, slopes);
}

static void prelu_gradient(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 2, dpt_input_block(node, 2)), *dy = dpt_input(node, 1, x->block);
    dpt_tensor *terms = dpt_scratch(node, DPT_FLOAT, x->shape, x->block);
    if (dpt_has_output(node, 1)) {
        dpt_add_binary(node, DPT_MUL_NEGATIVE, terms, (dpt_operand){x}, (dpt_operand){dy});
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, 1, 1, NULL)), terms, NULL, 1);
    }
    if (dpt_has_output(node, 0)) {
        dpt_add_binary(node, DPT_PRELU_SLOPE, terms, (dpt_operand){x}, dpt_by_channel(node, dpt_input(node, 3, 1)));
        dpt_add_binary(node, DPT_MUL, dpt_output(node, 0, x->block, dy), (dpt_operand){terms}, (dpt_operand){dy});
    }
}

/* What a sum over COUNT elements on this device is multiplied by. */
static double reduction_scale(const dpt_node *node, int64_t count)
{
    bool averages = dpt_plan_int(node->op, "average", dpt_starts_with(node->op->type, "AveragedLoss"));
    return averages ? 1 / ((double)count * (double)dpt_plan_int(node->op, "replicas", 1)) : 1;
}

/* The variant says whether it sums powers. */
static void reduction(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, dpt_input_block(node, 0)), *y = dpt_output(node, 0, 1, NULL);
    double scale = reduction_scale(node, dpt_count(x));
    if (node->variant)
        DPT_LAUNCH(node, sum_powers, DPT_FLAT(x, .scale = scale, .alpha = dpt_plan_float(node->op, "p", 2)), y, x);
    else
        dpt_add_sum_to(node, (dpt_operand){y}, x, NULL, scale);
}

static void reduction_gradient(dpt_node *node)
{
    int64_t block = dpt_input_block(node, 0);
    dpt_tensor *x = node->variant ? dpt_input(node, 0, block) : NULL, *dy = dpt_input(node, 1, 1);
    dpt_tensor *dx = dpt_output(node, 0, block, x);
    DPT_LAUNCH(node, spread,
               DPT_FLAT(dx, .scale = reduction_scale(node, dpt_count(dx)), .alpha = dpt_plan_float(node->op, "p", 2)),
               dx, dy, x);
}

const dpt_kernel dpt_arithmetic_kernels[] = {
    {"Relu", elementwise, DPT_F_relu},
    {"ReluGradient", elementwise, DPT_F_relu_gradient},
    {"LeakyRelu", elementwise, DPT_F_relu},
    {"LeakyReluGradient", elementwise, DPT_F_relu_gradient},
    {"Elu", elementwise, DPT_F_elu},
    {"EluGradient", elementwise, DPT_F_elu_gradient},
    {"Sigmoid", elementwise, DPT_F_sigmoid},
    {"SigmoidGradient", elementwise, DPT_F_sigmoid_gradient},
    {"Tanh", elementwise, DPT_F_tanh},
    {"TanhGradient", elementwise, DPT_F_tanh_gradient},
    {"Scale", elementwise, DPT_F_scale},
    {"Negative", elementwise, DPT_F_scale},
    {"Pow", elementwise, DPT_F_power},
    {"Sqr", elementwise, DPT_F_power},
    {"PRelu", prelu},
    {"PReluGradient", prelu_gradient},
    {"Sum", sum, 1},
    {"WeightedSum", sum, 2},
    {"Max", maximum},
    {"MaxGradient", maximum_gradient},
    {"Add", binary, DPT_ADD},
    {"Sub", binary, DPT_SUB},
    {"Mul", binary, DPT_MUL},
    {"Div", binary, DPT_DIV},
    {"AddGradient", binary_gradient, DPT_ADD},
    {"SubGradient", binary_gradient, DPT_SUB},
    {"MulGradient", binary_gradient, DPT_MUL},
    {"SumReduceLike", sum_reduce_like},
    {"SumElements", reduction, false},
    {"AveragedLoss", reduction, false},
    {"LpNorm", reduction, true},
    {"SumSqrElements", reduction, true},
    {"SumElementsGradient", reduction_gradient, false},
    {"AveragedLossGradient", reduction_gradient, false},
    {"LpNormGradient", reduction_gradient, true},
    {NULL},
};
