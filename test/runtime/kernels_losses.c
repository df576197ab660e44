// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_losses
/* Losses and metrics against plain loops. */
#include "test/support/rig.h"

enum { IGNORED = 2, REPLICAS = 3 };

/* Scores are [N, classes, ...], with a label for each position. */
static dpt_shape positions_of(dpt_shape scores)
{
    dpt_shape positions = dpt_shape_sample(&scores);
    positions.dims[0] = scores.dims[0];
    return positions;
}

static int64_t score_at(const tensor *x, int64_t position, int64_t class)
{
    int64_t inner = dpt_shape_span(&x->shape, 2, x->shape.rank);
    return (position / inner * x->shape.dims[1] + class) * inner + position % inner;
}

typedef struct {
    bool soft, ignores, sums;
    double total; /* of the weights; negative if there are none */
    double smoothing;
} softmax_form;

static void test_softmax_with_loss(dpt_shape shape, softmax_form f)
{
    const double scale = 0.5, smoothing = f.soft ? 0.25 : f.smoothing;
    int64_t classes = shape.dims[1];
    tensor *x = between(shape, 95, 105), *label = labels(positions_of(shape), classes), *targets = zeros(shape);
    tensor *weights = f.total < 0 ? NULL : between(label->shape, 0, 2), *total = weights ? scalar(f.total) : NULL;
    tensor *p = zeros(shape), *loss = scalar(0), *dloss = scalar(30), *dx = zeros(shape);
    double divisor = weights ? f.total : f.sums ? 1 : (double)label->count * REPLICAS;
    EACH (n, label) {
        double sum = 0, weight = (weights ? weights->at[n] : 1) * (f.ignores && label->at[n] == IGNORED ? 0 : 1);
        weight = divisor == 0 ? 0 : weight * scale / divisor;
        for (int64_t k = 0; k < classes; k++)
            sum += exp(x->at[score_at(x, n, k)]);
        for (int64_t k = 0; k < classes; k++) {
            int64_t i = score_at(x, n, k);
            p->at[i] = exp(x->at[i]) / sum;
            targets->at[i] = smoothing / (double)classes + (1 - smoothing) * (k == (int64_t)label->at[n]);
            loss->at[0] -= weight * targets->at[i] * log(p->at[i]);
            dx->at[i] = weight * dloss->at[0] * (p->at[i] - targets->at[i]);
        }
    }
    dpt_attrs attrs =
        DPT_ATTRS(DPT_NUMBER("scale", scale), DPT_INT("spatial", shape.rank > 2), DPT_INT("label_prob", f.soft),
                  DPT_INT("average", !f.sums), DPT_NUMBER("label_smoothing", f.smoothing),
                  DPT_INT("replicas", REPLICAS), DPT_INT("ignore_label", IGNORED));
    attrs.count -= !f.ignores;
    label = f.soft ? targets : label;
    expect_op(DPT_OP_SOFTMAX_WITH_LOSS, TENSORS(x, label, weights, total), attrs, TENSORS(p, loss));
    expect_op(DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT, TENSORS(x, label, weights, p, dloss, total), attrs, TENSORS(dx));
}

static void test_cross_entropy(void)
{
    tensor *p = between(DPT_SHAPE(7, 19), 0.05, 1), *label = labels(DPT_SHAPE(7), 19), *dy = noise(label->shape);
    tensor *y = zeros(label->shape), *dx = zeros(p->shape);
    EACH (n, label) {
        int64_t i = score_at(p, n, (int64_t)label->at[n]);
        y->at[n] = -log(p->at[i]);
        dx->at[i] = -dy->at[n] / p->at[i];
    }
    expect_op(DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT, TENSORS(p, label, dy), DPT_NO_ATTRS, TENSORS(dx));
    p->at[(int64_t)label->at[0]] = 0;
    y->at[0] = -log(1e-20);
    expect_op(DPT_OP_LABEL_CROSS_ENTROPY, TENSORS(p, label), DPT_NO_ATTRS, TENSORS(y));
}

static void test_sigmoid_cross_entropy(int64_t width, bool ignores)
{
    tensor *x = between(DPT_SHAPE(2, 7, width), -20, 20), *targets = between(x->shape, 0, 1);
    tensor *y = zeros(DPT_SHAPE(2, 7)), *dy = between(y->shape, 0, (double)width), *dx = zeros(x->shape);
    EACH (i, x) {
        double p = 1 / (1 + exp(-x->at[i])), t = targets->at[i] = ignores && i % 3 == 0 ? IGNORED : targets->at[i];
        if (t != IGNORED) {
            y->at[i / width] -= (t * log(p) + (1 - t) * log(1 - p)) / (double)width;
            dx->at[i] = dy->at[i / width] * (p - t) / (double)width;
        }
    }
    dpt_attrs attrs = ignores ? DPT_ATTRS(DPT_INT("ignore_label", IGNORED)) : DPT_NO_ATTRS;
    expect_op(DPT_OP_SIGMOID_CROSS_ENTROPY, TENSORS(x, targets), attrs, TENSORS(y));
    expect_op(DPT_OP_SIGMOID_CROSS_ENTROPY_GRADIENT, TENSORS(dy, x, targets), attrs, TENSORS(dx));
}

static void test_distance(dpt_shape shape)
{
    tensor *a = noise(shape), *b = noise(shape), *y = zeros(DPT_SHAPE(shape.dims[0])), *dy = noise(y->shape);
    tensor *da = zeros(shape), *db = zeros(shape);
    EACH (i, a) {
        int64_t row = i / (a->count / y->count);
        y->at[row] += pow(a->at[i] - b->at[i], 2) / 2;
        da->at[i] = dy->at[row] * (a->at[i] - b->at[i]);
        db->at[i] = -da->at[i];
    }
    expect_op(DPT_OP_SQUARED_L2_DISTANCE, TENSORS(a, b), DPT_NO_ATTRS, TENSORS(y));
    expect_op(DPT_OP_SQUARED_L2_DISTANCE_GRADIENT, TENSORS(a, b, dy), DPT_NO_ATTRS, TENSORS(da, db));
}

static void test_hinge(int64_t classes, int p)
{
    tensor *x = between(DPT_SHAPE(17, classes), -2, 2), *label = labels(DPT_SHAPE(17), classes);
    tensor *y = zeros(label->shape), *dy = noise(y->shape), *dx = zeros(x->shape);
    EACH (i, x) {
        double sign = i % classes == (int64_t)label->at[i / classes] ? -1 : 1, margin = 1 + sign * x->at[i];
        if (margin > 0) {
            y->at[i / classes] += pow(margin, p);
            dx->at[i] = dy->at[i / classes] * sign * p * pow(margin, p - 1);
        }
    }
    expect_op(DPT_OP_HINGE_LOSS, TENSORS(x, label), DPT_ATTRS(DPT_INT("p", p)), TENSORS(y));
    expect_op(DPT_OP_HINGE_LOSS_GRADIENT, TENSORS(x, label, dy), DPT_ATTRS(DPT_INT("p", p)), TENSORS(dx));
}

/* X is half the squared distance. */
static void test_contrastive(bool legacy)
{
    const double margin = 1.5;
    tensor *x = between(DPT_SHAPE(41), 0, 2), *similar = labels(x->shape, 2), *dy = noise(x->shape);
    tensor *y = copy_of(x), *dx = copy_of(dy);
    EACH (i, x) {
        double distance = sqrt(2 * x->at[i]), gap = fmax(0, margin - pow(distance, legacy ? 2 : 1));
        if (similar->at[i] == 0) {
            y->at[i] = pow(gap, legacy ? 1 : 2) / 2;
            dx->at[i] *= legacy ? -(gap > 0) : -gap / (distance + 1e-4);
        }
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_NUMBER("margin", margin), DPT_INT("legacy", legacy));
    expect_op(DPT_OP_CONTRASTIVE_LOSS, TENSORS(x, similar), attrs, TENSORS(y));
    expect_op(DPT_OP_CONTRASTIVE_LOSS_GRADIENT, TENSORS(x, similar, dy), attrs, TENSORS(dx));
}

/* The scores have few distinct values, so that there are ties. With IGNORES, the count is given. */
static void test_accuracy(dpt_shape shape, int64_t top_k, bool ties_high, bool ignores)
{
    int64_t classes = shape.dims[1];
    tensor *x = typed(DPT_FLOAT, labels(shape, 3)), *label = labels(positions_of(shape), classes);
    tensor *left = copy_of(x), *y = scalar(0), *count = ignores ? scalar(11) : NULL, *mask = zeros(label->shape);
    EACH (n, label) {
        mask->at[n] = !ignores || label->at[n] != IGNORED;
        for (int64_t place = 0; place < top_k; place++) {
            int64_t best = 0;
            for (int64_t k = 1; k < classes; k++)
                if (left->at[score_at(x, n, k)] + (ties_high ? 0.5 : 0) > left->at[score_at(x, n, best)])
                    best = k;
            left->at[score_at(x, n, best)] = -1;
            if (best == (int64_t)label->at[n])
                y->at[0] += mask->at[n] / (count ? count->at[0] : (double)label->count * REPLICAS);
        }
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("top_k", top_k), DPT_INT("ties_high", ties_high), DPT_INT("spatial", 1),
                                DPT_INT("replicas", REPLICAS), DPT_INT("ignore_label", IGNORED));
    attrs.count -= !ignores;
    expect_op(DPT_OP_ACCURACY, TENSORS(x, label, count), attrs, TENSORS(y));
    if (ignores)
        expect_op(DPT_OP_LABEL_MASK, TENSORS(label), DPT_ATTRS(DPT_INT("ignore_label", IGNORED)), TENSORS(mask));
}

/* The classes lie along the axes from AXIS to before END. A CENTRE far from 0 would overflow a plain exp. */
static void test_softmax(dpt_shape shape, int axis, int end, double centre)
{
    tensor *x = between(shape, centre - 3, centre + 3), *y = zeros(shape), *dy = noise(shape), *dx = zeros(shape);
    int64_t classes = dpt_shape_span(&shape, axis, end), inner = dpt_shape_span(&shape, end, shape.rank);
    for (int pass = 0; pass < 2; pass++) {
        EACH (i, x) {
            int64_t first = i - i / inner % classes * inner;
            double total = 0;
            for (int64_t k = first; k < first + classes * inner; k += inner)
                total += pass ? dy->at[k] * y->at[k] * ((k == i) - y->at[i]) : exp(x->at[k] - x->at[i]);
            (pass ? dx : y)->at[i] = pass ? total : 1 / total;
        }
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("axis", axis), DPT_INT("spatial", end < shape.rank));
    expect_op(DPT_OP_SOFTMAX, TENSORS(x), attrs, TENSORS(y));
    expect_op(DPT_OP_SOFTMAX_GRADIENT, TENSORS(y, dy), attrs, TENSORS(dx));
}

/* Row 0 is masked whole, and sends back zeros. Row 1 has one score, and row 2 runs through all that exp can give. */
static void test_masked_softmax(void)
{
    enum { CLASSES = 400 };
    tensor *x = zeros(DPT_SHAPE(3, CLASSES)), *y = zeros(x->shape), *dy = zeros(x->shape), *dx = zeros(x->shape);
    EACH (i, x) {
        int64_t row = i / CLASSES, k = i % CLASSES;
        x->at[i] = row == 2 ? -(double)k / 4 : row == 1 && k == 5 ? -1e30 : -INFINITY;
        y->at[i] = row == 2 ? exp(x->at[i]) * -expm1(-0.25) : row == 1 ? (double)(k == 5) : NAN;
    }
    y->tolerance = 1e-7;
    expect_op(DPT_OP_SOFTMAX, TENSORS(x), DPT_ATTRS(DPT_INT("spatial", 1)), TENSORS(y));
    expect_op(DPT_OP_SOFTMAX_GRADIENT, TENSORS(y, dy), DPT_ATTRS(DPT_INT("spatial", 1)), TENSORS(dx));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    dpt_shape rows = DPT_SHAPE(13, 5), image = DPT_SHAPE(2, 32, 3, 5);
    test_softmax_with_loss(DPT_SHAPE(35, 1000), (softmax_form){.total = -1});
    test_softmax_with_loss(DPT_SHAPE(1, 33000), (softmax_form){.sums = true, .total = -1});
    test_softmax_with_loss(rows, (softmax_form){.total = 7});
    test_softmax_with_loss(rows, (softmax_form){.total = 0});
    test_softmax_with_loss(rows, (softmax_form){.soft = true, .total = 7});
    test_softmax_with_loss(rows, (softmax_form){.ignores = true, .total = -1});
    test_softmax_with_loss(image, (softmax_form){.ignores = true, .total = 25});
    test_softmax_with_loss(DPT_SHAPE(13, 37), (softmax_form){.ignores = true, .total = 7, .smoothing = 0.25});
    test_softmax_with_loss(image, (softmax_form){.total = -1, .smoothing = 1});
    test_cross_entropy();
    test_sigmoid_cross_entropy(2500, false);
    test_sigmoid_cross_entropy(5, true);
    test_distance(DPT_SHAPE(3, 32, 19, 21));
    test_distance(DPT_SHAPE(7));
    test_hinge(5, 1);
    test_hinge(2100, 2);
    test_contrastive(false);
    test_contrastive(true);
    test_accuracy(DPT_SHAPE(50, 5), 1, false, false);
    test_accuracy(DPT_SHAPE(50, 5), 2, true, true);
    test_accuracy(image, 5, true, false);
    test_softmax(DPT_SHAPE(5, 300), 1, 2, 200);
    test_softmax(DPT_SHAPE(2, 16, 3, 5), 1, 2, -200);
    test_softmax(DPT_SHAPE(2, 16, 3, 5), 2, 4, 0);
    test_softmax(DPT_SHAPE(33000, 2), 1, 2, 0);
    test_masked_softmax();
    rig_check_rows(DPT_OP_SOFTMAX, DPT_OP_LAYER_NORM);
    return rig_end();
}
