// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_transformer
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX2 %build/test/runtime/kernels_transformer
/* LayerNorm, Attention and FCLoss against plain loops. */
#include "test/support/rig.h"

static void test_layer_norm(tensor *x, bool rms, double epsilon, bool is_fused)
{
    const int64_t size = x->shape.dims[x->shape.rank - 1];
    dpt_shape line = DPT_SHAPE(size), pairs = x->shape;
    pairs.dims[pairs.rank - 1] = 2;
    tensor *scale = is_fused ? noise(line) : NULL, *bias = is_fused ? noise(line) : NULL;
    tensor *addend = is_fused ? noise(x->shape) : NULL, *dsum = is_fused ? noise(x->shape) : NULL;
    tensor *sum = copy_of(x), *y = zeros(x->shape), *stats = zeros(pairs), *dy = noise(x->shape);
    tensor *dx = is_fused ? copy_of(dsum) : zeros(x->shape), *dscale = zeros(line), *dbias = zeros(line);
    EACH (i, sum)
        sum->at[i] = (float)(x->at[i] + (is_fused ? addend->at[i] : 0));
    for (int64_t first = 0; first < x->count; first += size) {
        const double *s = sum->at + first, *g = dy->at + first;
        double mean = 0, variance = 0;
        for (int64_t i = 0; !rms && i < size; i++)
            mean += s[i] / (double)size;
        for (int64_t i = 0; i < size; i++)
            variance += pow(s[i] - mean, 2) / (double)size;
        const double inverse = pow(variance + epsilon, -0.5);
        stats->at[2 * first / size] = mean;
        stats->at[2 * first / size + 1] = inverse;
        for (int64_t i = 0; i < size; i++) {
            const double unit = (s[i] - mean) * inverse;
            y->at[first + i] = is_fused ? unit * scale->at[i] + bias->at[i] : unit;
            dscale->at[i] += g[i] * unit;
            dbias->at[i] += g[i];
            for (int64_t j = 0; j < size; j++)
                dx->at[first + i] += g[j] * (is_fused ? scale->at[j] : 1) * inverse *
                                     ((i == j) - (!rms + unit * (s[j] - mean) * inverse) / (double)size);
        }
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_NUMBER("epsilon", epsilon), DPT_INT("rms", rms));
    expect_op(DPT_OP_LAYER_NORM, TENSORS(x, scale, bias, addend), attrs, TENSORS(y, stats, is_fused ? sum : NULL));
    expect_op(DPT_OP_LAYER_NORM, TENSORS(x, scale, bias, addend), attrs, TENSORS(y));
    expect_op(DPT_OP_LAYER_NORM_GRADIENT, TENSORS(sum, scale, stats, dy, dsum), attrs, TENSORS(dx, dscale, dbias));
}

typedef struct {
    int64_t samples, heads, queries, keys, depth, value_depth;
} sizes;

/* Element D of a head's token. */
static double *in_head(const tensor *t, sizes s, int64_t matrix, int64_t token, int64_t d)
{
    const int64_t *dims = t->shape.dims;
    return &t->at[(matrix / s.heads * dims[1] + token) * dims[2] + matrix % s.heads * (dims[2] / s.heads) + d];
}

/* Each row of the result has those of the three, end to end. */
static tensor *packed(const tensor *q, const tensor *k, const tensor *v)
{
    const tensor *parts[] = {q, k, v};
    int64_t width = q->shape.dims[2];
    tensor *all = zeros(DPT_SHAPE(q->shape.dims[0], q->shape.dims[1], 3 * width));
    EACH (i, all)
        all->at[i] = parts[i / width % 3]->at[i / width / 3 * width + i % width];
    return all;
}

/* In float, or in a narrow TYPE to its rounding. */
static void test_attention(sizes s, tensor *bias, dpt_type type)
{
    const double scale = 0.375;
    const dpt_shape scores = DPT_SHAPE(s.samples, s.heads, s.queries, s.keys);
    tensor *q = noise(DPT_SHAPE(s.samples, s.queries, s.heads * s.depth)), *dq = zeros(q->shape);
    tensor *k = noise(DPT_SHAPE(s.samples, s.keys, s.heads * s.depth)), *dk = zeros(k->shape);
    tensor *v = noise(DPT_SHAPE(s.samples, s.keys, s.heads * s.value_depth)), *dv = zeros(v->shape);
    tensor *dy = noise(DPT_SHAPE(s.samples, s.queries, s.heads * s.value_depth)), *y = zeros(dy->shape);
    tensor *p = zeros(DPT_SHAPE(s.keys)), *dp = zeros(p->shape);
    for (int64_t row = 0; row < s.samples * s.heads * s.queries; row++) {
        const int64_t m = row / s.queries, i = row % s.queries;
        double top = -INFINITY, total = 0, expected = 0;
        EACH (j, p) {
            p->at[j] = dp->at[j] = 0;
            for (int64_t d = 0; d < s.depth; d++)
                p->at[j] += scale * *in_head(q, s, m, i, d) * *in_head(k, s, m, j, d);
            p->at[j] += bias ? stretched(bias, &scores, row * s.keys + j) : 0;
            top = fmax(top, p->at[j]);
        }
        EACH (j, p)
            total += p->at[j] = exp(p->at[j] - top);
        EACH (j, p) {
            p->at[j] = top == -INFINITY ? 0 : p->at[j] / total;
            for (int64_t d = 0; d < s.value_depth; d++) {
                *in_head(y, s, m, i, d) += p->at[j] * *in_head(v, s, m, j, d);
                *in_head(dv, s, m, j, d) += p->at[j] * *in_head(dy, s, m, i, d);
                dp->at[j] += *in_head(dy, s, m, i, d) * *in_head(v, s, m, j, d);
            }
            expected += p->at[j] * dp->at[j];
        }
        EACH (j, p) {
            for (int64_t d = 0; d < s.depth; d++) {
                *in_head(dq, s, m, i, d) += scale * p->at[j] * (dp->at[j] - expected) * *in_head(k, s, m, j, d);
                *in_head(dk, s, m, j, d) += scale * p->at[j] * (dp->at[j] - expected) * *in_head(q, s, m, i, d);
            }
        }
    }
    const double tolerance = type == DPT_FLOAT ? y->tolerance : 0x1p-6;
    y->tolerance = dq->tolerance = dk->tolerance = dv->tolerance = tolerance;
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("heads", s.heads), DPT_NUMBER("scale", scale), DPT_INT("zeroes_empty_rows", 1),
                                DPT_TEXT("compute", dpt_type_name(type)));
    expect_op(DPT_OP_ATTENTION, TENSORS(q, k, v, bias), attrs, TENSORS(y));
    expect_op(DPT_OP_ATTENTION_GRADIENT, TENSORS(q, k, v, bias, y, dy), attrs, TENSORS(dq, dk, dv));
    expect_op(DPT_OP_ATTENTION_GRADIENT, TENSORS(q, k, v, bias, y, dy), attrs, TENSORS(dq, NULL, dv));
    if (s.queries != s.keys || s.depth != s.value_depth)
        return;
    tensor *all = packed(q, k, v), *dall = packed(dq, dk, dv);
    dall->tolerance = tolerance;
    expect_op(DPT_OP_ATTENTION, TENSORS(all, NULL, NULL, bias), attrs, TENSORS(y));
    expect_op(DPT_OP_ATTENTION_GRADIENT, TENSORS(all, NULL, NULL, bias, y, dy), attrs, TENSORS(dall));
}

/* A query sees the keys before it, and so the first sees none. */
static tensor *causal(int64_t samples, int64_t tokens, double hidden)
{
    tensor *mask = zeros(DPT_SHAPE(samples, 1, tokens, tokens));
    EACH (i, mask)
        mask->at[i] = i % tokens < i / tokens % tokens ? 0 : hidden;
    return mask;
}

/* The samples have more and more keys, and the first has none. */
static tensor *padded(int64_t samples, int64_t keys)
{
    tensor *mask = noise(DPT_SHAPE(samples, 1, 1, keys));
    EACH (i, mask)
        mask->at[i] = i % keys < i / keys * keys / samples ? mask->at[i] : -INFINITY;
    return mask;
}

/* The first keys are padding, so the first queries see nothing else, and give those equal weights. */
static tensor *padded_at_the_start(tensor *mask, int64_t tokens)
{
    EACH (i, mask)
        mask->at[i] += i % tokens < 3 ? -0x1.fffffep127 : 0;
    return mask;
}

static void test_attentions(dpt_type type)
{
    test_attention((sizes){2, 3, 5, 5, 4, 4}, NULL, type);
    test_attention((sizes){3, 2, 7, 4, 3, 5}, noise(DPT_SHAPE(3, 1, 1, 4)), type);
    test_attention((sizes){1, 1, 1, 1, 1, 1}, NULL, type);
    test_attention((sizes){2, 2, 3, 300, 8, 8}, noise(DPT_SHAPE(1, 2, 3, 300)), type);
    test_attention((sizes){2, 2, 4, 6, 8, 8}, noise(DPT_SHAPE(2, 2, 4, 1)), type);
    test_attention((sizes){2, 2, 37, 37, 32, 32}, causal(2, 37, -INFINITY), type);
    test_attention((sizes){2, 2, 9, 9, 16, 16}, causal(1, 9, -0x1.fffffep127), type);
    test_attention((sizes){1, 2, 9, 9, 8, 8}, padded_at_the_start(causal(1, 9, -INFINITY), 9), type);
    test_attention((sizes){1, 2, 150, 150, 3, 3}, causal(1, 150, -0x1.fffffep127), type);
    test_attention((sizes){1, 1, 150, 150, 3, 3}, causal(1, 150, -INFINITY), type);
    test_attention((sizes){1, 1, 140, 140, 2, 2}, noise(DPT_SHAPE(1, 1, 140, 140)), type);
    test_attention((sizes){1, 1, 131, 530, 2, 3}, NULL, type);
    test_attention((sizes){3, 2, 5, 40, 4, 4}, padded(3, 40), type);
}

static void test_fc_loss(int64_t m, int64_t n, int64_t k, int64_t rows, bool transpose)
{
    const double smoothing = 0.125, total = 5, dloss = 3;
    tensor *x = noise(DPT_SHAPE(m, k)), *w = noise(transpose ? DPT_SHAPE(k, n) : DPT_SHAPE(n, k));
    tensor *bias = noise(DPT_SHAPE(n)), *label = labels(DPT_SHAPE(m), n), *scores = zeros(bias->shape);
    tensor *dx = zeros(x->shape), *dw = zeros(w->shape), *dbias = zeros(bias->shape), *loss = scalar(0),
           *hits = scalar(0);
    label->at[1] = -100;
    for (int64_t i = 0; i < m; i += i == 0 ? 2 : 1) {
        double sum = 0;
        int64_t best = 0;
        EACH (j, scores) {
            scores->at[j] = bias->at[j];
            for (int64_t d = 0; d < k; d++)
                scores->at[j] += x->at[i * k + d] * w->at[transpose ? d * n + j : j * k + d];
            sum += exp(scores->at[j]);
            best = scores->at[j] > scores->at[best] ? j : best;
        }
        label->at[i] = i % 3 ? label->at[i] : (double)best;
        hits->at[0] += (label->at[i] == (double)best) / total;
        EACH (j, scores) {
            double target = smoothing / (double)n + (1 - smoothing) * (label->at[i] == (double)j);
            double slope = (exp(scores->at[j]) / sum - target) * dloss / total;
            loss->at[0] += target * (log(sum) - scores->at[j]) / total;
            dbias->at[j] += slope;
            for (int64_t d = 0; d < k; d++) {
                dx->at[i * k + d] += slope * w->at[transpose ? d * n + j : j * k + d];
                dw->at[transpose ? d * n + j : j * k + d] += slope * x->at[i * k + d];
            }
        }
    }
    dpt_attrs attrs = DPT_ATTRS(DPT_INT("transpose", transpose), DPT_INT("ignore_label", -100), DPT_INT("rows", rows),
                                DPT_NUMBER("label_smoothing", smoothing));
    expect_op(DPT_OP_FC_LOSS, TENSORS(x, w, bias, label, scalar(total), scalar(dloss)), attrs,
              TENSORS(loss, hits, dw, dbias, dx));
    expect_op(DPT_OP_FC_LOSS, TENSORS(x, w, bias, label, scalar(total)), attrs, TENSORS(loss, hits));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    for (int form = 0; form < 4; form++) {
        test_layer_norm(noise(DPT_SHAPE(5, 29, 37)), form & 1, 1e-5, form & 2);
        test_layer_norm(between(DPT_SHAPE(3, 301), 50, 52), form & 1, 0.25, form & 2);
        test_layer_norm(noise(DPT_SHAPE(2, 1100)), form & 1, 0.25, form & 2);
        test_layer_norm(noise(DPT_SHAPE(1)), form & 1, 0.25, form & 2);
    }
    test_attentions(DPT_FLOAT);
    test_attentions(DPT_BF16);
    test_fc_loss(7, 5, 3, 0, false);
    test_fc_loss(11, 70, 9, 4, true);
    test_fc_loss(5, 1100, 4, 2, false);
    rig_check_rows(DPT_OP_LAYER_NORM, DPT_OP_CREATE_MUTEX);
    return rig_end();
}
