/* Softmax, losses and metrics. All work on plain layouts. */
#include "runtime/kernels/kernels.h"

/* A column for each position of scores with that SHAPE. */
static dpt_args label_args(const dpt_node *node, const dpt_shape *shape)
{
    const Dpt__Op *op = node->op;
    int axis = (int)dpt_plan_int(op, "axis", 1), end = dpt_plan_int(op, "spatial", 0) ? axis + 1 : shape->rank;
    dpt_args args = {.alpha = dpt_plan_float(op, "p", 1)};
    args.label.classes = dpt_shape_span(shape, axis, end);
    args.label.inner = dpt_shape_span(shape, end, shape->rank);
    args.label.op = node->index;
    args.label.ignores = dpt_plan_attr(op, "ignore_label");
    args.label.ignored = (int32_t)dpt_plan_int(op, "ignore_label", 0);
    args.label.top_k = (int32_t)dpt_plan_int(op, "top_k", 1);
    args.label.soft = dpt_plan_int(op, "label_prob", 0);
    args.label.ties_high = dpt_plan_int(op, "ties_high", 0);
    args.columns = dpt_shape_count(shape) / args.label.classes;
    return args;
}

/* The same with a row for each position, and a column for each class. */
static dpt_args by_class(dpt_args args)
{
    args.rows = args.columns;
    args.columns = args.label.classes;
    return args;
}

/* What a sum over this device's POSITIONS is multiplied by, before it is divided by any TOTAL. */
static double mean_scale(const dpt_node *node, int64_t positions, const dpt_tensor *total)
{
    double scale = dpt_plan_float(node->op, "scale", 1);
    bool by_count = !total && dpt_plan_int(node->op, "average", 1);
    return by_count ? scale / ((double)positions * (double)dpt_plan_int(node->op, "replicas", 1)) : scale;
}

static void add_mean(dpt_node *node, dpt_tensor *y, dpt_tensor *terms, dpt_tensor *total)
{
    dpt_add_sum_to(node, (dpt_operand){y}, terms, NULL, mean_scale(node, dpt_count(terms), total));
    if (total)
        dpt_add_binary(node, DPT_DIV_OR_ZERO, y, (dpt_operand){y}, (dpt_operand){total});
}

/* Also its gradient, by the variant. */
static void softmax(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *dy = dpt_optional_input(node, 1, 1);
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, label_args(node, &x->shape), dpt_output(node, 0, 1, NULL), x, dy);
}

static void softmax_with_loss(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *labels = dpt_input(node, 1, 1), *weights = dpt_optional_input(node, 2, 1);
    dpt_args args = label_args(node, &x->shape);
    dpt_tensor *losses = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.columns), 1);
    DPT_LAUNCH(node, softmax, args, dpt_output(node, 0, 1, NULL), x, losses, labels, weights);
    add_mean(node, dpt_output(node, 1, 1, NULL), losses, dpt_optional_input(node, 3, 1));
}

static void softmax_with_loss_gradient(dpt_node *node)
{
    dpt_tensor *labels = dpt_input(node, 1, 1), *weights = dpt_optional_input(node, 2, 1), *p = dpt_input(node, 3, 1);
    dpt_tensor *dloss = dpt_input(node, 4, 1), *total = dpt_optional_input(node, 5, 1);
    dpt_args args = by_class(label_args(node, &p->shape));
    args.scale = mean_scale(node, args.rows, total);
    DPT_LAUNCH(node, softmax_loss_gradient, args, dpt_output(node, 0, 1, p), p, labels, weights, dloss, total);
}

static void accuracy(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *labels = dpt_input(node, 1, 1);
    dpt_args args = label_args(node, &x->shape);
    dpt_tensor *hits = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.columns), 1);
    DPT_LAUNCH(node, hits, args, hits, x, labels);
    add_mean(node, dpt_output(node, 0, 1, NULL), hits, dpt_optional_input(node, 2, 1));
}

/* (X, labels, [dY]), with the formula as the variant. */
static void loss_by_label(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *labels = dpt_input(node, 1, 1), *dy = dpt_optional_input(node, 2, 1);
    dpt_args args = label_args(node, &x->shape);
    args.scale = 1;
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, node->variant == DPT_F_cross_entropy ? args : by_class(args),
                  dpt_output(node, 0, 1, NULL), x, labels, dy);
}

/* The same, with one score for each label. */
static void contrastive(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *similar = dpt_input(node, 1, 1), *dy = dpt_optional_input(node, 2, 1);
    dpt_args args =
        DPT_FLAT(x, .alpha = dpt_plan_float(node->op, "margin", 1), .beta = dpt_plan_float(node->op, "legacy", 0));
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, args, dpt_output(node, 0, 1, NULL), x, similar, dy);
}

static void label_mask(dpt_node *node)
{
    dpt_tensor *labels = dpt_input(node, 0, 1);
    dpt_args args = label_args(node, &DPT_SHAPE(dpt_count(labels), 1));
    DPT_LAUNCH(node, label_mask, args, dpt_output(node, 0, 1, NULL), labels);
}

/* The variant says whether it is the gradient, whose first input is dY. */
static void sigmoid_cross_entropy(dpt_node *node)
{
    size_t first = (size_t)node->variant;
    dpt_tensor *x = dpt_input(node, first, 1), *targets = dpt_input(node, first + 1, 1);
    dpt_tensor *dy = first ? dpt_input(node, 0, 1) : NULL;
    int64_t width = x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
    dpt_args args = by_class(label_args(node, &DPT_SHAPE(dpt_count(x) / width, width)));
    args.scale = 1 / (double)width;
    DPT_LAUNCH_ID(node, first ? DPT_F_sigmoid_loss_gradient : DPT_F_sigmoid_loss, args, dpt_output(node, 0, 1, NULL), x,
                  targets, dy);
}

static void distance(dpt_node *node)
{
    dpt_tensor *a = dpt_input(node, 0, 1), *b = dpt_input(node, 1, 1), *y = dpt_output(node, 0, 1, NULL);
    DPT_LAUNCH(node, distance, ((dpt_args){dpt_count(y), .columns = dpt_count(a) / dpt_count(y), .scale = 0.5}), y, a,
               b);
}

static void distance_gradient(dpt_node *node)
{
    dpt_tensor *a = dpt_input(node, 0, 1), *b = dpt_input(node, 1, 1), *dy = dpt_input(node, 2, 1);
    dpt_tensor *difference = dpt_scratch(node, DPT_FLOAT, a->shape, 1);
    dpt_add_binary(node, DPT_SUB, difference, (dpt_operand){a}, (dpt_operand){b});
    for (size_t side = 0; side < 2; side++) {
        dpt_args args = {dpt_count(dy), .columns = dpt_count(a) / dpt_count(dy), .scale = side ? -0.5 : 0.5,
                         .alpha = 2};
        if (dpt_has_output(node, side))
            DPT_LAUNCH(node, spread, args, dpt_output(node, side, 1, NULL), dy, difference);
    }
}

const dpt_kernel dpt_loss_kernels[] = {
    {"Softmax", softmax, DPT_F_softmax},
    {"SoftmaxGradient", softmax, DPT_F_softmax_gradient},
    {"SoftmaxWithLoss", softmax_with_loss},
    {"SoftmaxWithLossGradient", softmax_with_loss_gradient},
    {"Accuracy", accuracy},
    {"LabelCrossEntropy", loss_by_label, DPT_F_cross_entropy},
    {"LabelCrossEntropyGradient", loss_by_label, DPT_F_cross_entropy_gradient},
    {"HingeLoss", loss_by_label, DPT_F_hinge},
    {"HingeLossGradient", loss_by_label, DPT_F_hinge_gradient},
    {"ContrastiveLoss", contrastive, DPT_F_contrastive},
    {"ContrastiveLossGradient", contrastive, DPT_F_contrastive_gradient},
    {"LabelMask", label_mask},
    {"SigmoidCrossEntropyWithLogits", sigmoid_cross_entropy, false},
    {"SigmoidCrossEntropyWithLogitsGradient", sigmoid_cross_entropy, true},
    {"SquaredL2Distance", distance},
    {"SquaredL2DistanceGradient", distance_gradient},
    {NULL},
};
