#include "compiler/onnx/ops/operands.h"

dpt_term *dpt_onnx_shaped(dpt_term *x, const char *name, dpt_shape shape)
{
    if (x && !dpt_shape_equal(&x->shape, &shape))
        dpt_fail(x->algebra, "expected the shape %s in its input '%s', found %s; check --input",
                 dpt_shape_text(&shape).text, name, dpt_shape_text(&x->shape).text);
    return x;
}

dpt_term *dpt_onnx_integral(dpt_term *x, const char *name)
{
    if (x && x->domain != DPT_INTEGER)
        dpt_fail(x->algebra, "expected integers in its input '%s'; export the model again", name);
    return x;
}

dpt_term *dpt_onnx_optional_shaped(dpt_onnx_node *node, const char *name, dpt_shape shape)
{
    return dpt_onnx_shaped(dpt_onnx_optional(node, name), name, shape);
}

dpt_term *dpt_onnx_places(dpt_algebra *algebra, int64_t count, int behind)
{
    dpt_term *places = dpt_count_up(algebra, count);
    for (int i = 0; i < behind; i++)
        places = dpt_unsqueeze(places, 1);
    return places;
}

dpt_term *dpt_onnx_at(dpt_term *x, int axis, int64_t place)
{
    return dpt_squeeze(dpt_slice(x, axis, place, 1, 1), axis);
}
