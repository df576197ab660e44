/* Arithmetic, and sums over a whole tensor. */
#include "compiler/ops/rules.h"
#include "formats/plan/chain_attrs.h"

#include <inttypes.h>

/* Widens OUT so that SHAPE, lined up by AXIS, broadcasts to it. */
static bool broadcast_into(const dpt_shape *shape, int64_t axis, dpt_shape *out)
{
    int offset = dpt_broadcast_offset(axis, shape, out);
    for (int i = 0; i < shape->rank; i++) {
        int at = offset + i;
        if (shape->dims[i] == 1)
            continue;
        if (at < 0 || at >= out->rank || (out->dims[at] != 1 && out->dims[at] != shape->dims[i]))
            return false;
        out->dims[at] = shape->dims[i];
    }
    return true;
}

/* With ONE_WAY, only B may be stretched. */
static dpt_status broadcast(const dpt_op *op, const dpt_value *a, const dpt_value *b, bool one_way, dpt_shape *out)
{
    int64_t axis = dpt_op_int(op, "axis");
    *out = (dpt_shape){one_way || a->shape.rank > b->shape.rank ? a->shape.rank : b->shape.rank};
    for (int i = 0; i < out->rank; i++)
        out->dims[i] = 1;
    if (axis >= -1 && axis <= out->rank && broadcast_into(&a->shape, -1, out) && broadcast_into(&b->shape, axis, out) &&
        (!one_way || dpt_shape_equal(out, &a->shape)))
        return DPT_OK;
    return dpt_error("'%s' (%s) does not line up with '%s' (%s)%s", b->name, dpt_shape_text(&b->shape).text, a->name,
                     dpt_shape_text(&a->shape).text, axis == -1 ? "" : " from the given axis");
}

static dpt_status infer_binary(dpt_arena *arena, dpt_op *op)
{
    bool legacy = dpt_op_int(op, "broadcast");
    if (!legacy && dpt_op_int(op, "axis") != -1)
        return dpt_error("argument 'axis' needs broadcast=1");
    return broadcast(op, DPT_INPUT(op, "a"), DPT_INPUT(op, "b"), legacy, &DPT_OUTPUT(op, "y")->shape);
}

static dpt_status infer_sum_reduce_like(dpt_arena *arena, dpt_op *op)
{
    dpt_shape whole;
    dpt_infer_set(op, "y", DPT_INPUT(op, "like")->shape);
    return broadcast(op, DPT_INPUT(op, "x"), DPT_INPUT(op, "like"), true, &whole);
}

/* An axis's place among those of the result, less a number that is the same for all the operands. */
static int line_up(const dpt_op *op, dpt_port port)
{
    int64_t axis = dpt_op_takes(op, "axis") ? dpt_op_int(op, "axis") : -1;
    return axis < 0 ? -port.value->shape.rank : dpt_has_word("b like", port.slot->name) ? (int)axis : 0;
}

/* An operand runs along the batch unless it is stretched along it. With one row, only its placement can tell. */
static dpt_split follow_broadcast_to(const dpt_question *q, bool is_result)
{
    const dpt_value *from = q->from.value, *to = q->to.value;
    bool has_rows = is_result || (q->to.is_read && to->placement == DPT_SPLIT);
    if (!dpt_shape_known(&from->shape) || !dpt_shape_known(&to->shape))
        return has_rows ? from->split : DPT_IS_WHOLE;
    if (!from->shape.rank)
        return DPT_IS_MIXED;
    int axis = from->split.axis + line_up(q->op, q->from) - line_up(q->op, q->to);
    int64_t size = axis >= 0 && axis < to->shape.rank ? to->shape.dims[axis] : 0;
    if (size == from->shape.dims[from->split.axis] && (size > 1 || has_rows))
        return (dpt_split){axis, from->split.outer};
    return size > 1 || is_result ? DPT_IS_MIXED : DPT_IS_WHOLE;
}

dpt_split dpt_follow_broadcast(const dpt_question *q)
{
    return follow_broadcast_to(q, q->to.is_output || dpt_equal(q->to.slot->name, "like"));
}

static dpt_split follow_sum_reduce_like(const dpt_question *q)
{
    if (!q->to.is_output)
        return follow_broadcast_to(q, dpt_equal(q->to.slot->name, "x"));
    dpt_question of_like = *q;
    of_like.to = dpt_port_of(q->op, false, dpt_slot_index(q->op->signature->inputs, "like", 0));
    if (!of_like.to.value) /* simplify has dropped it */
        of_like.to = (dpt_port){of_like.to.slot, q->to.value};
    dpt_split split = follow_broadcast_to(&of_like, false);
    return split.axis == DPT_AXIS_WHOLE ? DPT_IS_SUMMED : split;
}

/* Y = A / B, so dA = dY / B and dB = -Y dA, each summed over the axes that it was broadcast along. */
static void div_gradient(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    const char *name = DPT_WANTED(b, "a") ? DPT_WANTED(b, "a") : DPT_WANTED(b, "b");
    dpt_value *quotient =
        dpt_build(b->builder, DPT_OP_DIV, DPT_IN(DPT_DY(b, "y"), DPT_INPUT(op, "b")), name, op->attrs);
    if (DPT_WANTED(b, "a"))
        DPT_DX(b, "a") = dpt_gradient_summed(b, quotient, DPT_INPUT(op, "a"));
    if (!(name = DPT_WANTED(b, "b")))
        return;
    dpt_value *product = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(quotient, DPT_OUTPUT(op, "y")), name, DPT_NO_ATTRS);
    dpt_value *sum = dpt_build(b->builder, DPT_OP_SUM_REDUCE_LIKE, DPT_IN(product, DPT_INPUT(op, "b")), name,
                               DPT_ATTRS(DPT_INT("axis", dpt_op_int(op, "axis"))));
    DPT_DX(b, "b") = dpt_build(b->builder, DPT_OP_NEGATIVE, DPT_IN(sum), name, DPT_NO_ATTRS);
}

/* Only a gradient is linear in dy, as the signature promises. */
static dpt_status check_function(const dpt_op *op)
{
    const char *name = dpt_op_text(op, "function");
    dpt_function function = dpt_function_find(name);
    if (function == DPT_FUNCTION_COUNT)
        return dpt_error("there is no function '%s'", name);
    DPT_FOR (slot, op->signature->inputs)
        if (!DPT_INPUT(op, slot.name) && dpt_function_reads(function, slot.name))
            return dpt_error("the function '%s' reads '%s', which is absent", name, slot.name);
    if (DPT_INPUT(op, "dy") && !dpt_function_reads(function, "dy"))
        return dpt_error("the function '%s' is no gradient, and takes no 'dy'", name);
    return DPT_OK;
}

static dpt_status broadcast_inputs(dpt_op *op)
{
    dpt_value *y = DPT_OUTPUT(op, "y");
    y->shape = (dpt_shape){0, {1, 1, 1, 1, 1, 1, 1, 1}};
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && op->inputs[i]->shape.rank > y->shape.rank)
            y->shape.rank = op->inputs[i]->shape.rank;
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && !broadcast_into(&op->inputs[i]->shape, -1, &y->shape))
            return dpt_error("'%s' (%s) does not line up with %s", op->inputs[i]->name,
                             dpt_shape_text(&op->inputs[i]->shape).text, dpt_shape_text(&y->shape).text);
    return DPT_OK;
}

static dpt_status infer_chain(dpt_arena *arena, dpt_op *op)
{
    const dpt_attr *sources = dpt_op_attr(op, "sources");
    dpt_chain_attrs attrs = {dpt_op_text(op, "functions"), sources ? sources->ints : NULL,
                             .source_count = sources ? sources->count : 0};
    DPT_TRY(dpt_chain_read(attrs, op->input_count, &(dpt_chain){0}));
    return broadcast_inputs(op);
}

static dpt_status infer_map(dpt_arena *arena, dpt_op *op)
{
    dpt_value *y = DPT_OUTPUT(op, "y");
    DPT_TRY(check_function(op));
    DPT_TRY(broadcast_inputs(op));
    DPT_TRY(dpt_expect_shape(DPT_INPUT(op, "dy"), y->shape));
    return dpt_infer_type(&DPT_TEXT("to", dpt_op_text(op, "to")), &y->type);
}

static void map_gradient(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    for (size_t i = 0; i < op->input_count; i++) {
        const char *slope = dpt_arena_format(b->builder->graph->arena, "%s_d%s", dpt_op_text(op, "function"),
                                             dpt_slot_at(op->signature->inputs, i)->name);
        if (!b->wanted[i] || dpt_function_find(slope) == DPT_FUNCTION_COUNT)
            continue;
        dpt_value *each = dpt_build(b->builder, DPT_OP_MAP,
                                    DPT_IN(DPT_INPUT(op, "a"), DPT_INPUT(op, "b"), DPT_INPUT(op, "c"), DPT_DY(b, "y")),
                                    b->wanted[i], DPT_ATTRS(DPT_TEXT("function", slope)));
        b->dx[i] = dpt_gradient_summed(b, each, op->inputs[i]);
    }
}

static dpt_status infer_expand(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x"), *like = DPT_INPUT(op, "like");
    const dpt_attr *list = dpt_op_attr(op, "shape");
    dpt_value *y = DPT_OUTPUT(op, "y");
    if (!like && !list)
        return dpt_error("expected a 'shape'");
    DPT_TRY(like ? dpt_shape_make(like->shape.dims, (size_t)like->shape.rank, &y->shape)
                 : dpt_shape_make(list->ints, list->count, &y->shape));
    if (like)
        dpt_attr_remove(&op->attrs, "shape");
    y->type = x->type;
    dpt_shape widened = y->shape;
    if (x->shape.rank <= widened.rank && broadcast_into(&x->shape, -1, &widened) &&
        dpt_shape_equal(&widened, &y->shape))
        return DPT_OK;
    return dpt_error("cannot expand '%s' from %s to %s", x->name, dpt_shape_text(&x->shape).text,
                     dpt_shape_text(&y->shape).text);
}

static void expand_gradient(const dpt_backward *b)
{
    DPT_DX(b, "x") = dpt_gradient_summed(b, DPT_DY(b, "y"), DPT_INPUT(b->op, "x"));
}

static void negative_gradient(const dpt_backward *b)
{
    DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_NEGATIVE, DPT_IN(DPT_DY(b, "y")), DPT_WANTED(b, "x"), DPT_NO_ATTRS);
}

static void scale_gradient(const dpt_backward *b)
{
    DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_SCALE, DPT_IN(DPT_DY(b, "y")), DPT_WANTED(b, "x"),
                               DPT_ATTRS(DPT_NUMBER("scale", dpt_op_float(b->op, "scale"))));
}

static dpt_status infer_pow(dpt_arena *arena, dpt_op *op)
{
    return dpt_op_attr(op, "exponent") ? dpt_infer_same(arena, op) : dpt_error("expected an 'exponent'");
}

static void pow_gradient(const dpt_backward *b)
{
    float exponent = dpt_op_float(b->op, "exponent");
    const char *name = DPT_WANTED(b, "x");
    dpt_value *slope = DPT_INPUT(b->op, "x");
    if (exponent != 2 && exponent != 0)
        slope = dpt_build(b->builder, DPT_OP_POW, DPT_IN(slope), name, DPT_ATTRS(DPT_NUMBER("exponent", exponent - 1)));
    slope = dpt_build(b->builder, DPT_OP_SCALE, DPT_IN(slope), name, DPT_ATTRS(DPT_NUMBER("scale", exponent)));
    DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(DPT_DY(b, "y"), slope), name, DPT_NO_ATTRS);
}

static dpt_status infer_prelu(dpt_arena *arena, dpt_op *op)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    DPT_TRY(dpt_expect_rank(x, 2, DPT_MAX_RANK));
    dpt_infer_set(op, "y", x->shape);
    if (dpt_shape_count(&DPT_INPUT(op, "slope")->shape) == 1)
        return DPT_OK;
    return dpt_expect_count(DPT_INPUT(op, "slope"), DPT_SHAPE(x->shape.dims[1]));
}

static dpt_status infer_weighted_sum(dpt_arena *arena, dpt_op *op)
{
    if (dpt_op_input_count(op, "x") != dpt_op_input_count(op, "weight"))
        return dpt_error("expected pairs of a tensor and its weight, found %zu inputs", op->input_count);
    dpt_shape shape = DPT_INPUT(op, "x")->shape;
    for (size_t i = 0; i < op->input_count; i++)
        DPT_TRY(dpt_expect_shape(op->inputs[i], dpt_op_input_is(op, i, "x") ? shape : DPT_SHAPE(1)));
    dpt_infer_set(op, "y", shape);
    return DPT_OK;
}

/* As in Caffe2, the weights learn only with grad_on_w. */
static void weighted_sum_gradient(const dpt_backward *b)
{
    dpt_value *const *inputs = b->op->inputs, *dy = DPT_DY(b, "y");
    dpt_slots slots = b->op->signature->inputs;
    for (size_t i = 0; i < dpt_op_input_count(b->op, "x"); i++) {
        size_t x = dpt_slot_index(slots, "x", i), weight = dpt_slot_index(slots, "weight", i);
        if (b->wanted[x])
            b->dx[x] =
                dpt_build(b->builder, DPT_OP_WEIGHTED_SUM, DPT_IN(dy, inputs[weight]), b->wanted[x], DPT_NO_ATTRS);
        const char *name = b->wanted[weight];
        if (name && dpt_op_int(b->op, "grad_on_w")) {
            dpt_value *product = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(dy, inputs[x]), name, DPT_NO_ATTRS);
            b->dx[weight] = dpt_gradient_summed(b, product, inputs[weight]);
        }
    }
}

static dpt_status infer_lp_norm(dpt_arena *arena, dpt_op *op)
{
    int64_t p = dpt_op_int(op, "p");
    dpt_infer_set(op, "y", DPT_SHAPE(1));
    return p == 1 || p == 2 ? DPT_OK : dpt_error("expected a p of 1 or 2, found %" PRId64, p);
}

static void sum_of_squares_gradient(const dpt_backward *b)
{
    dpt_gradient_by_op(b, DPT_OP_LP_NORM_GRADIENT);
}

const dpt_rules dpt_arithmetic_rules[] = {
    {DPT_OP_SCALE, dpt_infer_same, dpt_follow_order, scale_gradient, .shift = "shift"},
    {DPT_OP_NEGATIVE, dpt_infer_same, dpt_follow_order, negative_gradient},
    {DPT_OP_POW, infer_pow, dpt_follow_order, pow_gradient},
    {DPT_OP_SQR, dpt_infer_same, dpt_follow_order, pow_gradient},
    {DPT_OP_PRELU, infer_prelu, dpt_follow_first_axis},
    {DPT_OP_ADD, infer_binary, dpt_follow_broadcast},
    {DPT_OP_SUB, infer_binary, dpt_follow_broadcast},
    {DPT_OP_MUL, infer_binary, dpt_follow_broadcast},
    {DPT_OP_DIV, infer_binary, dpt_follow_broadcast, div_gradient},
    {DPT_OP_MAP, infer_map, dpt_follow_broadcast, map_gradient},
    {DPT_OP_CHAIN, infer_chain, dpt_follow_broadcast},
    {DPT_OP_EXPAND, infer_expand, dpt_follow_broadcast, expand_gradient},
    {DPT_OP_SUM_REDUCE_LIKE, infer_sum_reduce_like, follow_sum_reduce_like},
    {DPT_OP_SUM, dpt_infer_same, dpt_follow_order, dpt_gradient_passes},
    {DPT_OP_WEIGHTED_SUM, infer_weighted_sum, dpt_follow_order, weighted_sum_gradient},
    {DPT_OP_MAX, dpt_infer_same, dpt_follow_order},
    {DPT_OP_MAX_GRADIENT, dpt_infer_same},
    {DPT_OP_SUM_ELEMENTS, dpt_infer_scalar, dpt_follow_order},
    {DPT_OP_AVERAGED_LOSS, dpt_infer_scalar, dpt_follow_order},
    {DPT_OP_LP_NORM, infer_lp_norm, dpt_follow_order},
    {DPT_OP_SUM_SQR_ELEMENTS, dpt_infer_scalar, dpt_follow_order, sum_of_squares_gradient},
    {DPT_OP_COUNT},
};
