/* Assumes a forward step with shapes and losses, and that frozen weights are marked.
 * Guarantees that each parameter that a loss depends on has its gradient, by reverse mode, and that nothing else has
 * one unless it lies on the way. A gradient's parts are summed as soon as the last is there. */
#include "compiler/ops/rules.h"
#include "passes/passes.h"

typedef struct {
    bool is_wanted; /* it depends on a parameter */
    const dpt_op *first_reader;
    dpt_value_list parts;
} adjoint;

static bool passes_gradient(const dpt_op *op, size_t index)
{
    return op->inputs[index] && !dpt_op_has(op, DPT_NO_GRADIENT) &&
           !dpt_op_input_has(op, index, DPT_SHAPE_ONLY | DPT_IS_HANDLE);
}

static void find_wanted(const dpt_graph *graph, adjoint *adjoints)
{
    DPT_FOR (value, graph->state_values)
        if (value)
            adjoints[value->id].is_wanted = value->state->kind == DPT_PARAMETER;
    DPT_FOR (op, graph->ops) {
        bool wanted = false;
        for (size_t i = 0; i < op->input_count; i++) {
            adjoint *input = op->inputs[i] ? &adjoints[op->inputs[i]->id] : NULL;
            wanted |= input && input->is_wanted && passes_gradient(op, i);
            if (input && !input->first_reader)
                input->first_reader = op;
        }
        for (size_t i = 0; i < op->output_count; i++)
            if (op->outputs[i])
                adjoints[op->outputs[i]->id].is_wanted = wanted && op->outputs[i]->type == DPT_FLOAT;
    }
}

static dpt_value *total(dpt_builder *builder, const dpt_value *value, adjoint *a)
{
    if (a->parts.count > 1) {
        a->parts.items[0] = dpt_build(builder, DPT_OP_SUM, (dpt_values){a->parts.items, a->parts.count},
                                      dpt_build_name(builder, value->name, "_grad"), DPT_NO_ATTRS);
        a->parts.count = 1;
    }
    return a->parts.count ? a->parts.items[0] : NULL;
}

static dpt_status differentiate(dpt_graph *graph, const dpt_op *op, adjoint *adjoints)
{
    dpt_arena *arena = graph->arena;
    dpt_builder builder = {graph, op->layer, op->origin, DPT_GRADIENT};
    dpt_value **dy = DPT_NEW(arena, dpt_value *, op->output_count), **dx = DPT_NEW(arena, dpt_value *, op->input_count);
    const char **wanted = DPT_NEW(arena, const char *, op->input_count);
    bool has_gradient = false;
    for (size_t i = 0; i < op->output_count; i++)
        has_gradient |= op->outputs[i] && (dy[i] = total(&builder, op->outputs[i], &adjoints[op->outputs[i]->id]));
    for (size_t i = 0; i < op->input_count; i++)
        if (passes_gradient(op, i) && adjoints[op->inputs[i]->id].is_wanted)
            wanted[i] = dpt_build_name(&builder, op->inputs[i]->name, "_grad");
    if (has_gradient && !dpt_op_differentiate(&(dpt_backward){&builder, op, dy, wanted, dx}))
        return DPT_AT(dpt_error("dpt has no gradient rule for '%s'; put a StopGradient after it", op->type), "%s",
                      op->origin);
    for (size_t i = 0; i < op->input_count; i++)
        if (dx[i])
            DPT_PUSH(arena, adjoints[op->inputs[i]->id].parts, dx[i]);
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_value *input = op->inputs[i];
        if (input && input->state && !input->producer && adjoints[input->id].first_reader == op)
            input->state->gradient = total(&builder, input, &adjoints[input->id]);
    }
    return builder.status;
}

/* State has one copy, so the backward pass cannot read what a forward op has written over. */
static dpt_status check_state_lasts(const dpt_model *model)
{
    const dpt_op **writers = DPT_NEW(model->step->arena, const dpt_op *, model->states.count);
    DPT_FOR (op, model->step->ops) {
        for (size_t i = 0; i < op->input_count; i++) {
            const dpt_value *read = op->inputs[i];
            if (read && read->state && !read->producer && !dpt_op_reads_shape(op, i) && writers[read->state->index])
                return DPT_AT(
                    dpt_error("it writes over '%s', which the backward pass needs; rename that output", read->name),
                    "%s", writers[read->state->index]->origin);
        }
        for (size_t i = 0; i < op->output_count; i++)
            if (op->outputs[i] && op->outputs[i]->state)
                writers[op->outputs[i]->state->index] = op;
    }
    return DPT_OK;
}

dpt_status dpt_pass_differentiate(dpt_model *model)
{
    dpt_graph *graph = model->step;
    if (model->has_gradients || model->options.forward_only)
        return DPT_OK;
    adjoint *adjoints = DPT_VALUE_TABLE(graph, adjoint);
    find_wanted(graph, adjoints);
    size_t forward_count = graph->ops.count;
    DPT_FOR (loss, graph->losses) {
        if (!adjoints[loss->id].is_wanted || !loss->producer)
            continue;
        dpt_builder builder = {graph, loss->producer->layer, loss->producer->origin, DPT_GRADIENT};
        dpt_value *seed = dpt_build(&builder, DPT_OP_CONSTANT_FILL, DPT_IN(loss),
                                    dpt_build_name(&builder, loss->name, "_grad"), DPT_ATTRS(DPT_NUMBER("value", 1)));
        DPT_TRY(builder.status);
        DPT_PUSH(graph->arena, adjoints[loss->id].parts, seed);
    }
    if (graph->ops.count == forward_count)
        return dpt_error("no weight that trains has any effect on the loss; freeze fewer, or give --forward-only");
    while (forward_count-- > 0)
        DPT_TRY(differentiate(graph, graph->ops.items[forward_count], adjoints));
    return check_state_lasts(model);
}
