/* Shape rules of losses and updates. */
#include "compiler/ops/rules.h"

#include <inttypes.h>

/* LABEL needs one class for each position of SHAPE. The input behind it learns how many classes there are. */
static dpt_status expect_labels(dpt_value *label, dpt_shape shape, int64_t classes)
{
    if (!dpt_shape_known(&label->shape))
        label->type = DPT_INT32;
    DPT_TRY(dpt_expect_count(label, shape));
    DPT_TRY(dpt_expect_type(label, DPT_INT32));
    while (label->producer && label->producer->input_count && label->producer->inputs[0] &&
           strchr("an", label->producer->info->inputs[0]))
        label = label->producer->inputs[0];
    if (label->input && (!label->input->classes || classes < label->input->classes))
        label->input->classes = classes;
    return DPT_OK;
}

/* The positions of X that each have their own scores, and how many classes those are. */
static dpt_status read_classes(dpt_arena *arena, dpt_op *op, dpt_shape *out_positions, int64_t *out_classes)
{
    const dpt_shape *x = &op->inputs[0]->shape;
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, 1, x->rank, &axis));
    int end = dpt_attr_int(&op->attrs, "spatial", 0) ? axis + 1 : x->rank;
    *out_classes = dpt_shape_span(x, axis, end);
    *out_positions = (dpt_shape){0};
    for (int i = 0; i < x->rank; i++)
        if (i < axis || i >= end)
            out_positions->dims[out_positions->rank++] = x->dims[i];
    return DPT_OK;
}

dpt_status dpt_infer_softmax(dpt_arena *arena, dpt_op *op)
{
    int axis;
    DPT_TRY(dpt_infer_axis(arena, op, 1, op->inputs[0]->shape.rank, &axis));
    return dpt_infer_same(arena, op);
}

dpt_status dpt_infer_softmax_with_loss(dpt_arena *arena, dpt_op *op)
{
    dpt_shape positions = {0};
    int64_t classes = 0;
    DPT_TRY(read_classes(arena, op, &positions, &classes));
    if (dpt_attr_int(&op->attrs, "label_prob", 0)) {
        DPT_TRY(dpt_expect_count(op->inputs[1], op->inputs[0]->shape));
        DPT_TRY(dpt_expect_type(op->inputs[1], DPT_FLOAT));
    } else {
        DPT_TRY(expect_labels(op->inputs[1], positions, classes));
    }
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    dpt_infer_set(op, 1, DPT_SCALAR);
    DPT_TRY(dpt_expect_count(op->inputs[2], positions));
    return dpt_expect_count(op->inputs[3], DPT_SCALAR);
}

dpt_status dpt_infer_accuracy(dpt_arena *arena, dpt_op *op)
{
    dpt_shape positions = {0};
    int64_t classes = 0, top_k = dpt_attr_int(&op->attrs, "top_k", 1);
    if (top_k < 1)
        return dpt_error("expected a top_k of at least 1, found %" PRId64, top_k);
    DPT_TRY(read_classes(arena, op, &positions, &classes));
    DPT_TRY(expect_labels(op->inputs[1], positions, classes));
    dpt_infer_set(op, 0, DPT_SCALAR);
    return dpt_expect_count(op->inputs[2], DPT_SCALAR);
}

dpt_status dpt_infer_loss_by_label(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *x = &op->inputs[0]->shape;
    DPT_TRY(dpt_expect_rank(op->inputs[0], 2, DPT_MAX_RANK));
    dpt_infer_set(op, 0, DPT_SHAPE(x->dims[0]));
    return expect_labels(op->inputs[1], DPT_SHAPE(x->dims[0]), dpt_shape_span(x, 1, x->rank));
}

dpt_status dpt_infer_sigmoid_cross_entropy(dpt_arena *arena, dpt_op *op)
{
    dpt_shape y = op->inputs[0]->shape;
    DPT_TRY(dpt_expect_default(op, "log_D_trick", 0));
    DPT_TRY(dpt_expect_default(op, "unjoined_lr_loss", 0));
    DPT_TRY(dpt_expect_rank(op->inputs[0], 1, DPT_MAX_RANK));
    DPT_TRY(dpt_expect_shape(op->inputs[1], y));
    y.rank--;
    dpt_infer_set(op, 0, y);
    return DPT_OK;
}

dpt_status dpt_infer_distance(dpt_arena *arena, dpt_op *op)
{
    const dpt_shape *a = &op->inputs[0]->shape;
    DPT_TRY(dpt_expect_rank(op->inputs[0], 1, DPT_MAX_RANK));
    dpt_infer_set(op, 0, DPT_SHAPE(a->dims[0]));
    return dpt_expect_count(op->inputs[1], *a);
}

dpt_status dpt_infer_contrastive_loss(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    return expect_labels(op->inputs[1], op->inputs[0]->shape, 2);
}

dpt_status dpt_infer_label_mask(dpt_arena *arena, dpt_op *op)
{
    dpt_infer_set(op, 0, op->inputs[0]->shape);
    return DPT_OK;
}

dpt_status dpt_infer_counter(dpt_arena *arena, dpt_op *op)
{
    dpt_value *counter = op->inputs[op->input_count - 1];
    op->outputs[0]->type = DPT_INT64;
    dpt_infer_set(op, 0, counter->shape);
    return dpt_expect_count(counter, DPT_SHAPE(1));
}

dpt_status dpt_infer_learning_rate(dpt_arena *arena, dpt_op *op)
{
    static const struct {
        const char *name, *needs[2];
    } policies[] = {
        {"fixed"},
        {"step", {"gamma", "stepsize"}},
        {"exp", {"gamma"}},
        {"inv", {"gamma", "power"}},
        {"poly", {"power", "max_iter"}},
        {"linearWarmup", {"num_iter"}},
        {"multistep", {"gamma"}},
        {"sigmoid", {"gamma", "stepsize"}},
        {"cosine", {"max_iter"}},
    };
    const char *policy = dpt_attr_text(&op->attrs, "policy", "");
    size_t p = 0;
    while (p < DPT_COUNT(policies) && !dpt_equal(policies[p].name, policy))
        p++;
    if (p == DPT_COUNT(policies))
        return dpt_error(
            "the learning-rate policy '%s' is not implemented; use fixed, step, multistep, exp, inv, poly, "
            "sigmoid, cosine or linearWarmup",
            policy);
    for (size_t i = 0; i < 2 && policies[p].needs[i]; i++) {
        const dpt_attr *attr = dpt_attr_find(&op->attrs, policies[p].needs[i]);
        if (!attr || (attr->kind == DPT_ATTR_INT && attr->integer < 1 && !dpt_equal(policy, "sigmoid")))
            return dpt_error("the learning-rate policy '%s' needs a '%s'", policy, policies[p].needs[i]);
    }
    if (!dpt_attr_find(&op->attrs, "base_lr"))
        return dpt_error("expected a 'base_lr'");
    dpt_infer_set(op, 0, DPT_SCALAR);
    return dpt_expect_count(op->inputs[0], DPT_SHAPE(1));
}

/* All of Caffe2's optimisers take tensors of one shape, but for the rate and the counter. */
dpt_status dpt_infer_optimizer(dpt_arena *arena, dpt_op *op)
{
    size_t rate = dpt_op_is(op, DPT_OP_MOMENTUM_SGD_UPDATE) ? 2 : dpt_op_is(op, DPT_OP_ADAM) ? 4 : 3;
    DPT_TRY(dpt_expect_default(op, "weight_decay", 0));
    for (size_t i = 0; i < op->input_count; i++)
        DPT_TRY(dpt_expect_shape(op->inputs[i], i == rate || i == 5 ? DPT_SHAPE(1) : op->inputs[0]->shape));
    for (size_t i = 0; i < op->output_count; i++)
        dpt_infer_set(op, i, op->inputs[0]->shape);
    return DPT_OK;
}

dpt_status dpt_infer_lars(dpt_arena *arena, dpt_op *op)
{
    for (size_t i = 1; i < op->input_count; i++)
        DPT_TRY(dpt_expect_shape(op->inputs[i], i == 1 ? op->inputs[0]->shape : DPT_SHAPE(1)));
    dpt_infer_set(op, 0, DPT_SHAPE(1));
    return DPT_OK;
}

dpt_status dpt_infer_loss_scale(dpt_arena *arena, dpt_op *op)
{
    for (size_t i = 0; i < op->output_count; i++)
        dpt_infer_set(op, i, DPT_SCALAR);
    op->outputs[1]->type = DPT_INT64;
    return DPT_OK;
}
