/* Assumes that no pass that depends on the topology, or is optional, has moved a random op.
 * Guarantees that each random op has its own `stream`, which keys its numbers along with the seed and the iteration. */
#include "passes/passes.h"

static void number(dpt_graph *graph, int64_t *next)
{
    DPT_FOR (op, graph->ops)
        if (dpt_op_takes(op, "stream") && !dpt_op_is_gradient(op))
            dpt_attr_set(graph->arena, &op->attrs, DPT_INT("stream", (*next)++));
}

dpt_status dpt_pass_number_streams(dpt_model *model)
{
    int64_t next = 0;
    number(model->init, &next);
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        number(graph, &next);
    return DPT_OK;
}
