/* Broadcasting, and its reverse. Neighbouring axes that behave alike are merged, so that a few suffice. */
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
    dpt_args args = {.binary.kind = kind};
    int64_t strides[2] = {1, 1};
    for (int at = DPT_GRID_RANK - 1, axis = g.rank - 1; at >= 0; at--, axis--) {
        args.binary.dims[at] = axis < 0 ? 1 : g.dims[axis];
        for (int side = 0; axis >= 0 && side < 2; side++) {
            args.binary.strides[side][at] = g.moves[axis][side] ? strides[side] : 0;
            strides[side] *= g.moves[axis][side] ? g.dims[axis] : 1;
        }
    }
    args.columns = args.binary.dims[DPT_GRID_RANK - 1];
    args.rows = dpt_count(y) / args.columns;
    DPT_LAUNCH(node, binary, args, y, u.tensor, v.tensor);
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
        scale == 1 && node->device->shard->backend->compute.likes_long_rows)
        DPT_LAUNCH(node, sum_columns, ((dpt_args){.groups = args.columns, .columns = args.rows}), y.tensor, x);
    else
        DPT_LAUNCH(node, sum_axes, args, y.tensor, x, factor);
}
