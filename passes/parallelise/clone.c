/* Assumes graphs of one replica.
 * Guarantees a copy of each op for each device of a shard, and that each collective is one op that names every device's
 * operands. Only the first device initialises. Shards are just a number: each runs the same plan. */
#include "passes/passes.h"

typedef struct {
    dpt_graph *graph;
    size_t value_count;
    dpt_value **copies; /* by device, then by the original's id */
} cloner;

/* The originals serve as the first device's. */
static dpt_value *on_device(const cloner *c, dpt_value *value, int device)
{
    if (!value)
        return NULL;
    dpt_value **copy = &c->copies[(size_t)device * c->value_count + (size_t)value->id];
    if (!*copy) {
        *copy = device ? dpt_graph_value_like(c->graph, value) : value;
        (*copy)->input = value->input;
        (*copy)->state = value->state;
        (*copy)->device = device;
    }
    return *copy;
}

static dpt_value **on_devices(const cloner *c, dpt_value *const *values, size_t count, int first, int end)
{
    dpt_value **copies = DPT_NEW(c->graph->arena, dpt_value *, count * (size_t)(end - first)), **next = copies;
    for (int device = first; device < end; device++)
        for (size_t i = 0; i < count; i++)
            *next++ = on_device(c, values[i], device);
    return copies;
}

/* WORKERS devices compute, and all DEVICES take part in the collectives. */
static void clone_graph(dpt_graph *graph, int workers, int devices)
{
    cloner c = {graph, graph->values.count, DPT_NEW(graph->arena, dpt_value *, graph->values.count * (size_t)devices)};
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        if (dpt_op_has(op, DPT_IS_COLLECTIVE)) {
            op->inputs = on_devices(&c, op->inputs, op->input_count, 0, workers);
            op->outputs = on_devices(&c, op->outputs, op->output_count, 0, devices);
            op->input_count *= (size_t)workers;
            op->output_count *= (size_t)devices;
            dpt_graph_append(graph, op);
            continue;
        }
        for (int device = 0; device < workers; device++) {
            dpt_op *copy = dpt_arena_copy(graph->arena, op, sizeof *op);
            copy->device = device;
            copy->inputs = on_devices(&c, op->inputs, op->input_count, device, device + 1);
            copy->outputs = on_devices(&c, op->outputs, op->output_count, device, device + 1);
            dpt_graph_append(graph, copy);
        }
    }
    DPT_FOR (output, graph->outputs)
        output->copies = on_devices(&c, &output->value, 1, 0, devices);
    graph->devices = devices;
}

dpt_status dpt_pass_clone(dpt_model *model)
{
    int devices = (int)model->options.devices;
    clone_graph(model->init, 1, devices);
    clone_graph(model->reference, 1, 1);
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        clone_graph(graph, devices, devices);
    return DPT_OK;
}
