// RUN: %build/test/runtime/gradients
/* Every gradient rule against finite differences. The objective is a random linear function of an op's outputs.
 * A rule that has no case here, as Tanh's has none, is checked on operands that are drawn from its signature. */
#include "formats/plan/functions.h"
#include "passes/passes.h"
#include "test/support/cases.h"

#include <stdio.h>

enum { MOST_OPERANDS = 10, DRAWN_CASES = 12, MAP_OPERANDS = 3 };

static const double nudge = 1.0 / 128;
static bool has_case[DPT_OP_COUNT];

/* No two elements are within 1/16 of each other, nor any within 1/32 of a whole number, so that a nudge crosses no
 * kink. SHIFT, below 1/16, keeps them as far from those of another such tensor. */
static tensor *spaced(dpt_shape shape, double shift)
{
    tensor *t = zeros(shape);
    uint64_t key = (uint64_t)labels(DPT_SCALAR, 1 << 30)->at[0];
    EACH (i, t) {
        int64_t place = (int64_t)dpt_random_permute(key, (uint64_t)i, (uint64_t)t->count) - t->count / 2;
        t->at[i] = ((double)place + 0.5) / 16 + shift;
    }
    return t;
}

static double objective(rig *r, size_t index)
{
    rig_run(r, false);
    return rig_fetch(r, index)->at[0];
}

static tensor *differences(rig *r, tensor *x, size_t loss_index)
{
    tensor *slopes = zeros(x->shape);
    EACH (i, x) {
        double start = x->at[i];
        x->at[i] = start + nudge;
        double above = objective(r, loss_index);
        x->at[i] = start - nudge;
        slopes->at[i] = (above - objective(r, loss_index)) / (2 * nudge);
        x->at[i] = start;
    }
    slopes->tolerance = 2e-3;
    return slopes;
}

/* TRAINED has a bit for each input that gets a gradient, and READ for each output that the objective reads. */
static void check_rule(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, unsigned trained, unsigned read)
{
    rig r;
    rig_open(&r);
    dpt_builder *b = &r.builder;
    dpt_value *values[MOST_OPERANDS], *terms[MOST_OPERANDS];
    const char *names[MOST_OPERANDS];
    size_t output_count = 0, term_count = 0;
    DPT_FOR (input, inputs) {
        values[input_at] = input ? rig_state(&r, input) : NULL;
        if (input)
            values[input_at]->state->kind = trained >> input_at & 1 ? DPT_PARAMETER : DPT_CONSTANT;
    }
    while (read >> output_count)
        names[output_count++] = "y";
    dpt_op *op = dpt_build_op(b, kind, (dpt_values){values, inputs.count}, (dpt_names){names, output_count}, attrs);
    CHECK_OK(b->status);
    for (size_t i = 0; i < output_count; i++) {
        if (read >> i & 1) {
            dpt_value *y = op->outputs[i], *factors = rig_state(&r, between(y->shape, 0.5, 2));
            dpt_value *product = dpt_build(b, DPT_OP_MUL, DPT_IN(y, factors), "product", DPT_NO_ATTRS);
            terms[term_count++] = dpt_build(b, DPT_OP_SUM_ELEMENTS, DPT_IN(product), "term", DPT_NO_ATTRS);
        }
    }
    dpt_value *loss = dpt_build(b, DPT_OP_SUM, (dpt_values){terms, term_count}, "loss", DPT_NO_ATTRS);
    DPT_PUSH(&r.model->arena, r.model->step->losses, loss);
    size_t loss_index = rig_output(&r, loss), gradient_indices[MOST_OPERANDS] = {0};
    CHECK_OK(dpt_pass_differentiate(r.model));
    for (size_t i = 0; i < inputs.count; i++) {
        if (!values[i])
            continue;
        CHECK((values[i]->state->gradient != NULL) == (trained >> i & 1));
        if (values[i]->state->gradient)
            gradient_indices[i] = rig_output(&r, values[i]->state->gradient);
    }
    CHECK_OK(dpt_pass_lower_losses(r.model));
    CHECK_OK(dpt_pass_lower_batch_norm(r.model));
    DPT_FOR (input, inputs) {
        if (trained >> input_at & 1) {
            tensor *expected = differences(&r, input, loss_index);
            rig_run(&r, false);
            rig_compare(dpt_arena_format(&r.model->arena, "%s, input %zu", rig_describe(kind, inputs, attrs), input_at),
                        rig_fetch(&r, gradient_indices[input_at]), expected);
        }
    }
    rig_close(&r);
    has_case[kind] = true;
}

/* All the inputs train together, and then each alone, since a rule builds only what is wanted. */
static void check_all(dpt_op_kind kind, tensors inputs, dpt_attrs attrs)
{
    check_rule(kind, inputs, attrs, (1U << inputs.count) - 1, 1);
    for (size_t i = 0; inputs.count > 1 && i < inputs.count; i++)
        check_rule(kind, inputs, attrs, 1U << i, 1);
}

#define IMAGE DPT_SHAPE(2, 4, 3, 3)
#define ROWS DPT_SHAPE(3, 5)

static void check_layers(void)
{
    tensor *x = noise(IMAGE), *four = noise(DPT_SHAPE(4)), *variances = between(four->shape, 0.5, 2);
    check_all(DPT_OP_FC, TENSORS(x, noise(DPT_SHAPE(4, 36)), four), DPT_NO_ATTRS);
    check_all(DPT_OP_FC, TENSORS(x, noise(DPT_SHAPE(9, 2))), DPT_ATTRS(DPT_INT("axis", 2), DPT_INT("transpose", 1)));
    check_all(DPT_OP_CONV, TENSORS(x, noise(DPT_SHAPE(4, 2, 2, 3)), four),
              DPT_ATTRS(DPT_INT("group", 2), DPT_INT("stride_h", 2), INTS("pads", 1, 0, 1, 2)));
    check_all(DPT_OP_CONV, TENSORS(x, noise(DPT_SHAPE(1, 4, 2, 2))), DPT_ATTRS(DPT_INT("dilation", 2)));
    check_all(DPT_OP_CONV_TRANSPOSE, TENSORS(noise(DPT_SHAPE(1, 2, 2, 2)), noise(DPT_SHAPE(2, 4, 3, 2)), four),
              DPT_ATTRS(DPT_INT("stride", 2), DPT_INT("adj_w", 1), DPT_INT("pad_t", 1)));
    for (int caffe = 0; caffe < 2; caffe++) {
        dpt_attrs window =
            DPT_ATTRS(DPT_INT("kernel", 3), DPT_INT("stride", 2), DPT_INT("pad", 1), DPT_INT("caffe", caffe));
        check_all(DPT_OP_MAX_POOL, TENSORS(spaced(DPT_SHAPE(1, 2, 4, 5), 0)), window);
        check_all(DPT_OP_AVERAGE_POOL, TENSORS(noise(DPT_SHAPE(1, 2, 4, 5))), window);
    }
    check_all(DPT_OP_LRN, TENSORS(x), DPT_ATTRS(DPT_INT("size", 3), DPT_NUMBER("alpha", 2), DPT_NUMBER("beta", 0.75)));
    for (int is_test = 0; is_test < 2; is_test++) {
        dpt_attrs mode = DPT_ATTRS(DPT_INT("is_test", is_test));
        check_all(DPT_OP_DROPOUT, TENSORS(x), mode);
        for (unsigned trained = 1; trained < 8; trained += 2)
            check_rule(DPT_OP_SPATIAL_BN, TENSORS(x, noise(four->shape), noise(four->shape), four, variances), mode,
                       trained == 3 ? 6 : trained, 1);
    }
}

static void check_activations(void)
{
    static const dpt_op_kind kinds[] = {DPT_OP_RELU,    DPT_OP_LEAKY_RELU, DPT_OP_ELU, DPT_OP_SIGMOID,
                                        DPT_OP_SOFTMAX, DPT_OP_NEGATIVE,   DPT_OP_SQR};
    for (size_t i = 0; i < DPT_COUNT(kinds); i++)
        check_all(kinds[i], TENSORS(spaced(ROWS, 0)), DPT_ATTRS(DPT_NUMBER("alpha", 0.3)));
    check_all(DPT_OP_SOFTMAX, TENSORS(noise(IMAGE)), DPT_ATTRS(DPT_INT("spatial", 1)));
    check_all(DPT_OP_PRELU, TENSORS(spaced(ROWS, 0), noise(DPT_SHAPE(5))), DPT_NO_ATTRS);
    check_all(DPT_OP_PRELU, TENSORS(spaced(ROWS, 0), noise(DPT_SHAPE(1))), DPT_NO_ATTRS);
}

static void check_arithmetic(void)
{
    static const dpt_op_kind binary[] = {DPT_OP_ADD, DPT_OP_SUB, DPT_OP_MUL, DPT_OP_DIV};
    tensor *x = noise(ROWS), *positive = between(ROWS, 1, 2);
    for (size_t i = 0; i < DPT_COUNT(binary); i++) {
        check_all(binary[i], TENSORS(x, positive), DPT_NO_ATTRS);
        check_all(binary[i], TENSORS(noise(DPT_SHAPE(3, 1)), between(DPT_SHAPE(2, 1, 5), 1, 2)), DPT_NO_ATTRS);
        check_all(binary[i], TENSORS(x, between(DPT_SHAPE(3), 1, 2)),
                  DPT_ATTRS(DPT_INT("broadcast", 1), DPT_INT("axis", 0)));
    }
    check_all(DPT_OP_SCALE, TENSORS(x), DPT_ATTRS(DPT_NUMBER("scale", -3), DPT_NUMBER("shift", 1)));
    for (int halves = -2; halves <= 6; halves++)
        check_all(DPT_OP_POW, TENSORS(positive), DPT_ATTRS(DPT_NUMBER("exponent", halves / 2.0)));
    check_all(DPT_OP_SUM, TENSORS(x, positive, noise(ROWS)), DPT_NO_ATTRS);
    check_all(DPT_OP_MAX, TENSORS(spaced(ROWS, 0), spaced(ROWS, 0.02), spaced(ROWS, 0.04)), DPT_NO_ATTRS);
    tensors pairs = TENSORS(x, noise(DPT_SHAPE(1)), positive, noise(DPT_SHAPE(1)));
    check_rule(DPT_OP_WEIGHTED_SUM, pairs, DPT_NO_ATTRS, 5, 1);
    check_all(DPT_OP_WEIGHTED_SUM, pairs, DPT_ATTRS(DPT_INT("grad_on_w", 1)));
    check_all(DPT_OP_AVERAGED_LOSS, TENSORS(x), DPT_NO_ATTRS);
    for (int average = 0; average < 2; average++) {
        dpt_attr mode = DPT_INT("average", average);
        check_all(DPT_OP_SUM_ELEMENTS, TENSORS(x), DPT_ATTRS(mode));
        check_all(DPT_OP_SUM_SQR_ELEMENTS, TENSORS(x), DPT_ATTRS(mode));
        check_all(DPT_OP_LP_NORM, TENSORS(spaced(ROWS, 0)), DPT_ATTRS(mode, DPT_INT("p", 1 + average)));
    }
}

static void check_shapes(void)
{
    tensor *x = noise(DPT_SHAPE(2, 4, 1, 3));
    check_all(DPT_OP_CONCAT, TENSORS(x, noise(DPT_SHAPE(2, 1, 1, 3))), DPT_NO_ATTRS);
    check_all(DPT_OP_CONCAT, TENSORS(x, noise(DPT_SHAPE(2, 4, 1, 2))), DPT_ATTRS(DPT_INT("axis", -1)));
    check_rule(DPT_OP_SPLIT, TENSORS(x), DPT_NO_ATTRS, 1, 3);
    check_rule(DPT_OP_SPLIT, TENSORS(x), DPT_ATTRS(DPT_INT("axis", 3), INTS("split", 2, 1)), 1, 2);
    check_all(DPT_OP_RESHAPE, TENSORS(x), DPT_ATTRS(INTS("shape", 0, 2, -1)));
    check_rule(DPT_OP_RESIZE_LIKE, TENSORS(x, noise(DPT_SHAPE(6, 4))), DPT_NO_ATTRS, 1, 1);
    static const dpt_op_kind kinds[] = {DPT_OP_FLATTEN, DPT_OP_NCHW2NHWC, DPT_OP_NHWC2NCHW, DPT_OP_CAST, DPT_OP_COPY};
    for (size_t i = 0; i < DPT_COUNT(kinds); i++)
        check_all(kinds[i], TENSORS(x), DPT_NO_ATTRS);
}

static void check_losses(void)
{
    tensor *x = noise(ROWS), *label = labels(DPT_SHAPE(3), 5), *weights = between(label->shape, 0.5, 2);
    tensor *shares = between(ROWS, 0.2, 0.2);
    dpt_op_kind softmax = DPT_OP_SOFTMAX_WITH_LOSS;
    check_rule(softmax, TENSORS(x, label), DPT_ATTRS(DPT_NUMBER("scale", 3)), 1, 2);
    check_rule(softmax, TENSORS(x, label, weights), DPT_NO_ATTRS, 1, 2);
    check_rule(softmax, TENSORS(x, shares), DPT_ATTRS(DPT_INT("label_prob", 1)), 1, 2);
    check_rule(softmax, TENSORS(noise(IMAGE), labels(DPT_SHAPE(2, 3, 3), 4)),
               DPT_ATTRS(DPT_INT("spatial", 1), DPT_INT("ignore_label", 1), DPT_INT("average", 0)), 1, 2);
    check_rule(DPT_OP_LABEL_CROSS_ENTROPY, TENSORS(between(ROWS, 0.5, 1), label), DPT_NO_ATTRS, 1, 1);
    check_rule(DPT_OP_SIGMOID_CROSS_ENTROPY, TENSORS(x, between(ROWS, 0, 1)), DPT_NO_ATTRS, 1, 1);
    check_all(DPT_OP_SQUARED_L2_DISTANCE, TENSORS(x, noise(ROWS)), DPT_NO_ATTRS);
    for (int form = 0; form < 2; form++) {
        check_rule(DPT_OP_HINGE_LOSS, TENSORS(spaced(ROWS, -1), label), DPT_ATTRS(DPT_INT("p", 1 + form)), 1, 1);
        check_rule(DPT_OP_CONTRASTIVE_LOSS, TENSORS(spaced(DPT_SHAPE(15), 1), labels(DPT_SHAPE(15), 2)),
                   DPT_ATTRS(DPT_NUMBER("margin", form ? 2 : sqrt(2)), DPT_INT("legacy", form)), 1, 1);
    }
}

/* Whether the function is small and nearly straight, a nudge to each side of X. */
static bool is_tame(dpt_function function, const double x[MAP_OPERANDS])
{
    double middle = dpt_function_apply(function, x[0], x[1], x[2], 0);
    bool tame = fabs(middle) < 8;
    for (int k = 0; k < MAP_OPERANDS; k++) {
        double bend = -2 * middle;
        for (int side = -1; side <= 1; side += 2) {
            double near[MAP_OPERANDS] = {x[0], x[1], x[2]};
            near[k] += side * nudge;
            bend += dpt_function_apply(function, near[0], near[1], near[2], 0);
        }
        tame &= fabs(bend) < 2 * nudge * nudge;
    }
    return tame;
}

/* Each operand that has a line for its gradient trains. */
static void check_function(dpt_function function)
{
    tensor *x[MAP_OPERANDS] = {zeros(ROWS), zeros(ROWS), zeros(ROWS)};
    for (int64_t i = 0; i < x[0]->count;) {
        const double *point = between(DPT_SHAPE(MAP_OPERANDS), -4, 4)->at;
        for (int k = 0; k < MAP_OPERANDS; k++)
            x[k]->at[i] = point[k];
        i += is_tame(function, point);
    }
    unsigned trained = 0;
    for (int k = 0; k < MAP_OPERANDS; k++) {
        char slope[64];
        snprintf(slope, sizeof slope, "%s_d%c", dpt_function_name(function), 'a' + k);
        trained |= (unsigned)(dpt_function_find(slope) != DPT_FUNCTION_COUNT) << k;
    }
    if (trained)
        check_rule(DPT_OP_MAP, (tensors){x, MAP_OPERANDS}, DPT_ATTRS(DPT_TEXT("function", dpt_function_name(function))),
                   trained, 1);
}

/* Those that drawn operands would put near a kink or a pole. */
static void check_primitives(void)
{
    for (dpt_function function = 0; function < DPT_FUNCTION_COUNT; function++)
        if (islower(*dpt_function_name(function))) /* the others are checked as ops */
            check_function(function);
    check_all(DPT_OP_MAP, TENSORS(noise(DPT_SHAPE(3, 1)), noise(DPT_SHAPE(2, 1, 5))),
              DPT_ATTRS(DPT_TEXT("function", "mul")));
    check_rule(DPT_OP_MAP, TENSORS(labels(ROWS, 2), noise(DPT_SHAPE(5)), scalar(2)),
               DPT_ATTRS(DPT_TEXT("function", "where")), 6, 1);
    dpt_attrs reductions = forms_of(DPT_OP_REDUCE);
    DPT_FOR (reduction, reductions)
        for (int axis = 0; axis < 3; axis++)
            check_all(DPT_OP_REDUCE, TENSORS(spaced(DPT_SHAPE(2, 3, 4), 0)),
                      DPT_ATTRS(reduction, DPT_INT("axis", axis)));
    for (int rms = 0; rms < 2; rms++)
        check_all(DPT_OP_LAYER_NORM, TENSORS(spaced(ROWS, 0)),
                  DPT_ATTRS(DPT_INT("rms", rms), DPT_NUMBER("epsilon", 0.1)));
    check_all(DPT_OP_LAYER_NORM, TENSORS(spaced(ROWS, 0), noise(DPT_SHAPE(5)), noise(DPT_SHAPE(5)), noise(ROWS)),
              DPT_ATTRS(DPT_NUMBER("epsilon", 0.1)));
    dpt_attrs heads = DPT_ATTRS(DPT_INT("heads", 2), DPT_NUMBER("scale", 0.75));
    check_all(DPT_OP_ATTENTION, TENSORS(noise(DPT_SHAPE(2, 3, 12))), heads);
    check_rule(DPT_OP_ATTENTION,
               TENSORS(noise(DPT_SHAPE(2, 3, 4)), noise(DPT_SHAPE(2, 2, 4)), noise(DPT_SHAPE(2, 2, 6)),
                       noise(DPT_SHAPE(2, 1, 1, 2))),
               heads, 7, 1);
}

/* For a rule with no case above. A long sum of floats would drown the differences. */
static void check_drawn(dpt_op_kind kind)
{
    enum { MOST_ELEMENTS = 64 };
    dpt_attrs forms = forms_of(kind);
    for (size_t done = 0; done < DRAWN_CASES || done < forms.count;) {
        op_case c = draw_case(kind, forms.count ? &forms.items[done % forms.count] : NULL);
        unsigned trained = trainable(kind, c);
        DPT_FOR (input, c.inputs)
            trained = input && input->count > MOST_ELEMENTS ? 0 : trained;
        if (trained)
            check_rule(kind, c.inputs, c.attrs, trained, 1);
        done += trained != 0;
    }
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    check_layers();
    check_activations();
    check_arithmetic();
    check_shapes();
    check_losses();
    check_primitives();
    for (dpt_op_kind kind = 0; kind < DPT_OP_COUNT; kind++)
        if (has_gradient_rule(kind) && !has_case[kind])
            check_drawn(kind);
    return rig_end();
}
