/* Assumes the Updates of shard-optimizer, and the ops in their final order.
 * Guarantees, with --shard-weights, that each large weight, frozen or not, is kept in slices. In the step and in the
 * tests, an Allgather makes it whole for each use, and starts one use of a weight ahead. What the forward pass makes by
 * rearranging such weights is made again for the backward pass, since keeping it would be keeping them. */
#include "passes/parallelise/slices.h"
#include "passes/passes.h"

static bool is_sliced_weight(const dpt_value *value)
{
    return value && value->state && value->state->is_sliced && value->state->kind != DPT_OPTIMIZER;
}

static void choose_weights(dpt_model *model)
{
    const bool *is_large = dpt_slices_find_large(model);
    dpt_graph_count_uses(model->step);
    DPT_FOR (value, model->step->values) {
        dpt_state *state = value->state;
        if (state && state->kind == DPT_FROZEN && value->uses)
            state->is_sliced = is_large[state->index];
        else if (state && state->kind == DPT_PARAMETER && dpt_op_is(value->producer, DPT_OP_ALLGATHER))
            state->is_sliced = value->uses == 1;
    }
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        DPT_FOR (output, graph->outputs)
            if (is_sliced_weight(output->value))
                output->value->state->is_sliced = false;
}

/* Each Update then works on the state itself. */
static void drop_round_trips(dpt_graph *step)
{
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        if (dpt_op_is(op, DPT_OP_TAKE_SLICE) && is_sliced_weight(dpt_op_subject(op)))
            dpt_op_result(op)->replacement = dpt_op_subject(op);
        else if (dpt_op_is(op, DPT_OP_ALLGATHER) && is_sliced_weight(dpt_op_result(op)))
            dpt_op_subject(op)->state = dpt_op_result(op)->state;
        else
            dpt_graph_append(step, op);
    }
    dpt_graph_resolve(step);
}

typedef struct {
    bool is_rearranged; /* from weights alone, some of them sliced */
    dpt_value *again;
} derivation;

static bool rearranges_weights(const dpt_op *op, const derivation *of)
{
    bool has_slices = false;
    if (op->role != DPT_FORWARD || !dpt_has_word("Concat Copy Flatten Reshape Slice Transpose", op->type))
        return false;
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_value *x = op->inputs[i];
        if (x && !of[x->id].is_rearranged && (!x->state || x->producer || x->state->kind == DPT_STATISTIC))
            return false;
        has_slices |= x && (of[x->id].is_rearranged || is_sliced_weight(x));
    }
    return has_slices && !dpt_op_writes_state(op);
}

static dpt_value *again(dpt_graph *step, dpt_value *value, derivation *of)
{
    if (!value || !of[value->id].is_rearranged)
        return value;
    if (!of[value->id].again) {
        dpt_op *op = dpt_op_copy(step->arena, value->producer);
        op->role = DPT_GRADIENT;
        for (size_t i = 0; i < op->input_count; i++)
            op->inputs[i] = again(step, op->inputs[i], of);
        memset(op->outputs, 0, op->output_count * sizeof *op->outputs);
        of[value->id].again = DPT_OUTPUT(op, "y") = dpt_graph_value_like(step, value);
        dpt_graph_append(step, op);
    }
    return of[value->id].again;
}

static void rearrange_again(dpt_graph *step)
{
    derivation *of = DPT_VALUE_TABLE(step, derivation);
    bool has_updated = false;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        has_updated |= dpt_op_writes_state(op) && !dpt_op_is(op, DPT_OP_RUNNING_MOMENTS) && op->role == DPT_UPDATE &&
                       dpt_op_result(op)->type == DPT_FLOAT;
        if (rearranges_weights(op, of))
            of[dpt_op_result(op)->id].is_rearranged = true;
        for (size_t i = 0; !has_updated && op->role == DPT_GRADIENT && i < op->input_count; i++)
            if (!dpt_op_reads_shape(op, i))
                op->inputs[i] = again(step, op->inputs[i], of);
        dpt_graph_append(step, op);
    }
}

typedef struct {
    dpt_value *whole;
    size_t last_use; /* counts the ops that read sliced weights */
} gathering;

/* A weight that would be on its way again before it is dropped is kept. What is gathered for an update op is not there
 * for the others, which run for every batch. */
static bool serves(const gathering *g, const dpt_op *reader, size_t use)
{
    return g->whole && use - g->last_use <= 2 && (g->whole->producer->role != DPT_UPDATE || reader->role == DPT_UPDATE);
}

static dpt_op *make_gather(dpt_graph *graph, const dpt_op *reader, dpt_value *slice)
{
    dpt_op *gather = dpt_op_create(graph->arena, DPT_OP_ALLGATHER, 1, 1);
    gather->layer = reader->layer;
    gather->origin = reader->origin;
    gather->role = reader->role;
    DPT_INPUT(gather, "x") = slice;
    dpt_value *whole = DPT_OUTPUT(gather, "y") = dpt_graph_value(graph, slice->name);
    whole->shape = slice->state->shape;
    whole->producer = gather;
    return gather;
}

static void insert_gathers(dpt_model *model, dpt_graph *graph)
{
    DPT_FOR (value, graph->values)
        if (is_sliced_weight(value) && !value->producer)
            dpt_value_slice(model, value);
    gathering *gatherings = DPT_NEW(graph->arena, gathering, model->states.count);
    dpt_op_list ops = dpt_graph_take_ops(graph), *before = DPT_NEW(graph->arena, dpt_op_list, ops.count);
    size_t uses = 0, last_reader = 0;
    DPT_FOR (op, ops) {
        bool reads = false;
        for (size_t i = 0; !dpt_op_is(op, DPT_OP_UPDATE) && i < op->input_count; i++) {
            if (!is_sliced_weight(op->inputs[i]))
                continue;
            gathering *g = &gatherings[op->inputs[i]->state->index];
            if (!g->whole || !dpt_op_reads_shape(op, i)) {
                if (!serves(g, op, uses)) {
                    dpt_op *gather = make_gather(graph, op, op->inputs[i]);
                    DPT_PUSH(graph->arena, before[last_reader], gather);
                    g->whole = dpt_op_result(gather);
                }
                g->last_use = uses;
                reads = true;
            }
            op->inputs[i] = g->whole;
        }
        uses += reads;
        last_reader = reads ? op_at : last_reader;
    }
    DPT_FOR (op, ops) {
        DPT_FOR (gather, before[op_at])
            dpt_graph_append(graph, gather);
        dpt_graph_append(graph, op);
    }
}

dpt_status dpt_pass_shard_weights(dpt_model *model)
{
    if (!model->options.shard_weights || dpt_slices_obstacle(model))
        return DPT_OK;
    choose_weights(model);
    drop_round_trips(model->step);
    rearrange_again(model->step);
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        insert_gathers(model, graph);
    int64_t weights = 0, sliced = 0;
    DPT_FOR (state, model->states) {
        bool is_weight = state->kind == DPT_PARAMETER || state->kind == DPT_FROZEN;
        weights += is_weight;
        sliced += is_weight && state->is_sliced;
    }
    if (sliced < weights)
        dpt_model_tell(model, &model->notes,
                       "--shard-weights keeps %s of %s weights in slices; the rest are small, or are needed whole",
                       dpt_number_text(sliced).text, dpt_number_text(weights).text);
    return DPT_OK;
}
