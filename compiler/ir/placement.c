#include "compiler/ir/placement.h"

#include "compiler/ir/builder.h"
#include "compiler/ops/rules.h"

static const char as_weight[] = "it takes a value that has a row for each sample as a weight";

typedef struct {
    const dpt_op *op;
    const bool *reduced;
    dpt_placing result;
} placer;

/* An input that is absent, or whose placement does not matter, counts as replicated. */
static dpt_placement arriving(const placer *p, size_t index)
{
    const dpt_value *input = p->op->inputs[index];
    if (!input || dpt_op_input_has(p->op, index, DPT_UNPLACED))
        return DPT_REPLICATED;
    return input->placement == DPT_PARTIAL && p->reduced && p->reduced[input->id] ? DPT_REPLICATED : input->placement;
}

static void mixes(placer *p, const char *how)
{
    p->result.mixes = p->result.mixes ? p->result.mixes : how;
}

static void need_whole(placer *p, size_t index)
{
    dpt_placement placement = arriving(p, index);
    if (placement == DPT_LOCAL && !dpt_op_reads_shape(p->op, index))
        mixes(p, "it needs the statistics of the whole batch, which BatchNorm gives only with --sync-bn");
    if (placement == DPT_PARTIAL && !dpt_op_reads_shape(p->op, index))
        p->result.needs[index].kind = DPT_NEEDS_WHOLE;
}

/* With no split input. A partial passes through one input that the op is linear in, or through all of its terms: a
 * whole term must count once. Slices give slices, and their sum is a partial. */
static void place_whole(placer *p)
{
    const dpt_op *op = p->op;
    const dpt_placement *gives = dpt_rules_of(op->signature->kind).gives;
    bool terms_pass = true;
    for (size_t i = 0; i < op->input_count; i++)
        terms_pass &= !dpt_op_input_has(op, i, DPT_TERM) || arriving(p, i) == DPT_PARTIAL;
    dpt_placement result = DPT_REPLICATED;
    for (size_t i = 0; i < op->input_count; i++) {
        dpt_placement placement = arriving(p, i);
        bool passes = dpt_op_input_has(op, i, DPT_TERM)
                          ? terms_pass
                          : dpt_op_input_has(op, i, DPT_LINEAR) && result != DPT_PARTIAL && dpt_op_is_linear(op);
        if (placement == DPT_SLICED || (placement == DPT_PARTIAL && passes))
            result = placement;
        else
            need_whole(p, i);
    }
    for (size_t i = 0; i < op->output_count; i++) {
        bool is_whole = dpt_slot_has(op->signature->outputs, i, DPT_WHOLE);
        bool sums_slices = result == DPT_SLICED && dpt_slot_has(op->signature->outputs, i, DPT_SUMMED);
        p->result.outputs[i] = (dpt_spread){gives         ? *gives
                                            : sums_slices ? DPT_PARTIAL
                                            : is_whole    ? DPT_REPLICATED
                                                          : result,
                                            DPT_LEADS};
        if (op->outputs[i] && p->result.outputs[i].placement == DPT_SPLIT) /* whoever made the op chose where to cut */
            p->result.outputs[i].split = op->outputs[i]->split;
    }
}

static dpt_split ask(placer *p, dpt_question *q, bool is_output, size_t index)
{
    q->to = dpt_port_of(p->op, is_output, index);
    dpt_split split = dpt_follow(q);
    if (split.axis != DPT_AXIS_MIXED)
        return split;
    mixes(p, "it works along the axis that holds them");
    return DPT_LEADS;
}

/* Split inputs must agree, and a whole one that runs along the same axis is cut. */
static void place_input(placer *p, dpt_question *q, size_t index)
{
    const dpt_value *input = p->op->inputs[index];
    dpt_split split = ask(p, q, false, index);
    bool has_rows = split.axis >= 0;
    if (arriving(p, index) == DPT_SPLIT) {
        bool is_weight = q->to.slot->flags & DPT_WHOLE || !dpt_rules_of(p->op->signature->kind).follow;
        if (!has_rows || split.axis != input->split.axis || split.outer != input->split.outer)
            mixes(p, is_weight ? as_weight : "its inputs hold them along different axes");
    } else if (has_rows && input->placement != DPT_LOCAL) {
        p->result.needs[index] = (dpt_need){DPT_NEEDS_ROWS, split};
        if (input->shape.rank == 0)
            mixes(p, "it pairs them with a scalar");
    } else if (input->placement != DPT_LOCAL || !dpt_op_input_has(p->op, index, DPT_MAY_BE_OWN)) {
        need_whole(p, index);
    }
}

/* The gradient of a whole value is a sum over the rows. */
static void place_output(placer *p, dpt_question *q, size_t index)
{
    dpt_split split = ask(p, q, true, index);
    dpt_placement placement = split.axis >= 0                                     ? DPT_SPLIT
                              : split.axis == DPT_AXIS_OWN                        ? DPT_LOCAL
                              : split.axis == DPT_AXIS_SUMMED || !q->to.is_output ? DPT_PARTIAL
                                                                                  : DPT_REPLICATED;
    p->result.outputs[index] = (dpt_spread){placement, placement == DPT_SPLIT ? split : DPT_LEADS};
    if (p->op->outputs[index]->state && (placement == DPT_SPLIT || placement == DPT_LOCAL))
        mixes(p, "it keeps a value with a row for each sample from one step to the next");
}

dpt_placing dpt_op_place(dpt_arena *arena, const dpt_graph *graph, const dpt_op *op, const bool *reduced)
{
    placer p = {op, reduced, {DPT_NEW(arena, dpt_need, op->input_count), DPT_NEW(arena, dpt_spread, op->output_count)}};
    size_t lead = 0;
    while (lead < op->input_count && arriving(&p, lead) != DPT_SPLIT)
        lead++;
    if (lead == op->input_count) {
        place_whole(&p);
        return p.result;
    }
    dpt_question q = {op, dpt_port_of(op, false, lead), .graph = graph};
    if (q.from.slot->flags & DPT_WHOLE)
        mixes(&p, as_weight);
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && !dpt_op_input_has(op, i, DPT_UNPLACED))
            place_input(&p, &q, i);
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i])
            place_output(&p, &q, i);
    return p.result;
}

void dpt_placing_apply(const dpt_placing *placing, const dpt_op *op)
{
    for (size_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i]) {
            op->outputs[i]->placement = placing->outputs[i].placement;
            op->outputs[i]->split = placing->outputs[i].split;
        }
    }
}

static bool mark_reduced(const dpt_placements *placements, const dpt_value *value)
{
    bool is_new = value->placement == DPT_PARTIAL && !placements->reduced[value->id];
    placements->reduced[value->id] |= is_new;
    return is_new;
}

/* Gives whether it marked a value. */
static bool place_in_graph(dpt_graph *graph, size_t index, dpt_placements *placements)
{
    const dpt_op *op = graph->ops.items[index];
    dpt_placing placing = placements->ops[index] = dpt_op_place(graph->arena, graph, op, placements->reduced);
    dpt_placing_apply(&placing, op);
    if (placing.mixes && !placements->mixer) {
        placements->mixer = op;
        placements->mixes = placing.mixes;
    }
    bool marked = false;
    for (size_t i = 0; i < op->input_count; i++) {
        if (placing.needs[i].kind != DPT_AS_IS)
            marked |= mark_reduced(placements, op->inputs[i]);
        if (placing.needs[i].kind == DPT_NEEDS_ROWS)
            placements->takes_rows = op;
    }
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && op->outputs[i]->state)
            marked |= mark_reduced(placements, op->outputs[i]);
    return marked;
}

/* A reduce sums in place, so once one reader needs a value whole, all get it so. That can change what the earlier ones
 * give, hence the loop; marks are only ever added, and two rounds are usual. */
dpt_placements dpt_graph_place(dpt_graph *graph)
{
    dpt_placements placements = {DPT_VALUE_TABLE(graph, bool), DPT_NEW(graph->arena, dpt_placing, graph->ops.count)};
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < graph->ops.count; i++)
            changed |= place_in_graph(graph, i, &placements);
        DPT_FOR (output, graph->outputs)
            changed |= mark_reduced(&placements, output->value);
    }
    DPT_FOR (value, graph->values)
        placements.reduced[value->id] &= value->placement == DPT_PARTIAL;
    return placements;
}

dpt_status dpt_group_partials(dpt_graph *graph, dpt_op *op)
{
    dpt_value_list partials = {0}, others = {0};
    for (size_t i = 0; i < op->input_count; i++) {
        dpt_value_list *list = op->inputs[i]->placement == DPT_PARTIAL ? &partials : &others;
        DPT_PUSH(graph->arena, *list, op->inputs[i]);
    }
    if (partials.count < 2 || !others.count)
        return DPT_OK;
    dpt_builder builder = dpt_builder_for(graph, op);
    DPT_INPUT(op, "x") = dpt_build(&builder, DPT_OP_SUM, (dpt_values){partials.items, partials.count},
                                   DPT_OUTPUT(op, "y")->name, DPT_NO_ATTRS);
    memcpy(&DPT_NTH_INPUT(op, "x", 1), others.items, others.count * sizeof *op->inputs);
    op->input_count = others.count + 1;
    return builder.status;
}

dpt_status dpt_placements_refuse(const dpt_placements *placements, const char *consequence)
{
    const dpt_op *op = placements->mixer;
    return DPT_AT(dpt_error("this op mixes the samples of a batch (%s), so %s", placements->mixes, consequence), "%s",
                  op->origin ? op->origin : op->type);
}
