/* Assumes only imported graphs.
 * Guarantees that the losses are listed, that every op that descends from a seed has the gradient role, and that
 * has_gradients says whether the net trains itself. If it does not, or only inference is wanted, only its forward ops
 * stay. Names decide nothing, except for ops that dpt does not know. */
#include "passes/passes.h"

static bool reads_any(const dpt_op *op, const bool *marks)
{
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && marks[op->inputs[i]->id])
            return true;
    return false;
}

static bool writes_any(const dpt_op *op, const bool *marks)
{
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && marks[op->outputs[i]->id])
            return true;
    return false;
}

static void mark_all(dpt_value *const *values, size_t count, bool *marks)
{
    for (size_t i = 0; i < count; i++)
        if (values[i])
            marks[values[i]->id] = true;
}

/* Gives the gradient role to all that descends from an op that has it, or whose signature says that it is a gradient.
 */
static bool spread_gradients(dpt_graph *graph, bool *out_descends)
{
    bool any = false;
    DPT_FOR (op, graph->ops) {
        if (op->role == DPT_GRADIENT || dpt_op_is_gradient(op) || reads_any(op, out_descends)) {
            op->role = op->role == DPT_UPDATE ? DPT_UPDATE : DPT_GRADIENT;
            mark_all(op->outputs, op->output_count, out_descends);
            any = true;
        }
    }
    return any;
}

/* A seed is a fill shaped like a forward value, which leads to a gradient op and to no loss: a fill of ones in the
 * forward pass leads to a loss. */
static void find_seeds(dpt_graph *graph)
{
    bool *descends = DPT_VALUE_TABLE(graph, bool);
    if (!spread_gradients(graph, descends))
        return;
    bool *feeds_gradient = DPT_VALUE_TABLE(graph, bool), *feeds_loss = DPT_VALUE_TABLE(graph, bool);
    dpt_value_list backwards = {0};
    for (size_t i = graph->ops.count; i-- > 0;) {
        dpt_op *op = graph->ops.items[i];
        dpt_value *loss = dpt_op_is(op, DPT_OP_CONSTANT_FILL) ? DPT_INPUT(op, "like") : NULL;
        if (writes_any(op, feeds_loss)) {
            mark_all(op->inputs, op->input_count, feeds_loss);
        } else if (loss && loss->producer && !descends[loss->id] && writes_any(op, feeds_gradient) &&
                   dpt_op_float(op, "value") != 0) {
            op->role = DPT_GRADIENT;
            feeds_loss[loss->id] = true;
            DPT_PUSH(graph->arena, backwards, loss);
        }
        if (op->role == DPT_GRADIENT || writes_any(op, feeds_gradient))
            mark_all(op->inputs, op->input_count, feeds_gradient);
    }
    while (backwards.count)
        DPT_PUSH(graph->arena, graph->losses, backwards.items[--backwards.count]);
    spread_gradients(graph, descends);
}

/* Caffe2 calls the gradient of w "w_grad", and its parts "_w_grad_autosplit_0" and so on. */
static void hint_weight_gradients(dpt_model *model, const dpt_op *op)
{
    for (size_t i = 0; i < op->output_count; i++) {
        dpt_value *output = op->outputs[i];
        const char *part = output ? strstr(output->name, "_grad_autosplit_") : NULL;
        if (!part && !(output && dpt_ends_with(output->name, "_grad")))
            continue;
        const char *stem = output->name + (part && output->name[0] == '_' && part > output->name);
        int length = (int)(part ? (size_t)(part - stem) : strlen(stem) - strlen("_grad"));
        if (dpt_map_get(&model->states_by_name, dpt_arena_format(&model->arena, "%.*s", length, stem)))
            output->placement = DPT_PARTIAL;
    }
}

static bool is_scalar(const dpt_value *value)
{
    if (dpt_shape_known(&value->shape))
        return value->type == DPT_FLOAT && dpt_shape_count(&value->shape) == 1;
    const dpt_op *op = value->producer;
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] == value)
            return dpt_slot_has(op->signature->outputs, i, DPT_SUMMED);
    return false;
}

static void add_output(dpt_graph *graph, dpt_value *value, bool *is_output)
{
    if (!is_output[value->id])
        dpt_graph_output(graph, value->name, DPT_OUTPUT_BLOB, value);
    is_output[value->id] = true;
}

/* A Caffe2 net need not declare its results: they are the forward values that no forward op reads. */
static void find_results(dpt_model *model, dpt_graph *graph)
{
    bool *is_read = DPT_VALUE_TABLE(graph, bool), *is_output = DPT_VALUE_TABLE(graph, bool);
    bool *from_loss = DPT_VALUE_TABLE(graph, bool), *from_input = DPT_VALUE_TABLE(graph, bool);
    bool wants_rows = model->options.forward_only && graph->outputs.count <= model->options.outputs.count;
    bool seeded = graph->losses.count > 0;
    mark_all(graph->inputs.items, graph->inputs.count, from_input);
    DPT_FOR (output, graph->outputs)
        is_output[output->value->id] = true;
    DPT_FOR (op, graph->ops) {
        if (op->role == DPT_FORWARD)
            mark_all(op->inputs, op->input_count, is_read);
        if (reads_any(op, from_input))
            mark_all(op->outputs, op->output_count, from_input);
        if (!dpt_op_has(op, DPT_NO_GRADIENT) && (dpt_op_has(op, DPT_IS_LOSS) || reads_any(op, from_loss)))
            mark_all(op->outputs, op->output_count, from_loss);
    }
    DPT_FOR (op, graph->ops) {
        for (size_t i = 0; op->role == DPT_FORWARD && i < op->output_count; i++) {
            dpt_value *value = op->outputs[i];
            if (!value || value->state || is_read[value->id] || !from_input[value->id])
                continue;
            bool is_result = value == dpt_op_result(op);
            if (wants_rows ? is_result : is_scalar(value) && (is_result || dpt_op_has(op, DPT_IS_LOSS)))
                add_output(graph, value, is_output);
            if (!seeded && from_loss[value->id] && is_scalar(value) && (!is_result || op->output_count == 1))
                DPT_PUSH(graph->arena, graph->losses, value);
        }
    }
}

static void keep_forward_ops(dpt_graph *graph)
{
    bool *is_gone = DPT_VALUE_TABLE(graph, bool);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        if (op->role == DPT_FORWARD && !reads_any(op, is_gone))
            dpt_graph_append(graph, op);
        else
            mark_all(op->outputs, op->output_count, is_gone);
    }
    size_t kept = 0;
    DPT_FOR (output, graph->outputs)
        if (!is_gone[output->value->id])
            graph->outputs.items[kept++] = output;
    graph->outputs.count = kept;
}

/* Every float that a forward op reads from the state is a weight, but for BatchNorm's running moments. */
static void classify_states(dpt_graph *graph)
{
    DPT_FOR (op, graph->ops) {
        for (size_t i = 0; op->role == DPT_FORWARD && i < op->input_count; i++) {
            dpt_state *state = op->inputs[i] ? op->inputs[i]->state : NULL;
            if (state && dpt_op_is(op, DPT_OP_SPATIAL_BN) && dpt_op_input_is(op, i, "mean var count"))
                state->kind = DPT_STATISTIC;
            else if (state && state->kind == DPT_CONSTANT && state->type == DPT_FLOAT)
                state->kind = state->lr_mult != 0 ? DPT_PARAMETER : DPT_FROZEN;
        }
    }
}

dpt_status dpt_pass_recognise(dpt_model *model)
{
    dpt_graph *step = model->step;
    if (model->is_recognised)
        return DPT_OK;
    find_seeds(step);
    bool *descends = DPT_VALUE_TABLE(step, bool), has_gradient_ops = spread_gradients(step, descends);
    DPT_FOR (op, step->ops) {
        model->has_gradients |= writes_any(op, descends) && dpt_op_writes_state(op);
        if (op->role == DPT_GRADIENT && dpt_op_is(op, DPT_OP_UNKNOWN))
            hint_weight_gradients(model, op);
    }
    if (has_gradient_ops && !model->has_gradients && !model->options.forward_only)
        dpt_model_tell(model, &model->notes, "the net has gradient ops but no updates, so dpt makes both anew");
    model->has_gradients &= !model->options.forward_only;
    model->keeps_modes = model->has_gradients;
    if (!model->has_gradients)
        keep_forward_ops(step);
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        find_results(model, graph);
    classify_states(step);
    return DPT_OK;
}
