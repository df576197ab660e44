// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_tensors
/* Ops that move data about, against plain loops; and the fills, by their statistics. */
#include "test/support/rig.h"

static void test_concat(dpt_type type, dpt_shape shape, int axis, int64_t first, int64_t second)
{
    int64_t sizes[] = {first, second, shape.dims[axis] - first - second}, filled[3] = {0};
    tensor *whole = type == DPT_FLOAT ? noise(shape) : typed(type, labels(shape, 256)), *parts[3];
    for (int p = 0; p < 3; p++) {
        dpt_shape part = shape;
        part.dims[axis] = sizes[p];
        parts[p] = typed(type, zeros(part));
    }
    EACH (i, whole) {
        int64_t along = i / dpt_shape_span(&shape, axis + 1, shape.rank) % shape.dims[axis];
        int p = (along >= first) + (along >= first + second);
        parts[p]->at[filled[p]++] = whole->at[i];
    }
    expect_op(DPT_OP_CONCAT, (tensors){parts, 3}, DPT_ATTRS(DPT_INT("axis", axis)), TENSORS(whole));
    if (type == DPT_FLOAT)
        expect_op(DPT_OP_SPLIT, TENSORS(whole), DPT_ATTRS(DPT_INT("axis", axis), DPT_INTS("split", sizes, 3)),
                  (tensors){parts, 3});
}

static tensor *reshaped(const tensor *x, dpt_shape shape)
{
    tensor *y = copy_of(x);
    y->shape = shape;
    return y;
}

static void test_views(void)
{
    tensor *x = noise(DPT_SHAPE(2, 32, 3, 5)), *last = zeros(DPT_SHAPE(2, 3, 5, 32));
    EACH (i, x)
        last->at[(i / 480 * 15 + i % 15) * 32 + i / 15 % 32] = x->at[i];
    expect_op(DPT_OP_NCHW2NHWC, TENSORS(x), DPT_NO_ATTRS, TENSORS(last));
    expect_op(DPT_OP_NHWC2NCHW, TENSORS(last), DPT_NO_ATTRS, TENSORS(x));
    expect_op(DPT_OP_COPY, TENSORS(x), DPT_NO_ATTRS, TENSORS(x));
    expect_op(DPT_OP_STOP_GRADIENT, TENSORS(x), DPT_NO_ATTRS, TENSORS(x));
    expect_op(DPT_OP_RESHAPE, TENSORS(x), DPT_ATTRS(INTS("shape", 0, 16, -1, 5)),
              TENSORS(reshaped(x, DPT_SHAPE(2, 16, 6, 5))));
    expect_op(DPT_OP_FLATTEN, TENSORS(x), DPT_ATTRS(DPT_INT("axis", 2)), TENSORS(reshaped(x, DPT_SHAPE(64, 15))));
    expect_op(DPT_OP_RESIZE_LIKE, TENSORS(x, last), DPT_NO_ATTRS, TENSORS(reshaped(x, last->shape)));
}

static void test_casts(void)
{
    tensor *small = labels(DPT_SHAPE(37), 256), *x = between(DPT_SHAPE(2, 32, 3, 5), -9, 9), *whole = copy_of(x);
    for (dpt_type from = DPT_FLOAT; from < DPT_STORED_TYPES; from++)
        for (dpt_type to = DPT_FLOAT; to < DPT_STORED_TYPES; to++)
            expect_op(DPT_OP_CAST, TENSORS(typed(from, copy_of(small))), DPT_ATTRS(DPT_TEXT("to", dpt_type_name(to))),
                      TENSORS(typed(to, copy_of(small))));
    EACH (i, whole)
        whole->at[i] = trunc(whole->at[i]);
    expect_op(DPT_OP_CAST, TENSORS(x), DPT_ATTRS(DPT_TEXT("to", "int32")), TENSORS(typed(DPT_INT32, whole)));
}

static void test_take_rows(void)
{
    tensor *x = noise(DPT_SHAPE(6, 32, 3, 5));
    expect_op(DPT_OP_TAKE_ROWS, TENSORS(x), DPT_NO_ATTRS, TENSORS(x));
    rig r;
    rig_open(&r);
    r.model->options.devices = 3;
    dpt_value *rows = dpt_build(&r.builder, DPT_OP_TAKE_ROWS, DPT_IN(rig_state(&r, x)), "rows", DPT_NO_ATTRS);
    rows->placement = DPT_SPLIT;
    rows->shape.dims[0] = 2;
    rig_output(&r, rows);
    rig_run(&r, false);
    rig_compare("TakeRows on three devices", rig_fetch(&r, 0), x);
    rig_close(&r);
}

/* Three devices cannot share these evenly, so the last slices end in zeros, or hold nothing else. */
static void test_take_slice(int64_t count)
{
    tensor *x = noise(DPT_SHAPE(count)), *padded = zeros(DPT_SHAPE((count + 2) / 3 * 3));
    EACH (i, x)
        padded->at[i] = x->at[i];
    rig r;
    rig_open(&r);
    r.model->options.devices = 3;
    dpt_value *slice =
        dpt_op_result(rig_op(&r, DPT_OP_TAKE_SLICE, DPT_IN(rig_state(&r, x)), DPT_OUT("y"), DPT_NO_ATTRS));
    slice->placement = DPT_SPLIT; /* so that the devices' parts are fetched end to end */
    slice->shape = DPT_SHAPE(padded->shape.dims[0] / 3);
    rig_output(&r, slice);
    rig_run(&r, false);
    rig_compare("TakeSlice on three devices", rig_fetch(&r, 0), padded);
    rig_close(&r);
}

/* The batch of three lies inside the second axis, in two runs. */
static void test_pad_rows(dpt_type type)
{
    tensor *x = typed(type, labels(DPT_SHAPE(2, 6, 5), 200)), *first_device = copy_of(x);
    EACH (i, x)
        first_device->at[i] *= i / 5 % 3 == 0;
    rig r;
    rig_open(&r);
    r.model->options.devices = 3;
    dpt_value *rows = dpt_build(&r.builder, DPT_OP_TAKE_ROWS, DPT_IN(rig_state(&r, x)), "rows", DPT_NO_ATTRS);
    rig_output(&r, dpt_op_result(rig_op(&r, DPT_OP_PAD_ROWS, DPT_IN(rows), DPT_OUT("padded"), DPT_NO_ATTRS)));
    rig_output(&r, rows);
    rows->placement = DPT_SPLIT;
    rows->split = (dpt_split){1, 2};
    rows->shape.dims[1] = 2;
    rig_run(&r, false);
    rig_compare("PadRows", rig_fetch(&r, 0), typed(type == DPT_FLOAT ? DPT_FLOAT : DPT_DOUBLE, first_device));
    rig_compare("rows inside an axis", rig_fetch(&r, 1), x);
    rig_close(&r);
}

static void test_constants(void)
{
    tensor *halves = between(DPT_SHAPE(3, 5), 0.5, 0.5), *sevens = between(halves->shape, 7, 7);
    expect_op(DPT_OP_CONSTANT_FILL, TENSORS(NULL), DPT_ATTRS(INTS("shape", 3, 5), DPT_NUMBER("value", 0.5)),
              TENSORS(halves));
    expect_op(DPT_OP_CONSTANT_FILL, TENSORS(halves), DPT_ATTRS(DPT_INT("value", 7)), TENSORS(typed(DPT_INT64, sevens)));
    expect_op(DPT_OP_CONSTANT_FILL, TENSORS(NULL), DPT_NO_ATTRS, TENSORS(scalar(0)));
}

static void test_given(void)
{
    tensor *x = noise(DPT_SHAPE(3, 5));
    rig r;
    rig_open(&r);
    DPT_PUSH(&r.model->arena, r.model->tensors, (dpt_array){"x", x->type, x->shape, bytes_of(x)});
    rig_output(&r, rig_op(&r, DPT_OP_GIVEN_TENSOR_FILL, DPT_NO_INPUTS, DPT_OUT("x"),
                          DPT_ATTRS(INTS("shape", 3, 5), DPT_INT("tensor", 0)))
                       ->outputs[0]);
    rig_run(&r, false);
    rig_compare("GivenTensorFill", rig_fetch(&r, 0), x);
    rig_close(&r);
}

/* The kurtosis tells a uniform spread (1.8) from a normal one (3). Neighbours must be unrelated. */
static tensor *test_random(dpt_op_kind kind, dpt_attrs attrs, double mean, double deviation, double kurtosis)
{
    tensor *y = run_op(kind, TENSORS(zeros(DPT_SHAPE(100, 40, 25))), attrs, 1).items[0];
    double powers[5] = {0}, neighbours = 0;
    EACH (i, y) {
        double z = (y->at[i] - mean) / deviation;
        for (int p = 1; p < 5; p++)
            powers[p] += pow(z, p) / (double)y->count;
        neighbours += i ? z * (y->at[i - 1] - mean) / deviation / (double)y->count : 0;
    }
    CHECK(fabs(powers[1]) < 0.02 && fabs(neighbours) < 0.02);
    CHECK(fabs(powers[2] - 1) < 0.05);
    CHECK(fabs(powers[4] / kurtosis - 1) < 0.1);
    return y;
}

static void test_random_fills(void)
{
    test_random(DPT_OP_XAVIER_FILL, DPT_NO_ATTRS, 0, sqrt(1.0 / (40 * 25)), 1.8);
    test_random(DPT_OP_MSRA_FILL, DPT_NO_ATTRS, 0, sqrt(2.0 / (100 * 25)), 3);
    test_random(DPT_OP_GAUSSIAN_FILL, DPT_ATTRS(DPT_NUMBER("mean", 5), DPT_NUMBER("std", 2)), 5, 2, 3);
    test_random(DPT_OP_GAUSSIAN_FILL, DPT_ATTRS(DPT_NUMBER("keep", 0.25)), 0, 0.5, 12);
    test_random(DPT_OP_UNIFORM_FILL, DPT_ATTRS(DPT_NUMBER("min", -1), DPT_NUMBER("max", 5)), 2, sqrt(3), 1.8);
    test_random(DPT_OP_UNIFORM_INT_FILL, DPT_ATTRS(DPT_INT("min", -1), DPT_INT("max", 3)), 1, sqrt(2), 1.7);
    tensor *y = test_random(DPT_OP_UNIFORM_FILL, DPT_ATTRS(DPT_INT("unit_rows", 1)), 1e-3, 1e-3 / sqrt(3), 1.8);
    tensor *sums = zeros(DPT_SHAPE(100));
    EACH (i, y)
        sums->at[i / 1000] += y->at[i];
    rig_compare("the sums of unit rows", sums, between(sums->shape, 1, 1));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_concat(DPT_FLOAT, DPT_SHAPE(3, 96, 13, 11), 1, 32, 16);
    test_concat(DPT_FLOAT, DPT_SHAPE(2, 48, 3, 5), 1, 32, 5);
    test_concat(DPT_FLOAT, DPT_SHAPE(2, 12, 3, 5), 1, 4, 4);
    test_concat(DPT_FLOAT, DPT_SHAPE(5, 32, 3, 5), 0, 2, 1);
    test_concat(DPT_FLOAT, DPT_SHAPE(2, 32, 3, 5), 3, 1, 3);
    for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
        test_concat(type, DPT_SHAPE(4, 9), 1, 2, 3);
    test_views();
    test_casts();
    test_take_rows();
    test_take_slice(100);
    test_take_slice(4);
    for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
        test_pad_rows(type);
    test_constants();
    test_given();
    test_random_fills();
    rig_check_rows(DPT_OP_CONCAT, DPT_OP_MAP);
    rig_check_rows(DPT_OP_CONSTANT_FILL, DPT_OP_COUNT);
    return rig_end();
}
