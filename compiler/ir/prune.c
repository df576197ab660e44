#include "compiler/ir/op.h"

static bool is_live(const dpt_value *value, const bool *live)
{
    return value && (value->state || live[value->id]);
}

/* Without its loss, SoftmaxWithLoss needs no label. */
static void drop_unused_loss(dpt_op *op, const bool *live)
{
    if (!dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS) || is_live(DPT_OUTPUT(op, "loss"), live))
        return;
    op->signature = &dpt_signatures[DPT_OP_SOFTMAX];
    op->type = op->signature->name;
    op->input_count = op->output_count = 1;
    size_t kept = 0;
    DPT_FOR (attr, op->attrs)
        if (dpt_op_takes(op, attr.name))
            op->attrs.items[kept++] = attr;
    op->attrs.count = kept;
}

void dpt_graph_prune(dpt_graph *graph)
{
    bool *live = DPT_VALUE_TABLE(graph, bool);
    DPT_FOR (output, graph->outputs)
        live[output->value->id] = true;
    dpt_op_list ops = dpt_graph_take_ops(graph);
    for (size_t at = ops.count; at-- > 0;) {
        dpt_op *op = ops.items[at];
        bool needed = false;
        for (size_t i = 0; i < op->output_count; i++) {
            needed |= is_live(op->outputs[i], live);
            /* An op that dpt does not know counts its outputs by their place. */
            if (!is_live(op->outputs[i], live) && dpt_slot_has(op->signature->outputs, i, DPT_OPTIONAL) &&
                !dpt_op_is(op, DPT_OP_UNKNOWN))
                op->outputs[i] = NULL;
        }
        drop_unused_loss(op, live);
        for (size_t i = 0; needed && i < op->input_count; i++)
            if (op->inputs[i])
                live[op->inputs[i]->id] = true;
        ops.items[at] = needed ? op : NULL;
    }
    DPT_FOR (op, ops)
        if (op)
            dpt_graph_append(graph, op);
}
