/* Assumes that dead code is gone, so that only live ops can be refused.
 * Guarantees that every value of the step has its placement, that the batch can be divided as asked, and that a Sum
 * adds its partial terms before its whole ones, so that one reduce serves them all. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"

static dpt_status group_partials(dpt_graph *graph, dpt_op *op)
{
    dpt_value_list partials = {0}, others = {0};
    for (size_t i = 0; i < op->input_count; i++) {
        dpt_value_list *list = op->inputs[i]->placement == DPT_PARTIAL ? &partials : &others;
        DPT_PUSH(graph->arena, *list, op->inputs[i]);
    }
    if (partials.count < 2 || !others.count)
        return DPT_OK;
    dpt_builder builder = dpt_builder_for(graph, op);
    op->inputs[0] = dpt_build(&builder, DPT_OP_SUM, (dpt_values){partials.items, partials.count}, op->outputs[0]->name,
                              DPT_NO_ATTRS);
    memcpy(op->inputs + 1, others.items, others.count * sizeof *op->inputs);
    op->input_count = others.count + 1;
    return builder.status;
}

dpt_status dpt_pass_place(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_placements placements;
    dpt_status_free(dpt_graph_place(step, &placements));
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        if (dpt_op_is(op, DPT_OP_SUM))
            DPT_TRY(group_partials(step, op));
        dpt_graph_append(step, op);
    }
    dpt_status mixes_rows = dpt_graph_place(step, &placements);
    bool same_batch = !step->batch || model->rows * dpt_model_replicas(model) == step->batch;
    if (mixes_rows && (dpt_model_replicas(model) > 1 || !same_batch))
        return mixes_rows;
    dpt_status_free(mixes_rows);
    if (placements.takes_rows && !same_batch)
        return DPT_AT(
            dpt_error("this op pairs the batch with a value that has %s rows of its own; keep the net's batch size",
                      dpt_number_text(step->batch).text),
            "%s", placements.takes_rows->origin);
    return DPT_OK;
}
