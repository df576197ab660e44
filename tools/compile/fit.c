/* --memory-limit. The cheapest means come first: slicing the optimiser costs nothing, repeating forward ops costs
 * arithmetic, and slicing the weights costs traffic. Each try is a whole compile, judged by the summary's estimate. */
#include "tools/compile/fit.h"

#include "compiler/export_plan.h"
#include "passes/pipeline.h"
#include "tools/report/cost.h"

#include <math.h>

enum { MOST_ROUNDS = 8 };

typedef struct {
    double limit_bytes;
    bool by_device; /* as on GPUs; otherwise by shard */
    double least_bytes;
} search;

static dpt_status estimate(search *s, const dpt_options *options, double *out_bytes)
{
    dpt_model *model = dpt_model_create(options);
    model->options.stop_after = NULL;
    dpt_status status = dpt_compile(model, NULL);
    if (!status) {
        const Dpt__Plan *plan = dpt_export_plan(&model->arena, model);
        dpt_replica step = dpt_replica_make(&model->arena, plan, plan->step);
        dpt_memory memory = dpt_cost_memory(&model->arena, &step);
        *out_bytes = s->by_device ? memory.device_bytes : memory.cpu_shard_bytes + memory.host_bytes;
        s->least_bytes = fmin(s->least_bytes, *out_bytes);
        if (!step.has_shapes)
            status = DPT_AT(dpt_error("--memory-limit needs every shape; give --input"), "%s", options->net);
    }
    dpt_model_destroy(model);
    return status;
}

/* Asks for more of a saving while the plan is too large, and at last for all there is. */
static dpt_status repeat_enough(search *s, dpt_options *options, double *out_bytes)
{
    double devices = s->by_device ? 1 : (double)options->devices;
    for (int round = 0;; round++) {
        DPT_TRY(estimate(s, options, out_bytes));
        if (*out_bytes <= s->limit_bytes || options->recompute || isinf(options->bytes_to_save))
            return DPT_OK;
        options->bytes_to_save +=
            round < MOST_ROUNDS ? exp2(round / 2.0) * (*out_bytes - s->limit_bytes) / devices : INFINITY;
        options->bytes_to_save = options->bytes_to_save > 4 * *out_bytes ? INFINITY : options->bytes_to_save;
    }
}

/* Leaves OPTIONS as they are if nothing fits. */
static dpt_status search_means(search *s, dpt_options *options, bool *out_fits)
{
    bool has_slices = options->devices * options->shards > 1 && !options->forward_only;
    double bytes = 0;
    dpt_options tried = *options;
    DPT_TRY(estimate(s, &tried, &bytes));
    const double plain_bytes = bytes;
    for (int means = 0; bytes > s->limit_bytes && means < 1 + has_slices; means++) {
        tried = *options;
        tried.shard_optimizer |= has_slices;
        tried.shard_weights |= means > 0;
        if (has_slices && !means) { /* the CPU devices of one shard share their state, and gain little or nothing */
            DPT_TRY(estimate(s, &tried, &bytes));
            tried.shard_optimizer = bytes < plain_bytes || options->shard_optimizer;
        }
        DPT_TRY(repeat_enough(s, &tried, &bytes));
    }
    *out_fits = bytes <= s->limit_bytes;
    *options = *out_fits ? tried : *options;
    return DPT_OK;
}

dpt_status dpt_fit_memory(dpt_arena *arena, dpt_options *options, const char **out_note)
{
    const dpt_options given = *options;
    search s = {options->memory_limit_gb * 1e9, dpt_equal(options->dtype, "float16"), INFINITY};
    bool fits = false;
    DPT_TRY(search_means(&s, options, &fits));
    if (!fits) {
        double least_gb = ceil(s.least_bytes / 1e6) / 1e3;
        const char *hint = "";
        if (!s.by_device && options->devices > 1)
            hint = ". That is for a shard on CPUs; to fit each GPU, give it a shard of its own";
        return DPT_AT(dpt_error("the plan does not fit in %g GB; the least that would do is --memory-limit %g. Use a "
                                "smaller --batch-size with --accumulate, or more shards%s",
                                options->memory_limit_gb, least_gb, hint),
                      "%s", options->net);
    }
    const char *slices = options->shard_weights > given.shard_weights       ? "takes --shard-weights"
                         : options->shard_optimizer > given.shard_optimizer ? "takes --shard-optimizer"
                                                                            : "";
    const char *repeats = options->bytes_to_save > 0 ? "recomputes activations" : *slices ? "" : "needs no change";
    *out_note = dpt_arena_format(arena, "to fit a %s in %g GB, it %s%s%s", s.by_device ? "device" : "shard",
                                 options->memory_limit_gb, slices, *slices && *repeats ? " and " : "", repeats);
    return DPT_OK;
}
