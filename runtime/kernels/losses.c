/* The losses that need no softmax. All work on plain layouts. */
#include "runtime/kernels/labels.h"

DPT_MAP(cross_entropy, float *y, const float *p, const int32_t *labels)
{
    for (int64_t position = begin; position < end; position++) {
        int64_t label = label_at(a, labels, position);
        y[position] = -logf(above_zero(label < 0 ? 1 : p[position * DPT_SETTINGS(label_settings)->classes + label]));
    }
}

/* Rows are positions, and columns classes; so also for the hinge. */
DPT_MAP(cross_entropy_gradient, float *dx, const float *p, const int32_t *labels, const float *dy)
{
    int64_t label = label_at(a, labels, row), first = row * a->columns;
    DPT_EACH (k)
        dx[first + k] = k == label ? -dy[row] / above_zero(p[first + k]) : 0;
}

DPT_PORTABLE float hinge_margin(float x, bool is_label)
{
    float margin = 1 + (is_label ? -x : x);
    return margin < 0 ? 0 : margin;
}

/* To the alpha, which is 1 or 2. */
DPT_SUM(hinge, float *y, const float *x, const int32_t *labels)
{
    int64_t label = label_at(a, labels, row);
    float total = 0;
    DPT_EACH_INTO (k, total) {
        float margin = hinge_margin(x[row * a->columns + k], k == label);
        total += a->alpha == 2 ? margin * margin : margin;
    }
    return total;
}

DPT_MAP(hinge_gradient, float *dx, const float *x, const int32_t *labels, const float *dy)
{
    int64_t label = label_at(a, labels, row);
    DPT_EACH (k) {
        float margin = hinge_margin(x[row * a->columns + k], k == label);
        float slope = a->alpha == 2 ? 2 * margin : (float)(margin > 0);
        dx[row * a->columns + k] = (k == label ? -slope : slope) * dy[row];
    }
}

DPT_PORTABLE bool is_ignored(const dpt_args *a, float target)
{
    return DPT_SETTINGS(label_settings)->ignores && truncf(target) == (float)DPT_SETTINGS(label_settings)->ignored;
}

DPT_SUM(sigmoid_loss, float *y, const float *x, const float *targets)
{
    float total = 0;
    for (int64_t at = row * a->columns + begin; at < row * a->columns + end; at++)
        total +=
            is_ignored(a, targets[at]) ? 0 : log1pf(expf(-fabsf(x[at]))) + x[at] * ((float)(x[at] >= 0) - targets[at]);
    return total;
}

/* dy is [rows]. */
DPT_MAP(sigmoid_loss_gradient, float *dx, const float *x, const float *targets, const float *dy)
{
    float share = (float)a->scale * dy[row];
    for (int64_t at = row * a->columns + begin; at < row * a->columns + end; at++)
        dx[at] = is_ignored(a, targets[at]) ? 0 : share * (1 / (1 + expf(-x[at])) - targets[at]);
}

DPT_SUM(distance, float *y, const float *u, const float *v)
{
    float total = 0;
    u += row * a->columns;
    v += row * a->columns;
    DPT_EACH_INTO (i, total)
        total += (u[i] - v[i]) * (u[i] - v[i]);
    return total;
}

/* `half` is of the squared distance. alpha is the margin, and beta is 1 for Caffe's legacy form. */
DPT_MAP(contrastive, float *y, const float *half, const int32_t *similar)
{
    DPT_EACH (i) {
        float gap = a->alpha - (a->beta != 0 ? 2 * half[i] : sqrtf(2 * half[i]));
        gap = gap < 0 ? 0 : gap;
        y[i] = similar[i] ? half[i] : (a->beta != 0 ? gap : gap * gap) / 2;
    }
}

/* Caffe adds 1e-4 to the distance that it divides by. */
DPT_MAP(contrastive_gradient, float *dx, const float *half, const int32_t *similar, const float *dy)
{
    DPT_EACH (i) {
        float distance = sqrtf(2 * half[i]), gap = a->alpha - (a->beta != 0 ? 2 * half[i] : distance);
        float apart = gap <= 0 ? 0 : a->beta != 0 ? -1 : -gap / (distance + 1e-4F);
        dx[i] = dy[i] * (similar[i] ? 1 : apart);
    }
}

DPT_MAP(label_mask, float *y, const int32_t *labels)
{
    const label_settings s = *DPT_SETTINGS(label_settings);
    DPT_EACH (i)
        y[i] = (float)(!s.ignores || labels[i] != s.ignored);
}

#ifndef DPT_FORMULAS_ONLY
/* For a loss of X and of the input SECOND, or its gradient. The variant is the formula. */
static void add_loss(dpt_node *node, dpt_args args, dpt_tensor *x, const char *second)
{
    dpt_tensor *other = dpt_input(node, second, 1), *dy = dpt_node_is_gradient(node) ? dpt_input(node, "dy", 1) : NULL;
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, args, dpt_output(node, dy ? "dx" : "y", 1), x, other, dy);
}

static void cross_entropy(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    label_settings s = classes_along(node, x, 1, x->shape.rank);
    add_loss(node,
             dpt_node_is_gradient(node) ? by_class(x, s, 1) : DPT_WITH((dpt_args){.columns = x->shape.dims[0]}, s), x,
             "label");
}

static void hinge(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    dpt_args args = by_class(x, classes_along(node, x, 1, x->shape.rank), 1);
    args.alpha = dpt_plan_float(node->op, "p");
    add_loss(node, args, x, "label");
}

static void contrastive(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    add_loss(node, DPT_FLAT(x, .alpha = dpt_plan_float(node->op, "margin"), .beta = dpt_plan_float(node->op, "legacy")),
             x, "label");
}

static void sigmoid_cross_entropy(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    label_settings s = classes_along(node, x, x->shape.rank ? x->shape.rank - 1 : 0, x->shape.rank);
    add_loss(node, by_class(x, s, 1 / (double)s.classes), x, "targets");
}

static void label_mask(dpt_node *node)
{
    dpt_tensor *labels = dpt_input(node, "label", 1);
    label_settings s = classes_along(node, labels, 0, 0);
    DPT_LAUNCH(node, label_mask, DPT_WITH(DPT_FLAT(labels), s), dpt_output(node, "y", 1), labels);
}

static void distance(dpt_node *node)
{
    dpt_tensor *a = dpt_input(node, "a", 1), *b = dpt_input(node, "b", 1), *y = dpt_output(node, "y", 1);
    DPT_LAUNCH(node, distance, ((dpt_args){dpt_count(y), .columns = dpt_count(a) / dpt_count(y), .scale = 0.5}), y, a,
               b);
}

static void distance_gradient(dpt_node *node)
{
    dpt_tensor *a = dpt_input(node, "a", 1), *b = dpt_input(node, "b", 1), *dy = dpt_input(node, "dy", 1);
    dpt_tensor *difference = dpt_scratch(node, DPT_FLOAT, a->shape, 1);
    dpt_add_binary(node, DPT_FUNCTION_sub, difference, (dpt_operand){a}, (dpt_operand){b});
    dpt_args args = {dpt_count(dy), .columns = dpt_count(a) / dpt_count(dy), .scale = 0.5, .alpha = 2};
    if (dpt_has_output(node, "da"))
        DPT_LAUNCH(node, spread, args, dpt_output(node, "da", 1), dy, difference);
    args.scale = -args.scale;
    if (dpt_has_output(node, "db"))
        DPT_LAUNCH(node, spread, args, dpt_output(node, "db", 1), dy, difference);
}

const dpt_kernel dpt_loss_kernels[] = {
    {DPT_OP_LABEL_CROSS_ENTROPY, cross_entropy, DPT_F_cross_entropy},
    {DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT, cross_entropy, DPT_F_cross_entropy_gradient},
    {DPT_OP_HINGE_LOSS, hinge, DPT_F_hinge},
    {DPT_OP_HINGE_LOSS_GRADIENT, hinge, DPT_F_hinge_gradient},
    {DPT_OP_CONTRASTIVE_LOSS, contrastive, DPT_F_contrastive},
    {DPT_OP_CONTRASTIVE_LOSS_GRADIENT, contrastive, DPT_F_contrastive_gradient},
    {DPT_OP_LABEL_MASK, label_mask},
    {DPT_OP_SIGMOID_CROSS_ENTROPY, sigmoid_cross_entropy, DPT_F_sigmoid_loss},
    {DPT_OP_SIGMOID_CROSS_ENTROPY_GRADIENT, sigmoid_cross_entropy, DPT_F_sigmoid_loss_gradient},
    {DPT_OP_SQUARED_L2_DISTANCE, distance},
    {DPT_OP_SQUARED_L2_DISTANCE_GRADIENT, distance_gradient},
    {0},
};
#endif
