/* Softmax, losses and metrics. Unless a comment says otherwise, each column is a position with its own label. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_LOSS_H
#define DPT_RUNTIME_KERNELS_FORMULAS_LOSS_H

#include "runtime/kernels/formulas.h"

/* Where the first class of a position lies. The next is `inner` further. */
DPT_PORTABLE int64_t dpt_scores_start(const dpt_args *a, int64_t position)
{
    return position / a->label.inner * a->label.classes * a->label.inner + position % a->label.inner;
}

/* -1 if the position is to be left out. A label out of range is reported when the run ends. */
DPT_PORTABLE int64_t dpt_label_at(const dpt_args *a, int operand, int64_t position)
{
    int32_t label = ((const int32_t *)a->p[operand])[position];
    if (a->label.ignores && label == a->label.ignored)
        return -1;
    if (label >= 0 && label < a->label.classes)
        return label;
    a->run->faulty_op = a->label.op + 1;
    a->run->faulty_label = label;
    a->run->faulty_classes = (int32_t)a->label.classes;
    return -1;
}

/* p, x, [each position's loss], [labels], [weights] */
DPT_MAP(softmax)
{
    int64_t step = a->label.inner, size = a->label.classes * step;
    for (int64_t position = begin; position < end; position++) {
        int64_t first = dpt_scores_start(a, position);
        const float *x = DPT_FLOATS_AT(1) + first;
        float *p = DPT_FLOATS_AT(0) + first, top = x[0], total = 0, loss = 0;
        for (int64_t k = 0; k < size; k += step)
            top = x[k] > top ? x[k] : top;
        for (int64_t k = 0; k < size; k += step)
            total += p[k] = expf(x[k] - top);
        for (int64_t k = 0; k < size; k += step)
            p[k] /= total;
        if (!a->p[2])
            continue;
        int64_t label = a->label.soft ? -1 : dpt_label_at(a, 3, position);
        if (label >= 0)
            loss = logf(total) - (x[label * step] - top);
        for (int64_t k = 0; a->label.soft && k < size; k += step)
            loss -= DPT_FLOATS_AT(3)[first + k] * logf(p[k] < 1e-20F ? 1e-20F : p[k]);
        DPT_FLOATS_AT(2)[position] = a->p[4] ? loss * DPT_FLOATS_AT(4)[position] : loss;
    }
}

/* dx, p, dy */
DPT_MAP(softmax_gradient)
{
    int64_t step = a->label.inner, size = a->label.classes * step;
    for (int64_t position = begin; position < end; position++) {
        int64_t first = dpt_scores_start(a, position);
        const float *p = DPT_FLOATS_AT(1) + first, *dy = DPT_FLOATS_AT(2) + first;
        float expected = 0;
        for (int64_t k = 0; k < size; k += step)
            expected += p[k] * dy[k];
        for (int64_t k = 0; k < size; k += step)
            DPT_FLOATS_AT(0)[first + k] = p[k] * (dy[k] - expected);
    }
}

/* dx, p, labels, [weights], dloss, [total weight]. Rows are positions, and columns classes. */
DPT_MAP(softmax_loss_gradient)
{
    int64_t first = dpt_scores_start(a, row), label = a->label.soft ? 0 : dpt_label_at(a, 2, row);
    float total = a->p[5] ? *DPT_FLOATS_AT(5) : 1, weight = a->p[3] ? DPT_FLOATS_AT(3)[row] : 1;
    float factor = label < 0 || total == 0 ? 0 : (float)a->scale * weight * *DPT_FLOATS_AT(4) / total;
    DPT_EACH (k) {
        int64_t at = first + k * a->label.inner;
        float target = a->label.soft ? DPT_FLOATS_AT(2)[at] : (float)(k == label);
        DPT_FLOATS_AT(0)[at] = factor * (DPT_FLOATS_AT(1)[at] - target);
    }
}

/* y, p, labels */
DPT_MAP(cross_entropy)
{
    for (int64_t position = begin; position < end; position++) {
        int64_t label = dpt_label_at(a, 2, position);
        float p = label < 0 ? 1 : DPT_FLOATS_AT(1)[position * a->label.classes + label];
        DPT_FLOATS_AT(0)[position] = -logf(p < 1e-20F ? 1e-20F : p);
    }
}

/* dx, p, labels, dy. Rows are positions, and columns classes; so also for the hinge. */
DPT_MAP(cross_entropy_gradient)
{
    int64_t label = dpt_label_at(a, 2, row), first = row * a->columns;
    DPT_EACH (k) {
        float p = DPT_FLOATS_AT(1)[first + k];
        DPT_FLOATS_AT(0)[first + k] = k == label ? -DPT_FLOATS_AT(3)[row] / (p < 1e-20F ? 1e-20F : p) : 0;
    }
}

DPT_PORTABLE float dpt_hinge_margin(const dpt_args *a, int64_t at, bool is_label)
{
    float margin = 1 + (is_label ? -DPT_FLOATS_AT(1)[at] : DPT_FLOATS_AT(1)[at]);
    return margin < 0 ? 0 : margin;
}

/* y, x, labels; to the alpha, which is 1 or 2. */
DPT_SUM(hinge)
{
    int64_t label = dpt_label_at(a, 2, row);
    float total = 0;
    DPT_EACH_INTO (k, total) {
        float margin = dpt_hinge_margin(a, row * a->columns + k, k == label);
        total += a->alpha == 2 ? margin * margin : margin;
    }
    return total;
}

/* dx, x, labels, dy */
DPT_MAP(hinge_gradient)
{
    int64_t label = dpt_label_at(a, 2, row);
    DPT_EACH (k) {
        float margin = dpt_hinge_margin(a, row * a->columns + k, k == label);
        float slope = a->alpha == 2 ? 2 * margin : (float)(margin > 0);
        DPT_FLOATS_AT(0)[row * a->columns + k] = (k == label ? -slope : slope) * DPT_FLOATS_AT(3)[row];
    }
}

DPT_PORTABLE bool dpt_target_ignored(const dpt_args *a, float target)
{
    return a->label.ignores && truncf(target) == (float)a->label.ignored;
}

/* y [rows], x, targets */
DPT_SUM(sigmoid_loss)
{
    float total = 0;
    for (int64_t at = row * a->columns + begin; at < row * a->columns + end; at++) {
        float x = DPT_FLOATS_AT(1)[at], target = DPT_FLOATS_AT(2)[at];
        total += dpt_target_ignored(a, target) ? 0 : log1pf(expf(-fabsf(x))) + x * ((float)(x >= 0) - target);
    }
    return total;
}

/* dx, x, targets, dy [rows] */
DPT_MAP(sigmoid_loss_gradient)
{
    float dy = (float)a->scale * DPT_FLOATS_AT(3)[row];
    for (int64_t at = row * a->columns + begin; at < row * a->columns + end; at++) {
        float target = DPT_FLOATS_AT(2)[at];
        DPT_FLOATS_AT(0)
        [at] = dpt_target_ignored(a, target) ? 0 : dy * (1 / (1 + expf(-DPT_FLOATS_AT(1)[at])) - target);
    }
}

/* y [rows], u, v */
DPT_SUM(distance)
{
    const float *u = DPT_FLOATS_AT(1) + row * a->columns, *v = DPT_FLOATS_AT(2) + row * a->columns;
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += (u[i] - v[i]) * (u[i] - v[i]);
    return total;
}

/* y, half the squared distance, similar. alpha is the margin, and beta is 1 for Caffe's legacy form. */
DPT_MAP(contrastive)
{
    DPT_EACH (i) {
        float half = DPT_FLOATS_AT(1)[i], gap = a->alpha - (a->beta != 0 ? 2 * half : sqrtf(2 * half));
        gap = gap < 0 ? 0 : gap;
        DPT_FLOATS_AT(0)[i] = ((const int32_t *)a->p[2])[i] ? half : (a->beta != 0 ? gap : gap * gap) / 2;
    }
}

/* dx, the same two, dy. Caffe adds 1e-4 to the distance that it divides by. */
DPT_MAP(contrastive_gradient)
{
    DPT_EACH (i) {
        float half = DPT_FLOATS_AT(1)[i], distance = sqrtf(2 * half),
              gap = a->alpha - (a->beta != 0 ? 2 * half : distance);
        float apart = gap <= 0 ? 0 : a->beta != 0 ? -1 : -gap / (distance + 1e-4F);
        DPT_FLOATS_AT(0)[i] = DPT_FLOATS_AT(3)[i] * (((const int32_t *)a->p[2])[i] ? 1 : apart);
    }
}

/* 1 or 0, scores, labels: whether the label is among the top_k. */
DPT_MAP(hits)
{
    for (int64_t position = begin; position < end; position++) {
        const float *x = DPT_FLOATS_AT(1) + dpt_scores_start(a, position);
        int64_t label = dpt_label_at(a, 2, position), ahead = 0;
        for (int64_t k = 0; label >= 0 && k < a->label.classes; k++) {
            float other = x[k * a->label.inner], own = x[label * a->label.inner];
            ahead += other == own ? (a->label.ties_high ? k > label : k < label) : !(other < own);
        }
        DPT_FLOATS_AT(0)[position] = (float)(label >= 0 && ahead < a->label.top_k);
    }
}

DPT_MAP(label_mask)
{
    DPT_EACH (i)
        DPT_FLOATS_AT(0)[i] = (float)(!a->label.ignores || ((const int32_t *)a->p[1])[i] != a->label.ignored);
}

#endif
