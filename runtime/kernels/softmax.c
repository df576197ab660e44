/* Softmax, its loss, and accuracy. All work on plain layouts, and each row of a grid is a position with its own label.
 * A function that takes the STEP from one class to the next is inlined twice, since a step of 1 makes vector code. */
#include "runtime/kernels/elements.h"
#include "runtime/kernels/labels.h"

#define DPT_BY_STEP(function, ...)                                                                                     \
    (s->inner == 1 ? function(s->classes, 1, __VA_ARGS__) : function(s->classes, s->inner, __VA_ARGS__))
#define DPT_EACH_CLASS(k, clause) DPT_SIMD(clause) for (int64_t k = 0; k < classes; k++)

/* e to the X, for X up to 0, as 2^n e^r. Unlike expf, a CPU's compiler can vectorise it. Below 1e-38 it gives 0. */
DPT_PORTABLE float exp_of_negative(float x)
{
    float rounded = x * 1.44269504F + 12582912.0F, n = rounded - 12582912.0F; /* the low bits of `rounded` are n */
    float r = x - n * 0.693359375F + n * 2.12194440e-4F;
    float tail = ((1.9875691500e-4F * r + 1.3981999507e-3F) * r + 8.3334519073e-3F) * r + 4.1665795894e-2F;
    float near_one = ((tail * r + 1.6666665459e-1F) * r + 0.5F) * (r * r) + r + 1;
    return x < -87.0F ? 0 : near_one * dpt_float_of((dpt_bits_of(rounded) + 127) << 23);
}

/* Writes P, which may be X. Gives log(sum(exp(x))) less BASE. */
DPT_PORTABLE float normalise(int64_t classes, int64_t step, float *p, const float *x, float base)
{
    float top = x[0], total = 0;
    DPT_EACH_CLASS (k, reduction(max : top))
        top = x[k * step] > top ? x[k * step] : top;
    DPT_EACH_CLASS (k, reduction(+ : total)) {
        float e = exp_of_negative(x[k * step] - top);
        p[k * step] = e;
        total += e;
    }
    float share = 1 / total;
    DPT_EACH_CLASS (k, )
        p[k * step] *= share;
    return logf(total) + (top - base);
}

DPT_PORTABLE float mean_above(int64_t classes, int64_t step, const float *x, float base)
{
    float total = 0;
    DPT_EACH_CLASS (k, reduction(+ : total))
        total += x[k * step] - base;
    return total / (float)classes;
}

/* The last three are for a loss, with an element for each position. Soft labels are floats, shaped like the scores. */
DPT_MAP(softmax, float *ps, const float *xs, float *losses, const void *labels, const float *weights)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int64_t first = scores_start(s, row), label = !losses || s->soft ? -1 : label_at(a, (const int32_t *)labels, row);
    const float *x = xs + first;
    float own = label < 0 ? 0 : x[label * s->inner];
    float others = label < 0 || s->smoothing == 0 ? 0 : s->smoothing * DPT_BY_STEP(mean_above, x, own);
    float loss = DPT_BY_STEP(normalise, ps + first, x, own) - others;
    if (!losses)
        return;
    loss = label < 0 ? 0 : loss;
    for (int64_t at = first; s->soft && at < first + s->classes * s->inner; at += s->inner)
        loss -= ((const float *)labels)[at] * logf(above_zero(ps[at]));
    losses[row] = weights ? loss * weights[row] : loss;
}

/* Scores that are all -inf give a P of NaN. A net that replaces those sends back zeros, and these must stay. */
DPT_PORTABLE void normalise_gradient(int64_t classes, int64_t step, float *dx, const float *p, const float *dy)
{
    float expected = 0, size = 0;
    DPT_EACH_CLASS (k, reduction(+ : expected, size)) {
        expected += p[k * step] * dy[k * step];
        size += fabsf(dy[k * step]);
    }
    DPT_EACH_CLASS (k, ) {
        float slope = p[k * step] * (dy[k * step] - expected);
        dx[k * step] = size == 0 ? 0 : slope;
    }
}

DPT_MAP(softmax_gradient, float *dx, const float *p, const float *dy)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int64_t first = scores_start(s, row);
    DPT_BY_STEP(normalise_gradient, dx + first, p + first, dy + first);
}

/* Columns are classes. */
DPT_MAP(softmax_loss_gradient, float *dx, const float *p, const void *labels, const float *weights, const float *dloss,
        const float *total_weight)
{
    const label_settings s = *DPT_SETTINGS(label_settings);
    int64_t first = scores_start(&s, row), label = s.soft ? 0 : label_at(a, (const int32_t *)labels, row);
    float total = total_weight ? *total_weight : 1, weight = weights ? weights[row] : 1;
    float factor = label < 0 || total == 0 ? 0 : (float)a->scale * weight * *dloss / total;
    float spread = s.smoothing / (float)s.classes, peak = 1 - s.smoothing + spread;
    if (s.soft || s.inner > 1) {
        DPT_EACH (k) {
            int64_t at = first + k * s.inner;
            dx[at] = factor * (p[at] - (s.soft ? ((const float *)labels)[at] : k == label ? peak : spread));
        }
        return;
    }
    bool has_label = label >= begin && label < end;
    float own = has_label ? p[first + label] : 0;
    DPT_EACH (k)
        dx[first + k] = factor * (p[first + k] - spread);
    if (has_label)
        dx[first + label] = factor * (own - peak);
}

/* How many of the scores are above OWN, or as high if TIES_COUNT. A NaN is above all. */
DPT_PORTABLE int32_t count_above(int64_t classes, int64_t step, const float *x, float own, bool ties_count)
{
    int32_t above = 0, ties = 0;
    DPT_EACH_CLASS (k, reduction(+ : above, ties)) {
        above += !(x[k * step] <= own);
        ties += x[k * step] == own;
    }
    return ties_count ? above + ties : above;
}

DPT_PORTABLE int32_t rank_of(int64_t classes, int64_t step, const float *x, int64_t label, bool ties_high)
{
    float own = x[label * step];
    return count_above(label, step, x, own, !ties_high) + (own != own) +
           count_above(classes - label - 1, step, x + (label + 1) * step, own, ties_high);
}

/* 1 where the label is among the top_k, and otherwise 0. */
DPT_MAP(hits, float *y, const float *scores, const int32_t *labels)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int64_t label = label_at(a, labels, row);
    y[row] = (float)(label >= 0 && DPT_BY_STEP(rank_of, scores + scores_start(s, row), label, s->ties_high) < s->top_k);
}

#ifndef DPT_FORMULAS_ONLY
/* The classes of SCORES, as the op's attributes say. */
static label_settings classes_of(const dpt_node *node, const dpt_tensor *scores)
{
    int axis = (int)dpt_plan_int(node->op, "axis");
    return classes_along(node, scores, axis, dpt_plan_int(node->op, "spatial") ? axis + 1 : scores->shape.rank);
}

static label_settings loss_settings(const dpt_node *node, const dpt_tensor *scores)
{
    label_settings s = classes_of(node, scores);
    s.soft = dpt_plan_int(node->op, "label_prob");
    s.smoothing = dpt_plan_float(node->op, "label_smoothing");
    return s;
}

/* One item for each position. */
static dpt_args by_position(const dpt_tensor *scores, label_settings s)
{
    return DPT_WITH(((dpt_args){dpt_count(scores) / s.classes, .groups = s.classes}), s);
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
    label_settings s = loss_settings(node, x);
    dpt_args args = by_position(x, s);
    dpt_tensor *losses = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.rows), 1);
    DPT_LAUNCH(node, softmax, args, dpt_output(node, "p", 1), x, losses, labels, weights);
    add_mean(node, "loss", losses, loss_factor(node, args.rows));
}

static void softmax_with_loss_gradient(dpt_node *node)
{
    dpt_tensor *labels = dpt_input(node, "label", 1), *weights = dpt_optional_input(node, "weights", 1);
    dpt_tensor *p = dpt_input(node, "p", 1), *dloss = dpt_input(node, "dloss", 1),
               *total = dpt_optional_input(node, "total", 1);
    label_settings s = loss_settings(node, p);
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
    dpt_tensor *hits = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.rows), 1);
    DPT_LAUNCH(node, hits, args, hits, x, labels);
    add_mean(node, "y", hits, dpt_has_input(node, "total") ? 1 : 1 / global_count(node, args.rows));
}

const dpt_kernel dpt_softmax_kernels[] = {
    {DPT_OP_SOFTMAX, softmax},
    {DPT_OP_SOFTMAX_GRADIENT, softmax_gradient},
    {DPT_OP_SOFTMAX_WITH_LOSS, softmax_with_loss},
    {DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT, softmax_with_loss_gradient},
    {DPT_OP_ACCURACY, accuracy},
    {0},
};
#endif
