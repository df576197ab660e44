/* Assumes that the init graph is final.
 * Guarantees that it ends by giving every device of every shard the first device's state, whatever filled it.
 * A slice has one owner, and so needs none of that. */
#include "passes/passes.h"

dpt_status dpt_pass_insert_broadcast(dpt_model *model)
{
    dpt_value_list filled = {0}, shared = {0};
    DPT_FOR (state, model->states) {
        if (!state->initial || state->type == DPT_HANDLE || state->is_sliced)
            continue;
        dpt_value *copy = dpt_graph_value_like(model->init, state->initial);
        copy->state = state;
        DPT_PUSH(&model->arena, filled, state->initial);
        DPT_PUSH(&model->arena, shared, copy);
    }
    dpt_builder builder = {model->init, "state", model->options.net};
    if (filled.count && dpt_model_replicas(model) > 1)
        dpt_build_onto(&builder, DPT_OP_BROADCAST, (dpt_values){filled.items, filled.count},
                       (dpt_values){shared.items, shared.count}, DPT_NO_ATTRS);
    return DPT_OK;
}
