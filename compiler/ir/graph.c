#include "compiler/ir/graph.h"

dpt_graph *dpt_graph_create(dpt_arena *arena, const char *name)
{
    dpt_graph *graph = DPT_NEW(arena, dpt_graph, 1);
    graph->arena = arena;
    graph->name = name;
    return graph;
}

dpt_value *dpt_graph_value(dpt_graph *graph, const char *name)
{
    dpt_value *value = DPT_NEW(graph->arena, dpt_value, 1);
    *value = (dpt_value){name,         (int)graph->values.count, DPT_FLOAT,
                         DPT_NO_SHAPE, .split = DPT_LEADS,       .device = DPT_NO_DEVICE};
    DPT_PUSH(graph->arena, graph->values, value);
    return value;
}

dpt_value *dpt_graph_value_like(dpt_graph *graph, const dpt_value *model)
{
    dpt_value *value = dpt_graph_value(graph, model->name);
    value->type = model->type;
    value->shape = model->shape;
    value->placement = model->placement;
    value->split = model->split;
    return value;
}

dpt_value *dpt_graph_input(dpt_graph *graph, const char *name, dpt_type type, dpt_shape shape)
{
    dpt_value *value = dpt_graph_value(graph, name);
    value->type = type;
    value->shape = shape;
    value->placement = DPT_SPLIT;
    value->input = DPT_NEW(graph->arena, dpt_input_info, 1);
    value->input->name = name;
    DPT_PUSH(graph->arena, graph->inputs, value);
    return value;
}

dpt_value *dpt_graph_state(dpt_graph *graph, dpt_state *state)
{
    while (graph->state_values.count <= (size_t)state->index)
        DPT_PUSH(graph->arena, graph->state_values, NULL);
    dpt_value **slot = &graph->state_values.items[state->index];
    if (!*slot) {
        *slot = dpt_graph_value(graph, state->name);
        (*slot)->type = state->type;
        (*slot)->shape = state->shape;
        (*slot)->state = state;
        (*slot)->constant = state->initial ? state->initial->constant : NULL;
    }
    return *slot;
}

dpt_output_info *dpt_graph_output(dpt_graph *graph, const char *name, dpt_output_kind kind, dpt_value *value)
{
    dpt_output_info *output = DPT_NEW(graph->arena, dpt_output_info, 1);
    *output = (dpt_output_info){name, kind, value};
    DPT_PUSH(graph->arena, graph->outputs, output);
    return output;
}

dpt_op_list dpt_graph_take_ops(dpt_graph *graph)
{
    dpt_op_list ops = graph->ops;
    graph->ops = (dpt_op_list){0};
    return ops;
}

static void resolve(dpt_value **values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        while (values[i] && values[i]->replacement)
            values[i] = values[i]->replacement;
}

void dpt_graph_append(dpt_graph *graph, dpt_op *op)
{
    resolve(op->inputs, op->input_count);
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i])
            op->outputs[i]->producer = op;
    DPT_PUSH(graph->arena, graph->ops, op);
}

void dpt_graph_resolve(dpt_graph *graph)
{
    DPT_FOR (output, graph->outputs)
        resolve(&output->value, 1);
    resolve(graph->losses.items, graph->losses.count);
    DPT_FOR (value, graph->values)
        value->replacement = NULL;
}

void dpt_graph_count_uses(dpt_graph *graph)
{
    DPT_FOR (value, graph->values) {
        value->uses = value->state && value->producer;
        value->last_reader = NULL;
    }
    DPT_FOR (output, graph->outputs)
        output->value->uses++;
    DPT_FOR (op, graph->ops) {
        for (size_t i = 0; i < op->input_count; i++) {
            if (op->inputs[i]) {
                op->inputs[i]->uses++;
                op->inputs[i]->last_reader = op;
            }
        }
    }
}

dpt_op *dpt_op_copy(dpt_arena *arena, const dpt_op *op)
{
    dpt_op *copy = dpt_arena_copy(arena, op, sizeof *op);
    copy->inputs = dpt_arena_copy(arena, op->inputs, op->input_count * sizeof *op->inputs);
    copy->outputs = dpt_arena_copy(arena, op->outputs, op->output_count * sizeof *op->outputs);
    copy->attrs.items = dpt_arena_copy(arena, op->attrs.items, op->attrs.count * sizeof *op->attrs.items);
    copy->attrs.capacity = op->attrs.count;
    return copy;
}

static void translate(const dpt_graph *graph, dpt_value **values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] ? graph->values.items[values[i]->id] : NULL;
}

static dpt_value_list copy_list(const dpt_graph *graph, dpt_value_list list)
{
    list.items = dpt_arena_copy(graph->arena, list.items, list.count * sizeof *list.items);
    list.capacity = list.count;
    translate(graph, list.items, list.count);
    return list;
}

dpt_graph *dpt_graph_copy(const dpt_graph *graph, const char *name)
{
    dpt_arena *arena = graph->arena;
    dpt_graph *copy = dpt_graph_create(arena, name);
    copy->batch = graph->batch;
    copy->runs_in_groups = graph->runs_in_groups;
    copy->has_row_constants = graph->has_row_constants;
    copy->is_of_primitives = graph->is_of_primitives;
    DPT_FOR (value, graph->values) {
        dpt_value *twin = dpt_arena_copy(arena, value, sizeof *value);
        if (value->input)
            twin->input = dpt_arena_copy(arena, value->input, sizeof *value->input);
        DPT_PUSH(arena, copy->values, twin);
    }
    DPT_FOR (op, graph->ops) {
        dpt_op *twin = dpt_op_copy(arena, op);
        translate(copy, twin->inputs, twin->input_count);
        translate(copy, twin->outputs, twin->output_count);
        dpt_graph_append(copy, twin);
    }
    DPT_FOR (output, graph->outputs)
        dpt_graph_output(copy, output->name, output->kind, copy->values.items[output->value->id]);
    copy->inputs = copy_list(copy, graph->inputs);
    copy->losses = copy_list(copy, graph->losses);
    copy->state_values = copy_list(copy, graph->state_values);
    return copy;
}

int64_t dpt_value_slabs(const dpt_value *value)
{
    return dpt_shape_known(&value->shape) ? dpt_shape_span(&value->shape, 0, value->split.axis) * value->split.outer
                                          : 1;
}

bool dpt_op_touches(const dpt_op *op, dpt_placement placement)
{
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && op->inputs[i]->placement == placement)
            return true;
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && op->outputs[i]->placement == placement)
            return true;
    return false;
}

bool dpt_op_writes_state(const dpt_op *op)
{
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && op->outputs[i]->state)
            return true;
    return false;
}
