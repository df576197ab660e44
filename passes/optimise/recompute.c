/* Assumes fused BatchNorm.
 * Guarantees, where it saves much memory, that the backward pass works out a BatchNorm's output again from its input,
 * which it keeps anyway, and does not keep both. That costs one more pass over the value.
 * An output with an addend is kept, since the addend would have to be. */
#include "passes/passes.h"

static const double WORTHWHILE_BYTES = 128e6; /* on one device */

static bool can_repeat(const dpt_value *y)
{
    const dpt_op *norm = y ? y->producer : NULL;
    return dpt_op_is(norm, DPT_OP_BATCH_NORM) && y == DPT_OUTPUT(norm, "y") && y->placement == DPT_SPLIT &&
           dpt_shape_known(&y->shape) && DPT_OUTPUT(norm, "saved_mean") && DPT_OUTPUT(norm, "saved_inv_std") &&
           !DPT_INPUT(norm, "addend");
}

/* By value id: whether the backward pass reads it, all before any weight can have changed. */
static bool *find_kept_outputs(dpt_graph *step, double *out_bytes)
{
    bool *is_kept = DPT_VALUE_TABLE(step, bool), has_updated = false;
    *out_bytes = 0;
    DPT_FOR (op, step->ops) {
        has_updated |= dpt_op_writes_state(op) && !dpt_op_is(op, DPT_OP_RUNNING_MOMENTS);
        for (size_t i = 0; !has_updated && op->role == DPT_GRADIENT && i < op->input_count; i++) {
            const dpt_value *y = op->inputs[i];
            if (can_repeat(y) && !dpt_op_reads_shape(op, i) && !is_kept[y->id]) {
                is_kept[y->id] = true;
                *out_bytes += (double)dpt_size_bytes(y->type, &y->shape);
            }
        }
    }
    return is_kept;
}

static void repeat(dpt_graph *step, dpt_value *y)
{
    const dpt_op *norm = y->producer;
    dpt_builder builder = {step, norm->layer, norm->origin, DPT_GRADIENT};
    dpt_value *again = dpt_graph_value_like(step, y);
    dpt_build_onto(&builder, DPT_OP_BATCH_NORM_AGAIN,
                   DPT_IN(DPT_INPUT(norm, "x"), DPT_INPUT(norm, "scale"), DPT_INPUT(norm, "bias"),
                          DPT_OUTPUT(norm, "saved_mean"), DPT_OUTPUT(norm, "saved_inv_std")),
                   DPT_IN(again),
                   dpt_op_int(norm, "hard_swish") ? DPT_ATTRS(DPT_INT("hard_swish", 1))
                                                  : DPT_ATTRS(DPT_INT("relu", dpt_op_int(norm, "relu"))));
    y->replacement = again;
}

dpt_status dpt_pass_recompute(dpt_model *model)
{
    dpt_graph *step = model->step;
    double bytes;
    bool *is_kept = find_kept_outputs(step, &bytes);
    if (!step->batch || bytes * (double)model->rows / (double)step->batch < WORTHWHILE_BYTES)
        return DPT_OK;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        for (size_t i = 0; op->role == DPT_GRADIENT && i < op->input_count; i++)
            if (op->inputs[i] && is_kept[op->inputs[i]->id] && !op->inputs[i]->replacement &&
                !dpt_op_reads_shape(op, i))
                repeat(step, op->inputs[i]);
        dpt_graph_append(step, op);
    }
    dpt_graph_resolve(step);
    return DPT_OK;
}
