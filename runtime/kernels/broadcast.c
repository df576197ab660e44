/* Broadcasting, and its reverse. Neighbouring axes that behave alike are merged, so that a few suffice. */
#include "runtime/kernels/formulas.h"

/* The last of the dims is the columns, and there a stride is 0 or 1. */
typedef struct {
    dpt_binary_kind kind;
    int64_t dims[DPT_GRID_RANK], u_strides[DPT_GRID_RANK], v_strides[DPT_GRID_RANK];
} binary_settings;

#define DPT_BINARY_CASE(kind, expression)                                                                              \
    case kind:                                                                                                         \
        DPT_EACH (i) {                                                                                                 \
            float u = u_moves ? us[i] : us[0], v = v_moves ? vs[i] : vs[0];                                            \
            y[i] = (expression);                                                                                       \
        }                                                                                                              \
        break

DPT_PORTABLE void binary_span(dpt_binary_kind kind, float *y, const float *us, bool u_moves, const float *vs,
                              bool v_moves, int64_t begin, int64_t end)
{
    switch (kind) {
        DPT_BINARY_CASE(DPT_ADD, u + v);
        DPT_BINARY_CASE(DPT_SUB, u - v);
        DPT_BINARY_CASE(DPT_MUL, u * v);
        DPT_BINARY_CASE(DPT_DIV, u / v);
        DPT_BINARY_CASE(DPT_DIV_OR_ZERO, v == 0 ? 0 : u / v);
        DPT_BINARY_CASE(DPT_MAX, u < v || v != v ? v : u);
        DPT_BINARY_CASE(DPT_PRELU, u > 0 ? u : u * v);
        DPT_BINARY_CASE(DPT_PRELU_SLOPE, u > 0 ? 1 : v);
        DPT_BINARY_CASE(DPT_MUL_NEGATIVE, u > 0 ? 0 : u * v);
    }
}

DPT_MAP(binary, float *y, const float *u, const float *v)
{
    enum { LAST = DPT_GRID_RANK - 1 };
    const binary_settings *s = DPT_SETTINGS(binary_settings);
    y += row * s->dims[LAST];
    for (int axis = LAST - 1; row; axis--) {
        int64_t at = row % s->dims[axis];
        u += at * s->u_strides[axis];
        v += at * s->v_strides[axis];
        row /= s->dims[axis];
    }
    if (!s->v_strides[LAST])
        binary_span(s->kind, y, u, true, v, false, begin, end);
    else if (!s->u_strides[LAST])
        binary_span(s->kind, y, u, false, v, true, begin, end);
    else
        binary_span(s->kind, y, u, true, v, true, begin, end);
}

/* x is [groups, columns]. */
DPT_MAP(sum_columns, float *y, const float *x)
{
    DPT_EACH (i)
        y[i] = x[i];
    for (int64_t group = 1; group < a->groups; group++)
        DPT_EACH (i)
            y[i] += x[group * a->columns + i];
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

/* The axes of a result as they lie in memory, and along which of them each of two operands moves. */
typedef struct {
    int rank;
    int64_t dims[DPT_MAX_RANK + 1];
    bool moves[DPT_MAX_RANK + 1][2];
} grid;

static bool moves_along(dpt_operand operand, const dpt_tensor *whole, int axis)
{
    const dpt_shape *shape = &operand.tensor->shape;
    int own = axis - operand.offset;
    return dpt_count(operand.tensor) == dpt_count(whole) || (own >= 0 && own < shape->rank && shape->dims[own] > 1);
}

static void add_axis(grid *g, int64_t size, bool u_moves, bool v_moves)
{
    if (size == 1)
        return;
    if (g->rank && g->moves[g->rank - 1][0] == u_moves && g->moves[g->rank - 1][1] == v_moves) {
        g->dims[g->rank - 1] *= size;
        return;
    }
    g->dims[g->rank] = size;
    g->moves[g->rank][0] = u_moves;
    g->moves[g->rank++][1] = v_moves;
}

static grid grid_of(const dpt_tensor *whole, dpt_operand u, dpt_operand v)
{
    grid g = {0};
    for (int axis = 0; axis < whole->shape.rank; axis++)
        add_axis(&g, whole->shape.dims[axis] / (axis == 1 ? whole->block : 1), moves_along(u, whole, axis),
                 moves_along(v, whole, axis));
    add_axis(&g, whole->block, moves_along(u, whole, 1), moves_along(v, whole, 1));
    return g;
}

dpt_operand dpt_by_channel(dpt_node *node, const dpt_tensor *vector)
{
    return (dpt_operand){dpt_part(node, vector, 0, dpt_count(vector)), 1};
}

static void refuse_pattern(dpt_node *node)
{
    dpt_node_check(node, dpt_error("this broadcast alternates between too many axes; reshape the operands"));
}

void dpt_add_binary(dpt_node *node, dpt_binary_kind kind, dpt_tensor *y, dpt_operand u, dpt_operand v)
{
    grid g = grid_of(y, u, v);
    if (g.rank > DPT_GRID_RANK) {
        refuse_pattern(node);
        return;
    }
    binary_settings s = {kind};
    int64_t *const strides[2] = {s.u_strides, s.v_strides};
    int64_t next[2] = {1, 1};
    for (int at = DPT_GRID_RANK - 1, axis = g.rank - 1; at >= 0; at--, axis--) {
        s.dims[at] = axis < 0 ? 1 : g.dims[axis];
        for (int side = 0; axis >= 0 && side < 2; side++) {
            strides[side][at] = g.moves[axis][side] ? next[side] : 0;
            next[side] *= g.moves[axis][side] ? g.dims[axis] : 1;
        }
    }
    dpt_args args = {dpt_count(y) / s.dims[DPT_GRID_RANK - 1], .columns = s.dims[DPT_GRID_RANK - 1]};
    DPT_LAUNCH(node, binary, DPT_WITH(args, s), y, u.tensor, v.tensor);
}

void dpt_add_sum_to(dpt_node *node, dpt_operand y, dpt_tensor *x, dpt_tensor *factor, double scale)
{
    enum { SHORT_COLUMN = 1024 };
    grid g = grid_of(x, y, y);
    dpt_args args = {dpt_count(y.tensor), .scale = scale, .axes = {1, 1, 1, 1, 1}};
    for (int at = DPT_GRID_RANK - 1, axis = g.rank - 1; axis >= 0; at--) {
        if (at < 0) {
            refuse_pattern(node);
            return;
        }
        if (g.moves[axis][0] == (at % 2 == 0))
            args.axes[at] = g.dims[axis--];
    }
    args.groups = args.axes[1];
    args.columns = args.axes[3];
    if (args.rows == args.axes[4] && args.rows > 1 && args.groups == 1 && args.columns <= SHORT_COLUMN && !factor &&
        scale == 1 && dpt_compute_of(node)->likes_long_rows)
        DPT_LAUNCH(node, sum_columns, ((dpt_args){.groups = args.columns, .columns = args.rows}), y.tensor, x);
    else
        DPT_LAUNCH(node, sum_axes, args, y.tensor, x, factor);
}
#endif
