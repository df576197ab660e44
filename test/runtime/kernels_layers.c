// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX2 %build/test/runtime/kernels_layers
// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_layers
// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_layers_wide
/* FC, convolutions, pooling, LRN and dropout, each way, against plain loops. */
#include "test/support/products.h"

static void test_fc(dpt_shape x_shape, int64_t n, bool transpose)
{
    int64_t m = x_shape.dims[0], k = dpt_shape_count(&x_shape) / m;
    tensor *x = noise(x_shape), *w = noise(transpose ? DPT_SHAPE(k, n) : DPT_SHAPE(n, k)), *b = noise(DPT_SHAPE(n));
    tensor *dy = noise(DPT_SHAPE(m, n));
    float *y = room_for(dy->shape), *dx = room_for(x_shape), *dw = room_for(w->shape);
    naive_gemm(y, bytes_of(x), bytes_of(w), m, n, k, false, !transpose);
    naive_gemm(dx, bytes_of(dy), bytes_of(w), m, k, n, false, transpose);
    naive_gemm(dw, bytes_of(transpose ? x : dy), bytes_of(transpose ? dy : x), w->shape.dims[0], w->shape.dims[1], m,
               true, false);
    tensor *biased = product_of(dy->shape, y);
    EACH (i, biased)
        biased->at[i] += b->at[i % n];
    dpt_attr order = DPT_INT("transpose", transpose);
    expect_op(DPT_OP_FC, TENSORS(x, w), DPT_ATTRS(order), TENSORS(product_of(dy->shape, y)));
    expect_op(DPT_OP_FC, TENSORS(x, w, b), DPT_ATTRS(order), TENSORS(biased));
    expect_op(DPT_OP_FC, TENSORS(x, w, b), DPT_ATTRS(order, DPT_INT("relu", 1)), TENSORS(rectified(biased)));
    expect_op(DPT_OP_FC_GRADIENT, TENSORS(x, w, dy), DPT_ATTRS(order),
              TENSORS(product_of(w->shape, dw), channel_sums(dy), product_of(x_shape, dx)));
    expect_op(DPT_OP_FC_GRADIENT, TENSORS(x, w, dy), DPT_ATTRS(order), TENSORS(NULL, NULL, product_of(x_shape, dx)));
}

/* Y's sizes are left to work out. Zero stands for 1 in the groups, strides and dilations. */
static const naive_conv convolutions[] = {
    /* First layers. */
    {{3, 1, 28, 28}, {20, 1, 5, 5}},
    {{2, 1, 13, 11}, {20, 1, 5, 5}, .pad = {2, 2, 2, 2}},
    {{3, 20, 12, 12}, {50, 20, 5, 5}},
    {{1, 20, 9, 7}, {50, 20, 5, 5}},
    {{2, 3, 32, 32}, {16, 3, 3, 3}, .pad = {1, 1, 1, 1}},
    {{3, 3, 9, 17}, {16, 3, 3, 3}, .pad = {1, 1, 1, 1}},
    {{2, 3, 23, 30}, {64, 3, 7, 7}, .stride = {2, 2}, .pad = {3, 3, 3, 3}},
    /* 3x3 with a stride of 1, in whole tiles and in broken ones. */
    {{2, 16, 16, 16}, {16, 16, 3, 3}, .pad = {1, 1, 1, 1}},
    {{3, 16, 13, 9}, {32, 16, 3, 3}, .pad = {1, 1, 1, 1}},
    {{5, 64, 7, 7}, {64, 64, 3, 3}, .pad = {1, 1, 1, 1}},
    {{1, 128, 14, 14}, {80, 128, 3, 3}, .pad = {1, 1, 1, 1}},
    {{9, 16, 30, 29}, {16, 16, 3, 3}, .pad = {1, 1, 1, 1}},
    {{2, 48, 10, 5}, {16, 48, 3, 3}},
    {{1, 32, 6, 11}, {48, 32, 3, 3}, .pad = {0, 2, 1, 0}},
    {{2, 16, 1, 2}, {16, 16, 3, 3}, .pad = {1, 1, 1, 1}},
    {{2, 16, 4, 4}, {16, 16, 3, 3}, .pad = {3, 3, 3, 3}},
    {{2, 24, 8, 8}, {20, 24, 3, 3}, .pad = {1, 1, 1, 1}},
    {{5, 21, 9, 12}, {35, 21, 3, 3}, .pad = {1, 1, 1, 1}},
    {{7, 64, 8, 6}, {32, 32, 3, 3}, .groups = 2, .pad = {1, 1, 1, 1}},
    /* The same of 5x5. */
    {{13, 20, 12, 12}, {50, 20, 5, 5}},
    {{3, 32, 11, 13}, {48, 32, 5, 5}, .pad = {2, 2, 2, 2}},
    {{3, 16, 9, 10}, {17, 16, 5, 5}, .pad = {4, 0, 1, 4}},
    {{4, 54, 7, 9}, {57, 18, 5, 5}, .groups = 3, .pad = {2, 2, 2, 2}},
    {{3, 16, 6, 6}, {16, 16, 5, 5}, .pad = {5, 5, 5, 5}},
    /* With far fewer tiles in Y than in X. */
    {{7, 34, 9, 13}, {64, 17, 5, 5}, .groups = 2, .pad = {1, 2, 0, 0}},
    {{9, 32, 5, 38}, {16, 32, 3, 3}, .pad = {1, 0, 0, 0}},
    /* The rest of a residual net. */
    {{2, 16, 9, 8}, {32, 16, 3, 3}, .stride = {2, 2}, .pad = {1, 1, 1, 1}},
    {{3, 64, 7, 5}, {32, 64, 1, 1}},
    {{2, 32, 7, 8}, {64, 32, 1, 1}, .stride = {2, 2}},
    /* Strided 1x1 with channels that fill no block, where oneDNN's channels-last code overruns its scratchpad. */
    {{2, 5, 28, 13}, {5, 5, 1, 1}, .stride = {2, 1}},
    {{3, 3, 12, 12}, {32, 3, 1, 1}, .stride = {2, 2}},
    {{2, 12, 28, 28}, {20, 12, 1, 1}, .stride = {2, 2}},
    /* Depthwise: in several bands, with a part of a vector, and with phases of dX that have no taps. */
    {{2, 24, 45, 56}, {24, 1, 3, 3}, .groups = 24, .pad = {1, 1, 1, 1}},
    {{1, 32, 61, 47}, {32, 1, 5, 5}, .groups = 32, {2, 2}, .pad = {2, 2, 2, 2}},
    {{3, 21, 9, 14}, {21, 1, 2, 3}, .groups = 21, {3, 2}, {1, 2}, {0, 4, 3, 1}},
    {{3, 48, 3, 3}, {48, 1, 3, 3}, .groups = 48},
    /* From one pixel to one. */
    {{5, 72, 1, 1}, {24, 72, 1, 1}},
    /* Groups, dilation, and windows that are not square. */
    {{2, 6, 7, 9}, {4, 3, 3, 2}, .groups = 2, {2, 1}, .pad = {1, 0, 2, 1}},
    {{2, 32, 6, 6}, {64, 16, 3, 3}, .groups = 2, .pad = {1, 1, 1, 1}},
    {{2, 32, 7, 7}, {32, 1, 3, 3}, .groups = 32, {2, 2}, .pad = {1, 1, 1, 1}},
    {{2, 16, 11, 10}, {16, 16, 3, 3}, .dilation = {2, 3}, .pad = {2, 3, 2, 3}},
    {{2, 5, 8, 9}, {7, 5, 1, 4}, .stride = {3, 2}},
    {{4, 16, 5, 5}, {10, 16, 5, 5}},
};

typedef struct {
    int64_t x[4], kernel[2], stride[2], pad[4], y[2];
    const char *mode; /* an attribute that is set to 1 */
} pooling;

static const pooling poolings[] = {
    {{2, 32, 8, 8}, {2, 2}, {2, 2}, {0}, {4, 4}, "none"},
    {{3, 20, 9, 7}, {2, 2}, {2, 2}, {0}, {4, 3}, "none"},
    {{3, 48, 33, 31}, {3, 3}, {2, 2}, {1, 1, 1, 1}, {17, 16}, "none"},
    {{2, 3, 7, 9}, {3, 2}, {1, 3}, {2, 0, 1, 1}, {8, 3}, "count_include_pad"},
    {{2, 16, 8, 6}, {3, 3}, {2, 2}, {0}, {4, 3}, "caffe"},
    {{2, 16, 6, 5}, {3, 3}, {2, 2}, {1, 1, 1, 1}, {4, 3}, "caffe"},
    {{2, 32, 7, 5}, {7, 5}, {1, 1}, {0}, {1, 1}, "global_pooling"},
    {{2, 4, 17, 17}, {17, 17}, {1, 1}, {0}, {1, 1}, "global_pooling"}, /* more cells than a byte can name */
};

/* Lists the elements of X under output AT, and gives what an average divides by. */
static double window_of(const pooling *p, int64_t at, int64_t *cells, int *out_count)
{
    int64_t plane = at / (p->y[0] * p->y[1]), top = at / p->y[1] % p->y[0] * p->stride[0] - p->pad[0];
    int64_t left = at % p->y[1] * p->stride[1] - p->pad[1];
    int padded = 0;
    *out_count = 0;
    for (int64_t row = top; row < top + p->kernel[0]; row++) {
        for (int64_t column = left; column < left + p->kernel[1]; column++) {
            padded += row < p->x[2] + p->pad[2] && column < p->x[3] + p->pad[3];
            if (row >= 0 && row < p->x[2] && column >= 0 && column < p->x[3])
                cells[(*out_count)++] = (plane * p->x[2] + row) * p->x[3] + column;
        }
    }
    return dpt_equal(p->mode, "caffe") || dpt_equal(p->mode, "count_include_pad") ? padded : *out_count;
}

/* X has few distinct values, so that there are ties, which go to the first. */
static void test_pool(const pooling *p)
{
    tensor *x = typed(DPT_FLOAT, labels(shape_of(p->x), 9)), *dy = noise(DPT_SHAPE(p->x[0], p->x[1], p->y[0], p->y[1]));
    tensor *most = zeros(dy->shape), *mean = zeros(dy->shape), *d_most = zeros(x->shape), *d_mean = zeros(x->shape);
    EACH (i, x)
        x->at[i] -= 7;
    EACH (i, dy) {
        int64_t cells[17 * 17] = {0};
        int count;
        double divisor = window_of(p, i, cells, &count);
        int64_t winner = cells[0];
        for (int k = 0; k < count; k++) {
            winner = x->at[cells[k]] > x->at[winner] ? cells[k] : winner;
            mean->at[i] += x->at[cells[k]] / divisor;
            d_mean->at[cells[k]] += dy->at[i] / divisor;
        }
        most->at[i] = x->at[winner];
        d_most->at[winner] += dy->at[i];
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INTS("kernels", p->kernel, 2), DPT_INTS("strides", p->stride, 2),
                                DPT_INTS("pads", p->pad, 4), DPT_INT(p->mode, 1));
    expect_op(DPT_OP_MAX_POOL, TENSORS(x), attrs, TENSORS(most));
    expect_op(DPT_OP_MAX_POOL_GRADIENT, TENSORS(x, most, dy), attrs, TENSORS(d_most));
    expect_op(DPT_OP_AVERAGE_POOL, TENSORS(x), attrs, TENSORS(mean));
    expect_op(DPT_OP_AVERAGE_POOL_GRADIENT, TENSORS(x, mean, dy), attrs, TENSORS(d_mean));
}

static void test_lrn(dpt_shape shape, int64_t size, double beta)
{
    const double alpha = 0.5, bias = 2;
    tensor *x = noise(shape), *dy = noise(shape), *s = zeros(shape), *y = zeros(shape), *dx = zeros(shape);
    int64_t pixels = shape.dims[2] * shape.dims[3];
    EACH (i, x) {
        int64_t channel = i / pixels % shape.dims[1];
        int64_t first = i - pixels * (channel < size / 2 ? channel : size / 2);
        int64_t last = i + pixels * (int64_t)fmin((double)(shape.dims[1] - 1 - channel), floor((double)size / 2));
        s->at[i] = bias;
        for (int64_t k = first; k <= last; k += pixels)
            s->at[i] += alpha / (double)size * x->at[k] * x->at[k];
        y->at[i] = x->at[i] * pow(s->at[i], -beta);
        dx->at[i] += dy->at[i] * pow(s->at[i], -beta);
        for (int64_t k = first; k <= last; k += pixels)
            dx->at[k] -= dy->at[i] * x->at[i] * beta * pow(s->at[i], -beta - 1) * 2 * alpha / (double)size * x->at[k];
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("size", size), DPT_NUMBER("alpha", alpha), DPT_NUMBER("beta", beta),
                                DPT_NUMBER("bias", bias));
    expect_op(DPT_OP_LRN, TENSORS(x), attrs, TENSORS(y, s));
    expect_op(DPT_OP_LRN_GRADIENT, TENSORS(x, y, dy), attrs, TENSORS(dx));
}

static void test_dropout(void)
{
    tensor *x = noise(DPT_SHAPE(3, 32, 21, 19)), *y = zeros(x->shape);
    dpt_attr ratio = DPT_NUMBER("ratio", 0.25);
    tensor *mask = run_op(DPT_OP_DROPOUT, TENSORS(x), DPT_ATTRS(ratio), 2).items[1];
    double kept = 0;
    EACH (i, x) {
        y->at[i] = mask->at[i] * x->at[i] / 0.75;
        kept += mask->at[i] / (double)x->count;
    }
    CHECK(fabs(kept - 0.75) < 0.01);
    expect_op(DPT_OP_DROPOUT, TENSORS(x), DPT_ATTRS(ratio), TENSORS(y));
    expect_op(DPT_OP_DROPOUT_GRADIENT, TENSORS(x, mask), DPT_ATTRS(ratio), TENSORS(y));
    expect_op(DPT_OP_DROPOUT, TENSORS(x), DPT_ATTRS(ratio, DPT_INT("is_test", 1)), TENSORS(x));
    expect_op(DPT_OP_DROPOUT_GRADIENT, TENSORS(x), DPT_ATTRS(ratio, DPT_INT("is_test", 1)), TENSORS(x));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_fc(DPT_SHAPE(1, 1), 1, false);
    test_fc(DPT_SHAPE(7, 13), 5, false);
    test_fc(DPT_SHAPE(7, 13), 17, true);
    test_fc(DPT_SHAPE(33, 500), 10, false);
    test_fc(DPT_SHAPE(13, 50, 4, 4), 131, false);
    test_fc(DPT_SHAPE(5, 32, 3, 3), 67, true);
    test_fc(DPT_SHAPE(1100, 19), 33, false);
    /* Few rows and many weights. */
    test_fc(DPT_SHAPE(17, 1031), 1027, false);
    test_fc(DPT_SHAPE(44, 259), 4100, true);
    for (size_t i = 0; i < DPT_COUNT(convolutions); i++) {
        test_conv(completed(convolutions[i]), false);
        if (convolutions[i].stride[0] || i % 4 == 0)
            test_conv(completed(convolutions[i]), true);
    }
    for (size_t i = 0; i < DPT_COUNT(poolings); i++)
        test_pool(&poolings[i]);
    test_lrn(DPT_SHAPE(3, 32, 19, 21), 5, 0.75);
    test_lrn(DPT_SHAPE(2, 3, 2, 5), 7, 0.5);
    test_dropout();
    rig_check_rows(DPT_OP_UNKNOWN + 1, DPT_OP_SPATIAL_BN);
    return rig_end();
}
