#include "compiler/ir/builder.h"

#include "compiler/ops/rules.h"

dpt_builder dpt_builder_for(dpt_graph *graph, const dpt_op *op)
{
    return (dpt_builder){graph, op->layer, op->origin, op->role};
}

dpt_op *dpt_build_onto(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, dpt_values outputs, dpt_attrs attrs)
{
    dpt_arena *arena = builder->graph->arena;
    dpt_op *op = dpt_op_create(arena, kind, inputs.count, outputs.count);
    op->layer = builder->layer;
    op->origin = builder->origin;
    op->role = dpt_op_has(op, DPT_IS_OPTIMIZER) ? DPT_UPDATE : builder->role;
    for (size_t i = 0; i < inputs.count; i++)
        op->inputs[i] = inputs.items[i];
    for (size_t i = 0; i < outputs.count; i++)
        op->outputs[i] = outputs.items[i];
    DPT_FOR (attr, attrs)
        dpt_attr_set(arena, &op->attrs, attr);
    dpt_graph_append(builder->graph, op);
    return op;
}

dpt_op *dpt_build_op(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, dpt_names outputs, dpt_attrs attrs)
{
    dpt_value **values = DPT_NEW(builder->graph->arena, dpt_value *, outputs.count);
    for (size_t i = 0; i < outputs.count; i++)
        values[i] = outputs.items[i] ? dpt_graph_value(builder->graph, outputs.items[i]) : NULL;
    dpt_op *op = dpt_build_onto(builder, kind, inputs, (dpt_values){values, outputs.count}, attrs);
    if (!builder->status)
        builder->status = dpt_op_infer(builder->graph->arena, op);
    return op;
}

dpt_value *dpt_build(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, const char *name, dpt_attrs attrs)
{
    return dpt_op_result(dpt_build_op(builder, kind, inputs, DPT_OUT(name), attrs));
}

const char *dpt_build_name(const dpt_builder *builder, const char *name, const char *suffix)
{
    return dpt_arena_format(builder->graph->arena, "%s%s", name, suffix);
}
