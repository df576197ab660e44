// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_arithmetic
/* Activations, arithmetic and sums against plain loops. */
#include "test/support/rig.h"

/* Enough work for several threads and for several chunks of a sum, and no multiple of a vector's length. */
#define LARGE DPT_SHAPE(3, 32, 19, 21)

#define TEST_UNARY(kind, input, attrs, expression)                                                                     \
    do {                                                                                                               \
        tensor *in = (input), *out = zeros(in->shape);                                                                 \
        EACH (i, in) {                                                                                                 \
            double x = in->at[i];                                                                                      \
            out->at[i] = (expression);                                                                                 \
        }                                                                                                              \
        expect_op(kind, TENSORS(in), attrs, TENSORS(out));                                                             \
    } while (0)

/* SLOPE is of x, though the kernel may have only y. */
#define TEST_ACTIVATION(kind, attrs, expression, slope)                                                                \
    do {                                                                                                               \
        tensor *in = between(LARGE, -4, 4), *y = zeros(LARGE), *dy = noise(LARGE), *dx = zeros(LARGE);                 \
        memcpy(in->at, (double[]){0, -100, 100}, 3 * sizeof(double));                                                  \
        EACH (i, in) {                                                                                                 \
            double x = in->at[i];                                                                                      \
            y->at[i] = (expression);                                                                                   \
            dx->at[i] = dy->at[i] * (slope);                                                                           \
        }                                                                                                              \
        y->tolerance = 1e-6;                                                                                           \
        expect_op(kind, TENSORS(in), attrs, TENSORS(y));                                                               \
        bool reads_x = dpt_equal(dpt_signatures[kind##_GRADIENT].inputs.items[0].name, "x");                           \
        expect_op(kind##_GRADIENT, TENSORS(reads_x ? in : y, dy), attrs, TENSORS(dx));                                 \
    } while (0)

static void test_activations(void)
{
    dpt_attrs half = DPT_ATTRS(DPT_NUMBER("alpha", 0.5));
    TEST_ACTIVATION(DPT_OP_RELU, DPT_NO_ATTRS, fmax(x, 0), x > 0);
    TEST_ACTIVATION(DPT_OP_LEAKY_RELU, DPT_NO_ATTRS, fmax(x, x / 100), x > 0 ? 1 : 0.01);
    TEST_ACTIVATION(DPT_OP_LEAKY_RELU, half, fmax(x, x / 2), x > 0 ? 1 : 0.5);
    TEST_ACTIVATION(DPT_OP_ELU, half, x > 0 ? x : (exp(x) - 1) / 2, x > 0 ? 1 : exp(x) / 2);
    TEST_ACTIVATION(DPT_OP_SIGMOID, DPT_NO_ATTRS, (1 + tanh(x / 2)) / 2, pow(2 * cosh(x / 2), -2));
    TEST_ACTIVATION(DPT_OP_TANH, DPT_NO_ATTRS, tanh(x), pow(cosh(x), -2));
}

static void test_unary(void)
{
    TEST_UNARY(DPT_OP_NEGATIVE, noise(LARGE), DPT_NO_ATTRS, -x);
    TEST_UNARY(DPT_OP_SCALE, noise(LARGE), DPT_ATTRS(DPT_NUMBER("scale", 3), DPT_NUMBER("shift", -2)), 3 * x - 2);
    TEST_UNARY(DPT_OP_SQR, noise(LARGE), DPT_NO_ATTRS, pow(x, 2));
    TEST_UNARY(DPT_OP_POW, noise(DPT_SHAPE(7)), DPT_ATTRS(DPT_NUMBER("exponent", 3)), pow(x, 3));
    TEST_UNARY(DPT_OP_POW, between(DPT_SHAPE(7), 0, 9), DPT_ATTRS(DPT_NUMBER("exponent", 0.5)), sqrt(x));
    TEST_UNARY(DPT_OP_POW, between(DPT_SHAPE(7), 1, 9), DPT_ATTRS(DPT_NUMBER("exponent", -1.5)), pow(x, -1.5));
}

static void test_prelu(dpt_shape shape, int64_t slope_count)
{
    tensor *x = noise(shape), *slopes = noise(DPT_SHAPE(slope_count)), *dy = noise(shape);
    tensor *y = zeros(shape), *dx = zeros(shape), *dslopes = zeros(slopes->shape);
    EACH (i, x) {
        int64_t c = i / dpt_shape_span(&shape, 2, shape.rank) % slope_count;
        y->at[i] = fmax(x->at[i], 0) + slopes->at[c] * fmin(x->at[i], 0);
        dx->at[i] = dy->at[i] * (x->at[i] > 0 ? 1 : slopes->at[c]);
        dslopes->at[c] += dy->at[i] * fmin(x->at[i], 0);
    }
    expect_op(DPT_OP_PRELU, TENSORS(x, slopes), DPT_NO_ATTRS, TENSORS(y));
    expect_op(DPT_OP_PRELU_GRADIENT, TENSORS(y, dy, x, slopes), DPT_NO_ATTRS, TENSORS(dx, dslopes));
}

/* The element of PART that goes with element AT of WHOLE, when PART's first axis is WHOLE's axis OFFSET. */
static int64_t paired(const dpt_shape *whole, int64_t at, const dpt_shape *part, int offset)
{
    int64_t index = 0;
    for (int axis = 0; axis < part->rank; axis++)
        index = index * part->dims[axis] + at / dpt_shape_span(whole, offset + axis + 1, whole->rank) %
                                               whole->dims[offset + axis] % part->dims[axis];
    return index;
}

/* An AXIS of -1 broadcasts as NumPy does. */
static void test_binary(dpt_shape a_shape, dpt_shape b_shape, dpt_shape whole, int axis)
{
    static const dpt_op_kind kinds[][2] = {{DPT_OP_ADD, DPT_OP_ADD_GRADIENT},
                                           {DPT_OP_SUB, DPT_OP_SUB_GRADIENT},
                                           {DPT_OP_MUL, DPT_OP_MUL_GRADIENT},
                                           {DPT_OP_DIV}};
    tensor *a = noise(a_shape), *b = between(b_shape, 0.5, 2), *dy = between(whole, -0.5, 1);
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("broadcast", axis >= 0), DPT_INT("axis", axis));
    for (size_t k = 0; k < DPT_COUNT(kinds); k++) {
        tensor *y = zeros(whole), *da = zeros(a_shape), *db = zeros(b_shape);
        EACH (i, y) {
            int64_t at_a = paired(&whole, i, &a_shape, whole.rank - a_shape.rank);
            int64_t at_b = paired(&whole, i, &b_shape, axis < 0 ? whole.rank - b_shape.rank : axis);
            double u = a->at[at_a], v = b->at[at_b];
            y->at[i] = (double[]){u + v, u - v, u * v, u / v}[k];
            da->at[at_a] += dy->at[i] * (double[]){1, 1, v, 0}[k];
            db->at[at_b] += dy->at[i] * (double[]){1, -1, u, 0}[k];
        }
        expect_op(kinds[k][0], TENSORS(a, b), attrs, TENSORS(y));
        if (kinds[k][1])
            expect_op(kinds[k][1], TENSORS(dy, a, b), attrs, TENSORS(da, db));
        if (kinds[k][0] == DPT_OP_ADD && dpt_shape_equal(&a_shape, &whole))
            expect_op(DPT_OP_SUM_REDUCE_LIKE, TENSORS(dy, b), attrs, TENSORS(db));
    }
}

static void test_broadcasts(void)
{
    dpt_shape image = DPT_SHAPE(2, 32, 3, 5);
    test_binary(LARGE, DPT_SHAPE(32), LARGE, 1);
    test_binary(image, image, image, -1);
    test_binary(image, DPT_SCALAR, image, -1);
    test_binary(DPT_SHAPE(1), image, image, -1);
    test_binary(DPT_SHAPE(32, 1, 1), image, image, -1);
    test_binary(image, DPT_SHAPE(2, 32, 1, 1), image, -1);
    test_binary(image, DPT_SHAPE(1, 32, 3, 5), image, -1);
    test_binary(image, DPT_SHAPE(2), image, 0);
    test_binary(image, DPT_SHAPE(32, 3), image, 1);
    test_binary(DPT_SHAPE(1, 32, 3, 5), DPT_SHAPE(32, 3, 5), DPT_SHAPE(1, 32, 3, 5), -1);
    test_binary(DPT_SHAPE(2, 1, 3, 1), DPT_SHAPE(16, 1, 5), DPT_SHAPE(2, 16, 3, 5), -1);
    test_binary(DPT_SHAPE(1100, 33), DPT_SHAPE(33), DPT_SHAPE(1100, 33), -1);
    test_binary(DPT_SHAPE(5, 1), DPT_SHAPE(1, 7), DPT_SHAPE(5, 7), -1);
    expect_op(DPT_OP_DIV, TENSORS(scalar(3), scalar(0)), DPT_ATTRS(DPT_INT("or_zero", 1)), TENSORS(scalar(0)));
}

/* The terms have few distinct values, so that the maximum has ties. */
static void test_many_terms(size_t count)
{
    enum { MOST = 9 };
    dpt_shape shape = DPT_SHAPE(2, 32, 3, 5);
    tensor *sum = zeros(shape), *weighted = zeros(shape), *most = zeros(shape), *dy = noise(shape);
    tensor *all[2 + MOST] = {most, dy}, **terms = all + 2, *pairs[2 * MOST], *shares[MOST], *firsts[MOST];
    for (size_t t = 0; t < count; t++) {
        pairs[2 * t] = terms[t] = typed(DPT_FLOAT, labels(shape, 5));
        pairs[2 * t + 1] = noise(DPT_SHAPE(1));
        EACH (i, sum) {
            sum->at[i] += terms[t]->at[i];
            weighted->at[i] += terms[t]->at[i] * pairs[2 * t + 1]->at[0];
            most->at[i] = fmax(most->at[i], terms[t]->at[i]);
        }
    }
    tensor *unclaimed = copy_of(dy);
    for (size_t t = 0; t < count; t++) {
        shares[t] = zeros(shape);
        firsts[t] = zeros(shape);
        EACH (i, dy) {
            if (terms[t]->at[i] == most->at[i]) {
                shares[t]->at[i] = dy->at[i];
                firsts[t]->at[i] = unclaimed->at[i];
                unclaimed->at[i] = 0;
            }
        }
    }
    if (count > 1)
        firsts[0] = NULL;
    expect_op(DPT_OP_SUM, (tensors){terms, count}, DPT_NO_ATTRS, TENSORS(sum));
    expect_op(DPT_OP_WEIGHTED_SUM, (tensors){pairs, 2 * count}, DPT_NO_ATTRS, TENSORS(weighted));
    expect_op(DPT_OP_MAX, (tensors){terms, count}, DPT_NO_ATTRS, TENSORS(most));
    expect_op(DPT_OP_MAX_GRADIENT, (tensors){all, 2 + count}, DPT_NO_ATTRS, (tensors){shares, count});
    expect_op(DPT_OP_MAX_GRADIENT, (tensors){all, 2 + count}, DPT_ATTRS(DPT_INT("first_wins", 1)),
              (tensors){firsts, count});
}

/* The sum of |x| to the P, or for a P of 0 of x itself. An average is over the elements of three replicas. */
static void test_reduction(dpt_op_kind kind, int p, bool average)
{
    tensor *x = between(LARGE, -1, 2), *y = zeros(kind == DPT_OP_LP_NORM ? DPT_SHAPE(1) : DPT_SCALAR);
    tensor *dy = between(y->shape, 1e5, 2e5), *dx = zeros(LARGE);
    double scale = average ? 1 / (3 * (double)x->count) : 1;
    x->at[0] = 0;
    EACH (i, x) {
        double v = x->at[i];
        y->at[0] += scale * (p ? pow(fabs(v), p) : v);
        dx->at[i] = scale * dy->at[0] * (p == 0 ? 1 : p == 1 ? (v > 0) - (v < 0) : 2 * v);
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("p", p), DPT_INT("replicas", 3), DPT_INT("average", average));
    attrs.count -= kind == DPT_OP_AVERAGED_LOSS;
    expect_op(kind, TENSORS(x), attrs, TENSORS(y));
    expect_op(kind == DPT_OP_SUM_SQR_ELEMENTS ? DPT_OP_LP_NORM_GRADIENT : dpt_gradient_op_of(kind), TENSORS(x, dy),
              attrs, TENSORS(dx));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_activations();
    test_unary();
    test_prelu(LARGE, 32);
    test_prelu(DPT_SHAPE(2, 32, 3, 5), 1);
    test_prelu(DPT_SHAPE(7, 5), 5);
    test_broadcasts();
    for (size_t count = 1; count <= 9; count += count < 5 ? 1 : 4)
        test_many_terms(count);
    test_reduction(DPT_OP_SUM_ELEMENTS, 0, false);
    test_reduction(DPT_OP_SUM_ELEMENTS, 0, true);
    test_reduction(DPT_OP_AVERAGED_LOSS, 0, true);
    test_reduction(DPT_OP_LP_NORM, 1, true);
    test_reduction(DPT_OP_LP_NORM, 2, false);
    test_reduction(DPT_OP_SUM_SQR_ELEMENTS, 2, true);
    rig_check_rows(DPT_OP_RELU, DPT_OP_CONCAT);
    return rig_end();
}
