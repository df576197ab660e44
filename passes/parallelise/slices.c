#include "passes/parallelise/slices.h"

#include "formats/plan/plan.h"

const char *dpt_slices_obstacle(const dpt_model *model)
{
    return model->options.forward_only                ? "in a plan for inference"
           : dpt_model_replicas(model) == 1           ? "on one device"
           : dpt_equal(model->options.emit, "caffe2") ? "in a plan for Caffe2"
                                                      : NULL;
}

/* 0 for any other state. */
static int64_t floats_of_weight(const dpt_state *state)
{
    bool is_weight = state->kind == DPT_PARAMETER || state->kind == DPT_FROZEN;
    return is_weight && state->type == DPT_FLOAT && dpt_shape_known(&state->shape) ? dpt_shape_count(&state->shape) : 0;
}

/* What is left whole is a small share of the mean weight, and so in all at most that share of the model. */
bool *dpt_slices_find_large(dpt_model *model)
{
    enum { ALWAYS_LARGE_FLOATS = 1 << 16, SHARE = 16 };
    double total = 0, weights = 0;
    DPT_FOR (state, model->states) {
        total += (double)floats_of_weight(state);
        weights += floats_of_weight(state) > 0;
    }
    bool *is_large = DPT_NEW(&model->arena, bool, model->states.count);
    DPT_FOR (state, model->states) {
        double floats = (double)floats_of_weight(state);
        is_large[state->index] = floats >= ALWAYS_LARGE_FLOATS || floats * weights * SHARE > total;
    }
    return is_large;
}

dpt_value *dpt_value_slice(const dpt_model *model, dpt_value *value)
{
    value->shape = DPT_SHAPE(dpt_slice_count(dpt_shape_count(&value->shape), dpt_model_replicas(model)));
    value->placement = DPT_SLICED;
    return value;
}

bool dpt_op_takes_slice(const dpt_op *op)
{
    if (dpt_op_is(op, DPT_OP_SUM_SQR_ELEMENTS))
        return !dpt_op_int(op, "average");
    if (!dpt_op_is(op, DPT_OP_DIV))
        return dpt_op_is(op, DPT_OP_ACCUMULATE);
    return DPT_INPUT(op, "b")->shape.rank == 0;
}
