/* The summary's lines about a model's initializers: one for each kind of decision, however many tensors there are. */
#include "compiler/onnx/initializers.h"

static const char *const reasons[DPT_VERDICT_COUNT] = {
    [DPT_VERDICT_SCALAR] = "as scalars",
    [DPT_VERDICT_MASK] = "as masks (an element is -100 or less)",
    [DPT_VERDICT_TABLE] = "as tables (they only shift, scale or start what is computed)",
    [DPT_VERDICT_FILLER] = "as fillers (uniform, for InstanceNormalization or ScatterND)",
    [DPT_VERDICT_ANGLE] = "as angles (they only lead to Sin and Cos)",
    [DPT_VERDICT_NO_GRADIENT] = "since the loss has no gradient for them",
};

static void tell_list(dpt_model *model, dpt_strings *list, const char *about, const dpt_strings *names)
{
    if (names->count)
        dpt_model_tell(model, list, "%s: %s", about, dpt_some_of(&model->arena, names));
}

static void tell_verdicts(dpt_model *model, const dpt_onnx_survey *survey)
{
    dpt_arena *arena = &model->arena;
    dpt_strings names[DPT_VERDICT_COUNT] = {0}, doubtful = {0};
    DPT_FOR (initializer, survey->initializers) {
        DPT_PUSH(arena, names[initializer->verdict], initializer->tensor->name);
        if (initializer->verdict == DPT_VERDICT_MASK && 20 * initializer->masked < initializer->count)
            DPT_PUSH(arena, doubtful, initializer->tensor->name);
    }
    for (size_t verdict = 0; verdict < DPT_VERDICT_COUNT; verdict++)
        if (reasons[verdict])
            tell_list(model, &model->notes, dpt_arena_format(arena, "constant, %s", reasons[verdict]), &names[verdict]);
    tell_list(model, &model->warnings,
              "these count as masks and stay constant, though few of their elements are -100 or less; if they are "
              "weights, name them with --train",
              &doubtful);
}

static void tell_sharing(dpt_model *model, const dpt_onnx_survey *survey)
{
    dpt_arena *arena = &model->arena;
    dpt_strings tied = {0}, split = {0};
    DPT_FOR (initializer, survey->initializers) {
        const char *name = initializer->tensor->name;
        if (initializer->twin)
            DPT_PUSH(arena, tied,
                     dpt_arena_format(arena, "%s = %s%s", name, initializer->twin->tensor->name,
                                      initializer->weight.is_transposed ? " transposed" : ""));
        if (initializer->copies)
            DPT_PUSH(arena, split, dpt_arena_format(arena, "%s into %zu", name, initializer->copies + 1));
    }
    tell_list(model, &model->notes, "tied, so they train as one", &tied);
    tell_list(model, &model->notes, "split, so that each reader has its own (NAME__1, NAME__2...)", &split);
}

void dpt_onnx_tell_decisions(dpt_model *model, const dpt_onnx_survey *survey)
{
    if (model->options.forward_only)
        return;
    tell_verdicts(model, survey);
    tell_sharing(model, survey);
    const char *absent = survey->has_dropout      ? (survey->has_batch_norm ? NULL : "BatchNorm")
                         : survey->has_batch_norm ? "Dropout"
                                                  : "Dropout or BatchNorm";
    if (absent)
        dpt_model_tell(model, &model->notes, "the export holds no %s; any that the exporter removed stays out", absent);
    if (survey->has_attention && !model->options.optimizer && !model->options.solver)
        dpt_model_tell(model, &model->notes,
                       "this net has attention, which seldom trains well with sgd; try --optimizer adamw --lr 3e-5");
}
