/* Ops that make a tensor from attributes or shapes. */
#include "compiler/onnx/node.h"

#include <math.h>

static dpt_term *constant(dpt_onnx_node *node)
{
    const Onnx__AttributeProto *attr = dpt_onnx_attr(node, "value");
    if (attr && attr->t)
        return dpt_onnx_constant(node->algebra, attr->t);
    if (dpt_onnx_attr(node, "value_ints"))
        return dpt_integers(node->algebra, dpt_onnx_ints(node, "value_ints"));
    if (dpt_onnx_attr(node, "value_int"))
        return dpt_squeeze(dpt_integers(node->algebra, DPT_LIST(dpt_ints, int64_t, dpt_onnx_int(node, "value_int", 0))),
                           0);
    const Onnx__AttributeProto *one = dpt_onnx_attr(node, "value_float"), *some = dpt_onnx_attr(node, "value_floats");
    if (!one && !some)
        dpt_fail(node->algebra, "only a dense constant of numbers is implemented; export the model without this one");
    dpt_shape shape = one ? DPT_SCALAR : DPT_SHAPE((int64_t)some->n_floats);
    double *numbers = dpt_new_numbers(node->algebra, shape);
    for (int64_t i = 0; i < dpt_shape_count(&shape); i++)
        numbers[i] = one ? one->f : some->floats[i];
    return dpt_constant(node->algebra, DPT_REAL, shape, numbers);
}

static dpt_term *constant_of_shape(dpt_onnx_node *node)
{
    dpt_term *sizes = dpt_onnx_input(node, "shape");
    dpt_ints dims = dpt_known_integers(sizes, "shape");
    dpt_term *value = dpt_onnx_attr(node, "value") ? constant(node) : dpt_convert(dpt_scalar(sizes, 0), DPT_REAL);
    return dpt_expand(dpt_reshape(value, DPT_SCALAR), dpt_checked_shape(node->algebra, dims.items, dims.count));
}

static dpt_term *range(dpt_onnx_node *node)
{
    dpt_term *start = dpt_onnx_input(node, "start"), *delta = dpt_onnx_input(node, "delta");
    double span = dpt_known_number(dpt_onnx_input(node, "limit"), "limit") - dpt_known_number(start, "start");
    double steps = span / dpt_known_number(delta, "delta"),
           count = ceil(start->domain == DPT_REAL ? (float)steps : steps);
    if (!(count <= (double)DPT_MAX_ELEMENTS))
        dpt_fail(node->algebra, "this range has no end");
    dpt_term *places = dpt_convert(dpt_count_up(node->algebra, count > 0 ? (int64_t)count : 0), start->domain);
    return dpt_add(dpt_mul(places, delta), start);
}

static int edge(int64_t given, int rank)
{
    return given < -rank ? 0 : given > rank ? rank : (int)(given < 0 ? given + rank : given);
}

static dpt_term *shape_of(dpt_onnx_node *node)
{
    const dpt_shape *shape = &dpt_onnx_input(node, "x")->shape;
    int start = edge(dpt_onnx_int(node, "start", 0), shape->rank),
        end = edge(dpt_onnx_int(node, "end", shape->rank), shape->rank);
    return dpt_integers(node->algebra, (dpt_ints){shape->dims + start, end > start ? (size_t)(end - start) : 0});
}

static dpt_term *size_of(dpt_onnx_node *node)
{
    return dpt_squeeze(dpt_integers(node->algebra, DPT_LIST(dpt_ints, int64_t, dpt_size(dpt_onnx_input(node, "x")))),
                       0);
}

static dpt_term *eye_like(dpt_onnx_node *node)
{
    const dpt_term *x = dpt_onnx_ranked(node, "x", 2, 2);
    dpt_term *rows = dpt_unsqueeze(dpt_count_up(node->algebra, x->shape.dims[0]), 1),
             *columns = dpt_count_up(node->algebra, x->shape.dims[1]);
    dpt_term *eye =
        dpt_apply("equal", dpt_add(rows, dpt_scalar(rows, (double)dpt_onnx_int(node, "k", 0))), columns, NULL);
    return dpt_convert(
        eye, dpt_onnx_attr(node, "dtype") ? dpt_onnx_domain(node->algebra, dpt_onnx_int(node, "dtype", 0)) : x->domain);
}

const dpt_onnx_op dpt_onnx_source_ops[] = {
    {"Constant", constant, ""},
    {"ConstantOfShape", constant_of_shape, "shape"},
    {"EyeLike", eye_like, "x"},
    {"Range", range, "start limit delta", .ignores = "stash_type"},
    {"Shape", shape_of, "x"},
    {"Size", size_of, "x"},
    {0},
};
