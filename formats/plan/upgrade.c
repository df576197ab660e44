/* Format 1's slices lay within whole tensors, and saved no memory. An Allreduce in the place of each ReduceScatter
 * gives the same results, and leaves nothing to gather. */
#include "formats/plan/plan.h"

void dpt_plan_upgrade(Dpt__Plan *plan)
{
    Dpt__Program *step = plan->step;
    size_t kept = 0;
    for (size_t at = 0; at < step->n_ops; at++) {
        Dpt__Op *op = step->ops[at];
        if (dpt_plan_op_is(op, DPT_OP_REDUCE_SCATTER))
            op->type = (char *)dpt_signatures[DPT_OP_ALLREDUCE].name;
        if (!dpt_plan_op_is(op, DPT_OP_ALLGATHER))
            step->ops[kept++] = op;
    }
    step->n_ops = kept;
    for (size_t i = 0; i < step->n_values; i++)
        if (step->values[i]->placement == DPT__PLACEMENT__SLICED)
            step->values[i]->placement = DPT__PLACEMENT__REPLICATED;
}
