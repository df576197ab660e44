/* Assumes roles, and that mix-precision has marked the ops that compute in float16, where small gradients would vanish.
 * Guarantees that the backward pass then runs on gradients that are multiplied by a scale, which is state; that
 * whatever is not linear in them, and the log, sees them unscaled; and that no Update runs unless all of them are
 * finite. That test needs the gradients whole, so it follows the reduce, and every replica decides alike. */
#include "compiler/ir/placement.h"
#include "compiler/ops/rules.h"
#include "passes/passes.h"

enum { FIRST_SCALE = 1 << 16, GOOD_STEPS_TO_DOUBLE = 2000 };

typedef struct {
    bool is_scaled, is_checked;
    bool follows_seed;
    dpt_value *unscaled;
} facts;

typedef struct {
    dpt_model *model;
    dpt_value *scale;
    size_t old_values; /* how many have facts; the rest were made here */
    facts *of;
    dpt_value_list squares; /* of the gradients: their sum is finite only if all of those are */
    dpt_op_list updates;
    dpt_builder builder;
} scaler;

static bool is_scaled(const scaler *s, const dpt_value *value)
{
    return value && (size_t)value->id < s->old_values && s->of[value->id].is_scaled;
}

/* Whether scaling the inputs that are scaled does no more than scale the outputs. */
static bool is_linear(const scaler *s, const dpt_op *op)
{
    bool goes_back = dpt_op_is_gradient(op) || dpt_op_is(op, DPT_OP_BATCH_NORM_GRADIENT);
    size_t terms = 0, scaled_terms = 0, scaled = 0, scaled_factors = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        bool is_term = dpt_op_input_has(op, i, DPT_TERM) || dpt_op_is(op, DPT_OP_CONCAT);
        terms += is_term;
        if (is_scaled(s, op->inputs[i]) && !dpt_op_reads_shape(op, i)) {
            scaled++;
            scaled_terms += is_term;
            scaled_factors += goes_back || dpt_op_input_has(op, i, DPT_LINEAR);
        }
    }
    return terms ? scaled == terms && scaled_terms == terms : scaled == 1 && scaled_factors && dpt_op_is_linear(op);
}

static void check(scaler *s, dpt_value *gradient)
{
    if ((size_t)gradient->id >= s->old_values || s->of[gradient->id].is_checked)
        return;
    s->of[gradient->id].is_checked = true;
    DPT_PUSH(&s->model->arena, s->squares,
             dpt_build(&s->builder, DPT_OP_SUM_SQR_ELEMENTS, DPT_IN(gradient),
                       dpt_build_name(&s->builder, gradient->name, "_squared"), DPT_NO_ATTRS));
}

/* What is made for an update op is not there for the others, which run for every batch. */
static dpt_value *unscaled(scaler *s, dpt_value *gradient)
{
    dpt_value **known = &s->of[gradient->id].unscaled;
    check(s, gradient);
    if (!*known || (*known)->producer->role > s->builder.role)
        *known = dpt_build(&s->builder, DPT_OP_DIV, DPT_IN(gradient, s->scale), gradient->name, DPT_NO_ATTRS);
    return *known;
}

/* The fill gets a new output, so that the readers of the old one see the product. */
static void scale_seed(scaler *s, dpt_op *fill)
{
    dpt_value *seed = DPT_OUTPUT(fill, "y");
    DPT_OUTPUT(fill, "y") = dpt_graph_value_like(s->model->step, seed);
    dpt_graph_append(s->model->step, fill);
    dpt_build_onto(&s->builder, DPT_OP_MUL, DPT_IN(DPT_OUTPUT(fill, "y"), s->scale), DPT_IN(seed), DPT_NO_ATTRS);
    s->of[seed->id].is_scaled = s->of[seed->id].follows_seed = true;
}

static dpt_status refuse(const dpt_op *op, const char *why)
{
    return DPT_AT(dpt_error("--dtype float16 must skip an update whose gradients overflow, and cannot skip this '%s', "
                            "which %s; use --dtype bf16, or a net with no update ops and --optimizer",
                            op->type, why),
                  "%s", op->origin);
}

static dpt_status rewrite(scaler *s, dpt_op *op)
{
    bool is_update = dpt_op_is(op, DPT_OP_UPDATE), follows_seed = false;
    s->builder = (dpt_builder){s->model->step, op->layer, op->origin, op->role, s->builder.status};
    if (dpt_op_is(op, DPT_OP_CONSTANT_FILL) && op->role == DPT_GRADIENT && DPT_OUTPUT(op, "y")->type == DPT_FLOAT &&
        !dpt_op_writes_state(op)) {
        scale_seed(s, op);
        return DPT_OK;
    }
    bool stays_scaled = op->role == DPT_GRADIENT && is_linear(s, op);
    for (size_t i = 0; i < op->input_count; i++) {
        dpt_value *input = op->inputs[i];
        if (input && dpt_op_is(input->producer, DPT_OP_UPDATE))
            return refuse(op, "reads the new weights");
        if (!input || dpt_op_reads_shape(op, i))
            continue;
        follows_seed |= s->of[input->id].follows_seed;
        if (is_update && dpt_op_input_is(op, i, "gradient"))
            check(s, input);
        else if (is_scaled(s, input) && !stays_scaled)
            op->inputs[i] = unscaled(s, input);
    }
    if (follows_seed && !is_update && dpt_op_writes_state(op))
        return refuse(op, "changes state");
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && op->outputs[i]->type == DPT_FLOAT)
            s->of[op->outputs[i]->id] = (facts){.is_scaled = stays_scaled, .follows_seed = follows_seed};
    if (is_update)
        DPT_PUSH(&s->model->arena, s->updates, op);
    else
        dpt_graph_append(s->model->step, op);
    return DPT_OK;
}

static dpt_value *add_state(scaler *s, const char *name, dpt_type type, float value)
{
    dpt_state *state = dpt_model_state(s->model, name, type, DPT_SCALAR);
    state->kind = DPT_OPTIMIZER;
    s->builder.status = dpt_status_first(s->builder.status, dpt_model_fill(s->model, state, DPT_OP_CONSTANT_FILL,
                                                                           DPT_ATTRS(DPT_NUMBER("value", value))));
    return dpt_graph_state(s->model->step, state);
}

/* Every Update waits for the verdict on all the gradients. */
static void append_updates(scaler *s)
{
    dpt_graph *step = s->model->step;
    dpt_builder *b = &s->builder;
    *b = (dpt_builder){step, "loss scale", s->model->options.net, DPT_UPDATE, b->status};
    dpt_value *good_steps = add_state(s, "loss_scale_good_steps", DPT_INT64, 0);
    dpt_value *total =
        dpt_build(b, DPT_OP_SUM, (dpt_values){s->squares.items, s->squares.count}, "grad_squared", DPT_NO_ATTRS);
    dpt_op *verdict = dpt_build_op(b, DPT_OP_LOSS_SCALE, DPT_IN(s->scale, good_steps, total),
                                   DPT_OUT(s->scale->name, good_steps->name, "unscale", "overflowed"),
                                   DPT_ATTRS(DPT_INT("interval", GOOD_STEPS_TO_DOUBLE)));
    DPT_OUTPUT(verdict, "new_scale")->state = s->scale->state;
    DPT_OUTPUT(verdict, "new_good_steps")->state = good_steps->state;
    dpt_graph_output(step, s->scale->name, DPT_OUTPUT_BLOB, DPT_OUTPUT(verdict, "new_scale"));
    dpt_value *clipping = NULL, *both = NULL;
    DPT_FOR (update, s->updates) {
        dpt_value *own = DPT_INPUT(update, "factor");
        if (is_scaled(s, DPT_INPUT(update, "gradient"))) {
            if (own && own != clipping)
                both = dpt_build(b, DPT_OP_MUL, DPT_IN(clipping = own, DPT_OUTPUT(verdict, "unscale")), own->name,
                                 DPT_NO_ATTRS);
            DPT_INPUT(update, "factor") = own ? both : DPT_OUTPUT(verdict, "unscale");
        }
        DPT_INPUT(update, "skip") = DPT_OUTPUT(verdict, "skip");
        dpt_graph_append(step, update);
    }
}

static bool has_float16_gradients(const dpt_graph *step)
{
    DPT_FOR (op, step->ops)
        if (op->role == DPT_GRADIENT && dpt_op_takes(op, "compute") && dpt_equal(dpt_op_text(op, "compute"), "float16"))
            return true;
    return false;
}

dpt_status dpt_pass_scale_loss(dpt_model *model)
{
    dpt_graph *step = model->step;
    if (!has_float16_gradients(step))
        return DPT_OK;
    DPT_TRY(dpt_pass_fuse_update(model)); /* even under -O0: only an Update can be skipped */
    scaler s = {model};
    s.scale = add_state(&s, "loss_scale", DPT_FLOAT, FIRST_SCALE);
    s.old_values = step->values.count;
    s.of = DPT_VALUE_TABLE(step, facts);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        dpt_status refusal = rewrite(&s, op);
        if (refusal)
            return dpt_status_first(refusal, s.builder.status);
    }
    s.builder.role = DPT_GRADIENT;
    DPT_FOR (output, step->outputs)
        if (is_scaled(&s, output->value))
            output->value = unscaled(&s, output->value);
    append_updates(&s);
    dpt_graph_place(step);
    dpt_model_tell(model, &model->differences,
                   "an update whose gradients overflow float16 is skipped, and halves the '%s' that the log gives",
                   s.scale->name);
    return s.builder.status;
}
