#include "passes/match/patterns.h"

#include <math.h>

dpt_status dpt_match_ops(dpt_graph *graph, dpt_matcher *match, void *context)
{
    if (!graph->is_of_primitives)
        return DPT_OK;
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_graph_append(graph, op);
        dpt_value *result = dpt_op_result(op);
        if (!result || result->state || !dpt_shape_known(&result->shape))
            continue;
        dpt_builder builder = dpt_builder_for(graph, op);
        result->replacement = match(&builder, op, context);
        DPT_TRY(builder.status);
    }
    dpt_graph_resolve(graph);
    return DPT_OK;
}

dpt_op *dpt_made_by(const dpt_value *value, dpt_op_kind kind)
{
    return value && dpt_op_is(value->producer, kind) ? value->producer : NULL;
}

dpt_op *dpt_mapped_by(const dpt_value *value, const char *function)
{
    dpt_op *op = dpt_made_by(value, DPT_OP_MAP);
    return op && value->type == DPT_FLOAT && dpt_equal(dpt_op_text(op, "function"), function) ? op : NULL;
}

dpt_op *dpt_combined_by(const dpt_value *value, dpt_op_kind kind)
{
    dpt_op *op = dpt_made_by(value, kind);
    return op && dpt_op_int(op, "axis") == -1 ? op : NULL;
}

dpt_value *dpt_before_affine(const dpt_value *value, double *gain, double *shift)
{
    const dpt_op *op = value->producer;
    if (dpt_op_is(op, DPT_OP_SCALE)) {
        *shift += *gain * dpt_op_float(op, "shift");
        *gain *= dpt_op_float(op, "scale");
        return DPT_INPUT(op, "x");
    }
    float divisor;
    if (!dpt_combined_by(value, DPT_OP_DIV) || !dpt_model_constant(DPT_INPUT(op, "b"), &divisor) || divisor == 0 ||
        !dpt_shape_equal(&DPT_INPUT(op, "a")->shape, &value->shape))
        return NULL;
    *gain /= divisor;
    return DPT_INPUT(op, "a");
}

dpt_value *dpt_before_scales(dpt_value *value, double *gain)
{
    for (;;) {
        double next = *gain, shift = 0;
        dpt_value *before = dpt_before_affine(value, &next, &shift);
        if (!before || shift != 0)
            return value;
        *gain = next;
        value = before;
    }
}

bool dpt_is_about(double found, double wanted)
{
    return fabs(found - wanted) <= 2e-6 * fabs(wanted);
}

dpt_value *dpt_reshaped(dpt_builder *builder, dpt_value *x, dpt_shape shape)
{
    if (dpt_shape_equal(&x->shape, &shape))
        return x;
    return dpt_build(builder, DPT_OP_RESHAPE, DPT_IN(x), x->name, DPT_ATTRS(DPT_INTS("shape", shape.dims, shape.rank)));
}
