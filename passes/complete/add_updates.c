/* Assumes that the parameters have their gradients, and that the solver is configured.
 * Guarantees that the step counts its updates, finds the learning rate, clips, and has one Update for each parameter.
 */
#include "passes/passes.h"

/* A new state, filled with VALUE, as the step finds it. */
static dpt_value *add_state(dpt_model *model, dpt_builder *builder, const char *name, dpt_type type, dpt_shape shape,
                            float value)
{
    dpt_state *state = dpt_model_state(model, name, type, shape);
    builder->status = dpt_status_first(
        builder->status, dpt_model_fill(model, state, DPT_OP_CONSTANT_FILL, DPT_ATTRS(DPT_NUMBER("value", value))));
    return dpt_graph_state(model->step, state);
}

/* Policies count finished updates, and the counter has already been advanced. */
static dpt_value *learning_rate(dpt_model *model, dpt_builder *builder, dpt_value *counter)
{
    const dpt_solver *s = &model->solver;
    bool is_linear = dpt_equal(s->policy, "linear");
    const struct {
        const char *policies;
        dpt_attr attr;
    } settings[] = {
        {s->policy, DPT_NUMBER("base_lr", s->lr)},
        {s->policy, DPT_TEXT("policy", is_linear ? "poly" : s->policy)},
        {"step multistep exp inv sigmoid", DPT_NUMBER("gamma", s->gamma)},
        {"inv poly linear", DPT_NUMBER("power", is_linear ? 1 : s->power)},
        {"step sigmoid", DPT_INT("stepsize", s->stepsize)},
        {"multistep", DPT_INTS("steps", s->steps.items, s->steps.count)},
        {"poly cosine linear", DPT_INT("max_iter", model->schedule.updates)},
        {s->warmup ? s->policy : "", DPT_INT("warmup", s->warmup)},
        {s->policy, DPT_INT("offset", -1)},
    };
    dpt_attrs attrs = {0};
    for (size_t i = 0; i < DPT_COUNT(settings); i++)
        if (dpt_has_word(settings[i].policies, s->policy))
            dpt_attr_set(&model->arena, &attrs, settings[i].attr);
    return dpt_build(builder, DPT_OP_LEARNING_RATE, DPT_IN(counter), "lr", attrs);
}

/* The gradients are the mean over the accumulated batches, and Caffe clips their sum. The factor also divides by any
 * label share s: min(1, limit / (norm / s)) / s is limit / max(norm, limit * s). */
static dpt_value *clipping_factor(dpt_model *model, dpt_builder *builder)
{
    dpt_value_list squares = {0};
    DPT_FOR (state, model->states)
        if (state->gradient)
            DPT_PUSH(&model->arena, squares,
                     dpt_build(builder, DPT_OP_SUM_SQR_ELEMENTS, DPT_IN(state->gradient),
                               dpt_build_name(builder, state->name, "_grad_squared"), DPT_NO_ATTRS));
    if (!squares.count)
        return NULL;
    float batches = model->accumulates_exactly ? 1 : (float)model->accumulate;
    dpt_value *limit = add_state(model, builder, "clip_norm", DPT_FLOAT, DPT_SCALAR, model->solver.clip_norm / batches);
    dpt_value *least = limit;
    if (model->label_share)
        least = dpt_build(builder, DPT_OP_MUL, DPT_IN(limit, model->label_share), "grad_limit", DPT_NO_ATTRS);
    dpt_value *norm =
        dpt_build(builder, DPT_OP_SUM, (dpt_values){squares.items, squares.count}, "grad_norm", DPT_NO_ATTRS);
    norm = dpt_build(builder, DPT_OP_POW, DPT_IN(norm), "grad_norm", DPT_ATTRS(DPT_NUMBER("exponent", 0.5)));
    norm = dpt_build(builder, DPT_OP_MAX, DPT_IN(norm, least), "grad_norm", DPT_NO_ATTRS);
    return dpt_build(builder, DPT_OP_DIV, DPT_IN(limit, norm), "clip_factor", DPT_ATTRS(DPT_INT("or_zero", 1)));
}

/* NULL stands for 1. */
static dpt_value *gradient_factor(dpt_model *model, dpt_builder *builder)
{
    if (model->solver.clip_norm >= 0)
        return clipping_factor(model, builder);
    if (!model->label_share)
        return NULL;
    dpt_value *one =
        dpt_build(builder, DPT_OP_CONSTANT_FILL, DPT_IN(model->label_share), "one", DPT_ATTRS(DPT_NUMBER("value", 1)));
    return dpt_build(builder, DPT_OP_DIV, DPT_IN(one, model->label_share), "grad_factor",
                     DPT_ATTRS(DPT_INT("or_zero", 1)));
}

static dpt_attrs update_attrs(dpt_model *model, const char *rule, const dpt_state *state)
{
    const dpt_solver *s = &model->solver;
    float decay = s->weight_decay * state->decay_mult;
    const struct {
        bool wanted;
        dpt_attr attr;
    } settings[] = {
        {true, DPT_TEXT("rule", rule)},
        {state->lr_mult != 1, DPT_NUMBER("lr_mult", state->lr_mult)},
        {decay != 0, DPT_NUMBER("decay", decay)},
        {decay != 0 && s->l1, DPT_INT("l1", 1)},
        {dpt_has_word("sgd nesterov adadelta adam adamw", rule), DPT_NUMBER("momentum", s->momentum)},
        {dpt_has_word("rmsprop rmsprop_caffe2 adam adamw", rule), DPT_NUMBER("momentum2", s->momentum2)},
        {!dpt_has_word("plain sgd nesterov", rule), DPT_NUMBER("epsilon", s->epsilon)},
        {dpt_equal(rule, "adam") && !s->corrects_from_one, DPT_INT("offset", 1)},
    };
    dpt_attrs attrs = {0};
    for (size_t i = 0; i < DPT_COUNT(settings); i++)
        if (settings[i].wanted)
            dpt_attr_set(&model->arena, &attrs, settings[i].attr);
    return attrs;
}

typedef struct {
    dpt_value *counter, *rate, *factor;
} shared_inputs;

static void add_update(dpt_model *model, dpt_builder *builder, dpt_state *state, shared_inputs shared)
{
    const dpt_solver *s = &model->solver;
    const char *rule = dpt_has_word("sgd nesterov", s->rule) && s->momentum == 0   ? "plain"
                       : dpt_equal(s->rule, "rmsprop") && !s->adds_epsilon_to_root ? "rmsprop_caffe2"
                                                                                   : s->rule;
    size_t histories = dpt_equal(rule, "plain") ? 0 : dpt_has_word("adam adamw adadelta", rule) ? 2 : 1;
    dpt_value *kept[3] = {dpt_graph_state(model->step, state)};
    const char *names[3] = {state->name};
    for (size_t i = 1; i <= histories; i++) {
        const char *suffix = histories == 1 ? "_momentum" : i == 1 ? "_first_moment" : "_second_moment";
        kept[i] = add_state(model, builder, dpt_build_name(builder, state->name, suffix), DPT_FLOAT, state->shape, 0);
        names[i] = kept[i]->name;
    }
    builder->layer = state->blobs.count ? state->blobs.items[0]->layer : state->name;
    dpt_op *update = dpt_build_op(builder, DPT_OP_UPDATE,
                                  DPT_IN(kept[0], kept[1], kept[2], state->gradient, shared.rate,
                                         dpt_has_word("adam adamw", rule) ? shared.counter : NULL, shared.factor),
                                  (dpt_names){names, 3}, update_attrs(model, rule, state));
    for (size_t i = 0; i <= histories; i++)
        update->outputs[i]->state = kept[i]->state;
}

dpt_status dpt_pass_add_updates(dpt_model *model)
{
    if (model->has_gradients || model->options.forward_only)
        return DPT_OK;
    dpt_graph *step = model->step;
    dpt_builder builder = {step, "solver", model->solver.path ? model->solver.path : model->options.net, DPT_UPDATE};
    dpt_value *start = add_state(model, &builder, "optimizer_iteration", DPT_INT64, DPT_SHAPE(1), 0);
    shared_inputs shared = {dpt_build(&builder, DPT_OP_ITER, DPT_IN(start), start->name, DPT_NO_ATTRS)};
    shared.counter->state = start->state;
    shared.rate = learning_rate(model, &builder, shared.counter);
    shared.factor = gradient_factor(model, &builder);
    /* The last layers' gradients are whole first. */
    for (size_t i = step->state_values.count; i-- > 0;) {
        dpt_state *state = step->state_values.items[i] ? step->state_values.items[i]->state : NULL;
        if (state && state->kind == DPT_PARAMETER && (state->gradient || state->always_decays))
            add_update(model, &builder, state, shared);
    }
    return builder.status;
}
