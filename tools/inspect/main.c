/* dpt-inspect: what a plan will do. */
#include "support/flags.h"
#include "tools/report/report.h"

static dpt_status inspect(const char *path, bool ops)
{
    dpt_plan plan;
    dpt_status status = dpt_plan_open(path, &plan);
    if (!status) {
        dpt_report_summary(stdout, plan.message);
        for (size_t i = 0; i < plan.message->n_missing; i++)
            dpt_say("warning: dpt-run cannot run this plan: %s", plan.message->missing[i]);
        if (ops)
            dpt_report_listing(stdout, plan.message, false);
    }
    dpt_plan_close(&plan);
    return status;
}

int main(int argc, char **argv)
{
    bool ops = false, done;
    const dpt_flag flags[] = {{.help = "Views"}, {"--ops", NULL, "list every op", .on = &ops}};
    const dpt_command command = {"dpt-inspect",
                                 "PLAN [FLAG...]",
                                 "Describes a plan.",
                                 "  dpt-inspect plan.pb --ops",
                                 {{flags, DPT_COUNT(flags)}}};
    dpt_arena arena = {0};
    dpt_strings operands = {0};
    dpt_status status =
        dpt_flags_parse(&arena, &command, (size_t)argc - 1, (const char *const *)argv + 1, &operands, &done);
    if (!status && !done)
        status = operands.count == 1 ? inspect(operands.items[0], ops)
                                     : dpt_usage_error("expected one plan; see dpt-inspect --help");
    dpt_arena_free(&arena);
    return dpt_status_report(status, "dpt-inspect");
}
