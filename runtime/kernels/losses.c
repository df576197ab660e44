/* Softmax, losses and metrics. All work on plain layouts. Unless a comment says otherwise, each column of a grid is a
 * position with its own label. */
#include "runtime/kernels/formulas.h"

typedef struct {
    int64_t classes, inner; /* scores are [outer, classes, inner] */
    int32_t op, ignored, top_k;
    bool ignores, soft, ties_high;
} label_settings;

/* Where the first class of a position lies. The next is `inner` further. */
DPT_PORTABLE int64_t scores_start(const label_settings *s, int64_t position)
{
    return position / s->inner * s->classes * s->inner + position % s->inner;
}

/* -1 if the position is to be left out. A label out of range is reported when the run ends. */
DPT_PORTABLE int64_t label_at(const dpt_args *a, const int32_t *labels, int64_t position)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int32_t label = labels[position];
    if (s->ignores && label == s->ignored)
        return -1;
    if (label >= 0 && label < s->classes)
        return label;
    a->run->faulty_op = s->op + 1;
    a->run->faulty_label = label;
    a->run->faulty_classes = (int32_t)s->classes;
    return -1;
}

DPT_PORTABLE float above_zero(float p)
{
    return p < 1e-20F ? 1e-20F : p;
}

/* The last three are for a loss, with an element for each position. Soft labels are floats, shaped like the scores. */
DPT_MAP(softmax, float *ps, const float *xs, float *losses, const void *labels, const float *weights)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int64_t step = s->inner, size = s->classes * step;
    for (int64_t position = begin; position < end; position++) {
        int64_t first = scores_start(s, position);
        const float *x = xs + first;
        float *p = ps + first, top = x[0], total = 0, loss = 0;
        for (int64_t k = 0; k < size; k += step)
            top = x[k] > top ? x[k] : top;
        for (int64_t k = 0; k < size; k += step)
            total += p[k] = expf(x[k] - top);
        for (int64_t k = 0; k < size; k += step)
            p[k] /= total;
        if (!losses)
            continue;
        int64_t label = s->soft ? -1 : label_at(a, (const int32_t *)labels, position);
        if (label >= 0)
            loss = logf(total) - (x[label * step] - top);
        for (int64_t k = 0; s->soft && k < size; k += step)
            loss -= ((const float *)labels)[first + k] * logf(above_zero(p[k]));
        losses[position] = weights ? loss * weights[position] : loss;
    }
}

DPT_MAP(softmax_gradient, float *dx, const float *p, const float *dy)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    for (int64_t position = begin; position < end; position++) {
        int64_t first = scores_start(s, position), last = first + s->classes * s->inner;
        float expected = 0;
        for (int64_t at = first; at < last; at += s->inner)
            expected += p[at] * dy[at];
        for (int64_t at = first; at < last; at += s->inner)
            dx[at] = p[at] * (dy[at] - expected);
    }
}

/* Rows are positions, and columns classes; so also for the next gradient, and for the hinge. */
DPT_MAP(softmax_loss_gradient, float *dx, const float *p, const void *labels, const float *weights, const float *dloss,
        const float *total_weight)
{
    const label_settings s = *DPT_SETTINGS(label_settings);
    int64_t first = scores_start(&s, row), label = s.soft ? 0 : label_at(a, (const int32_t *)labels, row);
    float total = total_weight ? *total_weight : 1, weight = weights ? weights[row] : 1;
    float factor = label < 0 || total == 0 ? 0 : (float)a->scale * weight * *dloss / total;
    DPT_EACH (k) {
        int64_t at = first + k * s.inner;
        dx[at] = factor * (p[at] - (s.soft ? ((const float *)labels)[at] : (float)(k == label)));
    }
}

DPT_MAP(cross_entropy, float *y, const float *p, const int32_t *labels)
{
    for (int64_t position = begin; position < end; position++) {
        int64_t label = label_at(a, labels, position);
        y[position] = -logf(above_zero(label < 0 ? 1 : p[position * DPT_SETTINGS(label_settings)->classes + label]));
    }
}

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

/* 1 where the label is among the top_k, and otherwise 0. */
DPT_MAP(hits, float *y, const float *scores, const int32_t *labels)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    for (int64_t position = begin; position < end; position++) {
        const float *x = scores + scores_start(s, position);
        int64_t label = label_at(a, labels, position), ahead = 0;
        for (int64_t k = 0; label >= 0 && k < s->classes; k++) {
            float other = x[k * s->inner], own = x[label * s->inner];
            ahead += other == own ? (s->ties_high ? k > label : k < label) : !(other < own);
        }
        y[position] = (float)(label >= 0 && ahead < s->top_k);
    }
}

DPT_MAP(label_mask, float *y, const int32_t *labels)
{
    const label_settings s = *DPT_SETTINGS(label_settings);
    DPT_EACH (i)
        y[i] = (float)(!s.ignores || labels[i] != s.ignored);
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

/* The classes of SCORES lie along the axes from AXIS to before END. */
static label_settings classes_along(const dpt_node *node, const dpt_tensor *scores, int axis, int end)
{
    const Dpt__Attr *ignored = dpt_plan_attr(node->op, "ignore_label");
    const dpt_shape *shape = &scores->shape;
    return (label_settings){dpt_shape_span(shape, axis, end), dpt_shape_span(shape, end, shape->rank), node->index,
                            ignored && ignored->n_ints ? (int32_t)ignored->ints[0] : 0, .ignores = ignored};
}

/* The same, as the op's attributes say. */
static label_settings classes_of(const dpt_node *node, const dpt_tensor *scores)
{
    int axis = (int)dpt_plan_int(node->op, "axis");
    return classes_along(node, scores, axis, dpt_plan_int(node->op, "spatial") ? axis + 1 : scores->shape.rank);
}

/* A column for each position. */
static dpt_args by_position(const dpt_tensor *scores, label_settings s)
{
    return DPT_WITH((dpt_args){.columns = dpt_count(scores) / s.classes}, s);
}

/* A row for each position, and a column for each class. */
static dpt_args by_class(const dpt_tensor *scores, label_settings s, double scale)
{
    dpt_args args = {dpt_count(scores) / s.classes, .columns = s.classes, .scale = scale};
    return DPT_WITH(args, s);
}

/* How many positions the whole batch has. */
static double global_count(const dpt_node *node, int64_t positions)
{
    return (double)positions * (double)dpt_plan_int(node->op, "replicas");
}

/* What a sum over this device's POSITIONS is multiplied by, before it is divided by any total. */
static double loss_factor(const dpt_node *node, int64_t positions)
{
    bool by_count = !dpt_has_input(node, "total") && dpt_plan_int(node->op, "average");
    return dpt_plan_float(node->op, "scale") / (by_count ? global_count(node, positions) : 1);
}

/* The output NAME is SCALE times the sum of TERMS, over the input `total` if there is one. */
static void add_mean(dpt_node *node, const char *name, dpt_tensor *terms, double scale)
{
    dpt_tensor *total = dpt_optional_input(node, "total", 1), *y = dpt_output(node, name, 1);
    dpt_add_sum_to(node, (dpt_operand){y}, terms, NULL, scale);
    if (total)
        dpt_add_binary(node, DPT_DIV_OR_ZERO, y, (dpt_operand){y}, (dpt_operand){total});
}

static void softmax(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    DPT_LAUNCH(node, softmax, by_position(x, classes_of(node, x)), dpt_output(node, "y", 1), x);
}

static void softmax_gradient(dpt_node *node)
{
    dpt_tensor *y = dpt_input(node, "y", 1), *dy = dpt_input(node, "dy", 1);
    DPT_LAUNCH(node, softmax_gradient, by_position(y, classes_of(node, y)), dpt_output(node, "dx", 1), y, dy);
}

static void softmax_with_loss(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *labels = dpt_input(node, "label", 1),
               *weights = dpt_optional_input(node, "weights", 1);
    label_settings s = classes_of(node, x);
    s.soft = dpt_plan_int(node->op, "label_prob");
    dpt_args args = by_position(x, s);
    dpt_tensor *losses = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.columns), 1);
    DPT_LAUNCH(node, softmax, args, dpt_output(node, "p", 1), x, losses, labels, weights);
    add_mean(node, "loss", losses, loss_factor(node, args.columns));
}

static void softmax_with_loss_gradient(dpt_node *node)
{
    dpt_tensor *labels = dpt_input(node, "label", 1), *weights = dpt_optional_input(node, "weights", 1);
    dpt_tensor *p = dpt_input(node, "p", 1), *dloss = dpt_input(node, "dloss", 1),
               *total = dpt_optional_input(node, "total", 1);
    label_settings s = classes_of(node, p);
    s.soft = dpt_plan_int(node->op, "label_prob");
    DPT_LAUNCH(node, softmax_loss_gradient, by_class(p, s, loss_factor(node, dpt_count(p) / s.classes)),
               dpt_output(node, "dx", 1), p, labels, weights, dloss, total);
}

static void accuracy(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *labels = dpt_input(node, "label", 1);
    label_settings s = classes_of(node, x);
    s.top_k = (int32_t)dpt_plan_int(node->op, "top_k");
    s.ties_high = dpt_plan_int(node->op, "ties_high");
    dpt_args args = by_position(x, s);
    dpt_tensor *hits = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.columns), 1);
    DPT_LAUNCH(node, hits, args, hits, x, labels);
    add_mean(node, "y", hits, dpt_has_input(node, "total") ? 1 : 1 / global_count(node, args.columns));
}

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
    add_loss(node, dpt_node_is_gradient(node) ? by_class(x, s, 1) : by_position(x, s), x, "label");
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
    DPT_LAUNCH(node, label_mask, by_position(labels, classes_along(node, labels, 0, 0)), dpt_output(node, "y", 1),
               labels);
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
    dpt_add_binary(node, DPT_SUB, difference, (dpt_operand){a}, (dpt_operand){b});
    dpt_args args = {dpt_count(dy), .columns = dpt_count(a) / dpt_count(dy), .scale = 0.5, .alpha = 2};
    if (dpt_has_output(node, "da"))
        DPT_LAUNCH(node, spread, args, dpt_output(node, "da", 1), dy, difference);
    args.scale = -args.scale;
    if (dpt_has_output(node, "db"))
        DPT_LAUNCH(node, spread, args, dpt_output(node, "db", 1), dy, difference);
}

const dpt_kernel dpt_loss_kernels[] = {
    {DPT_OP_SOFTMAX, softmax},
    {DPT_OP_SOFTMAX_GRADIENT, softmax_gradient},
    {DPT_OP_SOFTMAX_WITH_LOSS, softmax_with_loss},
    {DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT, softmax_with_loss_gradient},
    {DPT_OP_ACCURACY, accuracy},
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
