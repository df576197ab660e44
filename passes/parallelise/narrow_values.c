/* Assumes that no op is still to be added, since shape rules know only floats.
 * Guarantees, under --dtype bf16 or float16, that these activations and gradients have that type: what a product gives,
 * what a light op makes of such values alone, and what a light op gives that only products read. So a sum with a float,
 * such as a transformer's residual stream, stays float; as do weights, their gradients, and all that a run reports. */
#include "compiler/ir/placement.h"
#include "formats/plan/chain_attrs.h"
#include "passes/passes.h"

/* A function that may leave float16's range, as exp does or a mask's constant, keeps floats. Those of light ops have
 * names in capitals. */
static bool is_light(const dpt_op *op)
{
    static const char functions[] = "add sub mul scale gelu gelu_da gelu_tanh gelu_tanh_da erf erf_da hard_swish "
                                    "hard_swish_da hard_sigmoid hard_sigmoid_da prelu prelu_da clip clip_da";
    if (!dpt_op_is(op, DPT_OP_MAP) && !dpt_op_is(op, DPT_OP_CHAIN))
        return dpt_op_has(op, DPT_IS_LIGHT);
    dpt_chain chain;
    dpt_chain_attrs attrs = {dpt_op_text(op, dpt_op_is(op, DPT_OP_MAP) ? "function" : "functions")};
    dpt_status_free(dpt_chain_read(attrs, 1, &chain));
    for (int i = 0; i < chain.count; i++) {
        const char *name = dpt_function_name(chain.steps[i].function);
        if (!isupper(*name) && !dpt_has_word(functions, name))
            return false;
    }
    return true;
}

static bool is_activation(dpt_slots slots, dpt_value *const *values, size_t index)
{
    const dpt_value *value = values[index];
    return value && dpt_is_float(value->type) && value->placement == DPT_SPLIT &&
           !dpt_slot_has(slots, index, DPT_SHAPE_ONLY | DPT_STAYS_FLOAT);
}

/* By value id: whether something needs more of it than a product would leave. */
static bool *find_exact_reads(const dpt_graph *graph, const bool *is_reported)
{
    bool *is_read_exactly = dpt_arena_copy(graph->arena, is_reported, graph->values.count * sizeof(bool));
    for (size_t at = graph->ops.count; at-- > 0;) {
        const dpt_op *op = graph->ops.items[at];
        bool only_moves = op->output_count && dpt_slot_at(op->signature->outputs, 0)->view_of && dpt_op_result(op) &&
                          !dpt_op_is_gradient(op) && !is_read_exactly[dpt_op_result(op)->id];
        for (size_t i = 0; i < op->input_count; i++)
            if (op->inputs[i] && !dpt_op_reads_shape(op, i))
                is_read_exactly[op->inputs[i]->id] |=
                    !(only_moves || dpt_op_takes(op, "compute")) || dpt_op_input_has(op, i, DPT_STAYS_FLOAT);
    }
    return is_read_exactly;
}

static bool reads_only_narrow(const dpt_op *op)
{
    size_t narrow = 0, all = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        all += is_activation(op->signature->inputs, op->inputs, i);
        narrow += is_activation(op->signature->inputs, op->inputs, i) && dpt_is_narrow(op->inputs[i]->type);
    }
    return narrow && narrow == all;
}

static void narrow(dpt_graph *graph, dpt_type type)
{
    bool *is_reported = DPT_VALUE_TABLE(graph, bool);
    DPT_FOR (output, graph->outputs)
        is_reported[output->value->id] = true;
    const bool *is_read_exactly = find_exact_reads(graph, is_reported);
    DPT_FOR (op, graph->ops) {
        bool gives_narrow = dpt_op_takes(op, "compute") || (is_light(op) && reads_only_narrow(op));
        for (size_t i = 0; i < op->output_count; i++) {
            dpt_value *value = op->outputs[i];
            if (is_activation(op->signature->outputs, op->outputs, i) && !value->state && !is_reported[value->id] &&
                (gives_narrow || (is_light(op) && !is_read_exactly[value->id])))
                value->type = type;
        }
    }
}

dpt_status dpt_pass_narrow_values(dpt_model *model)
{
    if (dpt_equal(model->options.dtype, "float"))
        return DPT_OK;
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_PUSH(&model->arena, graphs, model->reference);
    DPT_FOR (graph, graphs) {
        if (graph != model->step)
            dpt_graph_place(graph);
        narrow(graph, dpt_equal(model->options.dtype, "bf16") ? DPT_BF16 : DPT_FLOAT16);
    }
    return DPT_OK;
}
