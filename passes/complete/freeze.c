/* Assumes that the weights are known.
 * Guarantees that --lr-mult and --freeze are applied, by blob name or Caffe layer name, and that each matched. */
#include "passes/passes.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

static bool matches(const char *glob, const dpt_state *state)
{
    DPT_FOR (blob, state->blobs)
        if (fnmatch(glob, blob->layer, 0) == 0)
            return true;
    return fnmatch(glob, state->name, 0) == 0;
}

static dpt_status scale_rates(dpt_model *model, const char *flag, const char *glob, float factor)
{
    const dpt_state *example = NULL;
    int64_t count = 0;
    DPT_FOR (state, model->states) {
        if (state->kind != DPT_PARAMETER && state->kind != DPT_FROZEN)
            continue;
        example = example ? example : state;
        if (matches(glob, state)) {
            state->lr_mult *= factor;
            state->kind = state->lr_mult != 0 ? state->kind : DPT_FROZEN;
            count++;
        }
    }
    if (!count)
        return dpt_error("%s '%s' matches no weight; their names are like '%s', and * matches any text", flag, glob,
                         example ? example->name : "conv1_w");
    dpt_model_tell(model, &model->notes, "%s '%s' matches %s tensor%s", flag, glob, dpt_number_text(count).text,
                   dpt_plural(count));
    return DPT_OK;
}

dpt_status dpt_pass_freeze(dpt_model *model)
{
    DPT_FOR (setting, model->options.lr_mults) {
        const char *glob, *number;
        DPT_TRY(dpt_flags_split(&model->arena, "--lr-mult", "GLOB=X", setting, false, &glob, &number));
        char *end;
        float factor = strtof(number, &end);
        if (*end || !isfinite(factor) || factor < 0)
            return dpt_usage_error("expected a number of at least 0 after '=' for --lr-mult, found '%s'", number);
        DPT_TRY(scale_rates(model, "--lr-mult", glob, factor));
    }
    DPT_FOR (glob, model->options.freeze)
        DPT_TRY(scale_rates(model, "--freeze", glob, 0));
    return DPT_OK;
}
