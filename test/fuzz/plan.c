#include "formats/plan/plan.h"
#include "formats/weights/write.h"
#include "test/fuzz/support/fuzz.h"
#include "tools/report/report.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_plan plan = {0};
    dpt_status status = dpt_plan_parse(fuzz_seal(input), &plan);
    for (size_t i = 0; !status && i < plan.tensor_count; i++)
        fuzz_touch(plan.tensors[i].data, plan.tensors[i].size);
    if (!status) {
        dpt_report_summary(stdout, plan.message);
        dpt_report_listing(stdout, plan.message, false);
    }
    if (!status && plan.message->onnx)
        status = dpt_weights_save_onnx("unwritten.onnx", &plan, NULL, INT32_MAX);
    dpt_plan_close(&plan);
    return status;
}
