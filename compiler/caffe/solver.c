/* What a Caffe solver says of the optimiser and the schedule. import.c reads what it says of nets. */
#include "compiler/caffe/files.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>

/* In the order of the old `solver_type` enum. */
static const struct {
    const char *type, *rule;
} rules[] = {{"SGD", "sgd"},         {"Nesterov", "nesterov"}, {"AdaGrad", "adagrad"},
             {"RMSProp", "rmsprop"}, {"AdaDelta", "adadelta"}, {"Adam", "adam"}};

static dpt_status read_rule(const Caffe__SolverParameter *in, dpt_solver *out)
{
    if (in->has_solver_type && in->type != caffe__solver_parameter__type__default_value)
        return dpt_error("found both 'type' and the older 'solver_type'; keep 'type'");
    out->rule = NULL;
    for (size_t i = 0; i < DPT_COUNT(rules); i++)
        if (in->has_solver_type ? (size_t)in->solver_type == i : dpt_equal(in->type, rules[i].type))
            out->rule = rules[i].rule;
    if (!out->rule)
        return dpt_error("expected a type of SGD, Nesterov, AdaGrad, RMSProp, AdaDelta or Adam, found '%s'", in->type);
    bool is_rmsprop = dpt_equal(out->rule, "rmsprop");
    if (in->momentum != 0 && (is_rmsprop || dpt_equal(out->rule, "adagrad")))
        return dpt_error("AdaGrad and RMSProp take no momentum, found %g; remove it", in->momentum);
    if (is_rmsprop && !(in->rms_decay >= 0 && in->rms_decay < 1))
        return dpt_error("expected an rms_decay from 0 to below 1, found %g", in->rms_decay);
    if (!dpt_has_word("L1 L2", in->regularization_type))
        return dpt_error("expected a regularization_type of L1 or L2, found '%s'", in->regularization_type);
    out->momentum = in->momentum;
    out->momentum2 = is_rmsprop ? in->rms_decay : in->momentum2;
    out->epsilon = in->delta;
    out->weight_decay = in->weight_decay;
    out->l1 = dpt_equal(in->regularization_type, "L1");
    out->clip_norm = in->clip_gradients;
    return DPT_OK;
}

static dpt_status read_rate(dpt_model *model, const Caffe__SolverParameter *in, dpt_solver *out)
{
    const dpt_options *options = &model->options;
    if (!in->has_base_lr && isnan(options->lr) && !options->forward_only)
        return dpt_error("it gives no base_lr; add one, or give --lr");
    out->lr = in->base_lr;
    out->policy = in->lr_policy ? in->lr_policy : "fixed";
    if (!options->lr_policy && !dpt_has_word("fixed step exp inv multistep poly sigmoid cosine", out->policy))
        return dpt_error(
            "expected an lr_policy of fixed, step, exp, inv, multistep, poly, sigmoid or cosine, found '%s'",
            out->policy);
    out->gamma = in->gamma;
    out->power = in->power;
    out->stepsize = in->stepsize;
    for (size_t i = 0; i < in->n_stepvalue; i++) {
        if (i && in->stepvalue[i] <= in->stepvalue[i - 1])
            return dpt_error("expected each stepvalue to be above the last, found %d after %d", in->stepvalue[i],
                             in->stepvalue[i - 1]);
        DPT_PUSH(&model->arena, out->steps, in->stepvalue[i]);
    }
    return DPT_OK;
}

static dpt_status check_counts(const Caffe__SolverParameter *in)
{
    const struct {
        const char *name;
        int32_t value, least;
    } counts[] = {{"max_iter", in->max_iter, 0},
                  {"iter_size", in->iter_size, 1},
                  {"snapshot", in->snapshot, 0},
                  {"test_interval", in->test_interval, 0}};
    for (size_t i = 0; i < DPT_COUNT(counts); i++)
        if (counts[i].value < counts[i].least)
            return dpt_error("expected %s to be at least %d, found %d", counts[i].name, counts[i].least,
                             counts[i].value);
    for (size_t i = 0; i < in->n_test_iter; i++)
        if (in->test_iter[i] < 1)
            return dpt_error("expected test_iter to be at least 1, found %d", in->test_iter[i]);
    return DPT_OK;
}

/* With no prefix, or a folder for one, the snapshots take the solver's name. */
static char *snapshot_prefix(dpt_arena *arena, const dpt_net_file *file)
{
    const char *prefix = file->solver->snapshot_prefix;
    char *stem = dpt_arena_format(arena, "%s", file->path);
    char *name = strrchr(stem, '/') ? strrchr(stem, '/') + 1 : stem;
    char *dot = strrchr(name, '.');
    if (dot && dot != name)
        *dot = 0;
    if (!prefix || !prefix[0])
        return stem;
    char *whole = dpt_arena_format(arena, "%s%s", prefix, dpt_ends_with(prefix, "/") ? name : "");
    const char *base = dpt_caffe_find(arena, file->path, dirname(dpt_arena_format(arena, "%s", whole)));
    return dpt_arena_format(arena, "%s%s", base ? base : "", whole);
}

static void read_schedule(dpt_model *model, const dpt_net_file *file)
{
    const Caffe__SolverParameter *in = file->solver;
    Dpt__Schedule *schedule = &model->schedule;
    schedule->updates = in->max_iter;
    schedule->test_interval = in->test_interval;
    schedule->test_at_start = in->test_initialization;
    schedule->snapshot_interval = in->snapshot;
    schedule->snapshot_at_end = in->snapshot_after_train;
    if (in->snapshot || in->snapshot_after_train)
        schedule->snapshot_prefix = snapshot_prefix(&model->arena, file);
    if (in->random_seed >= 0)
        schedule->seed = (uint64_t)in->random_seed;
    model->accumulate = in->iter_size;
    model->options.no_overlap |= !in->layer_wise_reduce;
    if (in->snapshot_format == CAFFE__SOLVER_PARAMETER__SNAPSHOT_FORMAT__HDF5 || in->snapshot_diff)
        dpt_model_tell(model, &model->notes, "snapshots are not HDF5 and hold no gradients, whatever %s asks",
                       file->path);
}

/* Each `weights` may itself be a list, with commas. */
static void read_weights(dpt_model *model, const dpt_net_file *file)
{
    for (size_t i = 0; i < file->solver->n_weights; i++) {
        char *rest, *list = dpt_arena_format(&model->arena, "%s", file->solver->weights[i]);
        for (const char *path = strtok_r(list, ",", &rest); path; path = strtok_r(NULL, ",", &rest)) {
            path += strspn(path, " ");
            const char *base = dpt_caffe_find(&model->arena, file->path, path);
            DPT_PUSH(&model->arena, model->solver.weights,
                     dpt_arena_format(&model->arena, "%s%s", base ? base : "", path));
        }
    }
}

dpt_status dpt_caffe_solver_apply(dpt_model *model, const dpt_net_file *file)
{
    model->solver.path = file->path;
    model->solver.corrects_from_one = model->solver.adds_epsilon_to_root = model->solver.has_one_momentum = true;
    DPT_TRY(DPT_AT(read_rule(file->solver, &model->solver), "%s", file->path));
    DPT_TRY(DPT_AT(read_rate(model, file->solver, &model->solver), "%s", file->path));
    DPT_TRY(DPT_AT(check_counts(file->solver), "%s", file->path));
    read_schedule(model, file);
    read_weights(model, file);
    return DPT_OK;
}
