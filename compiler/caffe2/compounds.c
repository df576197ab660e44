/* Caffe2's gradient ops that have no signature of their own. Each becomes the ops that its forward op's rule builds. */
#include "compiler/caffe2/importer.h"
#include "compiler/ops/rules.h"

/* DivGradient(dC, A, B, C) -> dA, dB. Its older form is (B, C, dC), and does not broadcast. */
static dpt_status read_div(const Caffe2__OperatorDef *def, dpt_value *const *in, dpt_op *forward, dpt_value **out_dy,
                           size_t *out_slots)
{
    bool is_old = def->n_input == 3;
    if ((def->n_input != 4 && !is_old) || def->n_output != 2)
        return dpt_error("expected 4 inputs and 2 outputs, found %zu and %zu", def->n_input, def->n_output);
    *out_dy = in[is_old ? 2 : 0];
    forward->input_count = 2;
    DPT_INPUT(forward, "a") = in[1];
    DPT_INPUT(forward, "b") = in[is_old ? 0 : 2];
    DPT_OUTPUT(forward, "y") = in[is_old ? 1 : 3];
    out_slots[1] = 1;
    return DPT_OK;
}

/* WeightedSumGradient(dY, X0, w0, X1, w1, ...) -> dX0, dX1, ..., and then with grad_on_w dw0, dw1, ... */
static dpt_status read_weighted_sum(const Caffe2__OperatorDef *def, dpt_value *const *in, dpt_op *forward,
                                    dpt_value **out_dy, size_t *out_slots)
{
    size_t pairs = def->n_input / 2;
    if (!pairs || def->n_input % 2 == 0 || def->n_output != (dpt_op_int(forward, "grad_on_w") ? 2 * pairs : pairs))
        return dpt_error(
            "expected a gradient and pairs of a tensor and its weight, and an output for each that learns");
    *out_dy = DPT_OUTPUT(forward, "y") = in[0];
    forward->input_count = 2 * pairs;
    memcpy(forward->inputs, in + 1, 2 * pairs * sizeof *in);
    for (size_t i = 0; i < def->n_output; i++)
        out_slots[i] = i % pairs * 2 + i / pairs;
    return DPT_OK;
}

const char dpt_caffe2_compound_ops[] = "DivGradient WeightedSumGradient";

bool dpt_caffe2_is_compound(const Caffe2__OperatorDef *def)
{
    return dpt_has_word(dpt_caffe2_compound_ops, def->type);
}

dpt_status dpt_caffe2_add_compound(dpt_builder *builder, const Caffe2__OperatorDef *def, dpt_value *const *inputs,
                                   dpt_value **out_values)
{
    dpt_arena *arena = builder->graph->arena;
    bool is_div = dpt_equal(def->type, "DivGradient");
    dpt_op *forward = dpt_op_create(arena, is_div ? DPT_OP_DIV : DPT_OP_WEIGHTED_SUM, def->n_input, 1);
    size_t *slots = DPT_NEW(arena, size_t, def->n_output); /* the forward input that each output is the gradient of */
    dpt_value *dy = NULL, **dx = DPT_NEW(arena, dpt_value *, def->n_input);
    dpt_status status = dpt_caffe2_arguments(arena, def, forward->signature, &forward->attrs);
    status = status ? status : (is_div ? read_div : read_weighted_sum)(def, inputs, forward, &dy, slots);
    DPT_TRY(DPT_AT(status, "%s", builder->origin));
    const char **wanted = DPT_NEW(arena, const char *, def->n_input);
    for (size_t i = 0; i < def->n_output; i++)
        wanted[slots[i]] = def->output[i];
    builder->role = DPT_GRADIENT;
    dpt_op_differentiate(&(dpt_backward){builder, forward, &dy, wanted, dx});
    for (size_t i = 0; i < def->n_output; i++)
        out_values[i] = dx[slots[i]];
    return builder->status;
}
