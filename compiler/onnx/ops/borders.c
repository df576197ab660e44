/* Ops that move pixels and mix none: padding, cropping, and the exchange of depth and space. */
#include "compiler/onnx/ops/windows.h"

#include <inttypes.h>

/* The place of an axis of SIZE that PLACE, which may lie outside it, copies. */
static int64_t copied_place(const char *mode, int64_t place, int64_t size)
{
    if (size == 1 || dpt_equal(mode, "edge"))
        return place < 0 ? 0 : place < size ? place : size - 1;
    int64_t period = dpt_equal(mode, "wrap") ? size : 2 * (size - 1);
    place = (place % period + period) % period;
    return place < size ? place : period - place;
}

/* What negative pads cut is gone before anything is copied. */
static dpt_term *pad_with_copies(dpt_term *x, int axis, int64_t before, int64_t after, const char *mode)
{
    x = dpt_pad(x, axis, before < 0 ? before : 0, after < 0 ? after : 0, dpt_scalar(x, 0));
    if (before <= 0 && after <= 0)
        return x;
    int64_t size = x->shape.dims[axis], first = before > 0 ? -before : 0, end = size + (after > 0 ? after : 0);
    if (!size)
        dpt_fail(x->algebra, "the mode '%s' has nothing to copy along axis %d; check --input", mode, axis);
    double *places = dpt_new_numbers(x->algebra, DPT_SHAPE(end - first));
    for (int64_t place = first; place < end; place++)
        places[place - first] = (double)copied_place(mode, place, size);
    return dpt_take(x, axis, dpt_constant(x->algebra, DPT_INTEGER, DPT_SHAPE(end - first), places));
}

static dpt_term *pad_value(dpt_onnx_node *node, const dpt_term *x)
{
    dpt_term *value = dpt_onnx_optional(node, "constant_value");
    if (!value || !dpt_size(value))
        return dpt_scalar(x, dpt_onnx_float(node, "value", 0));
    value = dpt_convert(dpt_reshape(value, DPT_SCALAR), x->domain);
    return dpt_is_known(value) || x->domain != DPT_REAL ? value : dpt_each(DPT_OP_STOP_GRADIENT, value, DPT_NO_ATTRS);
}

static dpt_term *import_pad(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "data"), *value = pad_value(node, x);
    const char *mode = dpt_onnx_choice(node, "mode", "constant reflect edge wrap");
    dpt_shape axes = dpt_onnx_listed_axes(node, x);
    const int64_t *pads = dpt_onnx_given_sizes(node, "pads", 2 * axes.rank, -DPT_MAX_ELEMENTS, DPT_MAX_ELEMENTS);
    for (int i = 0; i < axes.rank; i++) {
        int64_t before = pads[i], after = pads[axes.rank + i];
        if (before || after)
            x = dpt_equal(mode, "constant") ? dpt_pad(x, (int)axes.dims[i], before, after, value)
                                            : pad_with_copies(x, (int)axes.dims[i], before, after, mode);
    }
    return x;
}

static dpt_term *import_center_crop_pad(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_input(node, "input_data");
    dpt_shape axes = dpt_onnx_listed_axes(node, x);
    const int64_t *sizes = dpt_onnx_given_sizes(node, "shape", axes.rank, 0, DPT_MAX_ELEMENTS);
    for (int i = 0; i < axes.rank; i++) {
        int64_t more = sizes[i] - x->shape.dims[axes.dims[i]];
        if (more)
            x = dpt_pad(x, (int)axes.dims[i], more / 2, more - more / 2, dpt_scalar(x, 0));
    }
    return x;
}

static int64_t block_size(dpt_onnx_node *node)
{
    int64_t block = dpt_onnx_int(node, "blocksize", 0);
    if (block < 1 || block > DPT_MAX_WINDOW)
        dpt_fail(node->algebra, "expected a 'blocksize' from 1 to %d, found %" PRId64 "; export the model again",
                 DPT_MAX_WINDOW, block);
    return block;
}

_Noreturn static void refuse_blocks(const dpt_term *x, int64_t block)
{
    dpt_fail(x->algebra, "blocks of %" PRId64 "x%" PRId64 " do not divide its input, which is %s; check --input", block,
             block, dpt_shape_text(&x->shape).text);
}

static dpt_term *import_depth_to_space(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "input", 4, 4);
    int64_t block = block_size(node), rows = x->shape.dims[0], channels = x->shape.dims[1] / (block * block);
    int64_t height = x->shape.dims[2], width = x->shape.dims[3];
    if (x->shape.dims[1] % (block * block))
        refuse_blocks(x, block);
    if (dpt_equal(dpt_onnx_choice(node, "mode", "DCR CRD"), "DCR"))
        x = dpt_transpose(dpt_reshape(x, DPT_SHAPE(rows, block, block, channels, height, width)),
                          DPT_SHAPE(0, 3, 4, 1, 5, 2));
    else
        x = dpt_transpose(dpt_reshape(x, DPT_SHAPE(rows, channels, block, block, height, width)),
                          DPT_SHAPE(0, 1, 4, 2, 5, 3));
    return dpt_reshape(x, DPT_SHAPE(rows, channels, height * block, width * block));
}

static dpt_term *import_space_to_depth(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "input", 4, 4);
    int64_t block = block_size(node), rows = x->shape.dims[0], channels = x->shape.dims[1];
    int64_t height = x->shape.dims[2] / block, width = x->shape.dims[3] / block;
    if (x->shape.dims[2] % block || x->shape.dims[3] % block)
        refuse_blocks(x, block);
    x = dpt_transpose(dpt_reshape(x, DPT_SHAPE(rows, channels, height, block, width, block)),
                      DPT_SHAPE(0, 3, 5, 1, 2, 4));
    return dpt_reshape(x, DPT_SHAPE(rows, dpt_shape_span(&x->shape, 1, 4), height, width));
}

const dpt_onnx_op dpt_onnx_border_ops[] = {
    {"CenterCropPad", import_center_crop_pad, "input_data shape"},
    {"DepthToSpace", import_depth_to_space, "input"},
    {"Pad", import_pad, "data pads constant_value axes"},
    {"SpaceToDepth", import_space_to_depth, "input"},
    {0},
};
