// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_lines
/* The ops that work on each line along an axis, against plain loops. */
#include "test/support/rig.h"

#define LARGE DPT_SHAPE(3, 32, 19, 21)

/* Lines are numbered as the elements of a tensor that has 1 along the axis. */
static double *along(const tensor *t, int axis, int64_t line, int64_t j)
{
    int64_t inner = dpt_shape_span(&t->shape, axis + 1, t->shape.rank);
    return &t->at[(line / inner * t->shape.dims[axis] + j) * inner + line % inner];
}

static tensor *resized(const tensor *x, int axis, int64_t size)
{
    dpt_shape shape = x->shape;
    shape.dims[axis] = size;
    tensor *y = typed(x->type, zeros(shape));
    y->tolerance = x->type == DPT_FLOAT ? y->tolerance : 0;
    return y;
}

/* Of a line, without its element SKIPPED. */
static double reduced(const char *function, const tensor *x, int axis, int64_t line, int64_t skipped)
{
    double sum = 0, product = 1, most = -INFINITY, least = INFINITY;
    for (int64_t j = 0; j < x->shape.dims[axis]; j++) {
        if (j == skipped)
            continue;
        sum += *along(x, axis, line, j);
        product *= *along(x, axis, line, j);
        most = fmax(most, *along(x, axis, line, j));
        least = fmin(least, *along(x, axis, line, j));
    }
    return isnan(sum) || dpt_equal(function, "sum") ? sum
           : dpt_equal(function, "prod")            ? product
           : dpt_equal(function, "max")             ? most
                                                    : least;
}

static void test_reduce(const char *function, tensor *x, int axis, bool has_gradient)
{
    tensor *y = resized(x, axis, 1), *dy = noise(y->shape), *dx = zeros(x->shape);
    int64_t size = x->shape.dims[axis];
    EACH (line, y) {
        y->at[line] = reduced(function, x, axis, line, -1);
        double ties = 0;
        for (int64_t j = 0; j < size; j++)
            ties += *along(x, axis, line, j) == y->at[line];
        for (int64_t j = 0; has_gradient && j < size; j++)
            *along(dx, axis, line, j) =
                dy->at[line] * (dpt_equal(function, "prod") ? reduced(function, x, axis, line, j)
                                                            : (*along(x, axis, line, j) == y->at[line]) / ties);
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_TEXT("function", function), DPT_INT("axis", axis));
    expect_op(DPT_OP_REDUCE, TENSORS(x), attrs, TENSORS(y));
    if (has_gradient)
        expect_op(DPT_OP_REDUCE_GRADIENT, TENSORS(x, y, dy), attrs, TENSORS(dx));
}

static void test_cum_sum(tensor *x, int axis, bool reverse)
{
    tensor *y = resized(x, axis, x->shape.dims[axis]);
    int64_t size = x->shape.dims[axis];
    for (int64_t line = 0; line < x->count / size; line++)
        for (int64_t j = 0; j < size; j++)
            for (int64_t term = reverse ? j : 0; term < (reverse ? size : j + 1); term++)
                *along(y, axis, line, j) += *along(x, axis, line, term);
    expect_op(DPT_OP_CUM_SUM, TENSORS(x), DPT_ATTRS(DPT_INT("axis", axis), DPT_INT("reverse", reverse)), TENSORS(y));
}

static double rank_key(double x, bool largest)
{
    return (isnan(x) ? INFINITY : x) * (largest ? -1 : 1);
}

/* An element's place is the number of those that come before it. */
static void test_top_k(tensor *x, int axis, int64_t k, bool largest)
{
    tensor *y = typed(DPT_INT64, resized(x, axis, k));
    int64_t size = x->shape.dims[axis];
    for (int64_t line = 0; line < x->count / size; line++) {
        for (int64_t j = 0; j < size; j++) {
            int64_t place = 0;
            double own = rank_key(*along(x, axis, line, j), largest);
            for (int64_t other = 0; other < size; other++) {
                double key = rank_key(*along(x, axis, line, other), largest);
                place += key < own || (key == own && other < j);
            }
            if (place < k)
                *along(y, axis, line, place) = (double)j;
        }
    }
    expect_op(DPT_OP_TOP_K, TENSORS(x), DPT_ATTRS(DPT_INT("axis", axis), DPT_INT("k", k), DPT_INT("largest", largest)),
              TENSORS(y));
}

static void test_all(tensor *x, int axis, bool has_gradient)
{
    test_reduce("sum", x, axis, false);
    test_reduce("prod", x, axis, has_gradient);
    test_reduce("max", x, axis, has_gradient);
    test_reduce("min", x, axis, has_gradient);
    for (int turned = 0; turned < 2; turned++) {
        test_cum_sum(x, axis, turned);
        test_top_k(x, axis, turned ? x->shape.dims[axis] : (x->shape.dims[axis] + 2) / 3, turned == axis % 2);
    }
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_all(noise(LARGE), 2, true);
    /* So few values give ties, and zeros in a product. */
    for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
        for (int axis = 0; axis < 3; axis++)
            test_all(typed(type, labels(DPT_SHAPE(3, 5, 4), 3)), axis, type == DPT_FLOAT);
    test_all(noise(DPT_SHAPE(3, 1)), 1, true);
    tensor *flawed = noise(DPT_SHAPE(4, 5));
    flawed->at[0] = flawed->at[7] = flawed->at[8] = flawed->at[14] = NAN;
    test_all(flawed, 1, false);
    test_top_k(flawed, 1, 5, false);
    test_cum_sum(typed(DPT_INT64, labels(DPT_SHAPE(9), 1LL << 40)), 0, false);
    rig_check_rows(DPT_OP_REDUCE, DPT_OP_MAT_MUL);
    return rig_end();
}
