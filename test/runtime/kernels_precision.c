// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_precision
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX512_CORE %build/test/runtime/kernels_precision
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX2 %build/test/runtime/kernels_precision
/* The 16-bit types, and products in them. A CPU has only bf16. */
#include "runtime/kernels/elements.h"
#include "test/support/naive.h"
#include "test/support/rig.h"

/* Every finite number has the value that its fields give, and is the nearest up to the midpoint with the next. */
static void test_format(dpt_type type, int fraction_bits, int bias)
{
    uint32_t one = 1U << fraction_bits, infinity = 0x8000U - one;
    for (uint32_t bits = 0; bits < infinity; bits++) {
        int exponent = (bits < one ? 1 : (int)(bits / one)) - bias - fraction_bits;
        double units = bits % one + (bits < one ? 0 : one);
        float value = (float)ldexp(units, exponent), middle = (float)ldexp(units + 0.5, exponent);
        CHECK(dpt_widen(type, bits) == value && dpt_widen(type, bits | 0x8000U) == -value);
        CHECK(dpt_narrow(type, value) == bits && dpt_narrow(type, -value) == (bits | 0x8000U));
        CHECK(dpt_narrow(type, middle) == bits + bits % 2);
        CHECK(dpt_narrow(type, nextafterf(middle, 0)) == bits);
        CHECK(dpt_narrow(type, nextafterf(middle, INFINITY)) == bits + 1);
    }
    CHECK(dpt_narrow(type, INFINITY) == infinity && dpt_widen(type, infinity) == INFINITY);
    CHECK(isnan(dpt_widen(type, dpt_narrow(type, dpt_float_of(0x7f800001U)))));
    CHECK(isnan(dpt_widen(type, dpt_narrow(type, dpt_float_of(0xffffffffU)))));
}

/* The op is given numbers just beyond -1, 0 and 1, which round to those. The right results are then small integers,
 * which 16 bits also hold, and an operand that is not rounded misses them by many times the tolerance. */
typedef struct {
    tensor *given;
    const float *rounded;
} operand;

static operand operand_of(dpt_shape shape)
{
    tensor *t = between(shape, -1.5, 1.5);
    EACH (i, t)
        t->at[i] = trunc(2 * t->at[i] / 1.5);
    operand o = {copy_of(t), bytes_of(t)};
    EACH (i, t)
        o.given->at[i] *= 1 + 0x3p-13;
    return o;
}

static tensor *result_of(dpt_shape shape, const float *floats)
{
    tensor *t = zeros(shape);
    set_bytes(t, floats);
    t->tolerance = 5e-5;
    return t;
}

static void test_fc(const char *type, int64_t m, int64_t n, int64_t k, bool transpose)
{
    dpt_shape x_shape = DPT_SHAPE(m, k), w_shape = transpose ? DPT_SHAPE(k, n) : DPT_SHAPE(n, k);
    operand x = operand_of(x_shape), w = operand_of(w_shape), dy = operand_of(DPT_SHAPE(m, n));
    float *y = bytes_of(dy.given), *dx = bytes_of(x.given), *dw = bytes_of(w.given);
    naive_gemm(y, x.rounded, w.rounded, m, n, k, false, !transpose);
    naive_gemm(dx, dy.rounded, w.rounded, m, k, n, false, transpose);
    naive_gemm(dw, (transpose ? x : dy).rounded, (transpose ? dy : x).rounded, w_shape.dims[0], w_shape.dims[1], m,
               true, false);
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("transpose", transpose), DPT_TEXT("compute", type));
    expect_op(DPT_OP_FC, TENSORS(x.given, w.given), attrs, TENSORS(result_of(DPT_SHAPE(m, n), y)));
    expect_op(DPT_OP_FC_GRADIENT, TENSORS(x.given, w.given, dy.given), attrs,
              TENSORS(result_of(w_shape, dw), NULL, result_of(x_shape, dx)));
}

/* SHAPE is the result's. The type float rounds nothing. */
static void test_mat_mul(const char *type, dpt_shape shape, int64_t k)
{
    const int rows = shape.rank - 2;
    const int64_t m = shape.dims[rows], n = shape.dims[rows + 1];
    for (int turns = 0; turns < 4; turns++) {
        int turn_a = turns % 2, turn_b = turns / 2;
        dpt_shape a_shape = shape, b_shape = shape;
        a_shape.dims[rows + turn_a] = m;
        b_shape.dims[rows + !turn_b] = n;
        a_shape.dims[rows + !turn_a] = b_shape.dims[rows + turn_b] = k;
        operand a = operand_of(a_shape), b = operand_of(b_shape);
        if (dpt_equal(type, "float")) {
            a.rounded = bytes_of(a.given);
            b.rounded = bytes_of(b.given);
        }
        float *y = bytes_of(zeros(shape));
        for (int64_t i = 0; i < dpt_shape_span(&shape, 0, rows); i++)
            naive_gemm(y + i * m * n, a.rounded + i * m * k, b.rounded + i * k * n, m, n, k, turn_a, turn_b);
        expect_op(DPT_OP_MAT_MUL, TENSORS(a.given, b.given),
                  DPT_ATTRS(DPT_INT("transpose_a", turn_a), DPT_INT("transpose_b", turn_b), DPT_TEXT("compute", type)),
                  TENSORS(result_of(shape, y)));
    }
}

static void test_mat_muls(const char *type)
{
    test_mat_mul(type, DPT_SHAPE(5, 70), 33);
    test_mat_mul(type, DPT_SHAPE(1, 9, 1), 4);
    test_mat_mul(type, DPT_SHAPE(7, 1, 40), 1);
    test_mat_mul(type, DPT_SHAPE(2, 16, 5, 7), 9);
}

static const naive_conv convolutions[] = {
    {{2, 3, 9, 8}, {16, 3, 3, 3}, {2, 16, 9, 8}, 1, {1, 1}, {1, 1}, {1, 1, 1, 1}},
    {{2, 16, 8, 8}, {32, 16, 3, 3}, {2, 32, 8, 8}, 1, {1, 1}, {1, 1}, {1, 1, 1, 1}},
    {{3, 32, 7, 7}, {16, 32, 1, 1}, {3, 16, 4, 4}, 1, {2, 2}, {1, 1}},
    {{2, 6, 7, 9}, {4, 3, 3, 2}, {2, 4, 8, 9}, 2, {1, 1}, {1, 1}, {1, 0, 2, 1}},
    {{2, 16, 5, 5}, {16, 1, 3, 3}, {2, 16, 5, 5}, 16, {1, 1}, {1, 1}, {1, 1, 1, 1}},
    {{3, 16, 11, 13}, {16, 16, 3, 3}, {3, 16, 11, 13}, 1, {1, 1}, {1, 1}, {1, 1, 1, 1}},
    {{6, 17, 12, 12}, {19, 17, 5, 5}, {6, 19, 8, 8}, 1, {1, 1}, {1, 1}},
    /* Shapes that oneDNN gets wrong, if it is left to its own way. */
    {{2, 24, 7, 45}, {5, 24, 3, 3}, {2, 5, 3, 41}, 1, {1, 1}, {2, 2}},
    {{2, 12, 1, 60}, {3, 12, 1, 1}, {2, 3, 1, 60}, 1, {1, 1}, {1, 1}},
    {{3, 16, 5, 1}, {32, 16, 3, 3}, {3, 32, 3, 1}, 1, {2, 2}, {1, 1}, {1, 1, 1, 1}},
};

static dpt_shape shape_of(const int64_t dims[4])
{
    return DPT_SHAPE(dims[0], dims[1], dims[2], dims[3]);
}

/* The bias is not rounded. */
static void test_conv(const char *type, const naive_conv *c)
{
    operand x = operand_of(shape_of(c->x)), w = operand_of(shape_of(c->w)), dy = operand_of(shape_of(c->y));
    tensor *b = between(DPT_SHAPE(c->y[1]), -30, 30);
    float *y = bytes_of(dy.given), *biased = bytes_of(dy.given), *dx = bytes_of(x.given), *dw = bytes_of(w.given);
    float *db = bytes_of(b);
    naive_conv_y(c, y, x.rounded, w.rounded, NULL);
    naive_conv_y(c, biased, x.rounded, w.rounded, bytes_of(b));
    naive_conv_dx(c, dx, w.rounded, dy.rounded);
    naive_conv_dw(c, dw, db, x.rounded, dy.rounded);
    tensor *want_dx = result_of(x.given->shape, dx), *want_dw = result_of(w.given->shape, dw);
    tensor *want_db = result_of(b->shape, db);
    want_db->tolerance = 5e-4; /* a back end may sum dY before it is rounded, or after */
    dpt_attrs attrs =
        DPT_ATTRS(DPT_INTS("strides", c->stride, 2), DPT_INTS("pads", c->pad, 4), DPT_INTS("dilations", c->dilation, 2),
                  DPT_INT("group", c->groups), DPT_TEXT("compute", type));
    expect_op(DPT_OP_CONV, TENSORS(x.given, w.given, b), attrs, TENSORS(result_of(dy.given->shape, biased)));
    expect_op(DPT_OP_CONV_GRADIENT, TENSORS(x.given, w.given, dy.given), attrs, TENSORS(want_dw, want_db, want_dx));
    expect_op(DPT_OP_CONV_TRANSPOSE, TENSORS(dy.given, w.given), attrs, TENSORS(want_dx));
    expect_op(DPT_OP_CONV_TRANSPOSE_GRADIENT, TENSORS(dy.given, w.given, x.given), attrs,
              TENSORS(want_dw, NULL, result_of(dy.given->shape, y)));
}

static void test_products(const char *type)
{
    test_fc(type, 5, 7, 33, false);
    test_fc(type, 16, 40, 64, true);
    test_fc(type, 1, 1, 9, false);
    test_mat_muls(type);
    for (size_t i = 0; i < DPT_COUNT(convolutions); i++)
        test_conv(type, &convolutions[i]);
}

/* The next layer's rounding would magnify any difference, so on a CPU a sample's result has the same bits in any batch.
 */
static void test_batch_does_not_matter(void)
{
    tensor *batch = noise(DPT_SHAPE(8, 16, 8, 8)), *sample = zeros(DPT_SHAPE(1, 16, 8, 8));
    memcpy(sample->at, batch->at, (size_t)sample->count * sizeof *sample->at);
    rig r;
    rig_open(&r);
    dpt_value *w = rig_state(&r, noise(DPT_SHAPE(16, 16, 3, 3)));
    dpt_attrs attrs = DPT_ATTRS(DPT_TEXT("compute", "bf16"));
    rig_output(&r, dpt_build(&r.builder, DPT_OP_CONV, DPT_IN(rig_state(&r, sample), w), "alone", attrs));
    rig_output(&r, dpt_build(&r.builder, DPT_OP_CONV, DPT_IN(rig_state(&r, batch), w), "together", attrs));
    rig_run(&r, false);
    tensor *alone = rig_fetch(&r, 0), *together = rig_fetch(&r, 1);
    EACH (i, alone)
        CHECK(alone->at[i] == together->at[i]);
    rig_close(&r);
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_format(DPT_BF16, 7, 127);
    test_format(DPT_FLOAT16, 10, 15);
    test_mat_muls("float");
    test_products("bf16");
    if (argc > 1 && dpt_equal(argv[1], "cuda"))
        test_products("float16");
    else
        test_batch_does_not_matter();
    rig_check_rows(DPT_OP_MAT_MUL, DPT_OP_TRANSPOSE);
    return rig_end();
}
