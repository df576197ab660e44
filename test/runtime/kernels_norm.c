// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_norm
/* BatchNorm, in each of its forms, against plain loops. */
#include "runtime/kernels/elements.h"
#include "test/support/rig.h"

static const double epsilon = 1e-3;

typedef struct {
    tensor *x, *scale, *bias, *mean, *variance, *inv_std;
    double count; /* of values in a channel */
} batch;

static int64_t channel_of(const tensor *x, int64_t i)
{
    return i / dpt_shape_span(&x->shape, 2, x->shape.rank) % x->shape.dims[1];
}

static batch measured(tensor *x)
{
    dpt_shape channels = DPT_SHAPE(x->shape.dims[1]);
    batch b = {x,
               between(channels, 0.5, 1.5),
               noise(channels),
               zeros(channels),
               zeros(channels),
               zeros(channels),
               (double)x->count / (double)channels.dims[0]};
    EACH (i, x)
        b.mean->at[channel_of(x, i)] += x->at[i] / b.count;
    EACH (i, x)
        b.variance->at[channel_of(x, i)] += pow(x->at[i] - b.mean->at[channel_of(x, i)], 2) / b.count;
    EACH (c, b.mean)
        b.inv_std->at[c] = 1 / sqrt(b.variance->at[c] + epsilon);
    return b;
}

static double normalised(const batch *b, int64_t i)
{
    return (b->x->at[i] - b->mean->at[channel_of(b->x, i)]) * b->inv_std->at[channel_of(b->x, i)];
}

/* The means, then GAIN times the variances plus, if asked, the squares of the means. */
static tensor *moments_of(const batch *b, double gain, bool about_zero)
{
    tensor *moments = zeros(DPT_SHAPE(2, b->mean->count));
    EACH (c, b->mean) {
        moments->at[c] = b->mean->at[c];
        moments->at[b->mean->count + c] = gain * b->variance->at[c] + (about_zero ? pow(b->mean->at[c], 2) : 0);
    }
    return about_zero ? typed(DPT_DOUBLE, moments) : moments;
}

static void test_forward(const batch *b)
{
    tensor *x = b->x, *addend = noise(x->shape), *bare = zeros(x->shape), *y = zeros(x->shape);
    tensor *fused = zeros(x->shape), *stats = moments_of(b, 1, true);
    EACH (i, x) {
        bare->at[i] = normalised(b, i);
        y->at[i] = bare->at[i] * b->scale->at[channel_of(x, i)] + b->bias->at[channel_of(x, i)];
        fused->at[i] = fmax(y->at[i] + addend->at[i], 0);
    }
    dpt_attr e = DPT_NUMBER("epsilon", epsilon);
    expect_op(DPT_OP_CHANNEL_MOMENTS, TENSORS(x), DPT_NO_ATTRS, TENSORS(stats));
    expect_op(DPT_OP_BATCH_NORM, TENSORS(x, b->scale, b->bias), DPT_ATTRS(e),
              TENSORS(y, b->mean, b->inv_std, moments_of(b, b->count / (b->count - 1), false)));
    expect_op(DPT_OP_BATCH_NORM, TENSORS(x, NULL, NULL, stats), DPT_ATTRS(e), TENSORS(bare));
    expect_op(DPT_OP_BATCH_NORM, TENSORS(x, b->scale, b->bias, NULL, addend), DPT_ATTRS(e, DPT_INT("relu", 1)),
              TENSORS(fused));
    expect_op(DPT_OP_BATCH_NORM_AGAIN, TENSORS(x, b->scale, b->bias, b->mean, b->inv_std), DPT_NO_ATTRS, TENSORS(y));
    EACH (i, x)
        bare->at[i] = fmax(bare->at[i], 0);
    expect_op(DPT_OP_BATCH_NORM_AGAIN, TENSORS(x, NULL, NULL, b->mean, b->inv_std), DPT_ATTRS(DPT_INT("relu", 1)),
              TENSORS(bare));
}

typedef struct {
    tensor *dx, *dscale, *dbias, *g;
} gradients;

/* Y and DY2 are optional. REPLICAS devices hold the same rows, and have summed their gradients if there are several. */
static gradients gradients_of(const batch *b, tensor *dy, tensor *y, tensor *dy2, bool frozen, int replicas)
{
    tensor *x = b->x, *g = zeros(x->shape), *dx = zeros(x->shape);
    tensor *dscale = zeros(b->mean->shape), *dbias = zeros(b->mean->shape);
    EACH (i, x) {
        g->at[i] = y && y->at[i] <= 0 ? 0 : dy->at[i] + (dy2 ? dy2->at[i] : 0);
        dscale->at[channel_of(x, i)] += replicas * g->at[i] * normalised(b, i);
        dbias->at[channel_of(x, i)] += replicas * g->at[i];
    }
    EACH (i, x) {
        int64_t c = channel_of(x, i);
        double through_stats = (dbias->at[c] + normalised(b, i) * dscale->at[c]) / (b->count * replicas);
        dx->at[i] = b->scale->at[c] * b->inv_std->at[c] * (g->at[i] - (frozen ? 0 : through_stats));
    }
    dscale->tolerance = 1e-4; /* the saved mean is rounded to a float */
    return (gradients){dx, dscale, dbias, g};
}

static void test_backward(const batch *b, tensor *y, tensor *dy2, bool frozen, int replicas)
{
    tensor *dy = noise(b->x->shape);
    gradients d = gradients_of(b, dy, y, dy2, frozen, replicas);
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("frozen", frozen), DPT_INT("replicas", replicas));
    tensors inputs = TENSORS(b->x, b->scale, dy, b->mean, b->inv_std, y, dy2, d.dscale, d.dbias);
    inputs.count -= replicas > 1 ? 0 : 2;
    expect_op(DPT_OP_BATCH_NORM_GRADIENT, inputs, attrs,
              TENSORS(d.dx, replicas > 1 ? NULL : d.dscale, replicas > 1 ? NULL : d.dbias, dy2 ? d.g : NULL));
    if (y && replicas == 1)
        expect_op(DPT_OP_BATCH_NORM_GRADIENT, inputs, attrs, TENSORS(NULL, d.dscale, d.dbias));
}

static tensor *bf16_noise(dpt_shape shape)
{
    tensor *t = noise(shape);
    EACH (i, t)
        t->at[i] = dpt_widen(DPT_BF16, dpt_narrow(DPT_BF16, (float)t->at[i]));
    return t;
}

static dpt_value *after(rig *r, dpt_op_kind kind, dpt_value *x)
{
    return dpt_build(&r->builder, kind, DPT_IN(x), "x", DPT_NO_ATTRS);
}

static dpt_value *image_of(rig *r, const tensor *t, bool channels_last)
{
    dpt_value *x = t ? rig_state(r, t) : NULL;
    return x ? after(r, DPT_OP_COPY, channels_last ? after(r, DPT_OP_NHWC2NCHW, after(r, DPT_OP_NCHW2NHWC, x)) : x)
             : NULL;
}

/* With a ReLU and its gradient in one graph, so that a back end may use what it kept of y. With no ADDEND, y is worked
 * out again. */
static void test_both_ways(dpt_type type, dpt_shape shape, bool channels_last, bool has_addend)
{
    batch b = measured(bf16_noise(shape));
    tensor *addend = has_addend ? bf16_noise(shape) : NULL, *dy = bf16_noise(shape), *y = zeros(shape);
    EACH (i, y) {
        int64_t c = channel_of(y, i);
        y->at[i] = fmax(normalised(&b, i) * b.scale->at[c] + b.bias->at[c] + (addend ? addend->at[i] : 0), 0);
    }
    gradients d = gradients_of(&b, dy, y, NULL, false, 1);
    rig r;
    rig_open(&r);
    dpt_value *x = image_of(&r, b.x, channels_last), *other = image_of(&r, addend, channels_last);
    dpt_value *slope = image_of(&r, dy, channels_last), *scale = rig_state(&r, b.scale), *bias = rig_state(&r, b.bias);
    dpt_attr relu = DPT_INT("relu", 1);
    dpt_value **out = rig_op(&r, DPT_OP_BATCH_NORM, DPT_IN(x, scale, bias, NULL, other),
                             DPT_OUT("y", "mean", "inv_std"), DPT_ATTRS(relu, DPT_NUMBER("epsilon", epsilon)))
                          ->outputs;
    dpt_value *kept = addend ? out[0]
                             : dpt_build(&r.builder, DPT_OP_BATCH_NORM_AGAIN, DPT_IN(x, scale, bias, out[1], out[2]),
                                         "y", DPT_ATTRS(relu));
    dpt_value **back = rig_op(&r, DPT_OP_BATCH_NORM_GRADIENT, DPT_IN(x, scale, slope, out[1], out[2], kept),
                              DPT_OUT("dx", "dscale", "dbias", addend ? "daddend" : NULL), DPT_NO_ATTRS)
                           ->outputs;
    dpt_value *const found[] = {kept, back[0], back[1], back[2], addend ? back[3] : NULL};
    tensor *const expected[] = {y, d.dx, d.dscale, d.dbias, d.g};
    for (size_t i = 0; i < DPT_COUNT(found) && found[i]; i++)
        rig_output(&r, after(&r, DPT_OP_COPY, found[i]));
    DPT_FOR (image, DPT_IN(x, other, slope, out[0], kept, back[0], found[4]))
        if (image)
            image->type = type;
    if (type != DPT_FLOAT)
        y->tolerance = d.dx->tolerance = 0x1p-8;
    rig_run(&r, false);
    for (size_t i = 0; i < DPT_COUNT(found) && found[i]; i++)
        rig_compare(found[i]->name, rig_fetch(&r, i), expected[i]);
    rig_close(&r);
}

/* The scales are large, so that values fall in all three pieces. */
static void test_hard_swish(batch b, tensor *dy2)
{
    tensor *x = b.x, *scale = between(b.mean->shape, 2, 4), *y = zeros(x->shape), *dy = noise(x->shape);
    tensor *g = zeros(x->shape), *dx = zeros(x->shape), *dscale = zeros(scale->shape), *dbias = zeros(scale->shape);
    EACH (i, x) {
        int64_t c = channel_of(x, i);
        double v = normalised(&b, i) * scale->at[c] + b.bias->at[c];
        if (fabs(fabs(v) - 3) < 1e-4) /* the slope jumps here */
            dy->at[i] = dy2 ? -dy2->at[i] : 0;
        y->at[i] = v * fmin(fmax(v / 6 + 0.5, 0), 1);
        g->at[i] = (dy->at[i] + (dy2 ? dy2->at[i] : 0)) * (v <= -3 ? 0 : v < 3 ? v / 3 + 0.5 : 1);
        dscale->at[c] += g->at[i] * normalised(&b, i);
        dbias->at[c] += g->at[i];
    }
    EACH (i, x) {
        int64_t c = channel_of(x, i);
        double through_stats = (dbias->at[c] + normalised(&b, i) * dscale->at[c]) / b.count;
        dx->at[i] = scale->at[c] * b.inv_std->at[c] * (g->at[i] - through_stats);
    }
    dpt_attr fused = DPT_INT("hard_swish", 1);
    expect_op(DPT_OP_BATCH_NORM, TENSORS(x, scale, b.bias), DPT_ATTRS(DPT_NUMBER("epsilon", epsilon), fused),
              TENSORS(y, b.mean, b.inv_std));
    expect_op(DPT_OP_BATCH_NORM_AGAIN, TENSORS(x, scale, b.bias, b.mean, b.inv_std), DPT_ATTRS(fused), TENSORS(y));
    expect_op(DPT_OP_BATCH_NORM_GRADIENT, TENSORS(x, scale, dy, b.mean, b.inv_std, NULL, dy2, NULL, NULL, b.bias),
              DPT_ATTRS(fused), TENSORS(dx, dscale, dbias));
}

static void test_norm(tensor *x)
{
    batch b = measured(x);
    test_forward(&b);
    test_backward(&b, NULL, NULL, false, 1);
    test_backward(&b, NULL, NULL, true, 1);
    test_backward(&b, noise(x->shape), NULL, false, 4);
    test_backward(&b, noise(x->shape), noise(x->shape), false, 1);
    test_backward(&b, noise(x->shape), noise(x->shape), false, 2);
    test_backward(&b, NULL, noise(x->shape), false, 1);
}

/* In floats, the mean of the squares less the square of the mean would be noise. */
static void test_large_mean(void)
{
    batch b = measured(between(DPT_SHAPE(4, 16, 24, 24), 999, 1001));
    tensor *y = zeros(b.x->shape);
    EACH (i, y)
        y->at[i] = normalised(&b, i);
    y->tolerance = 1e-4;
    expect_op(DPT_OP_BATCH_NORM, TENSORS(b.x), DPT_ATTRS(DPT_NUMBER("epsilon", epsilon)),
              TENSORS(y, b.mean, b.inv_std));
}

static void test_stored_moments(void)
{
    batch b = measured(noise(DPT_SHAPE(5, 19)));
    tensor *sums = copy_of(b.mean), *variances = copy_of(b.variance);
    EACH (c, sums) {
        sums->at[c] *= 4;
        variances->at[c] *= 4;
    }
    tensor *stats = moments_of(&b, 1, true);
    expect_op(DPT_OP_STORED_MOMENTS, TENSORS(b.mean, b.variance), DPT_NO_ATTRS, TENSORS(stats));
    expect_op(DPT_OP_STORED_MOMENTS, TENSORS(sums, variances, scalar(4)), DPT_NO_ATTRS, TENSORS(stats));
    expect_op(DPT_OP_STORED_MOMENTS, TENSORS(sums, variances, scalar(0)), DPT_NO_ATTRS,
              TENSORS(typed(DPT_DOUBLE, zeros(stats->shape))));
}

/* One op that is given the Accumulate of several batches stands for as many steps. */
static void test_running_moments(double keep, double gain, int batches)
{
    tensor *mean = noise(DPT_SHAPE(19)), *variance = noise(mean->shape), *count = scalar(3);
    tensor *ends[] = {copy_of(mean), copy_of(variance), copy_of(count)}, *total = zeros(DPT_SHAPE(2, 19));
    for (int step = 0; step < batches; step++) {
        tensor *moments = noise(total->shape);
        EACH (i, moments) {
            total->at[i] = keep * total->at[i] + moments->at[i];
            ends[i / 19]->at[i % 19] = keep * ends[i / 19]->at[i % 19] + gain * moments->at[i];
        }
        ends[2]->at[0] = keep * ends[2]->at[0] + gain;
    }
    expect_op(DPT_OP_RUNNING_MOMENTS, TENSORS(mean, variance, count, total),
              DPT_ATTRS(DPT_NUMBER("keep", keep), DPT_NUMBER("gain", gain), DPT_INT("batches", batches)),
              TENSORS(ends[0], ends[1], ends[2]));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_norm(noise(DPT_SHAPE(3, 48, 17, 19)));
    test_norm(between(DPT_SHAPE(2, 20, 5, 3), 1, 4));
    test_norm(noise(DPT_SHAPE(2, 3, 47, 45)));
    test_norm(noise(DPT_SHAPE(6, 32, 1, 1)));
    test_norm(noise(DPT_SHAPE(300, 37)));
    test_norm(noise(DPT_SHAPE(3, 32, 7)));
    test_hard_swish(measured(noise(DPT_SHAPE(3, 32, 9, 7))), NULL);
    test_hard_swish(measured(noise(DPT_SHAPE(2, 20, 5, 9))), noise(DPT_SHAPE(2, 20, 5, 9)));
    for (int form = 0; form < 8; form++) {
        test_both_ways(form & 1 ? DPT_BF16 : DPT_FLOAT, DPT_SHAPE(3, 144, 6, 6), form & 2, form & 4);
        test_both_ways(form & 1 ? DPT_BF16 : DPT_FLOAT, DPT_SHAPE(2, 5, 3, 7), form & 2, form & 4);
    }
    test_both_ways(DPT_FLOAT, DPT_SHAPE(9, 6, 47, 45), false, true); /* many blocks share each sum */
    test_large_mean();
    test_stored_moments();
    test_running_moments(0.9, 0.1, 1);
    test_running_moments(0.75, 1, 3);
    test_running_moments(1, 1, 2);
    rig_check_rows(DPT_OP_SPATIAL_BN, DPT_OP_RELU);
    return rig_end();
}
