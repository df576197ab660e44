/* Softmax, the losses and Accuracy. Every division by the batch is an averaging op, and every count that depends on the
 * data is a sum, so that both are taken over the global batch. */
#include "compiler/caffe/net.h"
#include "compiler/ops/rules.h"

#include <inttypes.h>

typedef Caffe__LossParameter__NormalizationMode normalization;
#define MODE(name) CAFFE__LOSS_PARAMETER__NORMALIZATION_MODE__##name

/* With no label to ignore, every position is valid. */
static normalization read_normalization(const Caffe__LossParameter *p, normalization otherwise)
{
    normalization mode = otherwise;
    if (p->has_normalization)
        mode = p->normalization;
    else if (p->has_normalize)
        mode = p->normalize ? MODE(VALID) : MODE(BATCH_SIZE);
    return mode == MODE(VALID) && !p->has_ignore_label ? MODE(FULL) : mode;
}

/* Scores with their classes along one axis, and a label for each position on the others. */
typedef struct {
    dpt_attrs attrs;
    int64_t inner; /* the positions behind that axis */
    dpt_value *label;
} classes;

static dpt_status read_classes(dpt_caffe_layer *layer, int32_t given_axis, classes *out)
{
    const dpt_shape *shape = &layer->bottoms[0]->shape;
    int axis;
    DPT_TRY(dpt_caffe_axis(layer->bottoms[0], given_axis, &axis));
    *out = (classes){.inner = dpt_shape_span(shape, axis + 1, shape->rank)};
    dpt_attr_set(&layer->model->arena, &out->attrs, DPT_INT("axis", axis));
    if (out->inner > 1)
        dpt_attr_set(&layer->model->arena, &out->attrs, DPT_INT("spatial", 1));
    if (layer->bottom_count == 1)
        return DPT_OK;
    const dpt_value *label = layer->bottoms[1];
    int64_t positions = dpt_shape_count(shape) / shape->dims[axis];
    if (dpt_shape_count(&label->shape) != positions)
        return dpt_error("expected %" PRId64 " labels in '%s' for scores of shape %s, found the shape %s", positions,
                         label->name, dpt_shape_text(shape).text, dpt_shape_text(&label->shape).text);
    out->label = dpt_caffe_cast(layer, layer->bottoms[1], DPT_INT32);
    return DPT_OK;
}

static dpt_value *valid_mask(dpt_caffe_layer *layer, dpt_value *label, int32_t ignore_label)
{
    return dpt_caffe_add(layer, DPT_OP_LABEL_MASK, DPT_IN(label), "_valid",
                         DPT_ATTRS(DPT_INT("ignore_label", ignore_label)));
}

static dpt_value *count_valid(dpt_caffe_layer *layer, dpt_value *label, int32_t ignore_label)
{
    return dpt_caffe_add(layer, DPT_OP_SUM_ELEMENTS, DPT_IN(valid_mask(layer, label, ignore_label)), "_count",
                         DPT_NO_ATTRS);
}

dpt_status dpt_caffe_softmax(dpt_caffe_layer *layer)
{
    classes c;
    DPT_TRY(read_classes(layer, DPT_CAFFE_PARAM(layer, softmax_param)->axis, &c));
    layer->tops[0] = dpt_caffe_add(layer, DPT_OP_SOFTMAX, DPT_IN(layer->bottoms[0]), "", c.attrs);
    return DPT_OK;
}

dpt_status dpt_caffe_softmax_loss(dpt_caffe_layer *layer)
{
    const Caffe__LossParameter *p = DPT_CAFFE_PARAM(layer, loss_param);
    dpt_arena *arena = &layer->model->arena;
    classes c;
    DPT_TRY(read_classes(layer, DPT_CAFFE_PARAM(layer, softmax_param)->axis, &c));
    if (p->has_ignore_label)
        dpt_attr_set(arena, &c.attrs, DPT_INT("ignore_label", p->ignore_label));
    normalization mode = read_normalization(p, MODE(VALID));
    dpt_value *weights = mode == MODE(VALID) ? valid_mask(layer, c.label, p->ignore_label) : NULL;
    if (mode == MODE(BATCH_SIZE) && c.inner > 1)
        dpt_attr_set(arena, &c.attrs, DPT_NUMBER("scale", c.inner));
    if (mode == MODE(NONE))
        dpt_attr_set(arena, &c.attrs, DPT_INT("average", 0));
    const char *prob =
        layer->top_count > 1 ? layer->top_names[1] : dpt_build_name(&layer->builder, layer->top_names[0], "_prob");
    dpt_op *op = dpt_build_op(&layer->builder, DPT_OP_SOFTMAX_WITH_LOSS, DPT_IN(layer->bottoms[0], c.label, weights),
                              DPT_OUT(prob, layer->top_names[0]), c.attrs);
    layer->tops[0] = DPT_OUTPUT(op, "loss");
    if (layer->top_count > 1)
        layer->tops[1] = DPT_OUTPUT(op, "p");
    return DPT_OK;
}

dpt_status dpt_caffe_accuracy(dpt_caffe_layer *layer)
{
    const Caffe__AccuracyParameter *p = DPT_CAFFE_PARAM(layer, accuracy_param);
    dpt_arena *arena = &layer->model->arena;
    classes c;
    DPT_TRY(read_classes(layer, p->axis, &c));
    dpt_attr_set(arena, &c.attrs, DPT_INT("top_k", p->top_k));
    dpt_attr_set(arena, &c.attrs, DPT_INT("ties_high", 1));
    dpt_value *count = NULL;
    if (p->has_ignore_label) {
        dpt_attr_set(arena, &c.attrs, DPT_INT("ignore_label", p->ignore_label));
        count = count_valid(layer, c.label, p->ignore_label);
    }
    layer->tops[0] = dpt_caffe_add(layer, DPT_OP_ACCURACY, DPT_IN(layer->bottoms[0], c.label, count), "", c.attrs);
    if (layer->top_count > 1)
        dpt_model_tell(layer->model, &layer->model->notes, "'%s', the accuracy of each class, is left out of %s",
                       layer->top_names[1], layer->net->trains ? "training" : "the TEST phase");
    return DPT_OK;
}

/* VALUE as a matrix with a row for each sample. */
static dpt_value *as_rows(dpt_caffe_layer *layer, dpt_value *value)
{
    if (value->shape.rank == 2)
        return value;
    return dpt_build(&layer->builder, DPT_OP_RESHAPE, DPT_IN(value), value->name,
                     DPT_ATTRS(DPT_INTS("shape", ((int64_t[]){0, -1}), 2)));
}

/* Makes the first two bottoms matrices of one shape. */
static dpt_status pair_rows(dpt_caffe_layer *layer)
{
    dpt_value *a = layer->bottoms[0], *b = layer->bottoms[1];
    DPT_TRY(dpt_expect_rank(a, 1, DPT_MAX_RANK));
    if (!b->shape.rank || a->shape.dims[0] != b->shape.dims[0] ||
        dpt_shape_count(&a->shape) != dpt_shape_count(&b->shape))
        return dpt_error("expected '%s' and '%s' to have as many rows and values, found the shapes %s and %s", a->name,
                         b->name, dpt_shape_text(&a->shape).text, dpt_shape_text(&b->shape).text);
    layer->bottoms[0] = as_rows(layer, a);
    layer->bottoms[1] = as_rows(layer, b);
    return DPT_OK;
}

dpt_status dpt_caffe_sigmoid_loss(dpt_caffe_layer *layer)
{
    const Caffe__LossParameter *p = DPT_CAFFE_PARAM(layer, loss_param);
    DPT_TRY(pair_rows(layer));
    dpt_value *x = layer->bottoms[0], *target = layer->bottoms[1];
    dpt_attrs ignore = DPT_ATTRS(DPT_INT("ignore_label", p->ignore_label));
    dpt_value *loss = dpt_caffe_add(layer, DPT_OP_SIGMOID_CROSS_ENTROPY, DPT_IN(x, target), "_rows",
                                    p->has_ignore_label ? ignore : DPT_NO_ATTRS);
    /* That op gives the mean of each row. */
    normalization mode = read_normalization(p, MODE(BATCH_SIZE));
    if (mode != MODE(FULL))
        loss =
            dpt_caffe_add(layer, DPT_OP_SCALE, DPT_IN(loss), "_rows", DPT_ATTRS(DPT_NUMBER("scale", x->shape.dims[1])));
    bool averages = mode == MODE(FULL) || mode == MODE(BATCH_SIZE);
    loss = dpt_caffe_add(layer, averages ? DPT_OP_AVERAGED_LOSS : DPT_OP_SUM_ELEMENTS, DPT_IN(loss), "", DPT_NO_ATTRS);
    if (mode == MODE(VALID)) {
        dpt_value *count = count_valid(layer, dpt_caffe_cast(layer, target, DPT_INT32), p->ignore_label);
        loss = dpt_caffe_add(layer, DPT_OP_DIV, DPT_IN(loss, count), "", DPT_ATTRS(DPT_INT("or_zero", 1)));
    }
    layer->tops[0] = loss;
    return DPT_OK;
}

static dpt_status average_rows(dpt_caffe_layer *layer, dpt_op_kind kind, dpt_value *a, dpt_value *b, dpt_attrs attrs)
{
    dpt_value *rows = dpt_caffe_add(layer, kind, DPT_IN(a, b), "_rows", attrs);
    layer->tops[0] = dpt_caffe_add(layer, DPT_OP_AVERAGED_LOSS, DPT_IN(rows), "", DPT_NO_ATTRS);
    return DPT_OK;
}

dpt_status dpt_caffe_euclidean_loss(dpt_caffe_layer *layer)
{
    DPT_TRY(pair_rows(layer));
    return average_rows(layer, DPT_OP_SQUARED_L2_DISTANCE, layer->bottoms[0], layer->bottoms[1], DPT_NO_ATTRS);
}

dpt_status dpt_caffe_hinge_loss(dpt_caffe_layer *layer)
{
    DPT_TRY(dpt_expect_rank(layer->bottoms[0], 1, DPT_MAX_RANK));
    dpt_value *scores = as_rows(layer, layer->bottoms[0]);
    return average_rows(layer, DPT_OP_HINGE_LOSS, scores, dpt_caffe_cast(layer, layer->bottoms[1], DPT_INT32),
                        DPT_ATTRS(DPT_INT("p", DPT_CAFFE_PARAM(layer, hinge_loss_param)->norm)));
}

dpt_status dpt_caffe_contrastive_loss(dpt_caffe_layer *layer)
{
    const Caffe__ContrastiveLossParameter *p = DPT_CAFFE_PARAM(layer, contrastive_loss_param);
    DPT_TRY(pair_rows(layer));
    dpt_value *distance = dpt_caffe_add(layer, DPT_OP_SQUARED_L2_DISTANCE, DPT_IN(layer->bottoms[0], layer->bottoms[1]),
                                        "_distance", DPT_NO_ATTRS);
    return average_rows(layer, DPT_OP_CONTRASTIVE_LOSS, distance, dpt_caffe_cast(layer, layer->bottoms[2], DPT_INT32),
                        DPT_ATTRS(DPT_NUMBER("margin", p->margin), DPT_INT("legacy", p->legacy_version)));
}
