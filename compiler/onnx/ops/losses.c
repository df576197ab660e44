/* The losses that a graph computes itself. Their classes lie along axis 1. */
#include "compiler/onnx/ops/operands.h"

static dpt_term *total(dpt_term *x)
{
    return dpt_reshape(dpt_reduce("sum", x, DPT_AXES_FROM(0, x->shape.rank)), DPT_SCALAR);
}

/* The labels, as [batch, 1, position]. */
static dpt_term *read_labels(dpt_onnx_node *node, const dpt_shape *scores, dpt_shape *out_shape)
{
    *out_shape = dpt_shape_sample(scores);
    out_shape->dims[0] = scores->dims[0];
    dpt_term *labels =
        dpt_onnx_shaped(dpt_onnx_integral(dpt_onnx_input(node, "labels"), "labels"), "labels", *out_shape);
    return dpt_reshape(labels, DPT_SHAPE(scores->dims[0], 1, dpt_shape_span(scores, 2, scores->rank)));
}

/* An index may count from the end, but a label may not: such labels move on, to below the first of CLASSES. */
static dpt_term *as_index(dpt_term *labels, int64_t classes)
{
    dpt_term *lowest = dpt_scalar(labels, (double)-classes);
    dpt_term *wraps = dpt_apply("equal", labels, dpt_apply("clip", labels, lowest, dpt_scalar(labels, -1)), NULL);
    return dpt_apply("where", wraps, dpt_add(labels, lowest), labels);
}

static dpt_term *only_where(dpt_term *is_counted, dpt_term *x)
{
    return is_counted ? dpt_apply("where", is_counted, x, dpt_scalar(x, 0)) : x;
}

static dpt_term *negative_log_likelihood(dpt_onnx_node *node, dpt_term *log_p)
{
    dpt_shape shape;
    int64_t classes = log_p->shape.dims[1];
    dpt_term *labels = read_labels(node, &log_p->shape, &shape), *is_counted = NULL;
    if (dpt_onnx_attr(node, "ignore_index"))
        is_counted =
            dpt_apply("differ", labels, dpt_scalar(labels, (double)dpt_onnx_int(node, "ignore_index", 0)), NULL);
    dpt_term *index = as_index(only_where(is_counted, labels), classes);
    dpt_term *table = dpt_reshape(log_p, DPT_SHAPE(labels->shape.dims[0], classes, labels->shape.dims[2]));
    dpt_term *losses = dpt_scale(dpt_gather(table, index), -1);

    dpt_term *weights = dpt_onnx_optional_shaped(node, "weights", DPT_SHAPE(classes));
    if (weights) {
        weights = dpt_take(dpt_each(DPT_OP_STOP_GRADIENT, weights, DPT_NO_ATTRS), 0, index);
        losses = dpt_mul(losses, weights);
    }
    losses = only_where(is_counted, losses);

    const char *reduction = dpt_onnx_choice(node, "reduction", "mean sum none");
    if (dpt_equal(reduction, "none"))
        return dpt_reshape(losses, shape);
    if (dpt_equal(reduction, "sum"))
        return total(losses);
    dpt_term *count = weights || is_counted ? total(only_where(is_counted, weights ? weights : dpt_scalar(losses, 1)))
                                            : dpt_scalar(losses, (double)dpt_size(losses));
    return dpt_div(total(losses), count);
}

static dpt_term *import_negative_log_likelihood(dpt_onnx_node *node)
{
    return negative_log_likelihood(node, dpt_onnx_ranked(node, "input", 2, DPT_MAX_RANK));
}

static dpt_term *import_softmax_cross_entropy(dpt_onnx_node *node)
{
    dpt_term *log_p = dpt_log_softmax(dpt_onnx_ranked(node, "scores", 2, DPT_MAX_RANK), 1);
    dpt_onnx_give(node, 1, log_p);
    return negative_log_likelihood(node, log_p);
}

const dpt_onnx_op dpt_onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", import_negative_log_likelihood, .inputs = "input labels weights"},
    {"SoftmaxCrossEntropyLoss", import_softmax_cross_entropy, .inputs = "scores labels weights"},
    {0},
};
