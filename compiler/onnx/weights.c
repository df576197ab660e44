#include "compiler/onnx/head.h"

#include <fnmatch.h>

static const float MASK_LIMIT = -100;

static void measure(dpt_arena *arena, dpt_onnx_initializer *initializer)
{
    initializer->count = dpt_onnx_count(initializer->tensor);
    if (!initializer->count || initializer->is_new || !(initializer->uses & (DPT_USE_LOSS | DPT_USE_STATISTIC)))
        return;
    initializer->floats = dpt_onnx_floats(arena, initializer->tensor);
    float first = dpt_onnx_initializer_at(initializer, 0);
    int64_t equal = 0, masked = 0;
    for (int64_t i = 0; i < initializer->count; i++) {
        float element = dpt_onnx_initializer_at(initializer, i);
        equal += element == first;
        masked += element <= MASK_LIMIT;
    }
    initializer->is_uniform = equal == initializer->count;
    initializer->masked = masked;
}

static bool is_asked_to_train(const dpt_model *model, const char *name)
{
    DPT_FOR (glob, model->options.train)
        if (fnmatch(glob, name, 0) == 0)
            return true;
    return false;
}

static int long_axes(const Onnx__TensorProto *tensor)
{
    int count = 0;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        count += tensor->dims[axis] > 1;
    return count;
}

static dpt_onnx_verdict judge(const dpt_model *model, const dpt_onnx_initializer *initializer)
{
    const Onnx__TensorProto *tensor = initializer->tensor;
    unsigned uses = initializer->uses;
    if (!initializer->count || tensor->n_dims > DPT_MAX_RANK)
        return DPT_VERDICT_NO_GRADIENT;
    if (uses & DPT_USE_STATISTIC)
        return DPT_VERDICT_STATISTIC;
    if (initializer->is_new || ((uses & DPT_USE_LOSS) && is_asked_to_train(model, tensor->name)))
        return DPT_VERDICT_PARAMETER;
    if (!tensor->n_dims || (initializer->count == 1 && !(uses & DPT_USE_LAYER)))
        return DPT_VERDICT_SCALAR;
    if (!(uses & DPT_USE_LOSS))
        return DPT_VERDICT_NO_GRADIENT;
    if (initializer->masked)
        return DPT_VERDICT_MASK;
    if (!(uses & DPT_USE_NOT_TABLE) && (!(uses & DPT_USE_MUL) || long_axes(tensor) >= 2))
        return DPT_VERDICT_TABLE;
    if (initializer->is_uniform && !(uses & DPT_USE_NOT_FILLER))
        return DPT_VERDICT_FILLER;
    return uses & DPT_USE_NOT_ANGLE ? DPT_VERDICT_PARAMETER : DPT_VERDICT_ANGLE;
}

static bool makes_state(dpt_onnx_verdict verdict)
{
    return verdict == DPT_VERDICT_PARAMETER || verdict == DPT_VERDICT_STATISTIC;
}

/* A copy of MERGED for READER alone, under the next free name after NAME__SUFFIX. No node reads it yet. */
static dpt_onnx_initializer *copy_for(dpt_arena *arena, const dpt_onnx_survey *survey,
                                      const dpt_onnx_initializer *merged, dpt_onnx_reader *reader, size_t *suffix)
{
    dpt_onnx_initializer *copy = dpt_arena_copy(arena, merged, sizeof *merged);
    copy->tensor = dpt_arena_copy(arena, merged->tensor, sizeof *merged->tensor);
    do
        copy->tensor->name = dpt_arena_format(arena, "%s__%zu", merged->tensor->name, ++*suffix);
    while (dpt_map_get(&survey->names, copy->tensor->name));
    copy->uses = reader->uses;
    memset(&copy->readers, 0, sizeof copy->readers);
    DPT_PUSH(arena, copy->readers, reader);
    return copy;
}

/* Adds the copies to SURVEY. The first node to read MERGED keeps it, as does any graph that gives it as an output. */
static void split(dpt_model *model, dpt_onnx_survey *survey, dpt_onnx_initializer *merged)
{
    DPT_VEC(dpt_onnx_initializer *) copies = {0};
    dpt_onnx_initializer first = *merged;
    first.uses = 0;
    size_t nodes = 0, suffix = 0;
    DPT_FOR (reader, merged->readers) {
        if (reader->input && nodes++)
            DPT_PUSH(&model->arena, copies, copy_for(&model->arena, survey, merged, reader, &suffix));
        else
            first.uses |= reader->uses;
    }
    bool has_state = makes_state(judge(model, &first));
    DPT_FOR (copy, copies)
        has_state |= makes_state(judge(model, copy));
    if (!has_state)
        return;
    merged->uses = first.uses;
    merged->copies = copies.count;
    DPT_FOR (copy, copies) {
        *copy->readers.items[0]->input = copy->tensor->name;
        dpt_map_set(&model->arena, &survey->names, copy->tensor->name, copy);
        DPT_PUSH(&model->arena, survey->initializers, copy);
    }
}

static void split_merged(dpt_model *model, dpt_onnx_survey *survey)
{
    size_t stored = survey->initializers.count;
    for (size_t i = 0; i < stored; i++)
        if (survey->initializers.items[i]->is_uniform && survey->initializers.items[i]->count > 1)
            split(model, survey, survey->initializers.items[i]);
    Onnx__GraphProto *graph = model->file.onnx->graph;
    Onnx__TensorProto **all =
        DPT_NEW(&model->arena, Onnx__TensorProto *, graph->n_initializer + survey->initializers.count - stored);
    for (size_t i = 0; i < graph->n_initializer; i++)
        all[i] = graph->initializer[i];
    for (size_t i = stored; i < survey->initializers.count; i++)
        all[graph->n_initializer++] = survey->initializers.items[i]->tensor;
    graph->initializer = all;
}

static void name_state(dpt_arena *arena, dpt_onnx_initializer *initializer, dpt_state *state, dpt_map *weights)
{
    Dpt__Initializer *message = DPT_NEW(arena, Dpt__Initializer, 1);
    dpt__initializer__init(message);
    message->name = initializer->tensor->name;
    message->is_transposed = initializer->weight.is_transposed;
    DPT_PUSH(arena, state->initializers, message);
    initializer->weight.state = state;
    dpt_map_set(arena, weights, message->name, &initializer->weight);
}

static dpt_status make_state(dpt_model *model, dpt_onnx_initializer *initializer, dpt_map *weights)
{
    const Onnx__TensorProto *tensor = initializer->tensor;
    dpt_shape shape;
    DPT_TRY(dpt_shape_make(tensor->dims, tensor->n_dims, &shape));
    dpt_state *state = dpt_model_state(model, tensor->name, DPT_FLOAT, shape);
    state->kind = initializer->verdict == DPT_VERDICT_STATISTIC ? DPT_STATISTIC : DPT_PARAMETER;
    state->decay_mult = shape.rank >= 2 ? 1 : 0;
    name_state(&model->arena, initializer, state, weights);
    if (initializer->is_new)
        return dpt_model_fill_head(model, state, initializer->is_new_bias);
    return dpt_model_give(model, state, initializer->floats);
}

dpt_status dpt_onnx_find_weights(dpt_model *model, dpt_map *out_weights)
{
    *out_weights = (dpt_map){0};
    dpt_onnx_head head = {0};
    if (model->options.num_labels)
        DPT_TRY(dpt_onnx_new_head(model, &head));
    dpt_onnx_survey survey;
    DPT_TRY(dpt_onnx_find_uses(model, &survey));
    DPT_FOR (initializer, survey.initializers) {
        DPT_FOR (tensor, head.tensors) {
            initializer->is_new |= initializer->tensor == tensor;
            initializer->is_new_bias |= initializer->tensor == tensor && tensor_at > 0;
        }
        measure(&model->arena, initializer);
    }
    split_merged(model, &survey);
    DPT_FOR (initializer, survey.initializers)
        initializer->verdict = judge(model, initializer);
    dpt_onnx_find_twins(&model->arena, &survey);
    DPT_FOR (initializer, survey.initializers)
        if (makes_state(initializer->verdict) && !initializer->twin)
            DPT_TRY(DPT_AT(make_state(model, initializer, out_weights), "%s: initializer '%s'", model->options.net,
                           initializer->tensor->name));
    DPT_FOR (initializer, survey.initializers) {
        if (initializer->twin)
            name_state(&model->arena, initializer, initializer->twin->weight.state, out_weights);
        else if (!makes_state(initializer->verdict))
            DPT_PUSH(&model->arena, model->constants, initializer->tensor->name);
    }
    dpt_onnx_tell_decisions(model, &survey);
    return DPT_OK;
}
