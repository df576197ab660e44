/* Learning rates and update rules in stock ops. runtime/kernels/updates.c has the formulas. */
#include "compiler/caffe2/export/exporter.h"

#include <math.h>

static dpt_value *shift_counter(dpt_exporter *e, dpt_value *counter, int64_t offset)
{
    if (!offset)
        return counter;
    return dpt_stock_binary(e, "Add", counter,
                            dpt_stock(e, "ConstantFill", DPT_IN(counter), DPT_ATTRS(DPT_INT("value", offset))));
}

/* SCALE * (COUNTER + OFFSET), as a float scalar. */
static dpt_value *progress(dpt_exporter *e, dpt_value *counter, int64_t offset, double scale)
{
    dpt_value *count = dpt_stock_cast(e, shift_counter(e, counter, offset), DPT_FLOAT);
    return dpt_stock_affine(e, dpt_stock_reshape(e, count, DPT_SCALAR), scale, 0);
}

static dpt_value *clip_to_unit(dpt_exporter *e, dpt_value *x)
{
    return dpt_stock(e, "Clip", DPT_IN(x), DPT_ATTRS(DPT_NUMBER("min", 0), DPT_NUMBER("max", 1)));
}

static dpt_value *apply_policy(dpt_exporter *e, const dpt_op *op, dpt_value *counter)
{
    const char *policy = dpt_op_text(op, "policy");
    double base = dpt_op_float(op, "base_lr"), gamma = dpt_op_float(op, "gamma");
    int64_t end = dpt_op_attr(op, "max_iter") ? dpt_op_int(op, "max_iter") : 0;
    if (dpt_equal(policy, "multistep")) {
        const dpt_attr *steps = dpt_op_attr(op, "steps");
        dpt_value *rate = dpt_stock_fill(e, DPT_SCALAR, base);
        for (size_t i = 0; steps && i < steps->count; i++) {
            dpt_value *passed = clip_to_unit(e, progress(e, counter, 1 - steps->ints[i], 1));
            rate = dpt_stock_binary(e, "Mul", rate,
                                    dpt_stock_binary(e, "Pow", dpt_stock_fill(e, DPT_SCALAR, gamma), passed));
        }
        return rate;
    }
    if (dpt_equal(policy, "sigmoid")) {
        dpt_value *x = progress(e, counter, -dpt_op_int(op, "stepsize"), gamma);
        return dpt_stock_affine(e, dpt_stock_unary(e, "Sigmoid", x), base, 0);
    }
    if (dpt_equal(policy, "cosine") && end) {
        dpt_value *angle = dpt_stock_affine(e, clip_to_unit(e, progress(e, counter, 0, 1 / (double)end)), M_PI, 0);
        return dpt_stock_affine(e, dpt_stock_unary(e, "Cos", angle), base / 2, base / 2);
    }
    return dpt_stock(e, "LearningRate", DPT_IN(counter),
                     dpt_stock_attrs(e, op, "base_lr policy gamma power stepsize max_iter num_iter start_multiplier"));
}

dpt_status dpt_spell_learning_rate(dpt_exporter *e, const dpt_op *op)
{
    int64_t warmup = dpt_op_int(op, "warmup");
    dpt_value *counter = shift_counter(e, DPT_INPUT(op, "counter"), dpt_op_int(op, "offset"));
    dpt_value *rate = apply_policy(e, op, counter);
    if (warmup)
        rate = dpt_stock_binary(e, "Mul", rate, clip_to_unit(e, progress(e, counter, 1, 1 / (double)warmup)));
    dpt_stock_finish(e, DPT_OUTPUT(op, "rate"), rate);
    return DPT_OK;
}

/* OUTPUT = A * X + B * Y, in X's blob. A NULL OUTPUT is made. */
static dpt_value *blend(dpt_exporter *e, dpt_value *output, double a, dpt_value *x, dpt_value *b, dpt_value *y)
{
    dpt_stock_op *sum = dpt_stock_add(e, "WeightedSum", DPT_IN(x, dpt_stock_fill(e, DPT_SCALAR, a), y, b),
                                      DPT_IN(output), DPT_NO_ATTRS);
    sum->in_place = "00";
    return sum->outputs.items[0];
}

static dpt_value *clipped_and_decayed(dpt_exporter *e, const dpt_op *op)
{
    dpt_value *w = DPT_INPUT(op, "w"),
              *g = DPT_INPUT(op, "gradient") ? DPT_INPUT(op, "gradient") : dpt_stock_fill_like(e, w, 0);
    float decay = dpt_op_float(op, "decay");
    if (DPT_INPUT(op, "factor"))
        g = dpt_stock_along(e, "Mul", g, DPT_INPUT(op, "factor"), -1);
    if (decay == 0)
        return g;
    dpt_value *penalty = dpt_op_int(op, "l1") ? dpt_stock_unary(e, "Sign", w) : w;
    return blend(e, NULL, 1, g, dpt_stock_fill(e, DPT_SCALAR, decay), penalty);
}

/* G over the root of its running mean square. */
static dpt_value *rms_step(dpt_exporter *e, const dpt_op *op, dpt_value *g, bool epsilon_inside)
{
    double keep = dpt_op_float(op, "momentum2"), epsilon = dpt_op_float(op, "epsilon");
    dpt_value *squares = dpt_stock_unary(e, "Sqr", g);
    squares =
        blend(e, DPT_OUTPUT(op, "new_h"), keep, DPT_INPUT(op, "h"), dpt_stock_fill(e, DPT_SCALAR, 1 - keep), squares);
    dpt_value *root = dpt_stock_unary(e, "Sqrt", dpt_stock_affine(e, squares, 1, epsilon_inside ? epsilon : 0));
    return dpt_stock_binary(e, "Div", g, dpt_stock_affine(e, root, 1, epsilon_inside ? 0 : epsilon));
}

/* MomentumSGDUpdate subtracts the rate times the step, and all the others add it. */
dpt_status dpt_spell_update(dpt_exporter *e, const dpt_op *op)
{
    const char *rule = dpt_op_text(op, "rule");
    bool subtracts = dpt_has_word("sgd nesterov", rule);
    float momentum = dpt_op_float(op, "momentum"), lr_mult = dpt_op_float(op, "lr_mult");
    dpt_attr epsilon = DPT_NUMBER("epsilon", dpt_op_float(op, "epsilon"));
    dpt_value *w = DPT_INPUT(op, "w"), *h = DPT_INPUT(op, "h"), *v = DPT_INPUT(op, "v"),
              *g = clipped_and_decayed(e, op);
    dpt_value *rate = dpt_stock_affine(e, DPT_INPUT(op, "rate"), subtracts ? lr_mult : -lr_mult, 0);
    dpt_values results = {op->outputs, op->output_count - !v};
    if (subtracts) {
        dpt_stock_add(e, "MomentumSGDUpdate", DPT_IN(g, h, rate, w),
                      DPT_IN(NULL, DPT_OUTPUT(op, "new_h"), DPT_OUTPUT(op, "new_w")),
                      DPT_ATTRS(DPT_NUMBER("momentum", momentum), DPT_INT("nesterov", dpt_equal(rule, "nesterov"))))
            ->in_place = "00 11 32";
    } else if (dpt_equal(rule, "adagrad")) {
        dpt_stock_add(e, "Adagrad", DPT_IN(w, h, g, rate), results, DPT_ATTRS(epsilon))->in_place = "00 11";
    } else if (dpt_equal(rule, "adadelta")) {
        dpt_stock_add(e, "Adadelta", DPT_IN(w, h, v, g, rate), results,
                      DPT_ATTRS(epsilon, DPT_NUMBER("decay", momentum)))
            ->in_place = "00 11 22";
    } else if (dpt_equal(rule, "adam")) { /* Caffe2 adds 1 to the counter */
        dpt_value *counter = shift_counter(e, DPT_INPUT(op, "counter"), dpt_op_int(op, "offset") - 1);
        dpt_stock_add(
            e, "Adam", DPT_IN(w, h, v, g, rate, counter), results,
            DPT_ATTRS(epsilon, DPT_NUMBER("beta1", momentum), DPT_NUMBER("beta2", dpt_op_float(op, "momentum2"))))
            ->in_place = "00 11 22";
    } else if (dpt_has_word("plain rmsprop rmsprop_caffe2", rule)) {
        blend(e, DPT_OUTPUT(op, "new_w"), 1, w, rate, h ? rms_step(e, op, g, dpt_equal(rule, "rmsprop_caffe2")) : g);
    } else {
        return dpt_error("stock Caffe2 has no update rule '%s'; choose another, or run this net with dpt-run", rule);
    }
    return DPT_OK;
}

dpt_status dpt_spell_accumulate(dpt_exporter *e, const dpt_op *op)
{
    if (!dpt_shape_known(&DPT_INPUT(op, "x")->shape))
        return dpt_error("--accumulate needs the shape of '%s', which is unknown; give --init and --input, or use a "
                         "larger batch",
                         DPT_INPUT(op, "x")->name);
    e->net = DPT_NET_CLEAR;
    dpt_value *total = dpt_stock_fill(e, DPT_INPUT(op, "x")->shape, 0);
    e->net = DPT_NET_BATCH;
    blend(e, DPT_OUTPUT(op, "total"), dpt_op_float(op, "keep"), total,
          dpt_stock_fill(e, DPT_SCALAR, dpt_op_float(op, "scale")), DPT_INPUT(op, "x"));
    return DPT_OK;
}
