/* Sums and means of a whole tensor. */
#include "runtime/kernels/formulas.h"

/* Of |x| to the alpha, which is 1 or 2. */
DPT_SUM(sum_powers, float *y, const float *x)
{
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += a->alpha == 1 ? fabsf(x[i]) : x[i] * x[i];
    return total;
}

/* The gradient of a sum over each row, of |x| to the alpha, which is 1 or 2; or, with no x, of the elements themselves.
 * dy is [rows]. */
DPT_MAP(spread, float *dx, const float *dy, const float *x)
{
    float share = (float)a->scale * dy[row];
    int64_t first = row * a->columns;
    DPT_EACH (i) {
        float value = x ? x[first + i] : 0;
        dx[first + i] = !x ? share : a->alpha == 2 ? 2 * value * share : value > 0 ? share : value < 0 ? -share : 0;
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

/* Its `scale` is what this device's sum over X is multiplied by. The variant says whether the sum is of powers. */
static dpt_args grid_over(const dpt_node *node, const dpt_tensor *x)
{
    double count = (double)dpt_count(x) * (double)dpt_plan_int(node->op, "replicas");
    return DPT_FLAT(x, .scale = dpt_plan_int(node->op, "average") ? 1 / count : 1,
                    .alpha = node->variant ? dpt_plan_float(node->op, "p") : 0);
}

static void reduction(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", dpt_input_block(node, "x")), *y = dpt_output(node, "y", 1);
    dpt_args args = grid_over(node, x);
    if (node->variant)
        DPT_LAUNCH(node, sum_powers, args, y, x);
    else
        dpt_add_sum_to(node, (dpt_operand){y}, x, NULL, args.scale);
}

static void reduction_gradient(dpt_node *node)
{
    int64_t block = dpt_input_block(node, "x");
    dpt_tensor *x = node->variant ? dpt_input(node, "x", block) : NULL, *dy = dpt_input(node, "dy", 1);
    dpt_tensor *dx = dpt_output(node, "dx", block);
    DPT_LAUNCH(node, spread, grid_over(node, dx), dx, dy, x);
}

const dpt_kernel dpt_reduction_kernels[] = {
    {DPT_OP_SUM_ELEMENTS, reduction, false},    {DPT_OP_SUM_ELEMENTS_GRADIENT, reduction_gradient, false},
    {DPT_OP_AVERAGED_LOSS, reduction, false},   {DPT_OP_AVERAGED_LOSS_GRADIENT, reduction_gradient, false},
    {DPT_OP_LP_NORM, reduction, true},          {DPT_OP_LP_NORM_GRADIENT, reduction_gradient, true},
    {DPT_OP_SUM_SQR_ELEMENTS, reduction, true}, {0},
};
#endif
