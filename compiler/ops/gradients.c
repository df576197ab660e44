/* Wires gradient ops by the names of their operands. */
#include "compiler/ops/rules.h"

dpt_op_kind dpt_gradient_op_of(dpt_op_kind kind)
{
    for (dpt_op_kind other = 0; kind && other < DPT_OP_COUNT; other++)
        if (dpt_signatures[other].forward == kind)
            return other;
    return DPT_OP_UNKNOWN;
}

dpt_wire dpt_wire_of(const dpt_signature *forward, dpt_slots slots, size_t index)
{
    const char *name = dpt_slot_at(slots, index)->name;
    size_t nth = dpt_slot_count(slots, name, index + 1) - 1;
    bool is_gradient = !dpt_slot_find(forward->inputs, name) && !dpt_slot_find(forward->outputs, name);
    name += is_gradient ? strlen("d") : 0;
    bool is_output = dpt_slot_find(forward->outputs, name);
    return (dpt_wire){is_output, is_gradient,
                      dpt_slot_index(is_output ? forward->outputs : forward->inputs, name, nth)};
}

/* A rule may read an output that the net left out, such as Dropout's mask. */
static dpt_value *output_of(dpt_builder *builder, const dpt_op *op, size_t index)
{
    if (!op->outputs[index]) {
        dpt_graph *graph = builder->graph;
        const dpt_value *result = dpt_op_result(op);
        op->outputs[index] = dpt_graph_value(graph, dpt_arena_format(graph->arena, "%s_%zu", result->name, index));
        op->outputs[index]->producer = result->producer;
        builder->status = dpt_status_first(builder->status, dpt_op_infer(graph->arena, result->producer));
    }
    return op->outputs[index];
}

dpt_value *dpt_gradient_reads(const dpt_backward *b, const char *name)
{
    return output_of(b->builder, b->op, dpt_slot_index(b->op->signature->outputs, name, 0));
}

void dpt_gradient_by_op(const dpt_backward *b, dpt_op_kind kind)
{
    const dpt_op *op = b->op;
    dpt_arena *arena = b->builder->graph->arena;
    dpt_slots reads = dpt_signatures[kind].inputs, writes = dpt_signatures[kind].outputs;
    size_t repeats = op->input_count - op->signature->inputs.count;
    size_t input_count = reads.count + repeats, output_count = writes.count + repeats;
    dpt_value **inputs = DPT_NEW(arena, dpt_value *, input_count);
    const char **names = DPT_NEW(arena, const char *, output_count);
    bool any_wanted = false;
    for (size_t i = 0; i < output_count; i++)
        any_wanted |= (names[i] = b->wanted[dpt_wire_of(op->signature, writes, i).index]) != NULL;
    for (size_t i = 0; i < input_count; i++) {
        dpt_wire wire = dpt_wire_of(op->signature, reads, i);
        if (!any_wanted || (wire.is_gradient && !b->dy[wire.index]))
            return;
        inputs[i] = wire.is_gradient ? b->dy[wire.index]
                    : wire.is_output ? output_of(b->builder, op, wire.index)
                                     : op->inputs[wire.index];
    }
    dpt_op *gradient =
        dpt_build_op(b->builder, kind, (dpt_values){inputs, input_count}, (dpt_names){names, output_count}, op->attrs);
    for (size_t i = 0; i < output_count; i++)
        b->dx[dpt_wire_of(op->signature, writes, i).index] = gradient->outputs[i];
}

bool dpt_op_differentiate(const dpt_backward *backward)
{
    dpt_op_kind kind = backward->op->signature->kind, gradient_op = dpt_gradient_op_of(kind);
    dpt_gradient_rule *rule = dpt_rules_of(kind).differentiate;
    if (rule)
        rule(backward);
    else if (gradient_op)
        dpt_gradient_by_op(backward, gradient_op);
    return rule || gradient_op;
}

dpt_value *dpt_gradient_summed(const dpt_backward *b, dpt_value *gradient, dpt_value *x)
{
    return dpt_build(b->builder, DPT_OP_SUM_REDUCE_LIKE, DPT_IN(gradient, x),
                     dpt_build_name(b->builder, x->name, "_grad"), DPT_NO_ATTRS);
}

void dpt_gradient_passes(const dpt_backward *b)
{
    for (size_t i = 0; i < b->op->input_count; i++)
        b->dx[i] = b->wanted[i] ? DPT_DY(b, "y") : NULL;
}
