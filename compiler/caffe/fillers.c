/* Caffe's fillers as fill ops. Its fans differ from Caffe2's, so the bounds are worked out here. */
#include "compiler/caffe/net.h"

#include <math.h>

static double fan(const dpt_shape *shape, Caffe__FillerParameter__VarianceNorm norm)
{
    double count = (double)dpt_shape_count(shape);
    double in = shape->rank > 0 ? count / (double)shape->dims[0] : count;
    double out = shape->rank > 1 ? count / (double)shape->dims[1] : count;
    if (norm == CAFFE__FILLER_PARAMETER__VARIANCE_NORM__AVERAGE)
        return (in + out) / 2;
    return norm == CAFFE__FILLER_PARAMETER__VARIANCE_NORM__FAN_OUT ? out : in;
}

static dpt_status fill_uniform(dpt_model *model, dpt_state *state, double min, double max)
{
    if (!(min <= max))
        return dpt_error("expected a filler's min to be at most its max, found %g and %g", min, max);
    return dpt_model_fill(model, state, DPT_OP_UNIFORM_FILL, DPT_ATTRS(DPT_NUMBER("min", min), DPT_NUMBER("max", max)));
}

static dpt_status fill_gaussian(dpt_model *model, dpt_state *state, double mean, double std, int32_t sparse)
{
    if (!(std >= 0))
        return dpt_error("expected a filler's std to be at least 0, found %g", std);
    dpt_attrs attrs = DPT_ATTRS(DPT_NUMBER("mean", mean), DPT_NUMBER("std", std));
    if (sparse >= 0 && state->shape.rank > 0)
        dpt_attr_set(&model->arena, &attrs, DPT_NUMBER("keep", fmin(1, sparse / (double)state->shape.dims[0])));
    return dpt_model_fill(model, state, DPT_OP_GAUSSIAN_FILL, attrs);
}

static dpt_status fill_bilinear(dpt_model *model, dpt_state *state)
{
    const dpt_shape *shape = &state->shape;
    if (shape->rank != 4 || shape->dims[2] != shape->dims[3])
        return dpt_error("the bilinear filler needs square kernels, found the shape %s", dpt_shape_text(shape).text);
    int64_t count = dpt_shape_count(shape), side = shape->dims[3], factor = (side + 1) / 2;
    if (count > INT32_MAX)
        return dpt_error("the bilinear filler fills at most 2^31 values, found the shape %s",
                         dpt_shape_text(shape).text);
    double centre = (double)(2 * factor - 1 - factor % 2) / (double)(2 * factor);
    float *values = DPT_NEW(&model->arena, float, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        int64_t x = i % side, y = i / side % side;
        values[i] =
            (float)((1 - fabs((double)x / (double)factor - centre)) * (1 - fabs((double)y / (double)factor - centre)));
    }
    return dpt_model_give(model, state, values);
}

dpt_status dpt_caffe_fill(dpt_model *model, dpt_state *state, const Caffe__FillerParameter *filler)
{
    double n = fan(&state->shape, filler->variance_norm);
    if (dpt_equal(filler->type, "gaussian"))
        return fill_gaussian(model, state, filler->mean, filler->std, filler->sparse);
    if (filler->sparse >= 0)
        return dpt_error("only the gaussian filler can be sparse, found '%s'", filler->type);
    if (dpt_equal(filler->type, "constant"))
        return dpt_model_fill(model, state, DPT_OP_CONSTANT_FILL, DPT_ATTRS(DPT_NUMBER("value", filler->value)));
    if (dpt_equal(filler->type, "uniform"))
        return fill_uniform(model, state, filler->min, filler->max);
    if (dpt_equal(filler->type, "xavier"))
        return fill_uniform(model, state, -sqrt(3 / n), sqrt(3 / n));
    if (dpt_equal(filler->type, "msra"))
        return fill_gaussian(model, state, 0, sqrt(2 / n), -1);
    if (dpt_equal(filler->type, "positive_unitball"))
        return dpt_model_fill(model, state, DPT_OP_UNIFORM_FILL, DPT_ATTRS(DPT_INT("unit_rows", 1)));
    if (dpt_equal(filler->type, "bilinear"))
        return fill_bilinear(model, state);
    return dpt_error("expected a filler of type constant, uniform, gaussian, xavier, msra, positive_unitball or "
                     "bilinear, found '%s'",
                     filler->type);
}
