/* Assumes a whole single-device step.
 * Guarantees a copy of it that is neither optimised nor parallelised, which `dpt-run --check` compares with. */
#include "passes/passes.h"

dpt_status dpt_pass_keep_reference(dpt_model *model)
{
    model->reference = dpt_graph_copy(model->step, "reference");
    return DPT_OK;
}
