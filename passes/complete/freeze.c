/* Assumes that the weights are known, and that any adapters are made.
 * Guarantees that --train, --lr-mult and --freeze are applied, and that each matched; and that with --lora only the
 * adapters, a new last layer and what --train names are left to train. */
#include "passes/passes.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

typedef DPT_VEC(dpt_state *) state_list;

static bool is_weight(const dpt_state *state)
{
    return state->kind == DPT_PARAMETER || state->kind == DPT_FROZEN;
}

static const char *first_constant(const dpt_model *model, const char *glob)
{
    DPT_FOR (name, model->constants)
        if (fnmatch(glob, name, 0) == 0)
            return name;
    return NULL;
}

/* Adapters also answer to the names of their weight. A constant is as good as frozen, if ALLOWS_CONSTANTS. */
static dpt_status find_matches(dpt_model *model, const char *flag, const char *glob, bool allows_constants,
                               state_list *out_states)
{
    const dpt_state *example = NULL;
    *out_states = (state_list){0};
    DPT_FOR (state, model->states) {
        if (!is_weight(state))
            continue;
        example = example ? example : state;
        if (dpt_state_matches(state, glob) || (state->adapts && dpt_state_matches(state->adapts, glob)))
            DPT_PUSH(&model->arena, *out_states, state);
    }
    int64_t count = (int64_t)out_states->count;
    const char *constant = count ? NULL : first_constant(model, glob);
    if (!count && !constant)
        return dpt_error("%s '%s' matches no weight; their names are like '%s', and * matches any text", flag, glob,
                         example ? example->name : "conv1_w");
    if (constant && !allows_constants)
        return dpt_error("%s '%s' matches only constants, such as '%s'; --train makes a weight of one only if the loss "
                         "has a gradient for it",
                         flag, glob, constant);
    if (constant)
        dpt_model_tell(model, &model->notes, "%s '%s' matches only constants", flag, glob);
    else
        dpt_model_tell(model, &model->notes, "%s '%s' matches %s tensor%s", flag, glob, dpt_number_text(count).text,
                       dpt_plural(count));
    return DPT_OK;
}

static void scale_rate(dpt_state *state, float factor)
{
    state->lr_mult *= factor;
    state->kind = state->lr_mult != 0 ? state->kind : DPT_FROZEN;
}

static dpt_status scale_rates(dpt_model *model, const char *setting)
{
    const char *glob, *number;
    DPT_TRY(dpt_flags_split(&model->arena, "--lr-mult", "GLOB=X", setting, false, &glob, &number));
    char *end;
    float factor = strtof(number, &end);
    if (*end || !isfinite(factor) || factor < 0)
        return dpt_usage_error("expected a number of at least 0 after '=' for --lr-mult, found '%s'", number);
    state_list states;
    DPT_TRY(find_matches(model, "--lr-mult", glob, factor == 0, &states));
    DPT_FOR (state, states)
        scale_rate(state, factor);
    return DPT_OK;
}

static void warn_of_frozen_noise(dpt_model *model, state_list fresh)
{
    dpt_strings names = {0};
    DPT_FOR (state, fresh)
        if (state->kind == DPT_FROZEN)
            DPT_PUSH(&model->arena, names, state->name);
    if (names.count && !model->options.forward_only)
        dpt_model_tell(model, &model->warnings, "fresh but frozen, so never trained: %s; --train GLOB exempts a weight",
                       dpt_some_of(&model->arena, &names));
}

dpt_status dpt_pass_freeze(dpt_model *model)
{
    state_list fresh = {0};
    DPT_FOR (state, model->states)
        if (state->kind == DPT_PARAMETER && (state->is_new_head || state->is_fresh) && !state->adapts)
            DPT_PUSH(&model->arena, fresh, state);
    bool *must_train = DPT_NEW(&model->arena, bool, model->states.count);
    state_list states;
    DPT_FOR (glob, model->options.train) {
        DPT_TRY(find_matches(model, "--train", glob, false, &states));
        DPT_FOR (state, states) {
            must_train[state->index] = true;
            state->lr_mult = state->lr_mult != 0 ? state->lr_mult : 1;
            state->kind = DPT_PARAMETER;
        }
    }
    DPT_FOR (setting, model->options.lr_mults)
        DPT_TRY(scale_rates(model, setting));
    DPT_FOR (glob, model->options.freeze) {
        DPT_TRY(find_matches(model, "--freeze", glob, true, &states));
        DPT_FOR (state, states)
            if (!must_train[state->index])
                scale_rate(state, 0);
    }
    DPT_FOR (state, model->states)
        if (model->options.lora && is_weight(state) && !state->adapts && !state->is_new_head && !must_train[state_at])
            scale_rate(state, 0);
    warn_of_frozen_noise(model, fresh);
    return DPT_OK;
}
