/* Ops that work on each line along one axis. A tensor is [rows, groups, columns], and an item of the grid has the line
 * of `groups` elements at its row and column. */
#include "runtime/kernels/elements.h"

typedef enum { DPT_LINE_SUM, DPT_LINE_PROD, DPT_LINE_MAX, DPT_LINE_MIN } dpt_line_function;

typedef struct {
    dpt_line_function function;
    int type;
    int64_t k;
    bool is_reversed;
} line_settings;

/* Where the element J of a line lies. */
DPT_PORTABLE int64_t line_at(const dpt_args *a, int64_t row, int64_t j, int64_t column)
{
    return (row * a->groups + j) * a->columns + column;
}

DPT_MAP(reduce, void *y, const void *x)
{
    const line_settings *s = DPT_SETTINGS(line_settings);
    for (int64_t i = begin; i < end; i++) {
        double total = dpt_load(x, s->type, line_at(a, row, 0, i));
        for (int64_t j = 1; j < a->groups; j++) {
            double next = dpt_load(x, s->type, line_at(a, row, j, i));
            bool wins = next != next || (s->function == DPT_LINE_MAX ? next > total : next < total);
            total = s->function == DPT_LINE_SUM    ? total + next
                    : s->function == DPT_LINE_PROD ? total * next
                    : wins                         ? next
                                                   : total;
        }
        dpt_store(y, s->type, row * a->columns + i, total);
    }
}

/* Of a product: those of the elements before and after each, so that a 0 does no harm. */
DPT_MAP(product_gradient, float *dx, const float *x, const float *y, const float *dy)
{
    for (int64_t i = begin; i < end; i++) {
        double before = dy[row * a->columns + i], after = 1;
        for (int64_t j = 0; j < a->groups; j++) {
            dx[line_at(a, row, j, i)] = (float)before;
            before *= x[line_at(a, row, j, i)];
        }
        for (int64_t j = a->groups; j-- > 0;) {
            dx[line_at(a, row, j, i)] *= (float)after;
            after *= x[line_at(a, row, j, i)];
        }
    }
}

DPT_MAP(extreme_gradient, float *dx, const float *x, const float *y, const float *dy)
{
    for (int64_t i = begin; i < end; i++) {
        float best = y[row * a->columns + i], ties = 0;
        for (int64_t j = 0; j < a->groups; j++)
            ties += x[line_at(a, row, j, i)] == best;
        for (int64_t j = 0; j < a->groups; j++)
            dx[line_at(a, row, j, i)] = x[line_at(a, row, j, i)] == best ? dy[row * a->columns + i] / ties : 0;
    }
}

DPT_MAP(cum_sum, void *y, const void *x)
{
    const line_settings *s = DPT_SETTINGS(line_settings);
    for (int64_t i = begin; i < end; i++) {
        double total = 0;
        for (int64_t j = 0; j < a->groups; j++) {
            int64_t at = line_at(a, row, s->is_reversed ? a->groups - 1 - j : j, i);
            total += dpt_load(x, s->type, at);
            dpt_store(y, s->type, at, total);
        }
    }
}

/* An insertion sort that keeps the first k. NaN is the largest. */
DPT_MAP(top_k, int64_t *y, const void *x)
{
    const line_settings *s = DPT_SETTINGS(line_settings);
    for (int64_t i = begin; i < end; i++) {
        int64_t *best = y + row * s->k * a->columns + i;
        for (int64_t j = 0; j < a->groups; j++) {
            double next = dpt_load(x, s->type, line_at(a, row, j, i));
            int64_t place = j < s->k ? j : s->k;
            for (; place > 0; place--) {
                double kept = dpt_load(x, s->type, line_at(a, row, best[(place - 1) * a->columns], i));
                double high = s->is_reversed ? kept : next, low = s->is_reversed ? next : kept;
                if (high <= low || low != low)
                    break;
                if (place < s->k)
                    best[place * a->columns] = best[(place - 1) * a->columns];
            }
            if (place < s->k)
                best[place * a->columns] = j;
        }
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

static dpt_args lines_of(const dpt_node *node, const dpt_tensor *x, line_settings s)
{
    int axis = (int)dpt_plan_int(node->op, "axis");
    s.type = x->type;
    dpt_args args = {dpt_shape_span(&x->shape, 0, axis), x->shape.dims[axis], dpt_shape_stride(&x->shape, axis)};
    return DPT_WITH(args, s);
}

static dpt_line_function function_of(dpt_node *node)
{
    static const char *const names[] = {"sum", "prod", "max", "min"};
    return (dpt_line_function)dpt_choose(node, "function", names, DPT_COUNT(names));
}

static void reduce(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *y = dpt_output(node, "y", 1);
    line_settings s = {function_of(node)};
    if (s.function == DPT_LINE_SUM && x->type == DPT_FLOAT)
        dpt_add_sum_to(node, (dpt_operand){y}, x, NULL, 1);
    else
        DPT_LAUNCH(node, reduce, lines_of(node, x, s), y, x);
}

static void reduce_gradient(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1), *y = dpt_input(node, "y", 1), *dy = dpt_input(node, "dy", 1);
    dpt_formula formula = function_of(node) == DPT_LINE_PROD ? DPT_F_product_gradient : DPT_F_extreme_gradient;
    DPT_LAUNCH_ID(node, formula, lines_of(node, x, (line_settings){0}), dpt_output(node, "dx", 1), x, y, dy);
}

static void cum_sum(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    line_settings s = {.is_reversed = dpt_plan_int(node->op, "reverse")};
    DPT_LAUNCH(node, cum_sum, lines_of(node, x, s), dpt_output(node, "y", 1), x);
}

static void top_k(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", 1);
    line_settings s = {.k = dpt_plan_int(node->op, "k"), .is_reversed = !dpt_plan_int(node->op, "largest")};
    DPT_LAUNCH(node, top_k, lines_of(node, x, s), dpt_output(node, "y", 1), x);
}

const dpt_kernel dpt_line_kernels[] = {
    {DPT_OP_REDUCE, reduce},
    {DPT_OP_REDUCE_GRADIENT, reduce_gradient},
    {DPT_OP_CUM_SUM, cum_sum},
    {DPT_OP_TOP_K, top_k},
    {0},
};
#endif
