/* Assumes a model that the passes for this target have finished. Every device has the same ops, so the first device's
 * are spelt, and write.c repeats them. */
#include "compiler/caffe2/export/exporter.h"

static dpt_status spell_graph(dpt_exporter *e, const dpt_graph *graph)
{
    DPT_FOR (op, graph->ops) {
        if (op->device > 0)
            continue;
        e->net = graph == e->model->init                              ? DPT_NET_INIT
                 : op->role == DPT_UPDATE && e->model->accumulate > 1 ? DPT_NET_UPDATE
                                                                      : DPT_NET_BATCH;
        e->stem = op->layer ? op->layer : op->type;
        e->first_fresh = (int)graph->values.count;
        DPT_TRY(DPT_AT(dpt_spell(e, op), "%s", op->origin ? op->origin : e->model->options.net));
    }
    return DPT_OK;
}

/* State that no init net gives is taken from the workspace, under the user's own name. */
static void adopt_state(dpt_exporter *e)
{
    dpt_model *model = e->model;
    bool *is_read = DPT_NEW(e->arena, bool, model->states.count);
    const char *first = NULL;
    for (dpt_stock_net net = DPT_NET_CLEAR; net < DPT_NET_COUNT; net++)
        DPT_FOR (op, e->nets[net])
            DPT_FOR (input, op->inputs)
                if (input->state)
                    is_read[input->state->index] = true;
    DPT_FOR (state, model->states) {
        if (state->initial || !is_read[state->index])
            continue;
        dpt_state_set_initial(state, dpt_graph_value(model->init, state->name));
        dpt_stock_add(e, "Copy", DPT_NO_INPUTS, DPT_IN(state->initial), DPT_NO_ATTRS)->outside = state->name;
        first = first ? first : state->name;
    }
    if (first)
        dpt_model_tell(model, &model->notes,
                       "the plan copies '%s' and the other weights from the workspace, so run your init net first",
                       first);
}

/* Gloo sends no doubles and no bytes, but only constant fills make those. */
static void share_state(dpt_exporter *e)
{
    DPT_FOR (state, e->model->states) {
        if (!state->initial || (state->type != DPT_FLOAT && state->type != DPT_INT32 && state->type != DPT_INT64))
            continue;
        state->initial->state = NULL;
        state->initial = dpt_stock_collective(e, "Broadcast", state->initial, NULL);
        state->initial->state = state;
    }
}

dpt_status dpt_export_caffe2(dpt_model *model, const dpt_caffe2_job *job, const char *path)
{
    dpt_exporter e = {model, job, &model->arena, .net = DPT_NET_BATCH,
                      .first_scratch = {(int)model->init->values.count, (int)model->step->values.count}};
    DPT_TRY(DPT_AT(dpt_stock_read_inputs(&e), "%s", model->options.net));
    DPT_TRY(spell_graph(&e, model->init));
    DPT_TRY(spell_graph(&e, model->step));
    e.net = DPT_NET_INIT;
    e.stem = "state";
    adopt_state(&e);
    if (dpt_model_replicas(model) > 1)
        share_state(&e);
    dpt_stock_assign_blobs(&e);
    if (model->tests.count || model->schedule.snapshot_interval)
        dpt_model_tell(model, &model->warnings, "a plan for Caffe2 only trains: it has no test passes or snapshots");
    model->tests.count = 0;
    if (!model->schedule.updates && !model->options.forward_only)
        dpt_model_tell(model, &model->notes, "the plan makes one update each time that it runs; --max-iter sets more");
    return dpt_stock_write(&e, path);
}
