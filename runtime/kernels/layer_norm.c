/* LayerNorm. A row of the grid is a line, and `stats` holds its mean and the inverse of its deviation. */
#include "runtime/kernels/runs.h"

/* The mean of x, or of the square of x - CENTRE. A run of x is summed about its first element, since a float sum of
 * numbers that are far from 0 would lose their spread. */
DPT_RUN_CODE float line_mean(dpt_numbers x, float centre, bool squares, int64_t begin, int64_t end, int64_t stride)
{
    double total = 0;
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, at, n);
        float sum = 0, base = squares ? 0 : xs[0];
        DPT_LANES (i, n, reduction(+ : sum))
            sum += squares ? (xs[i] - centre) * (xs[i] - centre) : xs[i] - base;
        total += sum + (double)base * (double)n;
    }
    return dpt_row_sum((float)total) / (float)end;
}

/* With an addend, what is normalised is `sum`, as it is stored. alpha is epsilon, and beta is 0 if the mean counts as
 * 0.
 */
DPT_ROW(layer_norm, dpt_numbers y, dpt_numbers stats, dpt_numbers sum, dpt_numbers x, dpt_numbers addend,
        dpt_numbers scale, dpt_numbers bias)
{
    int64_t first = row * a->columns;
    if (addend.data) {
        DPT_RUNS (at, n) {
            DPT_GET(xs, x, first + at, n);
            DPT_GET(addends, addend, first + at, n);
            DPT_PLACE(sums, sum, first + at);
            DPT_LANES (i, n, )
                sums[i] = xs[i] + addends[i];
            dpt_put(sum, first + at, sums, n);
        }
        x = sum;
    }
    x = dpt_from(x, first, 1);
    float mean = a->beta != 0 ? line_mean(x, 0, false, begin, end, stride) : 0;
    float factor = 1 / sqrtf(line_mean(x, mean, true, begin, end, stride) + a->alpha);
    if (stats.data && DPT_LEADS_ROW) {
        ((float *)stats.data)[2 * row] = mean;
        ((float *)stats.data)[2 * row + 1] = factor;
    }
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, at, n);
        DPT_GET_OR(scales, scale, at, n, 1);
        DPT_GET_OR(biases, bias, at, n, 0);
        DPT_PLACE(ys, y, first + at);
        DPT_LANES (i, n, )
            ys[i] = (xs[i] - mean) * factor * scales[i] + biases[i];
        dpt_put(y, first + at, ys, n);
    }
}

DPT_ROW(layer_norm_gradient, dpt_numbers dx, dpt_numbers x, dpt_numbers stats, dpt_numbers scale, dpt_numbers dy,
        dpt_numbers dsum)
{
    int64_t first = row * a->columns;
    float mean = dpt_number(stats, 2 * row), factor = dpt_number(stats, 2 * row + 1), level = 0, tilt = 0;
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, first + at, n);
        DPT_GET(dys, dy, first + at, n);
        DPT_GET_OR(scales, scale, at, n, 1);
        DPT_LANES (i, n, reduction(+ : level, tilt)) {
            level += dys[i] * scales[i];
            tilt += dys[i] * scales[i] * (xs[i] - mean);
        }
    }
    level = a->beta * dpt_row_sum(level) / (float)end;
    tilt = dpt_row_sum(tilt) * factor / (float)end;
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, first + at, n);
        DPT_GET(dys, dy, first + at, n);
        DPT_GET_OR(scales, scale, at, n, 1);
        DPT_GET_OR(others, dsum, first + at, n, 0);
        DPT_PLACE(dxs, dx, first + at);
        DPT_LANES (i, n, )
            dxs[i] = (dys[i] * scales[i] - level - (xs[i] - mean) * factor * tilt) * factor + others[i];
        dpt_put(dx, first + at, dxs, n);
    }
}

/* A row of the grid has the share of up to `groups` of the axes[0] lines in the gradients of the scale and the bias. */
DPT_WIDE(layer_norm_sums, dpt_numbers dscales, dpt_numbers dbiases, dpt_numbers x, dpt_numbers stats, dpt_numbers dy)
{
    DPT_RUNS (at, n) {
        float for_scale[DPT_RUN], for_bias[DPT_RUN];
        dpt_repeat(for_scale, 0, n);
        dpt_repeat(for_bias, 0, n);
        for (int64_t line = row * a->groups; line < (row + 1) * a->groups && line < a->axes[0]; line++) {
            float mean = dpt_number(stats, 2 * line), factor = dpt_number(stats, 2 * line + 1);
            DPT_GET(xs, x, line * a->columns + at, n);
            DPT_GET(dys, dy, line * a->columns + at, n);
            DPT_LANES (i, n, ) {
                for_scale[i] += dys[i] * (xs[i] - mean) * factor;
                for_bias[i] += dys[i];
            }
        }
        dpt_put(dscales, row * a->columns + at, for_scale, n);
        dpt_put(dbiases, row * a->columns + at, for_bias, n);
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

static dpt_args lines_in(const dpt_node *node, const dpt_tensor *x)
{
    int64_t width = x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
    return (dpt_args){dpt_count(x) / width, .columns = width, .alpha = dpt_plan_float(node->op, "epsilon"),
                      .beta = !dpt_plan_int(node->op, "rms")};
}

static void layer_norm(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *addend = dpt_optional_input(node, "addend", 1);
    dpt_tensor *scale = dpt_optional_input(node, "scale", 1), *bias = dpt_optional_input(node, "bias", 1);
    dpt_tensor *sum = dpt_optional_output(node, "sum", 1), *y = dpt_output(node, "y", 1);
    DPT_LAUNCH(node, layer_norm, lines_in(node, x), y, dpt_optional_output(node, "stats", 1),
               addend && !sum ? dpt_scratch_like(node, x, DPT_FLOAT) : sum, x, addend, scale, bias);
}

static void add_weight_gradients(dpt_node *node, dpt_tensor *x, dpt_tensor *stats, dpt_tensor *dy)
{
    dpt_args lines = lines_in(node, x);
    int64_t each = dpt_compute_of(node)->likes_long_rows ? 64 : 16, parts = (lines.rows + each - 1) / each;
    dpt_tensor *dscales = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(parts, lines.columns), 1);
    dpt_tensor *dbiases = dpt_scratch_like(node, dscales, DPT_FLOAT);
    DPT_LAUNCH(node, layer_norm_sums, ((dpt_args){parts, each, lines.columns, .axes = {lines.rows}}), dscales, dbiases,
               x, stats, dy);
    if (dpt_has_output(node, "dscale"))
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, "dscale", 1)), dscales, NULL, 1);
    if (dpt_has_output(node, "dbias"))
        dpt_add_sum_to(node, dpt_by_channel(node, dpt_output(node, "dbias", 1)), dbiases, NULL, 1);
}

static void layer_norm_gradient(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *stats = dpt_input(node, "stats", 1), *dy = dpt_input(node, "dy", 1);
    dpt_tensor *scale = dpt_optional_input(node, "scale", 1), *dsum = dpt_optional_input(node, "dsum", 1);
    if (dpt_has_output(node, "dscale") || dpt_has_output(node, "dbias"))
        add_weight_gradients(node, x, stats, dy);
    if (dpt_has_output(node, "dx"))
        DPT_LAUNCH(node, layer_norm_gradient, lines_in(node, x), dpt_output(node, "dx", 1), x, stats, scale, dy, dsum);
}

const dpt_kernel dpt_layer_norm_kernels[] = {
    {DPT_OP_LAYER_NORM, layer_norm, 0, DPT_TAKES_NARROW},
    {DPT_OP_LAYER_NORM_GRADIENT, layer_norm_gradient, 0, DPT_TAKES_NARROW},
    {0},
};
#endif
