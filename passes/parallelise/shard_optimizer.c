/* Assumes the reduces in their buckets.
 * Guarantees, with --shard-optimizer, that the gradients which only an Update reads leave each Allreduce for a
 * ReduceScatter, and that one Allgather follows the last of their Updates, with the weights in the same order. The
 * runtime cuts both in the same places. Those Updates' histories stay sliced from one step to the next. */
#include "passes/passes.h"

/* By state index. */
static bool *find_states_read_by_tests(dpt_model *model)
{
    bool *is_read = DPT_NEW(&model->arena, bool, model->states.count);
    DPT_FOR (test, model->tests)
        DPT_FOR (op, test->batch->ops)
            for (size_t i = 0; i < op->input_count; i++)
                if (op->inputs[i] && op->inputs[i]->state)
                    is_read[op->inputs[i]->state->index] = true;
    return is_read;
}

/* Nothing else may see the gradient or the histories, nor the new weights before the step is over. */
static bool can_slice(const dpt_value *gradient, const bool *is_read_by_tests)
{
    const dpt_op *update = gradient->last_reader;
    if (gradient->uses != 1 || !dpt_op_is(update, DPT_OP_UPDATE) || DPT_INPUT(update, "gradient") != gradient)
        return false;
    for (size_t i = 0; i < update->output_count; i++) {
        const dpt_value *start = *dpt_op_overwritten(update, i), *end = update->outputs[i];
        if (start && (end->uses != 1 ||
                      (start != DPT_INPUT(update, "w") && (start->uses != 1 || is_read_by_tests[start->state->index]))))
            return false;
    }
    return true;
}

static void slice(dpt_value *gradient)
{
    const dpt_op *update = gradient->last_reader;
    for (size_t i = 0; i < update->input_count; i++)
        if (update->inputs[i] && dpt_op_input_is(update, i, "gradient h v"))
            update->inputs[i]->placement = DPT_SLICED;
    for (size_t i = 0; i < update->output_count; i++)
        if (update->outputs[i])
            update->outputs[i]->placement = DPT_SLICED;
}

/* Appends a collective for those of REDUCE's operands whose sums have that PLACEMENT, if there are any. */
static void append_part(dpt_graph *step, const dpt_op *reduce, dpt_op_kind kind, dpt_placement placement)
{
    dpt_value_list partials = {0}, sums = {0};
    for (size_t i = 0; i < reduce->output_count; i++) {
        if (reduce->outputs[i]->placement == placement) {
            DPT_PUSH(step->arena, partials, reduce->inputs[i]);
            DPT_PUSH(step->arena, sums, reduce->outputs[i]);
        }
    }
    dpt_builder builder = dpt_builder_for(step, reduce);
    if (sums.count)
        dpt_build_onto(&builder, kind, (dpt_values){partials.items, partials.count},
                       (dpt_values){sums.items, sums.count}, DPT_NO_ATTRS);
}

static void append_gather(dpt_graph *step, const dpt_op *scatter)
{
    size_t count = scatter->output_count;
    dpt_value **slices = DPT_NEW(step->arena, dpt_value *, count), **wholes = DPT_NEW(step->arena, dpt_value *, count);
    for (size_t i = 0; i < count; i++) {
        slices[i] = DPT_OUTPUT(scatter->outputs[i]->last_reader, "new_w");
        wholes[i] = dpt_graph_value_like(step, slices[i]);
        wholes[i]->placement = DPT_REPLICATED;
        wholes[i]->state = slices[i]->state;
    }
    dpt_builder builder = dpt_builder_for(step, scatter);
    dpt_build_onto(&builder, DPT_OP_ALLGATHER, (dpt_values){slices, count}, (dpt_values){wholes, count}, DPT_NO_ATTRS);
}

/* Gives how many Updates it has sliced. */
static int64_t rewrite(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_graph_count_uses(step);
    const bool *is_read_by_tests = find_states_read_by_tests(model);
    size_t *updated = DPT_VALUE_TABLE(step, size_t); /* by a ReduceScatter's first output */
    int64_t sliced = 0;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        if (dpt_op_is(op, DPT_OP_ALLREDUCE) && op->role == DPT_UPDATE) {
            for (size_t i = 0; i < op->output_count; i++)
                if (can_slice(op->outputs[i], is_read_by_tests))
                    slice(op->outputs[i]);
            append_part(step, op, DPT_OP_REDUCE_SCATTER, DPT_SLICED);
            append_part(step, op, DPT_OP_ALLREDUCE, DPT_REPLICATED);
            continue;
        }
        dpt_graph_append(step, op);
        if (!dpt_op_touches(op, DPT_SLICED))
            continue;
        const dpt_op *scatter = DPT_INPUT(op, "gradient")->producer;
        sliced++;
        if (++updated[dpt_op_result(scatter)->id] == scatter->output_count)
            append_gather(step, scatter);
    }
    return sliced;
}

dpt_status dpt_pass_shard_optimizer(dpt_model *model)
{
    const dpt_options *options = &model->options;
    if (!options->shard_optimizer)
        return DPT_OK;
    const char *obstacle = options->forward_only                ? "in a plan for inference"
                           : dpt_model_replicas(model) == 1     ? "on one device"
                           : options->no_optimize               ? "under -O0"
                           : dpt_equal(options->emit, "caffe2") ? "in a plan for Caffe2"
                                                                : NULL;
    if (obstacle) {
        dpt_model_tell(model, &model->notes, "--shard-optimizer does nothing %s", obstacle);
        return DPT_OK;
    }
    int64_t sliced = rewrite(model), parameters = 0;
    DPT_FOR (state, model->states)
        parameters += state->kind == DPT_PARAMETER;
    if (sliced < parameters)
        dpt_model_tell(model, &model->notes,
                       "--shard-optimizer leaves %s of %s parameters with their Allreduce, as more than a fused Update "
                       "reads their gradients or their state (clipping, LARS, float16, an optimiser of several ops)",
                       dpt_number_text(parameters - sliced).text, dpt_number_text(parameters).text);
    return DPT_OK;
}
