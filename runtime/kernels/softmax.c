/* Softmax, its loss, and accuracy. All work on plain layouts. Each row of a grid is a position with its own label, and
 * the columns are the classes. */
#include "runtime/kernels/labels.h"
#include "runtime/kernels/scores.h"

DPT_RUN_CODE dpt_numbers classes_at(const dpt_args *a, dpt_numbers scores, int64_t position)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    return dpt_from(scores, scores_start(s, position), s->inner);
}

DPT_RUN_CODE float mean_above(dpt_numbers x, float base, int64_t begin, int64_t end, int64_t stride)
{
    float total = 0;
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, at, n);
        DPT_LANES (i, n, reduction(+ : total))
            total += xs[i] - base;
    }
    return dpt_row_sum(total) / (float)end;
}

/* 1 if the label is among the top_k, and otherwise 0. A NaN is above all. */
DPT_RUN_CODE float hit_of(const label_settings *s, dpt_numbers x, int64_t label, int64_t begin, int64_t end,
                          int64_t stride)
{
    if (label < 0)
        return 0;
    const float own = dpt_number(x, label);
    const int32_t way = s->ties_high ? 1 : -1; /* in which ties are above */
    int32_t above = 0;
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, at, n);
        const int32_t place = (int32_t)(label - at);
        DPT_LANES (i, n, reduction(+ : above))
            above += xs[i] == own ? way * ((int32_t)i - place) > 0 : !(xs[i] <= own);
    }
    return dpt_row_sum((float)above) < (float)s->top_k;
}

/* What the gradient of a position's loss is multiplied by. */
DPT_RUN_CODE float loss_slope(const dpt_args *a, int64_t label, float weight, dpt_numbers dloss, dpt_numbers total)
{
    float divisor = total.data ? dpt_number(total, 0) : 1;
    return label < 0 || divisor == 0 ? 0 : (float)a->scale * weight * dpt_number(dloss, 0) / divisor;
}

/* `losses`, `hits`, `labels` and `weights` have an element for each position. Given dloss, p gets the loss's gradient.
 */
DPT_ROW(softmax, dpt_numbers p, dpt_numbers x, dpt_numbers losses, dpt_numbers hits, dpt_numbers labels,
        dpt_numbers weights, dpt_numbers dloss, dpt_numbers total)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    dpt_softmax softmax = dpt_plain_softmax(classes_at(a, x, row));
    int64_t label = softmax.label = labels.data ? label_at(a, (const int32_t *)labels.data, row) : -1;
    float own = label < 0 ? 0 : dpt_number(softmax.x, label), weight = weights.data ? dpt_number(weights, row) : 1;
    float hit = hits.data ? hit_of(s, softmax.x, label, begin, end, stride) : 0;
    float others = label < 0 || s->smoothing == 0 ? 0 : s->smoothing * mean_above(softmax.x, own, begin, end, stride);
    if (dloss.data) {
        softmax.gain = loss_slope(a, label, weight, dloss, total);
        softmax.less = softmax.gain * s->smoothing / (float)s->classes;
        softmax.peak = softmax.gain * (1 - s->smoothing);
    }
    float loss = dpt_softmax_row(classes_at(a, p, row), &softmax, own, begin, end, stride) - others;
    if (losses.data && DPT_LEADS_ROW)
        ((float *)losses.data)[row] = (label < 0 ? 0 : loss) * weight;
    if (hits.data && DPT_LEADS_ROW)
        ((float *)hits.data)[row] = hit;
}

/* Soft labels are floats, shaped like the scores. */
DPT_ROW(soft_losses, dpt_numbers losses, dpt_numbers p, dpt_numbers labels, dpt_numbers weights)
{
    float loss = 0;
    DPT_RUNS (at, n) {
        DPT_GET(ps, classes_at(a, p, row), at, n);
        DPT_GET(shares, classes_at(a, labels, row), at, n);
        DPT_LANES (i, n, reduction(+ : loss))
            loss -= shares[i] * logf(above_zero(ps[i]));
    }
    loss = dpt_row_sum(loss);
    if (DPT_LEADS_ROW)
        ((float *)losses.data)[row] = weights.data ? loss * dpt_number(weights, row) : loss;
}

DPT_ROW(softmax_gradient, dpt_numbers dx, dpt_numbers p, dpt_numbers dy)
{
    dpt_softmax_row_gradient(classes_at(a, dx, row), classes_at(a, p, row), classes_at(a, dy, row), 1, begin, end,
                             stride);
}

DPT_WIDE(softmax_loss_gradient, dpt_numbers dx, dpt_numbers p, dpt_numbers labels, dpt_numbers weights,
         dpt_numbers dloss, dpt_numbers total)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int64_t label = s->soft ? 0 : label_at(a, (const int32_t *)labels.data, row);
    float factor = loss_slope(a, label, weights.data ? dpt_number(weights, row) : 1, dloss, total);
    float spread = s->smoothing / (float)s->classes, peak = 1 - s->smoothing + spread;
    dx = classes_at(a, dx, row);
    DPT_RUNS (at, n) {
        DPT_GET(ps, classes_at(a, p, row), at, n);
        DPT_PLACE(dxs, dx, at);
        if (s->soft) {
            DPT_GET(shares, classes_at(a, labels, row), at, n);
            DPT_LANES (i, n, )
                dxs[i] = factor * (ps[i] - shares[i]);
        } else {
            DPT_LANES (i, n, )
                dxs[i] = factor * (ps[i] - ((int32_t)i == (int32_t)(label - at) ? peak : spread));
        }
        dpt_put(dx, at, dxs, n);
    }
}

DPT_ROW(hits, dpt_numbers y, dpt_numbers x, dpt_numbers labels)
{
    float hit = hit_of(DPT_SETTINGS(label_settings), classes_at(a, x, row),
                       label_at(a, (const int32_t *)labels.data, row), begin, end, stride);
    if (DPT_LEADS_ROW)
        ((float *)y.data)[row] = hit;
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/products.h"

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
        dpt_add_binary(node, DPT_FUNCTION_div_or_zero, y, (dpt_operand){y}, (dpt_operand){total});
}

static void softmax(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    DPT_LAUNCH(node, softmax, by_class(x, classes_of(node, x), 1), dpt_output(node, "y", 1), x);
}

static void softmax_gradient(dpt_node *node)
{
    dpt_tensor *y = dpt_input(node, "y", 1), *dy = dpt_input(node, "dy", 1);
    DPT_LAUNCH(node, softmax_gradient, by_class(y, classes_of(node, y), 1), dpt_output(node, "dx", 1), y, dy);
}

static void softmax_with_loss(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *labels = dpt_input(node, "label", 1),
               *weights = dpt_optional_input(node, "weights", 1);
    label_settings s = loss_settings(node, x);
    dpt_args args = by_class(x, s, 1);
    dpt_tensor *losses = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.rows), 1);
    dpt_tensor *p = dpt_output(node, "p", 1);
    DPT_LAUNCH(node, softmax, args, p, x, losses, NULL, s.soft ? NULL : labels, weights);
    if (s.soft)
        DPT_LAUNCH(node, soft_losses, args, losses, p, labels, weights);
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

static void add_accuracy(dpt_node *node, const char *name, dpt_tensor *hits)
{
    add_mean(node, name, hits, dpt_has_input(node, "total") ? 1 : 1 / global_count(node, dpt_count(hits)));
}

static void accuracy(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *labels = dpt_input(node, "label", 1);
    label_settings s = classes_of(node, x);
    s.top_k = (int32_t)dpt_plan_int(node->op, "top_k");
    s.ties_high = dpt_plan_int(node->op, "ties_high");
    dpt_args args = by_class(x, s, 1);
    dpt_tensor *hits = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(args.rows), 1);
    DPT_LAUNCH(node, hits, args, hits, x, labels);
    add_accuracy(node, "y", hits);
}

/* A part's rows of the scores become their own gradient. They start on whole cache lines, as products like them to. */
static void fc_loss(dpt_node *node)
{
    enum { ROW_UNIT = 64 };
    const dpt_fc all = dpt_fc_of(node);
    dpt_tensor *x = dpt_factor(node, "x"), *w = dpt_factor(node, "w"), *bias = dpt_optional_input(node, "bias", 1);
    dpt_tensor *labels = dpt_input(node, "label", 1), *total = dpt_optional_input(node, "total", 1);
    dpt_tensor *dloss = dpt_optional_input(node, "dloss", 1), *dw = dpt_optional_output(node, "dw", 1);
    dpt_tensor *dbias = dpt_optional_output(node, "dbias", 1), *dx = dpt_optional_output(node, "dx", 1);
    int64_t most = dpt_plan_int(node->op, "rows"), parts = most > 0 ? (all.m + most - 1) / most : 1;
    int64_t each = (all.m + parts - 1) / parts, width = (int64_t)dpt_align((size_t)all.n, ROW_UNIT);
    dpt_tensor *scores = dpt_scratch(node, dpt_product_type(node), DPT_SHAPE(each, width), 1);
    dpt_tensor *losses = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(all.m), 1);
    dpt_tensor *hits = dpt_has_output(node, "accuracy") ? dpt_scratch_like(node, losses, DPT_FLOAT) : NULL;
    dpt_tensor *sums = dbias ? dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(width), 1) : NULL;
    label_settings s = classes_along(node, dpt_part(node, scores, 0, all.n), 0, 1);
    s.outer_stride = width;
    s.top_k = 1;
    s.smoothing = dpt_plan_float(node->op, "label_smoothing");
    for (int64_t first = 0; first < all.m; first += each) {
        dpt_fc fc = all;
        fc.m = all.m - first < each ? all.m - first : each;
        dpt_tensor *rows = dpt_part(node, x, first * fc.k, fc.m * fc.k);
        dpt_tensor *own = dpt_view(node, scores, DPT_SHAPE(fc.m, width), 1);
        dpt_matrices y = dpt_rows_of(own, width);
        dpt_add_gemm(node, dpt_fc_y(fc, y, rows, w, bias));
        dpt_args args = {fc.m, .columns = fc.n, .scale = loss_factor(node, all.m)};
        DPT_LAUNCH(node, softmax, DPT_WITH(args, s), own, own, dpt_part(node, losses, first, fc.m),
                   dpt_part(node, hits, first, fc.m), dpt_part(node, labels, first, fc.m), NULL, dloss, total);
        if (dx)
            dpt_add_gemm(node, dpt_fc_dx(fc, dpt_part(node, dx, first * fc.k, fc.m * fc.k), y, w));
        if (dw) {
            dpt_gemm gemm = dpt_fc_dw(fc, dw, y, rows);
            gemm.adds = first > 0;
            dpt_add_gemm(node, gemm);
        }
        if (dbias) {
            dpt_operand share = {dpt_part(node, sums, 0, fc.n)}, so_far = {dpt_part(node, dbias, 0, fc.n)};
            dpt_add_sum_to(node, dpt_by_channel(node, sums), own, NULL, 1);
            dpt_add_binary(node, first ? DPT_FUNCTION_add : DPT_FUNCTION_copy, so_far.tensor, share, so_far);
        }
    }
    if (dpt_has_output(node, "loss"))
        add_mean(node, "loss", losses, loss_factor(node, all.m));
    if (hits)
        add_accuracy(node, "accuracy", hits);
}

const dpt_kernel dpt_softmax_kernels[] = {
    {DPT_OP_SOFTMAX, softmax, 0, DPT_TAKES_NARROW},
    {DPT_OP_SOFTMAX_GRADIENT, softmax_gradient, 0, DPT_TAKES_NARROW},
    {DPT_OP_SOFTMAX_WITH_LOSS, softmax_with_loss, 0, DPT_TAKES_NARROW},
    {DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT, softmax_with_loss_gradient, 0, DPT_TAKES_NARROW},
    {DPT_OP_ACCURACY, accuracy, 0, DPT_TAKES_NARROW},
    {DPT_OP_FC_LOSS, fc_loss, 0, DPT_TAKES_NARROW},
    {0},
};
#endif
