/* Counters, learning rates and optimisers. */
#include "runtime/kernels/kernels.h"

/* The index in NAMES of the attribute's text. */
static int choose(dpt_node *node, const char *attr, const char *const *names, size_t count)
{
    const char *text = dpt_plan_text(node->op, attr, "");
    for (size_t i = 0; i < count; i++)
        if (dpt_equal(names[i], text))
            return (int)i;
    dpt_node_check(node, dpt_error("there is no kernel for the %s '%s'; upgrade dpt", attr, text));
    return 0;
}

/* The variant is the index of the counter among the inputs. */
static void count(dpt_node *node)
{
    dpt_tensor *counter = dpt_input(node, (size_t)node->variant, 1);
    DPT_LAUNCH(node, count, (dpt_args){0}, dpt_output(node, 0, 1, NULL), counter);
}

static void stop_request(dpt_node *node)
{
    DPT_LAUNCH(node, stop_request, (dpt_args){0}, dpt_output(node, 0, 1, NULL));
}

static void learning_rate(dpt_node *node)
{
    static const char *const policies[] = {"fixed", "step",    "multistep", "exp",         "inv",
                                           "poly",  "sigmoid", "cosine",    "linearWarmup"};
    const Dpt__Op *op = node->op;
    dpt_rate_policy policy = (dpt_rate_policy)choose(node, "policy", policies, DPT_COUNT(policies));
    const char *size = policy == DPT_LINEAR_WARMUP                  ? "num_iter"
                       : policy == DPT_POLY || policy == DPT_COSINE ? "max_iter"
                                                                    : "stepsize";
    dpt_args args = {.scale = dpt_plan_float(op, "base_lr", 0),
                     .alpha = dpt_plan_float(op, "start_multiplier", 0),
                     .rate = {policy, dpt_plan_float(op, "gamma", 0), dpt_plan_float(op, "power", 0),
                              dpt_plan_int(op, "offset", 0), dpt_plan_int(op, "warmup", 0), dpt_plan_int(op, size, 1)}};
    const Dpt__Attr *steps = dpt_plan_attr(op, "steps");
    if (steps && steps->n_ints > DPT_MAX_STEPS)
        dpt_node_check(node, dpt_error("a multistep policy may have at most %d steps", DPT_MAX_STEPS));
    for (size_t i = 0; steps && i < steps->n_ints && i < DPT_MAX_STEPS; i++)
        args.rate.steps[args.rate.step_count++] = steps->ints[i] < INT32_MAX ? (int32_t)steps->ints[i] : INT32_MAX;
    dpt_tensor *counter = dpt_input(node, 0, 1);
    DPT_LAUNCH(node, learning_rate, args, dpt_output(node, 0, 1, NULL), counter);
}

/* The formula works in place, so an output that is not the input's own state starts as a copy of it. */
static dpt_tensor *kept(dpt_node *node, size_t index)
{
    dpt_tensor *start = dpt_optional_input(node, index, 1), *end = start ? dpt_output(node, index, 1, start) : NULL;
    if (end)
        dpt_add_copy(node, end, start);
    return end;
}

dpt_update dpt_update_of(dpt_node *node)
{
    static const char *const rules[] = {"plain",          "sgd",      "nesterov", "adagrad", "rmsprop",
                                        "rmsprop_caffe2", "adadelta", "adam"};
    const Dpt__Op *op = node->op;
    dpt_update u = {{.alpha = dpt_plan_float(op, "lr_mult", 1)}};
    u.args.update.rule = (dpt_update_rule)choose(node, "rule", rules, DPT_COUNT(rules));
    u.args.update.decay = dpt_plan_float(op, "decay", 0);
    u.args.update.momentum = dpt_plan_float(op, "momentum", 0);
    u.args.update.momentum2 = dpt_plan_float(op, "momentum2", 1);
    u.args.update.epsilon = dpt_plan_float(op, "epsilon", 0);
    u.args.update.l1 = dpt_plan_int(op, "l1", 0);
    u.args.update.offset = dpt_plan_int(op, "offset", 0);
    for (size_t i = 0; i < DPT_UPDATE_OPERANDS; i++)
        u.operands[i] = i < 3 ? kept(node, i) : i == 4 ? dpt_input(node, i, 1) : dpt_optional_input(node, i, 1);
    if (!u.operands[0])
        u.operands[0] = dpt_input(node, 0, 1);
    return u;
}

/* Of a sliced gradient, only that slice is updated. Devices that keep the weights once divide the work further. */
static void update(dpt_node *node)
{
    dpt_update u = dpt_update_of(node);
    const dpt_tensor *w = u.operands[0], *gradient = u.operands[3];
    int index = w->is_shared ? node->device->index : 0, devices = w->is_shared ? node->device->shard->devices : 1;
    bool is_sliced = gradient && gradient->is_sliced;
    size_t count = (size_t)(is_sliced ? gradient->slice_count : dpt_count(w));
    int64_t first = (int64_t)dpt_slice_start(count, index, devices);
    u.args.columns = (int64_t)dpt_slice_start(count, index + 1, devices) - first;
    first += is_sliced ? gradient->slice_first : 0;
    u.args.update.parts = gradient ? gradient->parts : 0;
    u.args.update.part_stride = gradient ? gradient->part_stride : 0;
    for (size_t i = 0; i < 4; i++)
        u.operands[i] = dpt_part(node, u.operands[i], first, u.args.columns);
    if (u.args.columns)
        dpt_add_launch(node, DPT_F_update, u.args, u.operands);
}

/* Caffe2's Adam and Adagrad as they come, which add the rate times the step. The variant is the rule. */
static void adaptive(dpt_node *node)
{
    const Dpt__Op *op = node->op;
    bool is_adam = node->variant == DPT_ADAM;
    dpt_tensor *w = kept(node, 0), *h = kept(node, 1), *v = is_adam ? kept(node, 2) : NULL;
    dpt_tensor *g = dpt_input(node, 2 + is_adam, 1), *rate = dpt_input(node, 3 + is_adam, 1);
    dpt_args args = DPT_FLAT(g, .alpha = -1,
                             .update = {(dpt_update_rule)node->variant, 0, dpt_plan_float(op, "beta1", 0.9F),
                                        is_adam ? dpt_plan_float(op, "beta2", 0.999F) : dpt_plan_float(op, "decay", 1),
                                        dpt_plan_float(op, "epsilon", 1e-5F), .offset = 1});
    DPT_LAUNCH(node, update, args, w, h, v, g, rate, dpt_optional_input(node, 5, 1));
}

/* Caffe2's MomentumSGDUpdate and RmsProp, with the formula as the variant. */
static void rewriting(dpt_node *node)
{
    const Dpt__Op *op = node->op;
    dpt_tensor *operands[DPT_MAX_OPERANDS] = {0};
    for (size_t i = 0; i < 4; i++)
        operands[3 + i] = dpt_input(node, i, 1);
    for (size_t i = 0; i < 3; i++)
        operands[i] = dpt_output(node, i, 1, i ? NULL : operands[3]);
    dpt_args args =
        DPT_FLAT(operands[0], .update = {dpt_plan_int(op, "nesterov", 0) ? DPT_NESTEROV : DPT_SGD, 0,
                                         dpt_plan_float(op, "momentum", 0), dpt_plan_float(op, "decay", 0.9F),
                                         dpt_plan_float(op, "epsilon", 1e-5F)});
    dpt_add_launch(node, (dpt_formula)node->variant, args, operands);
}

static void lars(dpt_node *node)
{
    dpt_tensor *operands[DPT_MAX_OPERANDS] = {dpt_output(node, 0, 1, NULL)};
    for (size_t i = 0; i < 5; i++) {
        dpt_tensor *input = dpt_input(node, i, 1);
        operands[1 + i] = i < 2 ? dpt_scratch(node, DPT_FLOAT, DPT_SCALAR, 1) : input;
        if (i < 2)
            DPT_LAUNCH(node, sum_powers, DPT_FLAT(input, .scale = 1, .alpha = 2), operands[1 + i], input);
    }
    dpt_args args = {.alpha = dpt_plan_float(node->op, "offset", 0.5F),
                     .beta = dpt_plan_float(node->op, "lr_min", 0.02F)};
    dpt_add_launch(node, DPT_F_lars, args, operands);
}

static void loss_scale(dpt_node *node)
{
    dpt_tensor *scale = kept(node, 0), *good_steps = kept(node, 1), *squares = dpt_input(node, 2, 1);
    dpt_tensor *reciprocal = dpt_output(node, 2, 1, NULL), *skip = dpt_output(node, 3, 1, NULL);
    if (!scale || !good_steps)
        dpt_node_check(node, dpt_error("an operand is absent; compile the plan again"));
    DPT_LAUNCH(node, loss_scale, (dpt_args){.alpha = (float)dpt_plan_int(node->op, "interval", 1)}, scale, good_steps,
               reciprocal, skip, squares);
}

static void accumulate(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *total = dpt_output(node, 0, 1, NULL);
    dpt_keep(total);
    DPT_LAUNCH(node, accumulate,
               DPT_FLAT(x, .alpha = dpt_plan_float(node->op, "scale", 1), .beta = dpt_plan_float(node->op, "keep", 1)),
               total, x);
}

const dpt_kernel dpt_update_kernels[] = {
    {"Update", update},
    {"Iter", count, 0},
    {"AtomicIter", count, 1},
    {"LearningRate", learning_rate},
    {"StopRequest", stop_request},
    {"Adam", adaptive, DPT_ADAM},
    {"Adagrad", adaptive, DPT_ADAGRAD},
    {"MomentumSGDUpdate", rewriting, DPT_F_momentum_sgd},
    {"RmsProp", rewriting, DPT_F_rms_prop},
    {"Lars", lars},
    {"LossScale", loss_scale},
    {"Accumulate", accumulate},
    {NULL},
};
