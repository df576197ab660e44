/* Assumes placements, and that what descends from a seed has the gradient role.
 * Guarantees that the ops that lead from a whole gradient to state are updates, and that each state has its kind. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"

static bool follows_whole_gradient(const dpt_op *op, const bool *reduced)
{
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_op *producer = op->inputs[i] ? op->inputs[i]->producer : NULL;
        if (producer &&
            (producer->role == DPT_UPDATE || (producer->role == DPT_GRADIENT && reduced[op->inputs[i]->id])))
            return true;
    }
    return op->role == DPT_GRADIENT && dpt_op_writes_state(op);
}

/* A whole gradient can also be needed on the way back, by an op that works on the rows again. */
static void find_updates(dpt_graph *step)
{
    dpt_placements placements = dpt_graph_place(step);
    bool *feeds_rows = DPT_VALUE_TABLE(step, bool), *in_batch = DPT_NEW(step->arena, bool, step->ops.count);
    for (size_t at = step->ops.count; at-- > 0;) {
        const dpt_op *op = step->ops.items[at];
        in_batch[at] = dpt_op_touches(op, DPT_SPLIT);
        for (size_t i = 0; i < op->output_count; i++)
            in_batch[at] |= op->outputs[i] && feeds_rows[op->outputs[i]->id];
        for (size_t i = 0; in_batch[at] && i < op->input_count; i++)
            if (op->inputs[i])
                feeds_rows[op->inputs[i]->id] = true;
    }
    DPT_FOR (op, step->ops)
        if (!in_batch[op_at] && follows_whole_gradient(op, placements.reduced))
            op->role = DPT_UPDATE;
}

static void classify_states(dpt_model *model)
{
    bool *is_written = DPT_NEW(&model->arena, bool, model->states.count);
    DPT_FOR (op, model->step->ops)
        for (size_t i = 0; i < op->output_count; i++)
            if (op->outputs[i] && op->outputs[i]->state)
                is_written[op->outputs[i]->state->index] = true;
    DPT_FOR (state, model->states) {
        if (state->kind == DPT_CONSTANT && is_written[state->index])
            state->kind = DPT_OPTIMIZER;
        else if (state->kind == DPT_PARAMETER && !is_written[state->index])
            state->kind = DPT_FROZEN;
    }
}

dpt_status dpt_pass_assign_roles(dpt_model *model)
{
    find_updates(model->step);
    classify_states(model);
    return DPT_OK;
}
