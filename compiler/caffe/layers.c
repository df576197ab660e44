/* The table of layer types, what their rules share, and the rules of the element-wise layers. */
#include "compiler/caffe/net.h"
#include "compiler/ops/rules.h"
#include "formats/protobuf/message.h"

#include <inttypes.h>
#include <math.h>

void *dpt_caffe_defaults(const dpt_caffe_layer *layer, const char *field)
{
    return dpt_message_new(
        &layer->model->arena,
        protobuf_c_message_descriptor_get_field_by_name(&caffe__layer_parameter__descriptor, field)->descriptor);
}

dpt_value *dpt_caffe_add(dpt_caffe_layer *layer, dpt_op_kind kind, dpt_values inputs, const char *suffix,
                         dpt_attrs attrs)
{
    return dpt_build(&layer->builder, kind, inputs, dpt_build_name(&layer->builder, layer->top_names[0], suffix),
                     attrs);
}

dpt_value *dpt_caffe_cast(dpt_caffe_layer *layer, dpt_value *value, dpt_type type)
{
    if (value->type == type)
        return value;
    return dpt_build(&layer->builder, DPT_OP_CAST, DPT_IN(value), value->name,
                     DPT_ATTRS(DPT_INT("to", dpt_caffe2_type_number(type))));
}

dpt_status dpt_caffe_axis(const dpt_value *value, int64_t axis, int *out_axis)
{
    if (axis < -value->shape.rank || axis >= value->shape.rank)
        return dpt_error("'%s' has the shape %s, and so no axis %" PRId64, value->name,
                         dpt_shape_text(&value->shape).text, axis);
    *out_axis = (int)(axis < 0 ? axis + value->shape.rank : axis);
    return DPT_OK;
}

static dpt_status unary(dpt_caffe_layer *layer, dpt_op_kind kind, dpt_attrs attrs)
{
    layer->tops[0] = dpt_caffe_add(layer, kind, DPT_IN(layer->bottoms[0]), "", attrs);
    return DPT_OK;
}

static dpt_status build_relu(dpt_caffe_layer *layer)
{
    float slope = DPT_CAFFE_PARAM(layer, relu_param)->negative_slope;
    if (slope == 0)
        return unary(layer, DPT_OP_RELU, DPT_NO_ATTRS);
    if (slope > 0)
        return unary(layer, DPT_OP_LEAKY_RELU, DPT_ATTRS(DPT_NUMBER("alpha", slope)));
    /* LeakyRelu's gradient goes by the sign of its output, which such a slope hides. */
    dpt_value *above = dpt_caffe_add(layer, DPT_OP_RELU, DPT_IN(layer->bottoms[0]), "_above", DPT_NO_ATTRS);
    dpt_value *below = dpt_caffe_add(layer, DPT_OP_SUB, DPT_IN(layer->bottoms[0], above), "_below", DPT_NO_ATTRS);
    below = dpt_caffe_add(layer, DPT_OP_SCALE, DPT_IN(below), "_below", DPT_ATTRS(DPT_NUMBER("scale", slope)));
    layer->tops[0] = dpt_caffe_add(layer, DPT_OP_SUM, DPT_IN(above, below), "", DPT_NO_ATTRS);
    return DPT_OK;
}

static dpt_status build_elu(dpt_caffe_layer *layer)
{
    float alpha = DPT_CAFFE_PARAM(layer, elu_param)->alpha;
    if (!(alpha >= 0))
        return dpt_error("expected an alpha of at least 0, found %g", alpha);
    return unary(layer, DPT_OP_ELU, DPT_ATTRS(DPT_NUMBER("alpha", alpha)));
}

static dpt_status build_sigmoid(dpt_caffe_layer *layer)
{
    return unary(layer, DPT_OP_SIGMOID, DPT_NO_ATTRS);
}

static dpt_status build_tanh(dpt_caffe_layer *layer)
{
    return unary(layer, DPT_OP_TANH, DPT_NO_ATTRS);
}

static dpt_status build_power(dpt_caffe_layer *layer)
{
    const Caffe__PowerParameter *p = DPT_CAFFE_PARAM(layer, power_param);
    if (p->power == 0 || p->scale == 0)
        return unary(layer, DPT_OP_SCALE,
                     DPT_ATTRS(DPT_NUMBER("scale", 0), DPT_NUMBER("shift", powf(p->shift, p->power))));
    dpt_value *value = layer->bottoms[0];
    if (p->scale != 1 || p->shift != 0)
        value = dpt_caffe_add(layer, DPT_OP_SCALE, DPT_IN(value), p->power == 1 ? "" : "_base",
                              DPT_ATTRS(DPT_NUMBER("scale", p->scale), DPT_NUMBER("shift", p->shift)));
    if (p->power == 2)
        value = dpt_caffe_add(layer, DPT_OP_SQR, DPT_IN(value), "", DPT_NO_ATTRS);
    else if (p->power != 1)
        value = dpt_caffe_add(layer, DPT_OP_POW, DPT_IN(value), "", DPT_ATTRS(DPT_NUMBER("exponent", p->power)));
    layer->tops[0] = value;
    return DPT_OK;
}

static dpt_status build_dropout(dpt_caffe_layer *layer)
{
    float ratio = DPT_CAFFE_PARAM(layer, dropout_param)->dropout_ratio;
    if (!(ratio >= 0 && ratio < 1))
        return dpt_error("expected a dropout_ratio from 0 to below 1, found %g", ratio);
    const char *mask = layer->is_test ? NULL : dpt_build_name(&layer->builder, layer->name, "_mask");
    dpt_op *op =
        dpt_build_op(&layer->builder, DPT_OP_DROPOUT, DPT_IN(layer->bottoms[0]), DPT_OUT(layer->top_names[0], mask),
                     DPT_ATTRS(DPT_NUMBER("ratio", ratio), DPT_INT("is_test", layer->is_test)));
    layer->tops[0] = DPT_OUTPUT(op, "y");
    return DPT_OK;
}

static dpt_status build_eltwise(dpt_caffe_layer *layer)
{
    const Caffe__EltwiseParameter *p = DPT_CAFFE_PARAM(layer, eltwise_param);
    dpt_value **terms = layer->bottoms;
    dpt_values all = {terms, layer->bottom_count};
    if (p->n_coeff && (p->n_coeff != all.count || p->operation != CAFFE__ELTWISE_PARAMETER__ELTWISE_OP__SUM))
        return dpt_error("expected no coeff, or for SUM one for each of the %zu bottoms, found %zu", all.count,
                         p->n_coeff);
    for (size_t i = 1; i < all.count; i++)
        DPT_TRY(dpt_expect_shape(terms[i], terms[0]->shape));
    if (p->operation == CAFFE__ELTWISE_PARAMETER__ELTWISE_OP__PROD) {
        layer->tops[0] = terms[0];
        for (size_t i = 1; i < all.count; i++)
            layer->tops[0] = dpt_caffe_add(layer, DPT_OP_MUL, DPT_IN(layer->tops[0], terms[i]), "", DPT_NO_ATTRS);
    } else if (p->operation == CAFFE__ELTWISE_PARAMETER__ELTWISE_OP__MAX) {
        /* In a tie Caffe's second bottom beats its first, and both beat the rest. */
        dpt_value *second = terms[1];
        terms[1] = terms[0];
        terms[0] = second;
        layer->tops[0] = dpt_caffe_add(layer, DPT_OP_MAX, all, "", DPT_ATTRS(DPT_INT("first_wins", 1)));
    } else {
        for (size_t i = 0; i < p->n_coeff; i++)
            if (p->coeff[i] != 1)
                terms[i] = dpt_caffe_add(layer, DPT_OP_SCALE, DPT_IN(terms[i]), "_term",
                                         DPT_ATTRS(DPT_NUMBER("scale", p->coeff[i])));
        layer->tops[0] = dpt_caffe_add(layer, DPT_OP_SUM, all, "", DPT_NO_ATTRS);
    }
    return DPT_OK;
}

static dpt_status build_silence(dpt_caffe_layer *layer)
{
    return DPT_OK;
}

#define ANY DPT_CAFFE_ANY
static const dpt_caffe_type types[] = {
    {"Accuracy", dpt_caffe_accuracy, 2, 2, 1, 2, .as_is = 2},
    {"BatchNorm", dpt_caffe_batch_norm, 1, 1, 1, 1},
    {"Bias", dpt_caffe_bias, 1, 2, 1, 1},
    {"Concat", dpt_caffe_concat, 1, ANY, 1, 1},
    {"ContrastiveLoss", dpt_caffe_contrastive_loss, 3, 3, 1, 1, .as_is = 4, .is_loss = true},
    {"Convolution", dpt_caffe_convolution, 1, ANY, 1, ANY},
    {"Data", dpt_caffe_data, 0, 0, 1, 2},
    {"Deconvolution", dpt_caffe_deconvolution, 1, ANY, 1, ANY},
    {"Dropout", build_dropout, 1, 1, 1, 1},
    {"ELU", build_elu, 1, 1, 1, 1},
    {"Eltwise", build_eltwise, 2, ANY, 1, 1},
    {"EuclideanLoss", dpt_caffe_euclidean_loss, 2, 2, 1, 1, .is_loss = true},
    {"Flatten", dpt_caffe_flatten, 1, 1, 1, 1, .as_is = 1},
    {"HingeLoss", dpt_caffe_hinge_loss, 2, 2, 1, 1, .as_is = 2, .is_loss = true},
    {"ImageData", dpt_caffe_image_data, 0, 0, 2, 2},
    {"InnerProduct", dpt_caffe_inner_product, 1, 1, 1, 1},
    {"Input", dpt_caffe_input, 0, 0, 1, ANY},
    {"LRN", dpt_caffe_lrn, 1, 1, 1, 1},
    {"PReLU", dpt_caffe_prelu, 1, 1, 1, 1},
    {"Pooling", dpt_caffe_pooling, 1, 1, 1, 1},
    {"Power", build_power, 1, 1, 1, 1},
    {"ReLU", build_relu, 1, 1, 1, 1},
    {"Reshape", dpt_caffe_reshape, 1, 1, 1, 1, .as_is = 1},
    {"Scale", dpt_caffe_scale, 1, 2, 1, 1},
    {"Sigmoid", build_sigmoid, 1, 1, 1, 1},
    {"SigmoidCrossEntropyLoss", dpt_caffe_sigmoid_loss, 2, 2, 1, 1, .is_loss = true},
    {"Silence", build_silence, 1, ANY, 0, 0, .as_is = ~0U},
    {"Slice", dpt_caffe_slice, 1, 1, 1, ANY},
    {"Softmax", dpt_caffe_softmax, 1, 1, 1, 1},
    {"SoftmaxWithLoss", dpt_caffe_softmax_loss, 2, 2, 1, 2, .as_is = 2, .is_loss = true},
    {"Split", dpt_caffe_split, 1, 1, 1, ANY, .as_is = 1},
    {"TanH", build_tanh, 1, 1, 1, 1},
};

const dpt_caffe_type *dpt_caffe_type_at(size_t index)
{
    return index < DPT_COUNT(types) ? &types[index] : NULL;
}

dpt_status dpt_caffe_type_find(const Caffe__LayerParameter *def, const dpt_caffe_type **out_type)
{
    const char *name = def->type ? def->type : "";
    for (size_t i = 0; i < DPT_COUNT(types); i++) {
        *out_type = &types[i];
        if (dpt_equal(types[i].name, name))
            return DPT_OK;
    }
    if (dpt_equal(name, "Python"))
        return dpt_error("a Python layer is code, which dpt cannot compile; use built-in layers, or compute its tops "
                         "beforehand and feed them to an Input layer");
    if (dpt_has_word("DummyData HDF5Data MemoryData WindowData", name))
        return dpt_error("dpt does not implement %s layers; use a Data layer, or an Input layer and dpt-run --feed",
                         name);
    dpt_guess guess = {name};
    for (size_t i = 0; i < DPT_COUNT(types); i++)
        dpt_guess_offer(&guess, types[i].name);
    if (guess.best)
        return dpt_error("dpt implements no layer of type '%s'; did you mean '%s'?", name, guess.best);
    return dpt_error("dpt implements no layer of type '%s'; docs/caffe.md lists those that it does", name);
}
