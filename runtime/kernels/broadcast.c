/* Broadcasting, and its reverse. Neighbouring axes that behave alike are merged, so that a few suffice. */
#include "runtime/kernels/runs.h"

/* x, and any factor, is [outer, axes[0], columns]. A row of the grid sums up to `groups` of those middle places. */
DPT_WIDE(sum_columns, dpt_numbers y, dpt_numbers x, dpt_numbers factor)
{
    int64_t terms = a->axes[0], parts = (terms + a->groups - 1) / a->groups, first = row % parts * a->groups;
    int64_t count = terms - first < a->groups ? terms - first : a->groups;
    first = (row / parts * terms + first) * a->columns;
    DPT_RUNS (at, n) {
        float totals[DPT_RUN];
        dpt_repeat(totals, 0, n);
        for (int64_t term = 0; term < count; term++) {
            DPT_GET(xs, x, first + term * a->columns + at, n);
            if (factor.data) {
                DPT_GET(factors, factor, first + term * a->columns + at, n);
                DPT_LANES (i, n, )
                    totals[i] += xs[i] * factors[i];
            } else {
                DPT_LANES (i, n, )
                    totals[i] += xs[i];
            }
        }
        DPT_LANES (i, n, )
            totals[i] *= (float)a->scale;
        dpt_put(y, row * a->columns + at, totals, n);
    }
}

/* x, and any factor, is `axes`; its summed axes are the groups and the columns. */
DPT_SUM(sum_axes, float *y, const float *x, const float *factor)
{
    const int64_t *n = a->axes;
    int64_t middle = row / n[4], step = n[4];
    int64_t first = ((middle / n[2] * n[1] + group) * n[2] + middle % n[2]) * n[3] * step + row % step;
    const float *terms = x + first, *factors = factor ? factor + first : terms;
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += factor ? terms[i * step] * factors[i * step] : terms[i * step];
    return total;
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

static bool runs_along(const dpt_shape *shape, int offset, int axis)
{
    return axis >= offset && axis - offset < shape->rank && shape->dims[axis - offset] > 1;
}

bool dpt_suits_blocks(const dpt_shape *shape, int offset, const dpt_shape *whole)
{
    bool has_pixels = false;
    for (int axis = 2; axis < whole->rank; axis++)
        has_pixels |= runs_along(shape, offset, axis);
    return !has_pixels || !runs_along(shape, offset, 1) || dpt_shape_equal(shape, whole);
}

dpt_walk dpt_broadcast_walk(const dpt_tensor *whole, const dpt_operand *operands, size_t count)
{
    dpt_walk walk = {0};
    int64_t passed[DPT_WALKERS] = {1, 1, 1, 1};
    for (int place = whole->shape.rank; place >= 0; place--) { /* the last is the block's */
        int axis = place < whole->shape.rank ? place : 1;
        int64_t size =
            place == whole->shape.rank ? whole->block : whole->shape.dims[axis] / (axis == 1 ? whole->block : 1);
        int64_t strides[DPT_WALKERS] = {0};
        for (size_t i = 0; i < count; i++) {
            const dpt_tensor *x = operands[i].tensor;
            if (dpt_count(x) == dpt_count(whole) || runs_along(&x->shape, operands[i].offset, axis)) {
                strides[i] = passed[i];
                passed[i] *= size;
            }
        }
        dpt_walk_add(&walk, size, strides);
    }
    return walk;
}

dpt_operand dpt_by_channel(dpt_node *node, const dpt_tensor *vector)
{
    return (dpt_operand){dpt_part(node, vector, 0, dpt_count(vector)), 1};
}

/* Fills AXES with the sizes of X's axes as they lie in memory: kept, summed, kept, summed, kept. */
static bool find_axes(dpt_operand y, const dpt_tensor *x, int64_t *axes)
{
    dpt_walk walk = dpt_broadcast_walk(x, &y, 1);
    int axis = 0;
    for (int at = DPT_GRID_RANK - 1; at >= 0; at--)
        axes[at] = axis < walk.rank && (walk.strides[0][axis] != 0) == (at % 2 == 0) ? walk.dims[axis++] : 1;
    return axis == walk.rank;
}

/* Columns that fill vectors are summed first, in floats, a part at a time. Doubles then add up the parts. */
void dpt_add_sum_to(dpt_node *node, dpt_operand y, dpt_tensor *x, dpt_tensor *factor, double scale)
{
    enum { FEWEST_COLUMNS = 8, LONG_PART = 1024, SHORT_PART = 32 };
    dpt_args args = {dpt_count(y.tensor), .scale = scale};
    if (!find_axes(y, x, args.axes)) {
        dpt_node_check(node, dpt_error("this broadcast alternates between too many axes; reshape the operands"));
        return;
    }
    int64_t terms = args.axes[3], columns = args.axes[4], outer = dpt_count(x) / terms / columns;
    if (columns >= FEWEST_COLUMNS && terms > 1) {
        int64_t each = dpt_compute_of(node)->likes_long_rows ? LONG_PART : SHORT_PART;
        int64_t parts = args.axes[3] = (terms + each - 1) / each;
        bool is_all = parts == 1 && args.axes[1] == 1;
        dpt_tensor *sums = is_all ? y.tensor : dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(outer, parts, columns), 1);
        dpt_args first = {outer * parts, terms < each ? terms : each, columns, is_all ? scale : 1, .axes = {terms}};
        DPT_LAUNCH(node, sum_columns, first, sums, x, factor);
        if (is_all)
            return;
        x = sums;
        factor = NULL;
    }
    args.groups = args.axes[1];
    args.columns = args.axes[3];
    dpt_tensor *total = y.tensor->type == DPT_FLOAT ? y.tensor : dpt_scratch_like(node, y.tensor, DPT_FLOAT);
    DPT_LAUNCH(node, sum_axes, args, total, dpt_in_type(node, x, DPT_FLOAT), dpt_in_type(node, factor, DPT_FLOAT));
    dpt_add_copy(node, y.tensor, total);
}
#endif
