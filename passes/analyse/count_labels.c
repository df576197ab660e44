/* Assumes that every ratio reads its divisor as a value.
 * Guarantees that a pass over all the test data gives what one batch of it all would, where an output divides by a sum
 * over the batch, such as the number of labels that are not ignored. Such an output is followed by the terms that add
 * up to it, and each that is a ratio by its count, with which the run weighs it. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"

static bool is_number(const dpt_value *value)
{
    return value->type == DPT_FLOAT && dpt_shape_known(&value->shape) && dpt_shape_count(&value->shape) == 1 &&
           (value->placement != DPT_SPLIT || !value->shape.rank);
}

/* The sum over the batch that divides VALUE, or NULL. */
static dpt_value *count_of(const dpt_value *value)
{
    const dpt_op *op = value->producer;
    while (dpt_op_is(op, DPT_OP_SCALE) || dpt_op_is(op, DPT_OP_COPY) || dpt_op_is(op, DPT_OP_RESHAPE))
        op = DPT_INPUT(op, "x")->producer;
    dpt_value *count = !op ? NULL : dpt_op_is(op, DPT_OP_DIV) ? DPT_INPUT(op, "b") : dpt_op_find_input(op, "total");
    return count && count->placement == DPT_PARTIAL && is_number(count) ? count : NULL;
}

/* Gives whether any term has a count. */
static bool add_terms(dpt_graph *graph, dpt_value *value, int depth)
{
    enum { MAX_DEPTH = 8 };
    const dpt_op *op = value->producer;
    bool is_sum = depth < MAX_DEPTH && (dpt_op_is(op, DPT_OP_SUM) || dpt_op_is(op, DPT_OP_ADD)), counts = false;
    for (size_t i = 0; is_sum && i < op->input_count; i++)
        counts |= add_terms(graph, op->inputs[i], depth + 1);
    if (is_sum)
        return counts;
    dpt_value *count = count_of(value);
    dpt_graph_output(graph, value->name, DPT_OUTPUT_TERM, value);
    if (count)
        dpt_graph_output(graph, count->name, DPT_OUTPUT_COUNT, count);
    return count != NULL;
}

static void count_labels(dpt_graph *graph)
{
    size_t count = graph->outputs.count;
    dpt_output_info **outputs = dpt_arena_copy(graph->arena, graph->outputs.items, count * sizeof(dpt_output_info *));
    dpt_graph_place(graph);
    graph->outputs.count = 0;
    for (size_t i = 0; i < count; i++) {
        DPT_PUSH(graph->arena, graph->outputs, outputs[i]);
        size_t plain = graph->outputs.count;
        if (!is_number(outputs[i]->value) || !add_terms(graph, outputs[i]->value, 0))
            graph->outputs.count = plain;
    }
}

dpt_status dpt_pass_count_labels(dpt_model *model)
{
    DPT_FOR (test, model->tests)
        if (!test->batches)
            count_labels(test->batch);
    return DPT_OK;
}
