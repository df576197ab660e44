/* The ops that move data about. */
#include "compiler/ops/rules.h"

#include <inttypes.h>

/* Later ops read such integers at compile time; nothing computes them in a run. */
static void remember(dpt_arena *arena, dpt_value *handle, const int64_t *ints, size_t count)
{
    if (handle)
        handle->constant = dpt_arena_copy(
            arena, &DPT_INTS("", dpt_arena_copy(arena, ints, count * sizeof *ints), count), sizeof(dpt_attr));
}

/* The integers of INPUT, or else of the attribute NAME, or else NULL. */
static dpt_status read_constant(const dpt_op *op, const dpt_value *input, const char *name, const dpt_attr **out_list)
{
    *out_list = input ? input->constant : dpt_op_attr(op, name);
    if (input && !input->constant)
        return dpt_error("'%s' must be known when the net is compiled; give it as the argument '%s'", input->name,
                         name);
    return DPT_OK;
}

static dpt_status infer_concat(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = DPT_INPUT(op, "x")->shape;
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, y.rank, &axis));
    int64_t *sizes = DPT_NEW(arena, int64_t, op->input_count), total = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        DPT_TRY(dpt_expect_rank(op->inputs[i], y.rank, y.rank));
        total += sizes[i] = y.dims[axis] = op->inputs[i]->shape.dims[axis];
        DPT_TRY(dpt_expect_shape(op->inputs[i], y));
        DPT_TRY(dpt_expect_type(op->inputs[i], DPT_INPUT(op, "x")->type));
    }
    DPT_OUTPUT(op, "y")->type = DPT_INPUT(op, "x")->type;
    y.dims[axis] = total;
    dpt_infer_set(op, "y", y);
    remember(arena, DPT_OUTPUT(op, "sizes"), sizes, op->input_count);
    return DPT_OK;
}

static dpt_status infer_split(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = DPT_INPUT(op, "x")->shape;
    const dpt_attr *sizes;
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, y.rank, &axis));
    DPT_TRY(read_constant(op, DPT_INPUT(op, "sizes"), "split", &sizes));
    int64_t whole = y.dims[axis], left = whole;
    bool even = !sizes || !sizes->count, fits = even || sizes->count == op->output_count;
    for (size_t i = 0; fits && i < op->output_count; i++) {
        y.dims[axis] = even ? whole / (int64_t)op->output_count : sizes->ints[i];
        fits = y.dims[axis] > 0 && y.dims[axis] <= left;
        left -= fits ? y.dims[axis] : 0;
        op->outputs[i]->shape = y;
    }
    if (fits && !left)
        return DPT_OK;
    return dpt_error("cannot cut the %" PRId64 " along axis %d of '%s' into %zu %s", whole, axis,
                     DPT_INPUT(op, "x")->name, op->output_count, even ? "equal parts" : "parts of the sizes given");
}

static void concat_gradient(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    dpt_arena *arena = b->builder->graph->arena;
    int64_t axis = dpt_op_int(op, "axis"), *sizes = DPT_NEW(arena, int64_t, op->input_count);
    const char **names = DPT_NEW(arena, const char *, op->input_count);
    for (size_t i = 0; i < op->input_count; i++) {
        sizes[i] = op->inputs[i]->shape.dims[axis];
        names[i] = b->wanted[i] ? b->wanted[i] : dpt_build_name(b->builder, op->inputs[i]->name, "_grad_unused");
    }
    dpt_op *split = dpt_build_op(b->builder, DPT_OP_SPLIT, DPT_IN(DPT_DY(b, "y")), (dpt_names){names, op->input_count},
                                 DPT_ATTRS(DPT_INT("axis", axis), DPT_INTS("split", sizes, op->input_count)));
    for (size_t i = 0; i < op->input_count; i++)
        b->dx[i] = b->wanted[i] ? split->outputs[i] : NULL;
}

static void split_gradient(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    dpt_value **parts = DPT_NEW(b->builder->graph->arena, dpt_value *, op->output_count);
    for (size_t i = 0; i < op->output_count; i++)
        parts[i] = b->dy[i] ? b->dy[i]
                            : dpt_build(b->builder, DPT_OP_CONSTANT_FILL, DPT_IN(op->outputs[i]),
                                        dpt_build_name(b->builder, op->outputs[i]->name, "_grad"), DPT_NO_ATTRS);
    DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_CONCAT, (dpt_values){parts, op->output_count}, DPT_WANTED(b, "x"),
                               DPT_ATTRS(DPT_INT("axis", dpt_op_int(op, "axis"))));
}

static dpt_status view(dpt_op *op, dpt_shape shape)
{
    const dpt_value *x = DPT_INPUT(op, "x");
    DPT_OUTPUT(op, "y")->type = x->type;
    DPT_OUTPUT(op, "y")->shape = shape;
    if (dpt_shape_count(&shape) == dpt_shape_count(&x->shape))
        return DPT_OK;
    return dpt_error("cannot reshape '%s' from %s to %s; check the shape of the input, and give another batch with "
                     "--batch-size",
                     x->name, dpt_shape_text(&x->shape).text, dpt_shape_text(&shape).text);
}

static dpt_status infer_reshape(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &DPT_INPUT(op, "x")->shape;
    const dpt_attr *list;
    DPT_TRY(read_constant(op, DPT_INPUT(op, "shape"), "shape", &list));
    if (!list || list->count > DPT_MAX_RANK)
        return dpt_error("expected a 'shape' of at most %d numbers", DPT_MAX_RANK);
    dpt_shape y = {(int)list->count};
    int free_axis = -1;
    for (int i = 0; i < y.rank; i++) {
        y.dims[i] = list->ints[i] == 0 && i < x->rank ? x->dims[i] : list->ints[i];
        if (y.dims[i] == -1 && free_axis < 0) {
            free_axis = i;
            y.dims[i] = 1;
        }
    }
    DPT_TRY(dpt_shape_make(y.dims, list->count, &y));
    if (free_axis >= 0)
        y.dims[free_axis] = dpt_shape_count(x) / dpt_shape_count(&y);
    remember(arena, DPT_OUTPUT(op, "old_shape"), x->dims, (size_t)x->rank);
    return view(op, y);
}

static dpt_status infer_flatten(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &DPT_INPUT(op, "x")->shape;
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, x->rank + 1, &axis));
    return view(op, DPT_SHAPE(dpt_shape_span(x, 0, axis), dpt_shape_span(x, axis, x->rank)));
}

static dpt_status infer_resize_like(dpt_arena *arena, dpt_op *op)
{
    return view(op, DPT_INPUT(op, "like")->shape);
}

static dpt_status infer_order_switch(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &DPT_INPUT(op, "x")->shape;
    DPT_TRY(dpt_expect_rank(DPT_INPUT(op, "x"), 2, DPT_MAX_RANK));
    dpt_shape y = *x;
    int turn = dpt_op_is(op, DPT_OP_NCHW2NHWC) ? 1 : x->rank - 2;
    for (int i = 0; i < x->rank - 1; i++)
        y.dims[1 + i] = x->dims[1 + (i + turn) % (x->rank - 1)];
    return view(op, y);
}

/* With axis=0 its one row is the whole batch, whatever the size of that. */
static dpt_split follow_flatten(const dpt_question *q)
{
    return dpt_op_int(q->op, "axis") ? dpt_follow_order(q) : DPT_IS_MIXED;
}

/* It is how a gradient goes back through a Reshape, so it is split as `like` is. */
static dpt_split follow_resize_like(const dpt_question *q)
{
    dpt_question of_like = *q;
    of_like.to = dpt_port_of(q->op, false, dpt_slot_index(q->op->signature->inputs, "like", 0));
    return dpt_follow_order(q->to.is_output && of_like.to.value ? &of_like : q);
}

static void reshape_gradient(const dpt_backward *b)
{
    if (DPT_WANTED(b, "x"))
        DPT_DX(b, "x") = dpt_build(b->builder, DPT_OP_RESIZE_LIKE, DPT_IN(DPT_DY(b, "y"), DPT_INPUT(b->op, "x")),
                                   DPT_WANTED(b, "x"), DPT_NO_ATTRS);
}

static void order_switch_gradient(const dpt_backward *b)
{
    dpt_op_kind back = dpt_op_is(b->op, DPT_OP_NCHW2NHWC) ? DPT_OP_NHWC2NCHW : DPT_OP_NCHW2NHWC;
    DPT_DX(b, "x") = dpt_build(b->builder, back, DPT_IN(DPT_DY(b, "y")), DPT_WANTED(b, "x"), DPT_NO_ATTRS);
}

static dpt_status infer_cast(dpt_arena *arena, dpt_op *op)
{
    const dpt_attr *to = dpt_op_attr(op, "to");
    dpt_infer_set(op, "y", DPT_INPUT(op, "x")->shape);
    return to ? dpt_infer_type(to, &DPT_OUTPUT(op, "y")->type) : DPT_OK;
}

const dpt_rules dpt_tensor_rules[] = {
    {DPT_OP_CONCAT, infer_concat, dpt_follow_beside_axis, concat_gradient},
    {DPT_OP_SPLIT, infer_split, dpt_follow_beside_axis, split_gradient},
    {DPT_OP_RESHAPE, infer_reshape, dpt_follow_order, reshape_gradient},
    {DPT_OP_FLATTEN, infer_flatten, follow_flatten, reshape_gradient},
    {DPT_OP_RESIZE_LIKE, infer_resize_like, follow_resize_like, reshape_gradient},
    {DPT_OP_NCHW2NHWC, infer_order_switch, dpt_follow_first_axis, order_switch_gradient},
    {DPT_OP_NHWC2NCHW, infer_order_switch, dpt_follow_first_axis, order_switch_gradient},
    {DPT_OP_CAST, infer_cast, dpt_follow_order, dpt_gradient_passes},
    {DPT_OP_COPY, dpt_infer_same, dpt_follow_order, dpt_gradient_passes},
    {DPT_OP_STOP_GRADIENT, dpt_infer_same, dpt_follow_order},
    {DPT_OP_COUNT},
};
