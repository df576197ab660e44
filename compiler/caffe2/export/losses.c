/* Softmax, losses and metrics in stock ops. Caffe2 divides by what one device sees, so each result is scaled to that
 * device's share of the global mean. */
#include "compiler/caffe2/export/exporter.h"

/* Scores as outer x classes x inner. Caffe2 wants the classes last. */
typedef struct {
    dpt_shape shape;
    int64_t outer, classes, inner;
    bool stays; /* it is a matrix already, or its shape is unknown and the op is the user's own */
} scores;

static scores scores_of(const dpt_op *op)
{
    scores s = {dpt_op_subject(op)->shape, .stays = true};
    if (!dpt_shape_known(&s.shape))
        return s;
    int axis = (int)dpt_op_int(op, "axis");
    axis += axis < 0 ? s.shape.rank : 0;
    int end = dpt_op_int(op, "spatial") ? axis + 1 : s.shape.rank;
    s.outer = dpt_shape_span(&s.shape, 0, axis);
    s.classes = dpt_shape_span(&s.shape, axis, end);
    s.inner = dpt_shape_span(&s.shape, end, s.shape.rank);
    s.stays = s.shape.rank == 2 && axis == 1;
    return s;
}

static dpt_value *swap_last_axes(dpt_exporter *e, dpt_value *x, int64_t middle, int64_t last)
{
    return dpt_stock(e, "Transpose", DPT_IN(dpt_stock_reshape(e, x, DPT_SHAPE(-1, middle, last))),
                     DPT_ATTRS(DPT_INTS("axes", ((int64_t[]){0, 2, 1}), 3)));
}

static dpt_value *to_matrix(dpt_exporter *e, const scores *s, dpt_value *x)
{
    if (s->stays)
        return x;
    return dpt_stock_reshape(e, s->inner > 1 ? swap_last_axes(e, x, s->classes, s->inner) : x,
                             DPT_SHAPE(-1, s->classes));
}

static dpt_value *from_matrix(dpt_exporter *e, const scores *s, dpt_value *x, dpt_value *like)
{
    if (s->stays)
        return x;
    return dpt_stock_binary(e, "ResizeLike", s->inner > 1 ? swap_last_axes(e, x, s->inner, s->classes) : x, like);
}

static dpt_value *to_vector(dpt_exporter *e, dpt_value *x)
{
    return !x || x->shape.rank == 1 || !dpt_shape_known(&x->shape) ? x : dpt_stock_unary(e, "FlattenToVec", x);
}

/* Whether each of the int32 LABELS counts, as booleans. */
static dpt_value *is_valid(dpt_exporter *e, const dpt_op *op, dpt_value *labels)
{
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("value", dpt_op_takes(op, "ignore_label") ? dpt_op_int(op, "ignore_label") : 0),
                                DPT_INT("dtype", 2));
    return dpt_stock_binary(e, "NE", labels, dpt_stock(e, "ConstantFill", DPT_IN(labels), attrs));
}

dpt_status dpt_spell_label_mask(dpt_exporter *e, const dpt_op *op)
{
    dpt_stock_finish(e, DPT_OUTPUT(op, "y"), dpt_stock_cast(e, is_valid(e, op, DPT_INPUT(op, "label")), DPT_FLOAT));
    return DPT_OK;
}

dpt_status dpt_spell_softmax(dpt_exporter *e, const dpt_op *op)
{
    scores s = scores_of(op);
    dpt_value *x = to_matrix(e, &s, dpt_op_subject(op)),
              *dy = dpt_op_is_gradient(op) ? to_matrix(e, &s, DPT_INPUT(op, "dy")) : NULL;
    dpt_value *y = dpt_stock(e, op->type, DPT_IN(x, dy), dpt_stock_attrs(e, op, s.stays ? "axis" : ""));
    dpt_stock_finish(e, dpt_op_result(op), from_matrix(e, &s, y, dpt_op_subject(op)));
    return DPT_OK;
}

/* With weights, Caffe2 divides by their sum on this device, which is undone. An ignored label gets a weight of 0. */
dpt_status dpt_spell_softmax_loss(dpt_exporter *e, const dpt_op *op)
{
    scores s = scores_of(op);
    dpt_value *x = to_matrix(e, &s, DPT_INPUT(op, "x")), *total = DPT_INPUT(op, "total");
    dpt_value *labels =
        dpt_op_int(op, "label_prob") ? to_matrix(e, &s, DPT_INPUT(op, "label")) : to_vector(e, DPT_INPUT(op, "label"));
    dpt_value *weights = to_vector(e, DPT_INPUT(op, "weights")), *share = NULL;
    if (dpt_op_attr(op, "ignore_label")) {
        dpt_value *valid = is_valid(e, op, labels);
        labels = dpt_stock_binary(e, "Mul", labels, dpt_stock_cast(e, valid, DPT_INT32));
        weights = weights ? weights : dpt_stock_cast(e, valid, DPT_FLOAT);
    }
    double scale = dpt_op_float(op, "scale"), positions = (double)(s.outer * s.inner);
    if (weights)
        share = dpt_stock_unary(e, "SumElements", weights);
    if (total)
        share = dpt_stock_binary(e, "Mul", share, dpt_stock_reciprocal(e, total));
    else if (dpt_op_int(op, "average"))
        scale /= (double)dpt_op_int(op, "replicas") * (weights ? positions : 1);
    else
        scale *= weights ? 1 : positions;
    dpt_attrs attrs = dpt_stock_attrs(e, op, s.stays ? "label_prob axis" : "label_prob");
    dpt_attr_set(e->arena, &attrs, DPT_NUMBER("scale", scale));
    dpt_value *y;
    if (dpt_op_is_gradient(op)) {
        dpt_value *p = to_matrix(e, &s, DPT_INPUT(op, "p"));
        dpt_value *dloss = share ? dpt_stock_binary(e, "Mul", DPT_INPUT(op, "dloss"), share) : DPT_INPUT(op, "dloss");
        y = dpt_stock(e, op->type, DPT_IN(x, labels, weights, p, dloss), attrs);
    } else {
        dpt_value **out =
            dpt_stock_add(e, op->type, DPT_IN(x, labels, weights), DPT_IN(NULL, NULL), attrs)->outputs.items;
        dpt_stock_finish(e, DPT_OUTPUT(op, "loss"), share ? dpt_stock_binary(e, "Mul", out[1], share) : out[1]);
        y = out[0];
    }
    dpt_stock_finish(e, dpt_op_result(op), from_matrix(e, &s, y, DPT_INPUT(op, "x")));
    return DPT_OK;
}

/* Caffe2's Accuracy cannot ignore a label, so then the hits are counted among the top k. */
dpt_status dpt_spell_accuracy(dpt_exporter *e, const dpt_op *op)
{
    scores s = scores_of(op);
    dpt_value *x = to_matrix(e, &s, DPT_INPUT(op, "x")), *labels = to_vector(e, DPT_INPUT(op, "label")), *y;
    if (dpt_op_int(op, "ties_high"))
        dpt_stock_differs(e, "in a tie, Caffe2's accuracy ranks the lower class first, and Caffe's the higher");
    if (DPT_INPUT(op, "total")) {
        dpt_attrs k = DPT_ATTRS(DPT_INT("k", dpt_op_int(op, "top_k")));
        dpt_value *top = dpt_stock_add(e, "TopK", DPT_IN(x), DPT_IN(NULL, NULL), k)->outputs.items[1];
        y = dpt_stock_cast(e, dpt_stock_along(e, "EQ", dpt_stock_cast(e, top, DPT_INT32), labels, 0), DPT_FLOAT);
        y = dpt_stock_along(e, "Mul", y, dpt_stock_cast(e, is_valid(e, op, labels), DPT_FLOAT), 0);
        y = dpt_stock_unary(e, "SumElements", y);
        y = dpt_stock_binary(e, "Mul", y, dpt_stock_reciprocal(e, DPT_INPUT(op, "total")));
    } else {
        y = dpt_stock(e, op->type, DPT_IN(x, labels), dpt_stock_attrs(e, op, "top_k"));
        y = dpt_stock_affine(e, y, 1 / (double)dpt_op_int(op, "replicas"), 0);
    }
    dpt_stock_finish(e, DPT_OUTPUT(op, "y"), y);
    return DPT_OK;
}

/* An ignored element becomes a sure and right "no", whose loss and gradient are 0. */
dpt_status dpt_spell_sigmoid_loss(dpt_exporter *e, const dpt_op *op)
{
    enum { SURE = 1000 };
    dpt_value *dy = dpt_op_is_gradient(op) ? DPT_INPUT(op, "dy") : NULL;
    dpt_value *x = DPT_INPUT(op, "x"), *targets = DPT_INPUT(op, "targets");
    if (dpt_op_attr(op, "ignore_label")) {
        dpt_value *mask = dpt_stock_cast(e, is_valid(e, op, dpt_stock_cast(e, targets, DPT_INT32)), DPT_FLOAT);
        targets = dpt_stock_binary(e, "Mul", targets, mask);
        x = dpt_stock_binary(e, "Mul", x, mask);
        x = dpt_stock_binary(e, "Add", x, dpt_stock_affine(e, mask, SURE, -SURE));
    }
    dpt_stock_add(e, op->type, DPT_IN(dy, x, targets), DPT_IN(dpt_op_result(op)),
                  dpt_stock_attrs(e, op, "log_D_trick unjoined_lr_loss"));
    return DPT_OK;
}

dpt_status dpt_spell_hinge(dpt_exporter *e, const dpt_op *op)
{
    bool squares = dpt_op_int(op, "p") == 2;
    dpt_value *classes =
        dpt_stock(e, "ConstantFill", DPT_NO_INPUTS, DPT_ATTRS(DPT_INT("value", DPT_INPUT(op, "x")->shape.dims[1])));
    dpt_value *labels = dpt_stock_cast(e, to_vector(e, DPT_INPUT(op, "label")), DPT_INT64);
    dpt_value *signs = dpt_stock_affine(e, dpt_stock_binary(e, "OneHot", labels, classes), -2, 1);
    dpt_value *y =
        dpt_stock_unary(e, "Relu", dpt_stock_affine(e, dpt_stock_binary(e, "Mul", signs, DPT_INPUT(op, "x")), 1, 1));
    if (dpt_op_is_gradient(op)) {
        y = squares ? dpt_stock_affine(e, y, 2, 0) : dpt_stock_unary(e, "Sign", y);
        y = dpt_stock_along(e, "Mul", dpt_stock_binary(e, "Mul", signs, y), DPT_INPUT(op, "dy"), 0);
    } else {
        y = dpt_stock_unary(e, "ReduceBackSum", squares ? dpt_stock_unary(e, "Sqr", y) : y);
    }
    dpt_stock_finish(e, dpt_op_result(op), y);
    return DPT_OK;
}

/* Its input is half the squared distance. Caffe adds 1e-4 to the distance that the gradient divides by. */
dpt_status dpt_spell_contrastive(dpt_exporter *e, const dpt_op *op)
{
    bool is_legacy = dpt_op_int(op, "legacy");
    dpt_value *half = DPT_INPUT(op, "x"), *distance = dpt_stock_affine(e, half, 2, 0), *apart;
    distance = is_legacy ? distance : dpt_stock_unary(e, "Sqrt", distance);
    dpt_value *gap = dpt_stock_unary(e, "Relu", dpt_stock_affine(e, distance, -1, dpt_op_float(op, "margin")));
    if (!dpt_op_is_gradient(op))
        apart = dpt_stock_affine(e, is_legacy ? gap : dpt_stock_unary(e, "Sqr", gap), 0.5, 0);
    else if (is_legacy)
        apart = dpt_stock_affine(e, dpt_stock_unary(e, "Sign", gap), -1, 0);
    else
        apart = dpt_stock_binary(e, "Div", gap, dpt_stock_affine(e, distance, -1, -1e-4));
    dpt_value *similar = is_valid(e, op, to_vector(e, DPT_INPUT(op, "label"))); /* no ignore_label, so: not 0 */
    dpt_value *y =
        dpt_stock(e, "Where", DPT_IN(similar, dpt_op_is_gradient(op) ? dpt_stock_fill_like(e, half, 1) : half, apart),
                  DPT_NO_ATTRS);
    dpt_stock_finish(e, dpt_op_result(op),
                     dpt_op_is_gradient(op) ? dpt_stock_binary(e, "Mul", y, DPT_INPUT(op, "dy")) : y);
    return DPT_OK;
}
