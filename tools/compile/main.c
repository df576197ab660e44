/* dpt-compile: a net in, a plan out. */
#include "compiler/export_plan.h"
#include "compiler/save_net.h"
#include "passes/pipeline.h"
#include "tools/compile/fit.h"
#include "tools/compile/flags.h"
#include "tools/report/report.h"

static void print_after(dpt_model *model, const char *pass)
{
    dpt_arena arena = {0};
    fprintf(stderr, "*** after %s ***\n", pass);
    dpt_report_listing(stderr, dpt_export_plan(&arena, model), false);
    dpt_arena_free(&arena);
}

static dpt_status write_listing(const Dpt__Plan *plan, const char *path)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    dpt_report_listing(writer.stream, plan, false);
    return dpt_writer_close(&writer, DPT_OK);
}

static dpt_status compile(dpt_model *model, const dpt_compile_command *command)
{
    DPT_TRY(dpt_writer_check(command->output));
    if (model->options.save_net)
        DPT_TRY(dpt_writer_check(model->options.save_net));
    DPT_TRY(dpt_compile(model, command->print_after_all ? print_after : NULL));
    /* These are the files that no flag named. */
    DPT_TRY(dpt_compile_flags_protect(command, model->file.path));
    DPT_TRY(dpt_compile_flags_protect(command, model->init_path));
    DPT_FOR (path, model->solver.weights)
        DPT_TRY(dpt_compile_flags_protect(command, path));
    bool for_caffe2 = dpt_equal(model->options.emit, "caffe2");
    if (for_caffe2) /* first, since it adds to the summary */
        DPT_TRY(dpt_export_caffe2(model, &command->job, command->output));
    const Dpt__Plan *plan = dpt_export_plan(&model->arena, model);
    if (dpt_equal(model->options.emit, "text"))
        DPT_TRY(write_listing(plan, command->output));
    else if (!for_caffe2)
        DPT_TRY(dpt_export_plan_file(model, plan, command->output));
    if (model->options.save_net)
        DPT_TRY(dpt_save_net(model, model->options.save_net));
    if (!model->options.stop_after)
        dpt_report_summary(stderr, plan);
    DPT_FOR (warning, model->warnings)
        dpt_say("warning: %s", warning);
    DPT_FOR (reason, model->missing)
        if (!model->options.stop_after && !for_caffe2)
            dpt_say("warning: dpt-run cannot run this plan: %s", reason);
    return DPT_OK;
}

int main(int argc, char **argv)
{
    dpt_arena arena = {0};
    dpt_compile_command command;
    dpt_status status = dpt_compile_flags_parse(&arena, (size_t)argc - 1, (const char *const *)argv + 1, &command);
    const char *fit_note = NULL;
    if (!status && !command.done && command.options.memory_limit_gb > 0)
        status = dpt_fit_memory(&arena, &command.options, &fit_note);
    if (!status && !command.done) {
        dpt_model *model = dpt_model_create(&command.options);
        if (fit_note)
            dpt_model_tell(model, &model->notes, "%s", fit_note);
        status = compile(model, &command);
        dpt_model_destroy(model);
    }
    dpt_arena_free(&arena);
    return dpt_status_report(status, "dpt-compile");
}
