/* The uses of each initializer. One walk lays the nodes out flat, with functions called and branches entered, and a
 * second goes back over them, handing each value the uses of what it becomes. A name means only what was defined
 * before it is read, so a cycle ends at a value with no producer, which the importer then refuses. */
#include "compiler/onnx/initializers.h"

enum { MAX_DEPTH = 64, MAX_WORK = 1 << 23 };
enum { USE_OTHER = DPT_USE_ANY | DPT_USE_NOT_TABLE | DPT_USE_NOT_FILLER | DPT_USE_NOT_ANGLE };

static const char layout_ops[] =
    "Identity Cast CastLike Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile Slice Split Concat";

typedef struct {
    dpt_onnx_reader reader;
    dpt_onnx_initializer *initializer; /* if it is one; each that reads it then gets a value of its own */
    bool is_product, is_softmax;       /* a MatMul's output; a Softmax's, even masked or rearranged */
} value;

typedef struct {
    const Onnx__NodeProto *node; /* NULL: it only hands a branch's output on */
    value **inputs, **outputs;   /* NULL where absent */
    size_t input_count, output_count;
    bool makes_integers;
} step;

typedef struct scope {
    dpt_map values;
    const struct scope *outer; /* of a branch */
    /* Inside a function: */
    const Onnx__FunctionProto *function;
    const Onnx__NodeProto *call;
    const struct scope *caller;
} scope;

typedef struct {
    dpt_arena *arena;
    dpt_onnx_survey *survey;
    dpt_map functions;
    DPT_VEC(step) steps;
    size_t work;
    int depth;
} walker;

static const char *text(const char *optional)
{
    return optional ? optional : "";
}

bool dpt_onnx_node_among(const Onnx__NodeProto *node, const char *types)
{
    return node && *text(node->op_type) && (!*text(node->domain) || dpt_equal(node->domain, "ai.onnx")) &&
           dpt_has_word(types, node->op_type);
}

const char *dpt_onnx_loss_output(const dpt_model *model)
{
    const Onnx__GraphProto *graph = model->file.onnx->graph;
    const char *colon = model->options.loss ? strchr(model->options.loss, ':') : NULL;
    return colon ? colon + 1 : graph->n_output ? text(graph->output[0]->name) : "";
}

static const char *function_key(walker *w, const char *domain, const char *name, const char *overload)
{
    return dpt_arena_format(w->arena, "%s\n%s\n%s", text(domain), text(name), text(overload));
}

static value *define(walker *w, scope *in, const char *name, value *v)
{
    w->work++;
    if (!*text(name))
        return NULL;
    v = v ? v : DPT_NEW(w->arena, value, 1);
    dpt_map_set(w->arena, &in->values, name, v);
    if (!in->function)
        dpt_map_set(w->arena, &w->survey->names, name, v);
    return v;
}

/* INPUT is where a node spells NAME, if one does. */
static value *read_value(walker *w, const scope *in, const char *name, char **input)
{
    value *found = NULL;
    for (w->work++; in && !found; in = in->outer)
        found = dpt_map_get(&in->values, text(name));
    if (!found || !found->initializer)
        return found;
    value *own = DPT_NEW(w->arena, value, 1);
    own->reader.input = input;
    DPT_PUSH(w->arena, found->initializer->readers, &own->reader);
    return own;
}

static const Onnx__AttributeProto *attribute_named(walker *w, Onnx__AttributeProto *const *list, size_t count,
                                                   const char *name)
{
    w->work += count;
    for (size_t i = 0; i < count; i++)
        if (dpt_equal(text(list[i]->name), name))
            return list[i];
    return NULL;
}

static const Onnx__AttributeProto *attribute(walker *w, const scope *in, const Onnx__NodeProto *node, const char *name)
{
    const Onnx__AttributeProto *found = attribute_named(w, node->attribute, node->n_attribute, name);
    if (!found || !*text(found->ref_attr_name) || !in->function)
        return found;
    const Onnx__AttributeProto *given = attribute(w, in->caller, in->call, found->ref_attr_name);
    return given ? given
                 : attribute_named(w, in->function->attribute_proto, in->function->n_attribute_proto,
                                   found->ref_attr_name);
}

static dpt_status walk(walker *w, scope *in, Onnx__NodeProto *const *nodes, size_t count);

static dpt_status walk_call(walker *w, scope *in, const step *call, const Onnx__FunctionProto *function)
{
    for (const scope *s = in; s->function; s = s->caller)
        if (s->function == function)
            return dpt_error("the function '%s' calls itself, which ONNX forbids; export the model again",
                             text(function->name));
    scope body = {.function = function, .call = call->node, .caller = in};
    for (size_t i = 0; i < function->n_input && i < call->input_count; i++)
        define(w, &body, function->input[i], call->inputs[i]);
    DPT_TRY(walk(w, &body, function->node, function->n_node));
    for (size_t i = 0; i < call->output_count; i++)
        define(w, in, call->node->output[i],
               i < function->n_output ? read_value(w, &body, function->output[i], NULL) : NULL);
    return DPT_OK;
}

/* Which branch is taken is not known yet, so each of them gives the OUTPUTS of the node. */
static dpt_status walk_branch(walker *w, const scope *in, const Onnx__GraphProto *graph, value **outputs, size_t count)
{
    scope branch = {.outer = in, .function = in->function, .call = in->call, .caller = in->caller};
    for (size_t i = 0; i < graph->n_input; i++)
        define(w, &branch, graph->input[i]->name, NULL);
    for (size_t i = 0; i < graph->n_initializer; i++)
        define(w, &branch, graph->initializer[i]->name, NULL);
    DPT_TRY(walk(w, &branch, graph->node, graph->n_node));
    for (size_t i = 0; i < graph->n_output && i < count; i++) {
        value **given = DPT_NEW(w->arena, value *, 1);
        *given = read_value(w, &branch, graph->output[i]->name, NULL);
        DPT_PUSH(w->arena, w->steps, (step){NULL, given, outputs + i, 1, 1});
    }
    return DPT_OK;
}

static void notice(dpt_onnx_survey *survey, const step *s)
{
    const Onnx__NodeProto *node = s->node;
    bool reads_softmax = false;
    for (size_t i = 0; i < s->input_count; i++)
        reads_softmax |= s->inputs[i] && s->inputs[i]->is_softmax;
    survey->has_dropout |= dpt_onnx_node_among(node, "Dropout");
    survey->has_batch_norm |= dpt_onnx_node_among(node, "BatchNormalization");
    survey->has_attention |= dpt_onnx_node_among(node, reads_softmax ? "Attention MatMul Einsum" : "Attention");
    if (!s->output_count)
        return;
    const value *subject = s->input_count ? s->inputs[0] : NULL;
    s->outputs[0]->is_product =
        dpt_onnx_node_among(node, subject && subject->is_product ? "MatMul Identity" : "MatMul");
    s->outputs[0]->is_softmax =
        dpt_onnx_node_among(node, "Softmax") ||
        (reads_softmax && (dpt_onnx_node_among(node, layout_ops) || dpt_onnx_node_among(node, "Where Dropout Mul")));
}

static dpt_status walk_node(walker *w, scope *in, Onnx__NodeProto *node)
{
    step s = {node, DPT_NEW(w->arena, value *, node->n_input), DPT_NEW(w->arena, value *, node->n_output),
              node->n_input, node->n_output};
    for (size_t i = 0; i < node->n_input; i++)
        s.inputs[i] = read_value(w, in, node->input[i], &node->input[i]);
    const Onnx__FunctionProto *function =
        w->functions.count ? dpt_map_get(&w->functions, function_key(w, node->domain, node->op_type, node->overload))
                           : NULL;
    if (function)
        return walk_call(w, in, &s, function);
    for (size_t i = 0; i < node->n_output; i++)
        s.outputs[i] = DPT_NEW(w->arena, value, 1);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->g)
            DPT_TRY(walk_branch(w, in, node->attribute[i]->g, s.outputs, s.output_count));
    for (size_t i = 0; i < node->n_output; i++)
        define(w, in, node->output[i], s.outputs[i]);
    const Onnx__AttributeProto *to = dpt_onnx_node_among(node, "Cast") ? attribute(w, in, node, "to") : NULL;
    s.makes_integers = to && !dpt_onnx_is_real((int)to->i);
    notice(w->survey, &s);
    DPT_PUSH(w->arena, w->steps, s);
    return DPT_OK;
}

static dpt_status walk(walker *w, scope *in, Onnx__NodeProto *const *nodes, size_t count)
{
    if (++w->depth > MAX_DEPTH)
        return dpt_error("functions and branches nest more than %d deep; export the model without functions",
                         MAX_DEPTH);
    for (size_t i = 0; i < count; i++) {
        w->work += 8 + nodes[i]->n_attribute;
        if (w->work > MAX_WORK)
            return dpt_error("the graph has too many nodes, once its functions are called; export a smaller model");
        DPT_TRY(walk_node(w, in, nodes[i]));
    }
    w->depth--;
    return DPT_OK;
}

static bool reads_elements(const Onnx__NodeProto *node, size_t input)
{
    return !dpt_onnx_node_among(node, "Shape Size EyeLike RandomNormalLike RandomUniformLike") &&
           !(input == 1 && dpt_onnx_node_among(node, "CastLike"));
}

/* Operands that are always integers need no mention: a float reaches them only through one of these. */
static bool passes_gradient(const step *s, size_t input)
{
    if (s->makes_integers ||
        dpt_onnx_node_among(s->node, "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf ArgMax ArgMin Hardmax "
                                     "NonZero Floor Ceil Round Sign OneHot Range Bernoulli Multinomial If"))
        return false;
    if (dpt_onnx_node_among(s->node, "Clip Pad Resize Upsample Dropout RotaryEmbedding NegativeLogLikelihoodLoss "
                                     "SoftmaxCrossEntropyLoss Gather GatherElements GatherND TopK"))
        return input == 0;
    return input < 3 || !dpt_onnx_node_among(s->node, "BatchNormalization");
}

static bool is_layer(const step *s, size_t input)
{
    const value *other = s->input_count == 2 ? s->inputs[1 - input] : NULL;
    return dpt_onnx_node_among(s->node, "Conv ConvTranspose Gemm PRelu") ||
           dpt_ends_with(text(s->node->op_type), "Normalization") ||
           (other && other->is_product && dpt_onnx_node_among(s->node, "Add"));
}

/* AHEAD are the uses of the outputs. */
static unsigned uses_of_input(const step *s, size_t input, unsigned ahead)
{
    const Onnx__NodeProto *node = s->node;
    if (!node)
        return ahead;
    if (!reads_elements(node, input))
        return 0;
    if (!passes_gradient(s, input))
        ahead &= ~(unsigned)DPT_USE_LOSS;
    if (dpt_onnx_node_among(node, input ? "Concat" : layout_ops))
        return ahead;

    unsigned uses = DPT_USE_ANY | (ahead & DPT_USE_LOSS);
    if (input >= 3 && dpt_onnx_node_among(node, "BatchNormalization"))
        uses |= DPT_USE_STATISTIC;
    if (is_layer(s, input))
        uses |= DPT_USE_LAYER;
    if (input == 0 && dpt_onnx_node_among(node, "Gather"))
        uses |= DPT_USE_GATHER;
    bool is_first_state = (input == 5 || input == 6) && dpt_onnx_node_among(node, "RNN GRU LSTM");
    if (dpt_onnx_node_among(node, "Mul"))
        uses |= DPT_USE_MUL;
    else if (!is_first_state && !(input == 1 && dpt_onnx_node_among(node, "Sub Div")))
        uses |= DPT_USE_NOT_TABLE;
    if (!dpt_onnx_node_among(node, "InstanceNormalization ScatterND"))
        uses |= DPT_USE_NOT_FILLER;
    if (dpt_onnx_node_among(node, "Mul MatMul"))
        uses |= ahead & DPT_USE_NOT_ANGLE;
    else if (!dpt_onnx_node_among(node, "Sin Cos"))
        uses |= DPT_USE_NOT_ANGLE;
    return uses;
}

static void hand_back(const walker *w)
{
    for (size_t at = w->steps.count; at--;) {
        const step *s = &w->steps.items[at];
        unsigned ahead = 0;
        for (size_t i = 0; i < s->output_count; i++)
            ahead |= s->outputs[i]->reader.uses;
        for (size_t i = 0; i < s->input_count; i++)
            if (s->inputs[i])
                s->inputs[i]->reader.uses |= uses_of_input(s, i, ahead);
    }
    DPT_FOR (initializer, w->survey->initializers)
        DPT_FOR (reader, initializer->readers)
            initializer->uses |= reader->uses;
}

static dpt_status list_initializers(walker *w, scope *top, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *tensor = graph->initializer[i];
        if (dpt_map_get(&top->values, text(tensor->name)))
            return dpt_error("two initializers are named '%s'; export the model again", tensor->name);
        value *v = define(w, top, tensor->name, NULL);
        if (!v || !dpt_onnx_is_real(tensor->data_type))
            continue;
        v->initializer = DPT_NEW(w->arena, dpt_onnx_initializer, 1);
        v->initializer->tensor = tensor;
        DPT_PUSH(w->arena, w->survey->initializers, v->initializer);
    }
    for (size_t i = 0; i < graph->n_input; i++)
        if (!dpt_map_get(&top->values, text(graph->input[i]->name)))
            define(w, top, graph->input[i]->name, NULL);
    return DPT_OK;
}

dpt_status dpt_onnx_find_uses(dpt_model *model, dpt_onnx_survey *out_survey)
{
    const Onnx__ModelProto *onnx = model->file.onnx;
    const Onnx__GraphProto *graph = onnx->graph;
    *out_survey = (dpt_onnx_survey){0};
    walker w = {&model->arena, out_survey};
    for (size_t i = 0; i < onnx->n_functions; i++) {
        Onnx__FunctionProto *function = onnx->functions[i];
        dpt_map_set(w.arena, &w.functions, function_key(&w, function->domain, function->name, function->overload),
                    function);
    }
    scope top = {0};
    DPT_TRY(list_initializers(&w, &top, graph));
    DPT_TRY(walk(&w, &top, graph->node, graph->n_node));

    /* With no loss, the weights are those that a loss on any output would train. */
    const char *loss_output = dpt_onnx_loss_output(model);
    for (size_t i = 0; i < graph->n_output; i++) {
        value *output = read_value(&w, &top, graph->output[i]->name, NULL);
        if (output)
            output->reader.uses |= USE_OTHER | (model->options.forward_only ? DPT_USE_LOSS : 0);
    }
    value *scores = read_value(&w, &top, loss_output, NULL);
    if (scores)
        scores->reader.uses |= USE_OTHER | DPT_USE_LOSS;
    hand_back(&w);
    return DPT_OK;
}
