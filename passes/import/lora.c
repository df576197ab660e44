/* --lora. Assumes a forward net as imported, with any new last layer.
 * Guarantees that each chosen matrix W has two adapters, which start with a product of 0, and that every graph computes
 * as if W were W + scale * left * right. A product with W goes through the narrow adapters, and so never forms that
 * sum or its gradient. The pass `freeze` then freezes the rest. */
#include "compiler/ir/layers.h"
#include "passes/passes.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    bool is_multiplied, has_other_readers;
    bool rows_are_inputs; /* in the first product */
} matrix;

/* The state that input INDEX of OP is, as the step finds it; or NULL. */
static dpt_state *state_read(const dpt_op *op, size_t index)
{
    const dpt_value *input = op->inputs[index];
    return input && !input->producer && !dpt_op_reads_shape(op, index) ? input->state : NULL;
}

static bool multiplies_by(const dpt_op *op, size_t index)
{
    return dpt_op_is(op, DPT_OP_FC) && dpt_op_input_is(op, index, "w");
}

/* The product for which OP, a Reshape, transposes a single row or column; or NULL. That is cheap to form whole. */
static const dpt_op *product_after_turn(const dpt_op *op)
{
    if (!dpt_op_is(op, DPT_OP_RESHAPE))
        return NULL;
    const dpt_value *x = DPT_INPUT(op, "x"), *y = dpt_op_result(op);
    bool turns = x->shape.rank == 2 && y->shape.rank == 2 && x->shape.dims[0] == y->shape.dims[1] &&
                 (x->shape.dims[0] == 1 || x->shape.dims[1] == 1);
    return turns && dpt_op_is(y->last_reader, DPT_OP_FC) && DPT_INPUT(y->last_reader, "w") == y ? y->last_reader : NULL;
}

static matrix *find_matrices(dpt_model *model)
{
    matrix *matrices = DPT_NEW(&model->arena, matrix, model->states.count);
    dpt_graph_count_uses(model->step);
    DPT_FOR (op, model->step->ops) {
        for (size_t i = 0; i < op->input_count; i++) {
            const dpt_state *state = state_read(op, i);
            if (!state || state->shape.rank != 2 || (model->is_recognised && state->kind == DPT_CONSTANT))
                continue;
            matrix *m = &matrices[state->index];
            const dpt_op *product = multiplies_by(op, i) ? op : product_after_turn(op);
            if (product && !m->is_multiplied)
                m->rows_are_inputs = (dpt_op_int(product, "transpose") != 0) == (product == op);
            m->is_multiplied |= product != NULL;
            m->has_other_readers |= !product;
        }
    }
    return matrices;
}

static dpt_status check_globs(const dpt_model *model, const matrix *matrices)
{
    const dpt_state *example = NULL;
    DPT_FOR (state, model->states)
        example = !example && matrices[state_at].is_multiplied ? state : example;
    if (!example)
        return dpt_error("--lora needs a matrix product with a stored weight of known shape, and found none");
    DPT_FOR (glob, model->options.lora_on) {
        bool is_matched = false;
        DPT_FOR (state, model->states)
            is_matched |= matrices[state_at].is_multiplied && dpt_state_matches(state, glob);
        if (!is_matched)
            return dpt_error("--lora-on '%s' matches no weight of a matrix product; their names are like '%s', and * "
                             "matches any text",
                             glob, example->name);
    }
    return DPT_OK;
}

static bool is_chosen(const dpt_options *options, const dpt_state *state, const matrix *m)
{
    if (!m->is_multiplied || state->is_new_head || dpt_state_matches_any(state, &options->train) ||
        dpt_state_matches_any(state, &options->freeze))
        return false;
    return options->lora_on.count ? dpt_state_matches_any(state, &options->lora_on)
                                  : !m->has_other_readers && state->lr_mult != 0;
}

/* As in PEFT, A meets the input and is uniform within 1/sqrt(inputs), and B gives the output and is 0. */
static dpt_status make_factor(dpt_model *model, const dpt_state *weight, int axis, bool is_a, dpt_state **out_factor)
{
    dpt_shape shape = weight->shape;
    shape.dims[1 - axis] = model->options.lora;
    DPT_TRY(dpt_shape_make(shape.dims, 2, &shape));
    const char *name = dpt_arena_format(&model->arena, "%s.lora_%s", weight->name, is_a ? "A" : "B");
    dpt_state *factor = *out_factor = dpt_model_state(model, name, DPT_FLOAT, shape);
    factor->kind = DPT_PARAMETER;
    factor->lr_mult = weight->lr_mult != 0 ? weight->lr_mult : 1;
    factor->decay_mult = weight->decay_mult;
    factor->adapts = weight;
    float bound = 1 / sqrtf((float)shape.dims[axis]);
    return is_a ? dpt_model_fill(model, factor, DPT_OP_UNIFORM_FILL,
                                 DPT_ATTRS(DPT_NUMBER("min", -bound), DPT_NUMBER("max", bound)))
                : dpt_model_fill(model, factor, DPT_OP_CONSTANT_FILL, DPT_ATTRS(DPT_NUMBER("value", 0)));
}

static dpt_status make_adapters(dpt_model *model, dpt_state *weight, bool rows_are_inputs)
{
    const dpt_options *options = &model->options;
    DPT_TRY(make_factor(model, weight, 0, rows_are_inputs, &weight->adapter_left));
    DPT_TRY(make_factor(model, weight, 1, !rows_are_inputs, &weight->adapter_right));
    weight->adapter_scale = isnan(options->lora_alpha) ? 1 : (float)(options->lora_alpha / (double)options->lora);
    return DPT_OK;
}

static dpt_value *scaled(dpt_builder *builder, dpt_value *x, const dpt_state *weight)
{
    if (weight->adapter_scale == 1)
        return x;
    return dpt_build(builder, DPT_OP_SCALE, DPT_IN(x), dpt_build_name(builder, x->name, "_scaled"),
                     DPT_ATTRS(DPT_NUMBER("scale", weight->adapter_scale)));
}

/* Appends PRODUCT, and what adds the adapters' part to its result. */
static void adapt_product(dpt_builder *builder, dpt_op *product, const dpt_state *weight)
{
    dpt_graph *graph = builder->graph;
    dpt_value *y = DPT_OUTPUT(product, "y"), *base = DPT_OUTPUT(product, "y") = dpt_graph_value_like(graph, y);
    base->name = dpt_build_name(builder, y->name, "_base");
    dpt_graph_append(graph, product);

    int64_t transpose = dpt_op_int(product, "transpose");
    dpt_value *first = dpt_graph_state(graph, transpose ? weight->adapter_left : weight->adapter_right);
    dpt_value *second = dpt_graph_state(graph, transpose ? weight->adapter_right : weight->adapter_left);
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("axis", dpt_op_int(product, "axis")), DPT_INT("transpose", transpose));
    dpt_value *narrow = dpt_build(builder, DPT_OP_FC, DPT_IN(DPT_INPUT(product, "x"), first),
                                  dpt_build_name(builder, y->name, "_narrow"), attrs);
    dpt_attrs on_last = DPT_ATTRS(DPT_INT("axis", narrow->shape.rank - 1), DPT_INT("transpose", transpose));
    dpt_value *change = dpt_build(builder, DPT_OP_FC, DPT_IN(scaled(builder, narrow, weight), second),
                                  dpt_build_name(builder, y->name, "_lora"), on_last);
    dpt_build_onto(builder, DPT_OP_SUM, DPT_IN(base, change), DPT_IN(y), DPT_NO_ATTRS);
}

/* For a reader that is no product, such as the Gather of a tied embedding. */
static dpt_value *merge(dpt_builder *builder, dpt_value *stored)
{
    const dpt_state *weight = stored->state;
    dpt_value *left = scaled(builder, dpt_graph_state(builder->graph, weight->adapter_left), weight);
    dpt_value *change =
        dpt_build(builder, DPT_OP_FC, DPT_IN(left, dpt_graph_state(builder->graph, weight->adapter_right)),
                  dpt_build_name(builder, weight->name, "_lora"), DPT_ATTRS(DPT_INT("transpose", 1)));
    return dpt_build(builder, DPT_OP_SUM, DPT_IN(stored, change), dpt_build_name(builder, weight->name, "_merged"),
                     DPT_NO_ATTRS);
}

static dpt_status adapt(dpt_graph *graph)
{
    dpt_value **merged = DPT_VALUE_TABLE(graph, dpt_value *);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_builder builder = dpt_builder_for(graph, op);
        const dpt_state *weight = NULL;
        for (size_t i = 0; i < op->input_count; i++) {
            const dpt_state *state = state_read(op, i);
            if (!state || !state->adapter_left)
                continue;
            dpt_value **whole = &merged[op->inputs[i]->id];
            if (multiplies_by(op, i))
                weight = state;
            else
                op->inputs[i] = *whole = *whole ? *whole : merge(&builder, op->inputs[i]);
        }
        if (weight)
            adapt_product(&builder, op, weight);
        else
            dpt_graph_append(graph, op);
        DPT_TRY(builder.status);
    }
    return DPT_OK;
}

static dpt_status check_flags(const dpt_model *model)
{
    const dpt_options *options = &model->options;
    if (!options->lora && (options->lora_on.count || !isnan(options->lora_alpha)))
        return dpt_usage_error("%s needs --lora RANK", options->lora_on.count ? "--lora-on" : "--lora-alpha");
    if (!options->lora)
        return DPT_OK;
    if (options->lora_alpha == 0 || isinf((float)options->lora_alpha))
        return dpt_usage_error("expected a finite number other than 0 for --lora-alpha, found %g", options->lora_alpha);
    if (dpt_equal(options->emit, "caffe2"))
        return dpt_usage_error("--lora needs dpt-run to merge the adapters, so it cannot go with --emit caffe2");
    if (dpt_graph_has_gradient_ops(model->step))
        return dpt_error("--lora needs a net with no gradient or update ops; give the predict net");
    return DPT_OK;
}

dpt_status dpt_pass_lora(dpt_model *model)
{
    DPT_TRY(check_flags(model));
    if (!model->options.lora)
        return DPT_OK;
    const matrix *matrices = find_matrices(model);
    DPT_TRY(check_globs(model, matrices));
    dpt_strings adapted = {0}, whole = {0};
    for (size_t i = 0, count = model->states.count; i < count; i++) {
        dpt_state *state = model->states.items[i];
        if (!is_chosen(&model->options, state, &matrices[i]))
            continue;
        DPT_TRY(make_adapters(model, state, matrices[i].rows_are_inputs));
        DPT_PUSH(&model->arena, adapted, state->name);
        if (matrices[i].has_other_readers)
            DPT_PUSH(&model->arena, whole, state->name);
    }
    if (!adapted.count)
        return dpt_error(
            "--lora leaves no weight to adapt: each is an embedding, a new last layer, frozen, or named by "
            "--train; choose some with --lora-on");
    dpt_model_tell(model, &model->notes, "adapters of rank %" PRId64 " on %zu weight%s, which --save merges in: %s",
                   model->options.lora, adapted.count, dpt_plural((int64_t)adapted.count),
                   dpt_some_of(&model->arena, &adapted));
    if (whole.count)
        dpt_model_tell(model, &model->notes, "not only products read these, so each step forms them whole: %s",
                       dpt_some_of(&model->arena, &whole));
    return dpt_model_each_graph(model, adapt);
}
