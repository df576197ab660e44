/* Ops that change a shape, or cut and join. */
#include "compiler/onnx/node.h"

#include <inttypes.h>

/* Up to DPT_MAX_RANK numbers, which need not be sizes. */
static dpt_shape short_list(dpt_onnx_node *node, const char *name)
{
    dpt_ints list = dpt_onnx_ints(node, name);
    if (!list.items || list.count > DPT_MAX_RANK)
        dpt_fail(node->algebra, "expected '%s', with at most %d numbers, as a tensor may have that many axes", name,
                 DPT_MAX_RANK);
    dpt_shape shape = {(int)list.count};
    memcpy(shape.dims, list.items, list.count * sizeof *list.items);
    return shape;
}

static dpt_term *reshape(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_shape shape = short_list(node, "shape");
    bool copies = !dpt_onnx_int(node, "allowzero", 0);
    for (int axis = 0; copies && axis < shape.rank && axis < x->shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] ? shape.dims[axis] : x->shape.dims[axis];
    return dpt_reshape(x, shape);
}

static dpt_term *flatten(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int rank = x->shape.rank, axis = dpt_onnx_int(node, "axis", 1) == rank ? rank : dpt_onnx_axis(node, x, 1);
    return dpt_reshape(x, DPT_SHAPE(dpt_shape_span(&x->shape, 0, axis), dpt_shape_span(&x->shape, axis, rank)));
}

/* With no axes it keeps an open batch, even of one row. */
static dpt_term *squeeze(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_axes axes = dpt_onnx_axes(node, dpt_onnx_ints(node, "axes"), x->shape.rank);
    int first = !axes && x->varies && node->algebra->is_batch_open && node->algebra->batch == 1;
    for (int axis = x->shape.rank - 1; axis >= first; axis--)
        x = (axes ? axes >> axis & 1 : x->shape.dims[axis] == 1) ? dpt_squeeze(x, axis) : x;
    return x;
}

static dpt_term *unsqueeze(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_shape list = short_list(node, "axes");
    int rank = x->shape.rank + list.rank;
    dpt_axes axes = dpt_onnx_axes(node, (dpt_ints){list.dims, (size_t)list.rank}, rank);
    for (int axis = 0; axis < rank; axis++)
        x = axes >> axis & 1 ? dpt_unsqueeze(x, axis) : x;
    return x;
}

static dpt_term *transpose(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_shape order = {x->shape.rank};
    for (int axis = 0; axis < order.rank; axis++)
        order.dims[axis] = order.rank - 1 - axis;
    return dpt_transpose(x, dpt_onnx_attr(node, "perm") ? short_list(node, "perm") : order);
}

static dpt_term *expand(dpt_onnx_node *node)
{
    return dpt_expand(dpt_onnx_input(node, "x"), short_list(node, "shape"));
}

static dpt_term *tile(dpt_onnx_node *node)
{
    dpt_shape repeats = short_list(node, "repeats");
    dpt_term *x = dpt_onnx_ranked(node, "x", repeats.rank, repeats.rank);
    for (int axis = repeats.rank - 1; axis >= 0; axis--) {
        dpt_shape tiled = x->shape, copies = {x->shape.rank - axis + 1, {repeats.dims[axis], 1, 1, 1, 1, 1, 1, 1}};
        if (repeats.dims[axis] == 1)
            continue;
        x = dpt_expand(dpt_unsqueeze(x, axis), copies);
        tiled.dims[axis] *= repeats.dims[axis];
        x = dpt_reshape(x, tiled);
    }
    return x;
}

static dpt_term *concat(dpt_onnx_node *node)
{
    int64_t axis = dpt_onnx_int(node, "axis", 1);
    return dpt_concat(node->inputs, axis < -DPT_MAX_RANK || axis > DPT_MAX_RANK ? DPT_MAX_RANK : (int)axis);
}

static dpt_term *split(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    int axis = dpt_onnx_axis(node, x, 0);
    dpt_ints sizes = dpt_onnx_ints(node, "split");
    int64_t whole = x->shape.dims[axis], count = (int64_t)node->output_count, even = (whole + count - 1) / count,
            start = 0;
    for (size_t i = 0; i < node->output_count && (!sizes.count || sizes.count == node->output_count); i++) {
        int64_t size = sizes.count ? sizes.items[i] : even < whole - start ? even : whole - start;
        node->outputs[i] = dpt_slice(x, axis, start, size, 1);
        start += size;
    }
    if (start != whole || !*node->outputs)
        dpt_fail(node->algebra,
                 "its sizes do not cut the %" PRId64 " along axis %d into %" PRId64 " parts; check --input", whole,
                 axis, count);
    return *node->outputs;
}

static int64_t clamped(int64_t place, int64_t size, int64_t least, int64_t most)
{
    place += place < 0 ? size : 0;
    return place < least ? least : place > most ? most : place;
}

static dpt_term *slice(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "x");
    dpt_ints starts = dpt_onnx_ints(node, "starts"), ends = dpt_onnx_ints(node, "ends"),
             axes = dpt_onnx_ints(node, "axes");
    dpt_ints steps = dpt_onnx_optional(node, "steps") ? dpt_onnx_ints(node, "steps") : (dpt_ints){0};
    if (ends.count != starts.count || (axes.items && axes.count != starts.count) ||
        (steps.items && steps.count != starts.count))
        dpt_fail(node->algebra, "expected as many ends, axes and steps as there are starts");
    for (size_t i = 0; i < starts.count; i++) {
        int axis = dpt_axis(node->algebra, axes.items ? axes.items[i] : (int64_t)i, x->shape.rank);
        int64_t size = x->shape.dims[axis], step = steps.items ? steps.items[i] : 1, back = step < 0;
        if (!step)
            dpt_fail(node->algebra, "a step may not be 0");
        int64_t start = clamped(starts.items[i], size, 0, size - back),
                end = clamped(ends.items[i], size, -back, size - back);
        int64_t span = back ? start - end : end - start;
        x = dpt_slice(x, axis, start, span > 0 && size ? (span - 1) / (back ? -step : step) + 1 : 0, step);
    }
    return x;
}

const dpt_onnx_op dpt_onnx_shape_ops[] = {
    {"Concat", concat},
    {"Expand", expand, "x shape"},
    {"Flatten", flatten, "x"},
    {"Reshape", reshape, "x shape"},
    {"Slice", slice, "x starts ends axes steps"},
    {"Split", split, "x split", .ignores = "num_outputs"},
    {"Squeeze", squeeze, "x axes"},
    {"Tile", tile, "x repeats"},
    {"Transpose", transpose, "x"},
    {"Unsqueeze", unsqueeze, "x axes"},
    {0},
};
