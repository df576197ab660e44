/* Assumes one Allreduce for each value, straight after its writer.
 * Guarantees, with --shard-optimizer or --shard-weights, that the Update of each large weight works on slices, keeps
 * its histories so, and is followed by an Allgather. A gradient that nothing needs whole gets a ReduceScatter in the
 * place of its Allreduce, in each batch of an update. Its norm is then a partial, which is reduced like any other. */
#include "compiler/ir/placement.h"
#include "passes/parallelise/slices.h"
#include "passes/passes.h"

typedef struct {
    bool feeds_slices, is_needed_whole;
} demand;

typedef struct {
    dpt_model *model;
    dpt_graph *step;
    bool *is_chosen;        /* by op index: an Update that is to work on slices */
    demand *demands;        /* by value id */
    dpt_op_list unfinished; /* Accumulates of slices that may still be on their way */
} slicer;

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

static bool hides_histories(const dpt_op *update, const bool *is_read_by_tests)
{
    for (size_t i = 0; i < update->output_count; i++) {
        const dpt_value *start = *dpt_op_overwritten(update, i), *end = update->outputs[i];
        if (start && start != DPT_INPUT(update, "w") &&
            (start->uses != 1 || end->uses != 1 || is_read_by_tests[start->state->index]))
            return false;
    }
    return true;
}

/* Gives how many it chose. */
static int64_t choose_updates(slicer *s, const bool *is_large)
{
    const bool *is_read_by_tests = find_states_read_by_tests(s->model);
    int64_t count = 0;
    DPT_FOR (op, s->step->ops) {
        s->is_chosen[op_at] = dpt_op_is(op, DPT_OP_UPDATE) && is_large[DPT_INPUT(op, "w")->state->index] &&
                              hides_histories(op, is_read_by_tests);
        count += s->is_chosen[op_at];
    }
    return count;
}

static void find_demands(slicer *s)
{
    DPT_FOR (output, s->step->outputs)
        s->demands[output->value->id].is_needed_whole = true;
    for (size_t at = s->step->ops.count; at-- > 0;) {
        const dpt_op *op = s->step->ops.items[at];
        for (size_t i = 0; i < op->input_count; i++) {
            if (!op->inputs[i])
                continue;
            demand *d = &s->demands[op->inputs[i]->id];
            if (s->is_chosen[at] && dpt_op_input_is(op, i, "gradient"))
                d->feeds_slices = true;
            else if (i || !dpt_op_takes_slice(op) || dpt_op_writes_state(op))
                d->is_needed_whole = true;
            else if (!dpt_op_is(op, DPT_OP_SUM_SQR_ELEMENTS))
                d->is_needed_whole |= s->demands[dpt_op_result(op)->id].is_needed_whole;
        }
    }
}

static bool can_scatter(const slicer *s, const dpt_op *reduce)
{
    const demand *d = dpt_op_is(reduce, DPT_OP_ALLREDUCE) ? &s->demands[dpt_op_result(reduce)->id] : NULL;
    return d && d->feeds_slices && !d->is_needed_whole;
}

/* Whether OP accumulates a gradient for a ReduceScatter, and so can accumulate its slices instead. */
static bool precedes_scatter(const slicer *s, const dpt_op *op)
{
    return dpt_op_is(op, DPT_OP_ACCUMULATE) && dpt_op_subject(op)->uses == 1 && dpt_op_result(op)->uses == 1 &&
           can_scatter(s, dpt_op_result(op)->last_reader);
}

static void finish_accumulating(slicer *s)
{
    DPT_FOR (op, s->unfinished)
        dpt_graph_append(s->step, op);
    s->unfinished.count = 0;
}

static dpt_value *add_slicing(slicer *s, const dpt_op *near, dpt_op_kind kind, dpt_value *whole)
{
    dpt_builder builder = dpt_builder_for(s->step, near);
    dpt_value *slice = dpt_value_slice(s->model, dpt_graph_value_like(s->step, whole));
    dpt_build_onto(&builder, kind, DPT_IN(whole), DPT_IN(slice), DPT_NO_ATTRS);
    return slice;
}

/* The Accumulate stands where the runtime waits anyway: before the ReduceScatter that follows more work. */
static void scatter_each_batch(slicer *s, dpt_op *accumulate)
{
    if (!dpt_op_is(s->step->ops.items[s->step->ops.count - 1], DPT_OP_REDUCE_SCATTER))
        finish_accumulating(s);
    dpt_value *total = dpt_value_slice(s->model, dpt_op_result(accumulate));
    DPT_INPUT(accumulate, "x") = add_slicing(s, accumulate, DPT_OP_REDUCE_SCATTER, DPT_INPUT(accumulate, "x"));
    dpt_op_result(total->last_reader)->replacement = total;
    DPT_PUSH(s->step->arena, s->unfinished, accumulate);
}

static void slice_update(slicer *s, dpt_op *update)
{
    dpt_value **gradient = &DPT_INPUT(update, "gradient"), *whole = DPT_OUTPUT(update, "new_w");
    if (*gradient && (*gradient)->placement != DPT_SLICED)
        *gradient = add_slicing(s, update, DPT_OP_TAKE_SLICE, *gradient);
    DPT_INPUT(update, "w") = add_slicing(s, update, DPT_OP_TAKE_SLICE, DPT_INPUT(update, "w"));
    DPT_OUTPUT(update, "new_w") = dpt_graph_value_like(s->step, DPT_INPUT(update, "w"));
    for (size_t i = 0; i < update->output_count; i++) {
        if (update->outputs[i] && update->outputs[i]->state) {
            dpt_value_slice(s->model, *dpt_op_overwritten(update, i));
            dpt_value_slice(s->model, update->outputs[i])->state->is_sliced = true;
        }
    }
    dpt_graph_append(s->step, update);
    dpt_builder builder = dpt_builder_for(s->step, update);
    dpt_build_onto(&builder, DPT_OP_ALLGATHER, DPT_IN(DPT_OUTPUT(update, "new_w")), DPT_IN(whole), DPT_NO_ATTRS);
}

static void scatter(slicer *s, const dpt_op *reduce)
{
    dpt_value *sum = dpt_op_result(reduce);
    if (!sum->replacement)
        sum->replacement = add_slicing(s, reduce, DPT_OP_REDUCE_SCATTER, dpt_op_subject(reduce));
}

static dpt_status rewrite(slicer *s, dpt_op *op, bool is_chosen)
{
    for (size_t i = 0; i < op->input_count; i++) {
        if (op->inputs[i] && op->inputs[i]->replacement)
            op->inputs[i] = op->inputs[i]->replacement;
        if (op->inputs[i] && op->inputs[i]->placement == DPT_SLICED)
            finish_accumulating(s);
    }
    if (is_chosen) {
        slice_update(s, op);
        return DPT_OK;
    }
    if (dpt_op_is(op, DPT_OP_SUM))
        DPT_TRY(dpt_group_partials(s->step, op));
    if (dpt_op_touches(op, DPT_SLICED) && dpt_op_is(op, DPT_OP_SUM_SQR_ELEMENTS))
        dpt_op_result(op)->placement = DPT_PARTIAL;
    else if (dpt_op_touches(op, DPT_SLICED))
        dpt_value_slice(s->model, dpt_op_result(op));
    dpt_graph_append(s->step, op);
    return DPT_OK;
}

static void tell(dpt_model *model, const char *flag, const bool *is_large, int64_t updates, int64_t scatters)
{
    int64_t large = 0;
    DPT_FOR (state, model->states)
        large += state->kind == DPT_PARAMETER && is_large[state->index];
    if (!large)
        dpt_model_tell(model, &model->notes, "%s finds no parameter large enough to update in slices", flag);
    if (updates < large)
        dpt_model_tell(model, &model->notes,
                       "%s leaves %s of %s large parameters whole, as no fused Update has their histories to itself "
                       "(an optimiser of several ops, or a net's own under -O0)",
                       flag, dpt_number_text(large - updates).text, dpt_number_text(large).text);
    if (scatters < updates)
        dpt_model_tell(model, &model->notes,
                       "%s keeps %s of %s large gradients whole, as more than their Update needs them so (LARS, "
                       "--sync-bn, an output) or they are not reduced",
                       flag, dpt_number_text(updates - scatters).text, dpt_number_text(updates).text);
    if (scatters && model->options.no_overlap && model->accumulate == 1)
        dpt_model_tell(model, &model->notes, "--no-overlap keeps every gradient whole until the backward pass ends");
}

dpt_status dpt_pass_shard_optimizer(dpt_model *model)
{
    if (!model->options.shard_optimizer && !model->options.shard_weights)
        return DPT_OK;
    const char *flag = model->options.shard_weights ? "--shard-weights" : "--shard-optimizer";
    if (dpt_slices_obstacle(model)) {
        dpt_model_tell(model, &model->notes, "%s does nothing %s", flag, dpt_slices_obstacle(model));
        return DPT_OK;
    }
    dpt_graph *step = model->step;
    dpt_graph_count_uses(step);
    slicer s = {model, step, DPT_NEW(step->arena, bool, step->ops.count), DPT_VALUE_TABLE(step, demand)};
    const bool *is_large = dpt_slices_find_large(model);
    int64_t updates = choose_updates(&s, is_large), scatters = 0;
    find_demands(&s);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        scatters += can_scatter(&s, op);
        if (can_scatter(&s, op))
            scatter(&s, op);
        else if (precedes_scatter(&s, op))
            scatter_each_batch(&s, op);
        else
            DPT_TRY(rewrite(&s, op, s.is_chosen[op_at]));
    }
    dpt_graph_resolve(step);
    tell(model, flag, is_large, updates, scatters);
    return dpt_pass_insert_allreduce(model);
}
