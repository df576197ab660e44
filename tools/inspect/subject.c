/* Opens a plan, a checkpoint or a net. A net that cannot train is described as read, or with no loss as inference. */
#include "compiler/export_plan.h"
#include "compiler/ir/placement.h"
#include "passes/pipeline.h"
#include "tools/inspect/inspect.h"

#include <stdlib.h>

dpt_status dpt_subject_open(const char *path, dpt_subject *out_subject)
{
    *out_subject = (dpt_subject){DPT_SUBJECT_NET, path};
    DPT_TRY(dpt_file_map(path, &out_subject->file.mapped));
    if (dpt_container_matches(&dpt_plan_format, out_subject->file.mapped))
        out_subject->kind = DPT_SUBJECT_PLAN;
    else if (dpt_container_matches(&dpt_checkpoint_format, out_subject->file.mapped))
        out_subject->kind = DPT_SUBJECT_CHECKPOINT;
    return DPT_OK;
}

static dpt_status compile(dpt_subject *subject, const dpt_options *options)
{
    if (subject->model)
        dpt_model_destroy(subject->model);
    subject->model = dpt_model_create(options);
    return dpt_compile(subject->model, NULL);
}

/* No pass that could refuse the net has run, so it is still one replica, on the net's own batch. */
static dpt_status compile_as_read(dpt_subject *subject, dpt_options options)
{
    options.stop_after = "recognise";
    options.devices = options.shards = 1;
    DPT_TRY(compile(subject, &options));
    dpt_graph_place(subject->model->step);
    subject->model->missing.count = 0;
    return DPT_OK;
}

/* After a compile that failed: how the net is described instead, or NULL if the fault does not lie in training it. */
static const char *compile_less(dpt_subject *subject, dpt_options options)
{
    if (!subject->model->pass || !dpt_has_word("add-loss differentiate", subject->model->pass))
        return NULL;
    options.forward_only = !subject->model->step->losses.count;
    dpt_status status = options.forward_only ? compile(subject, &options) : compile_as_read(subject, options);
    const char *how = status ? NULL : options.forward_only ? "for inference" : "as it was read";
    dpt_status_free(status);
    return how;
}

static dpt_status load_net(dpt_subject *subject, const dpt_options *options)
{
    dpt_status status = compile(subject, options);
    if (status) {
        const char *how = compile_less(subject, *options);
        if (!how)
            return status;
        dpt_model_tell(subject->model, &subject->model->missing, "the net cannot train, so it is described %s: %s: %s",
                       how, status->place ? status->place : options->net, status->message);
        dpt_status_free(status);
    }
    DPT_FOR (warning, subject->model->warnings)
        dpt_say("warning: %s", warning);
    subject->plan = dpt_export_plan(&subject->model->arena, subject->model);
    return DPT_OK;
}

dpt_status dpt_subject_load(dpt_subject *subject, const dpt_options *options)
{
    dpt_plan *file = &subject->file;
    if (subject->kind == DPT_SUBJECT_CHECKPOINT)
        return DPT_AT(dpt_checkpoint_parse(&file->arena, file->mapped, &subject->checkpoint), "%s", subject->path);
    if (subject->kind == DPT_SUBJECT_NET) {
        DPT_TRY(load_net(subject, options));
    } else {
        DPT_TRY(DPT_AT(dpt_plan_parse(file->mapped, file), "%s", subject->path));
        subject->plan = file->message;
    }
    const Dpt__Plan *plan = subject->plan;
    for (size_t i = 0; i < plan->n_missing; i++)
        dpt_say("warning: %s%s", subject->model ? "" : "dpt-run cannot run this plan: ", plan->missing[i]);
    subject->step = dpt_replica_make(&file->arena, plan, plan->step);
    if (plan->reference)
        subject->reference = dpt_replica_make(&file->arena, plan, plan->reference);
    return DPT_OK;
}

void dpt_subject_close(dpt_subject *subject)
{
    if (subject->model)
        dpt_model_destroy(subject->model);
    dpt_plan_close(&subject->file);
}
