/* The placement rules. Each says, given how the inputs are spread over the replicas, what the op needs of them and how
 * its outputs are then spread. */
#include "compiler/ir/placement.h"

#include "compiler/ops/rules.h"

static dpt_status mixes_rows(const char *how)
{
    return dpt_error(
        "this op mixes the samples of a batch (%s), so the batch cannot be divided; compile for one device "
        "at the net's own batch size",
        how);
}

static bool any_is(const dpt_placing *p, dpt_placement placement)
{
    for (size_t i = 0; i < p->op->input_count; i++)
        if (p->in[i] == placement)
            return true;
    return false;
}

static void set_outputs(const dpt_placing *p, dpt_placement placement)
{
    for (size_t i = 0; i < p->op->output_count; i++)
        p->out[i] = placement;
}

static dpt_status need_whole(const dpt_placing *p, size_t index)
{
    if (p->in[index] == DPT_SPLIT || p->in[index] == DPT_LOCAL)
        return mixes_rows("it takes a value that has a row for each sample as a weight");
    p->needs[index] = p->in[index] == DPT_PARTIAL ? DPT_NEEDS_WHOLE : DPT_AS_IS;
    return DPT_OK;
}

static dpt_status need_rows(const dpt_placing *p, size_t index)
{
    const dpt_value *value = p->op->inputs[index];
    if (!value || p->in[index] == DPT_SPLIT)
        return DPT_OK;
    p->needs[index] = DPT_NEEDS_ROWS;
    return value->shape.rank == 0 ? mixes_rows("it pairs them with a scalar") : DPT_OK;
}

static dpt_status place_by_letters(const dpt_placing *p)
{
    const dpt_op *op = p->op;
    bool by_rows = any_is(p, DPT_SPLIT), partial = false;
    dpt_status status = DPT_OK;
    for (size_t i = 0; i < op->input_count; i++) {
        char letter = dpt_signature_letter(op->info->inputs, i);
        if (by_rows && strchr("xgians", letter))
            status = dpt_status_first(status, need_rows(p, i));
        else if (strchr("ga", letter))
            partial |= p->in[i] == DPT_PARTIAL;
        else if (!strchr("shl", letter))
            status = dpt_status_first(status, need_whole(p, i));
    }
    for (size_t i = 0; i < op->output_count; i++) {
        char letter = dpt_signature_letter(op->info->outputs, i);
        p->out[i] = !strchr("xp", letter)      ? DPT_REPLICATED
                    : by_rows && letter == 'x' ? DPT_SPLIT
                    : by_rows || partial       ? DPT_PARTIAL
                                               : DPT_REPLICATED;
    }
    if (!status && by_rows && dpt_op_has(op, DPT_ACROSS_AXIS) && dpt_attr_int(&op->attrs, "axis", 1) == 0)
        return mixes_rows("it works along axis 0");
    return status;
}

dpt_status dpt_op_place(const dpt_placing *placing)
{
    const dpt_op *op = placing->op;
    return DPT_AT(op->info->place ? op->info->place(placing) : place_by_letters(placing), "%s",
                  op->origin ? op->origin : op->type);
}

/* An op with no row is taken to treat each sample alone. `recognise` has marked its weight gradients as partial. */
dpt_status dpt_place_unknown(const dpt_placing *p)
{
    bool by_rows = any_is(p, DPT_SPLIT);
    for (size_t i = 0; i < p->op->input_count; i++)
        p->needs[i] = p->in[i] == DPT_PARTIAL ? DPT_NEEDS_WHOLE : DPT_AS_IS;
    for (size_t i = 0; i < p->op->output_count; i++) {
        const dpt_value *output = p->op->outputs[i];
        p->out[i] = !by_rows ? DPT_REPLICATED : output && output->placement == DPT_PARTIAL ? DPT_PARTIAL : DPT_SPLIT;
    }
    return DPT_OK;
}

/* Without statistics from outside, each device has its own, and its share of their mean. */
dpt_status dpt_place_batch_norm(const dpt_placing *p)
{
    dpt_status status = place_by_letters(p);
    if (p->out[0] == DPT_SPLIT && !p->op->inputs[3]) {
        p->out[1] = p->out[2] = DPT_LOCAL;
        p->out[3] = DPT_PARTIAL;
    }
    return status;
}

/* Whether input INDEX, the op's operand SIDE, runs along axis 0 of the broadcast RESULT. */
static bool spans_rows(const dpt_placing *p, size_t index, int side, const dpt_value *result)
{
    const dpt_value *value = p->op->inputs[index];
    if (!value || !dpt_shape_known(&value->shape) || !dpt_shape_known(&result->shape))
        return p->in[index] == DPT_SPLIT;
    return value->shape.rank > 0 && dpt_broadcast_offset(p->op, side, value->shape.rank, result->shape.rank) == 0 &&
           (p->in[index] == DPT_SPLIT || value->shape.dims[0] > 1);
}

/* For an operand that broadcasts to a RESULT that is split. */
static dpt_status place_operand(const dpt_placing *p, size_t index, int side, const dpt_value *result)
{
    if (spans_rows(p, index, side, result))
        return need_rows(p, index);
    if (p->in[index] == DPT_SPLIT)
        return mixes_rows("it broadcasts them along another axis");
    return dpt_op_reads_shape(p->op, index) ? DPT_OK : need_whole(p, index);
}

static dpt_status place_broadcast_rows(const dpt_placing *p)
{
    set_outputs(p, DPT_SPLIT);
    for (size_t i = 0; i < p->op->input_count; i++)
        DPT_TRY(place_operand(p, i, (int)i, p->op->outputs[0]));
    return DPT_OK;
}

/* Every STEP-th input is a term. The sum of partials is partial, but a whole term must count once. */
static dpt_status place_terms(const dpt_placing *p, size_t step)
{
    bool all_partial = true;
    for (size_t i = 0; i < p->op->input_count; i += step)
        all_partial &= p->in[i] == DPT_PARTIAL;
    bool by_rows = any_is(p, DPT_SPLIT);
    set_outputs(p, by_rows ? DPT_SPLIT : all_partial ? DPT_PARTIAL : DPT_REPLICATED);
    for (size_t i = 0; i < p->op->input_count; i++) {
        if (i % step == 0 && by_rows)
            DPT_TRY(need_rows(p, i));
        else if (i % step || !all_partial)
            DPT_TRY(need_whole(p, i));
    }
    return DPT_OK;
}

dpt_status dpt_place_sum(const dpt_placing *p)
{
    return any_is(p, DPT_SPLIT) && !dpt_op_is(p->op, DPT_OP_SUM) ? place_broadcast_rows(p) : place_terms(p, 1);
}

dpt_status dpt_place_weighted_sum(const dpt_placing *p)
{
    return place_terms(p, 2);
}

/* A product stays partial in one of the factors that it is linear in. */
dpt_status dpt_place_product(const dpt_placing *p)
{
    if (any_is(p, DPT_SPLIT))
        return place_broadcast_rows(p);
    bool keeps_b = p->in[0] != DPT_PARTIAL && p->op->info->inputs[1] == 'g';
    set_outputs(p, p->in[keeps_b]);
    return need_whole(p, !keeps_b);
}

dpt_status dpt_place_binary_gradient(const dpt_placing *p)
{
    if (!any_is(p, DPT_SPLIT))
        return place_by_letters(p);
    const dpt_value *dy = p->op->inputs[0];
    for (int side = 0; side < 2; side++)
        p->out[side] = spans_rows(p, 1 + (size_t)side, side, dy) ? DPT_SPLIT : DPT_PARTIAL;
    DPT_TRY(need_rows(p, 0));
    DPT_TRY(place_operand(p, 1, 0, dy));
    return place_operand(p, 2, 1, dy);
}

dpt_status dpt_place_sum_reduce_like(const dpt_placing *p)
{
    if (!any_is(p, DPT_SPLIT))
        return place_by_letters(p);
    p->out[0] = spans_rows(p, 1, 1, p->op->inputs[0]) ? DPT_SPLIT : DPT_PARTIAL;
    DPT_TRY(need_rows(p, 0));
    return place_operand(p, 1, 1, p->op->inputs[0]);
}

dpt_status dpt_place_scale(const dpt_placing *p)
{
    bool shifts_partial = p->in[0] == DPT_PARTIAL && dpt_attr_float(&p->op->attrs, "shift", 0) != 0;
    p->out[0] = shifts_partial ? DPT_REPLICATED : p->in[0];
    return shifts_partial ? need_whole(p, 0) : DPT_OK;
}

dpt_status dpt_place_as_first(const dpt_placing *p)
{
    p->out[0] = p->in[0];
    return DPT_OK;
}

dpt_status dpt_place_take_rows(const dpt_placing *p)
{
    p->out[0] = DPT_SPLIT;
    return need_whole(p, 0);
}

dpt_status dpt_place_by_last_axis(const dpt_placing *p)
{
    DPT_TRY(place_by_letters(p));
    return p->out[0] == DPT_SPLIT && p->op->inputs[0]->shape.rank == 1 ? mixes_rows("its last axis is the batch")
                                                                       : DPT_OK;
}

dpt_status dpt_place_stop_request(const dpt_placing *p)
{
    p->out[0] = DPT_PARTIAL;
    return DPT_OK;
}

dpt_status dpt_place_collective(const dpt_placing *p)
{
    set_outputs(p, DPT_REPLICATED);
    return DPT_OK;
}

dpt_status dpt_place_reduce_scatter(const dpt_placing *p)
{
    set_outputs(p, DPT_SLICED);
    return DPT_OK;
}

/* It treats each element alone, so a slice of the gradient gives that slice of the results. */
dpt_status dpt_place_update(const dpt_placing *p)
{
    dpt_status status = place_by_letters(p);
    if (any_is(p, DPT_SLICED))
        set_outputs(p, DPT_SLICED);
    return status;
}

static bool mark_reduced(const dpt_placements *placements, const dpt_value *value)
{
    bool is_new = value->placement == DPT_PARTIAL && !placements->reduced[value->id];
    placements->reduced[value->id] |= is_new;
    return is_new;
}

static dpt_status place_op(dpt_graph *graph, size_t index, dpt_placements *placements, bool *out_changed)
{
    dpt_op *op = graph->ops.items[index];
    dpt_placement *in = DPT_NEW(graph->arena, dpt_placement, op->input_count + op->output_count);
    dpt_placing p = {op, in, DPT_NEW(graph->arena, dpt_need, op->input_count), in + op->input_count};
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_value *input = op->inputs[i];
        bool arrives_whole = !input || (input->placement == DPT_PARTIAL && placements->reduced[input->id]);
        in[i] = arrives_whole ? DPT_REPLICATED : input->placement;
    }
    dpt_status status = dpt_op_place(&p);
    placements->needs[index] = p.needs;
    for (size_t i = 0; i < op->input_count; i++) {
        if (p.needs[i] != DPT_AS_IS)
            *out_changed |= mark_reduced(placements, op->inputs[i]);
        if (p.needs[i] == DPT_NEEDS_ROWS)
            placements->takes_rows = op;
    }
    for (size_t i = 0; i < op->output_count; i++) {
        dpt_value *output = op->outputs[i];
        if (!output)
            continue;
        output->placement = p.out[i];
        if (output->state)
            *out_changed |= mark_reduced(placements, output);
        if (!status && output->state && (p.out[i] == DPT_SPLIT || p.out[i] == DPT_LOCAL))
            status = DPT_AT(mixes_rows("it keeps a value with a row for each sample from one step to the next"), "%s",
                            op->origin);
    }
    return status;
}

/* A reduce sums in place, so once one reader needs a value whole, all get it so. That can change what the earlier ones
 * give, hence the loop; marks are only ever added, and two rounds are usual. */
dpt_status dpt_graph_place(dpt_graph *graph, dpt_placements *out_placements)
{
    *out_placements =
        (dpt_placements){DPT_VALUE_TABLE(graph, bool), DPT_NEW(graph->arena, dpt_need *, graph->ops.count)};
    dpt_status status = DPT_OK;
    for (bool changed = true; changed;) {
        changed = false;
        dpt_status_free(status);
        status = DPT_OK;
        for (size_t i = 0; i < graph->ops.count; i++)
            status = dpt_status_first(status, place_op(graph, i, out_placements, &changed));
        DPT_FOR (output, graph->outputs)
            changed |= mark_reduced(out_placements, output->value);
    }
    DPT_FOR (value, graph->values)
        out_placements->reduced[value->id] &= value->placement == DPT_PARTIAL;
    return status;
}
