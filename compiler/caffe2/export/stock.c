/* Builds stock ops, and the small formulas that spellings are made of. */
#include "compiler/caffe2/export/exporter.h"
#include "compiler/ops/rules.h"

dpt_stock_op *dpt_stock_add(dpt_exporter *e, const char *type, dpt_values inputs, dpt_values outputs, dpt_attrs attrs)
{
    dpt_stock_op *op = DPT_NEW(e->arena, dpt_stock_op, 1);
    *op = (dpt_stock_op){type, .in_place = ""};
    DPT_FOR (input, inputs)
        if (input)
            DPT_PUSH(e->arena, op->inputs, input);
    DPT_FOR (output, outputs)
        DPT_PUSH(e->arena, op->outputs,
                 output
                     ? output
                     : dpt_graph_value(dpt_stock_graph(e, e->net), dpt_arena_format(e->arena, "%s_%s", e->stem, type)));
    DPT_FOR (attr, attrs)
        dpt_attr_set(e->arena, &op->attrs, attr);
    DPT_PUSH(e->arena, e->nets[e->net], op);
    return op;
}

dpt_value *dpt_stock(dpt_exporter *e, const char *type, dpt_values inputs, dpt_attrs attrs)
{
    return dpt_stock_add(e, type, inputs, DPT_IN(NULL), attrs)->outputs.items[0];
}

dpt_value *dpt_stock_unary(dpt_exporter *e, const char *type, dpt_value *x)
{
    return dpt_stock(e, type, DPT_IN(x), DPT_NO_ATTRS);
}

dpt_value *dpt_stock_binary(dpt_exporter *e, const char *type, dpt_value *a, dpt_value *b)
{
    return dpt_stock(e, type, DPT_IN(a, b), DPT_NO_ATTRS);
}

dpt_value *dpt_stock_along(dpt_exporter *e, const char *type, dpt_value *a, dpt_value *b, int64_t axis)
{
    return dpt_stock(e, type, DPT_IN(a, b), DPT_ATTRS(DPT_INT("broadcast", 1), DPT_INT("axis", axis)));
}

dpt_value *dpt_stock_fill(dpt_exporter *e, dpt_shape shape, double value)
{
    return dpt_stock(e, "ConstantFill", DPT_NO_INPUTS,
                     DPT_ATTRS(DPT_INTS("shape", shape.dims, shape.rank), DPT_NUMBER("value", value)));
}

dpt_value *dpt_stock_fill_like(dpt_exporter *e, dpt_value *model, double value)
{
    return dpt_stock(e, "ConstantFill", DPT_IN(model), DPT_ATTRS(DPT_NUMBER("value", value)));
}

dpt_value *dpt_stock_reshape(dpt_exporter *e, dpt_value *x, dpt_shape shape)
{
    dpt_attrs attrs = DPT_ATTRS(DPT_INTS("shape", shape.dims, shape.rank));
    return dpt_stock_add(e, "Reshape", DPT_IN(x), DPT_IN(NULL, NULL), attrs)->outputs.items[0];
}

dpt_value *dpt_stock_cast(dpt_exporter *e, dpt_value *x, dpt_type type)
{
    return dpt_stock(e, "Cast", DPT_IN(x), DPT_ATTRS(DPT_INT("to", dpt_caffe2_type_number(type))));
}

dpt_value *dpt_stock_affine(dpt_exporter *e, dpt_value *x, double scale, double shift)
{
    if (scale != 1)
        x = dpt_stock(e, "Scale", DPT_IN(x), DPT_ATTRS(DPT_NUMBER("scale", scale)));
    return shift != 0 ? dpt_stock_binary(e, "Add", x, dpt_stock_fill(e, DPT_SCALAR, shift)) : x;
}

dpt_value *dpt_stock_reciprocal(dpt_exporter *e, dpt_value *x)
{
    dpt_value *nonzero = dpt_stock_unary(e, "Sqr", dpt_stock_unary(e, "Sign", x));
    return dpt_stock_binary(e, "Div", nonzero, dpt_stock_binary(e, "Add", x, dpt_stock_affine(e, nonzero, -1, 1)));
}

dpt_value *dpt_stock_collective(dpt_exporter *e, const char *type, dpt_value *x, dpt_value *output)
{
    dpt_stock_op *op = dpt_stock_add(e, type, DPT_IN(x), DPT_IN(output), DPT_NO_ATTRS);
    op->is_collective = true;
    op->in_place = "00";
    return op->outputs.items[0];
}

void dpt_stock_finish(dpt_exporter *e, dpt_value *output, dpt_value *result)
{
    if (output && result->id >= e->first_fresh && !result->replacement)
        result->replacement = output;
    else if (output)
        dpt_stock_add(e, "Copy", DPT_IN(result), DPT_IN(output), DPT_NO_ATTRS);
}

dpt_attrs dpt_stock_attrs(dpt_exporter *e, const dpt_op *op, const char *names)
{
    dpt_attrs attrs = {0};
    DPT_FOR (attr, op->attrs)
        if (dpt_has_word(names, attr.name))
            dpt_attr_set(e->arena, &attrs, attr);
    return attrs;
}

void dpt_stock_differs(dpt_exporter *e, const char *how)
{
    if (!dpt_map_get(&e->told, how))
        dpt_model_tell(e->model, &e->model->differences, "%s", how);
    dpt_map_set(e->arena, &e->told, how, e);
}
