/* Attention and its gradient by cuDNN, which knows them by the shape of these graphs and never stores the scores.
 *
 * The gradient works a row's weights out again from the log of their sum. That fails for a row whose bias is all -inf,
 * or so low that it swallows the scores. So cuDNN is given a levelled bias, and no such row: see fusion_formulas.h. */
#include "runtime/cuda/fusion.h"
#include "runtime/kernels/products.h"

/* Earlier ones give wrong gradients unless the keys come in multiples of 128. */
enum { OLDEST_CUDNN = 91501 };
/* With a bias, scores are cut off here. The keys that level_bias lifts above it get equal weights, and a log-sum of
 * this size still has 9 bits of fraction. */
enum { HIGHEST_SCORE = 1 << 14 };

typedef struct {
    dpt_node *node;
    const dpt_attention *given;
    dpt_attention t;           /* with all operands there, and narrow */
    dpt_tensor *stats, *fates; /* the log of each row's sum; and for each row of the bias, as level_bias says */
} job;

static dpt_shape rows_of(const dpt_attention *t, int64_t width)
{
    return DPT_SHAPE(t->samples, t->heads, t->queries, width);
}

static dpt_strided layout_of(const dpt_attention *t, dpt_heads x, int64_t tokens)
{
    return (dpt_strided){{t->samples, t->heads, tokens, x.head}, {x.sample, x.head, x.row, x.column}};
}

static dpt_strided turned(dpt_strided x)
{
    return (dpt_strided){{x.dims[0], x.dims[1], x.dims[3], x.dims[2]},
                         {x.strides[0], x.strides[1], x.strides[3], x.strides[2]}};
}

static dpt_fused by_query(dpt_fusion *f, const dpt_attention *t, dpt_heads x)
{
    return dpt_fusion_stored(f, x.tensor, layout_of(t, x, t->queries));
}

static dpt_fused by_key(dpt_fusion *f, const dpt_attention *t, dpt_heads x, bool is_turned)
{
    dpt_strided layout = layout_of(t, x, t->keys);
    return dpt_fusion_stored(f, x.tensor, is_turned ? turned(layout) : layout);
}

static dpt_fused whole(dpt_fusion *f, dpt_tensor *x)
{
    return dpt_fusion_stored(f, x, dpt_packed(x->shape));
}

static dpt_fused apply(dpt_fusion *f, cudnnPointwiseMode_t mode, dpt_fused a, dpt_fused b)
{
    return dpt_fusion_pointwise(f, mode, 0, a, b);
}

static dpt_fused multiply(dpt_fusion *f, dpt_fused result, dpt_fused a, dpt_fused b)
{
    return dpt_fusion_step(f, DPT_STEP_MATMUL, 0, result, a, b);
}

static dpt_fused rows(dpt_fusion *f, const dpt_attention *t, dpt_type type, int64_t width)
{
    return dpt_fusion_virtual(f, type, dpt_packed(rows_of(t, width)));
}

static dpt_fused reduce_rows(dpt_fusion *f, const dpt_attention *t, cudnnReduceTensorOp_t how, dpt_fused x)
{
    return dpt_fusion_step(f, DPT_STEP_REDUCTION, (int)how, rows(f, t, DPT_FLOAT, 1), x, 0);
}

static dpt_fused turn(dpt_fusion *f, const dpt_attention *t, dpt_fused x)
{
    dpt_fused result = dpt_fusion_virtual(f, t->precision, turned(f->graph.values[x].layout));
    return dpt_fusion_step(f, DPT_STEP_RESHAPE, 0, result, x, 0);
}

static dpt_fused scores_of(dpt_fusion *f, const dpt_attention *t, dpt_fused q, dpt_fused turned_k, dpt_fused scale)
{
    dpt_fused scores = apply(f, CUDNN_POINTWISE_MUL, multiply(f, rows(f, t, DPT_FLOAT, t->keys), q, turned_k), scale);
    if (!t->bias.tensor)
        return scores;
    scores = apply(f, CUDNN_POINTWISE_ADD, scores, whole(f, t->bias.tensor));
    return apply(f, CUDNN_POINTWISE_MIN, scores, dpt_fusion_constant(f, HIGHEST_SCORE));
}

static void describe_forward(dpt_fusion *f, const job *j)
{
    const dpt_attention *t = &j->t;
    dpt_fused q = by_query(f, t, t->q), k = by_key(f, t, t->k, true), v = by_key(f, t, t->v, false);
    dpt_fused scores = scores_of(f, t, q, k, dpt_fusion_constant(f, t->scale));
    dpt_fused top = reduce_rows(f, t, CUDNN_REDUCE_TENSOR_MAX, scores);
    dpt_fused powers = apply(f, CUDNN_POINTWISE_EXP, apply(f, CUDNN_POINTWISE_SUB, scores, top), 0);
    dpt_fused total = reduce_rows(f, t, CUDNN_REDUCE_TENSOR_ADD, powers);
    dpt_fused logarithm = apply(f, CUDNN_POINTWISE_LOG, total, 0);
    dpt_fusion_pointwise(f, CUDNN_POINTWISE_ADD, whole(f, j->stats), top, logarithm);
    dpt_fused weights = dpt_fusion_pointwise(f, CUDNN_POINTWISE_DIV, rows(f, t, t->precision, t->keys), powers, total);
    multiply(f, by_query(f, t, t->y), weights, v);
}

/* cuDNN's pattern has the factor of 1, which is dropout's, and two stored values that only it uses. */
static void describe_backward(dpt_fusion *f, const job *j)
{
    const dpt_attention *t = &j->t;
    dpt_fused q = by_query(f, t, t->q), k = by_key(f, t, t->k, true), v = by_key(f, t, t->v, true);
    dpt_fused y = by_query(f, t, t->y), dy = by_query(f, t, t->dy), scale = dpt_fusion_constant(f, t->scale);
    dpt_fused expected = whole(f, dpt_scratch(j->node, DPT_FLOAT, rows_of(t, 1), 1));
    dpt_fused wide_dq = whole(f, dpt_scratch(j->node, DPT_FLOAT, rows_of(t, t->depth), 1));

    dpt_fused terms = dpt_fusion_pointwise(f, CUDNN_POINTWISE_MUL, rows(f, t, DPT_FLOAT, t->value_depth), dy, y);
    dpt_fused sums = reduce_rows(f, t, CUDNN_REDUCE_TENSOR_ADD, terms);
    dpt_fusion_pointwise(f, CUDNN_POINTWISE_MUL, expected, sums, dpt_fusion_constant(f, 1));

    dpt_fused scores = scores_of(f, t, q, k, scale);
    dpt_fused weights = apply(f, CUDNN_POINTWISE_EXP, apply(f, CUDNN_POINTWISE_SUB, scores, whole(f, j->stats)), 0);
    dpt_fused dv = by_key(f, t, t->dv, false), dk = by_key(f, t, t->dk, false);
    multiply(f, dv, turn(f, t, weights), dy);

    dpt_fused slopes = multiply(f, rows(f, t, DPT_FLOAT, t->keys), dy, v);
    slopes = apply(f, CUDNN_POINTWISE_SUB, slopes, expected);
    slopes = apply(f, CUDNN_POINTWISE_MUL, apply(f, CUDNN_POINTWISE_MUL, slopes, weights), scale);
    multiply(f, dk, turn(f, t, slopes), q);
    multiply(f, wide_dq, slopes, turn(f, t, k));
    dpt_fusion_pointwise(f, CUDNN_POINTWISE_IDENTITY, by_query(f, t, t->dq), wide_dq, 0);
}

/* X, or a stand-in if it is absent or floats. */
static dpt_heads narrow(const job *j, dpt_heads x, int64_t tokens, int64_t depth)
{
    const dpt_attention *t = j->given;
    int64_t width = t->heads * depth;
    if (x.tensor && x.tensor->type == t->precision)
        return x;
    return (dpt_heads){dpt_scratch(j->node, t->precision, DPT_SHAPE(t->samples, tokens, width), 1), tokens * width,
                       depth, width, 1};
}

static void add_heads_copy(const job *j, dpt_heads to, dpt_heads from, int64_t tokens)
{
    if (to.tensor && to.tensor != from.tensor)
        dpt_add_row_copy(j->node, to.tensor, to.row, from.tensor, from.row, j->t.samples * tokens,
                         j->t.heads * to.head);
}

/* The levelled bias has an element for each key, and is stretched along the other axes as the given one is. */
static void place_bias(job *j)
{
    const dpt_attention *t = j->given;
    dpt_shape shape =
        DPT_SHAPE(t->bias.sample ? t->samples : 1, t->bias.head ? t->heads : 1, t->bias.row ? t->queries : 1, t->keys);
    j->t.bias.tensor = dpt_scratch(j->node, DPT_FLOAT, shape, 1);
    shape.dims[3] = 1;
    j->fates = dpt_scratch(j->node, DPT_FLOAT, shape, 1);
}

static void add_levelling(const job *j)
{
    const dpt_attention *t = j->given;
    dpt_args args = {dpt_count(j->fates), .columns = t->keys, .alpha = t->zeroes_empty_rows ? 0 : NAN,
                     .copy.from_stride = t->bias.column ? t->keys : 1};
    DPT_CUDA_LAUNCH(j->node, level_bias, args, j->t.bias.tensor, j->fates, t->bias.tensor);
}

/* settle_empty_rows seldom writes to y, so the bytes that it is counted for are only the start of it. */
static void add_forward(const job *j, const dpt_fusion *f, const dpt_fusion_plan *plan)
{
    dpt_add_fusion(j->node, f, plan);
    if (!j->fates)
        return;
    const dpt_attention *t = &j->t;
    const int64_t *fates = j->fates->shape.dims;
    dpt_empty_rows settings = {t->heads, t->queries, t->value_depth, {fates[0], fates[1], fates[2]}};
    DPT_CUDA_LAUNCH(j->node, settle_empty_rows, DPT_WITH(DPT_FLAT(j->stats), settings), j->stats,
                    dpt_part(j->node, t->y.tensor, 0, 1), j->fates);
}

static const dpt_fusion_plan *plan_for(const job *j, void (*describe)(dpt_fusion *, const job *), dpt_fusion *out)
{
    const dpt_fusion_plan *plan;
    *out = (dpt_fusion){.graph.precision = j->t.precision};
    describe(out, j);
    dpt_status_free(dpt_fusion_find(j->node, out, &plan));
    return plan;
}

/* These two add no task unless they succeed. */
static bool try_forward(job *j)
{
    const dpt_attention *t = j->given;
    dpt_fusion forward;
    j->t.y = narrow(j, t->y, t->queries, t->value_depth);
    j->stats = dpt_scratch(j->node, DPT_FLOAT, rows_of(t, 1), 1);
    const dpt_fusion_plan *plan = plan_for(j, describe_forward, &forward);
    if (!plan)
        return false;
    if (j->fates)
        add_levelling(j);
    add_forward(j, &forward, plan);
    add_heads_copy(j, t->y, j->t.y, t->queries);
    t->result->companion = j->stats;
    return true;
}

/* Without the forward op's statistics, it runs that again, into a y of its own. */
static bool try_backward(job *j)
{
    const dpt_attention *t = j->given;
    dpt_tensor *kept = dpt_input_companion(j->node, "y");
    j->stats = kept ? kept : dpt_scratch(j->node, DPT_FLOAT, rows_of(t, 1), 1);
    j->t.y = narrow(j, kept ? t->y : (dpt_heads){0}, t->queries, t->value_depth);
    j->t.dq = narrow(j, t->dq, t->queries, t->depth);
    j->t.dk = narrow(j, t->dk, t->keys, t->depth);
    j->t.dv = narrow(j, t->dv, t->keys, t->value_depth);
    dpt_fusion forward, backward;
    const dpt_fusion_plan *plan = plan_for(j, describe_backward, &backward);
    const dpt_fusion_plan *again = plan && !kept ? plan_for(j, describe_forward, &forward) : NULL;
    if (!plan || !(kept || again))
        return false;
    if (j->fates)
        add_levelling(j);
    if (again)
        add_forward(j, &forward, again);
    else
        add_heads_copy(j, j->t.y, t->y, t->queries);
    dpt_add_fusion(j->node, &backward, plan);
    add_heads_copy(j, t->dq, j->t.dq, t->queries);
    add_heads_copy(j, t->dk, j->t.dk, t->keys);
    add_heads_copy(j, t->dv, j->t.dv, t->keys);
    return true;
}

/* cuDNN has no float engine for every GPU, and its front end keeps a single key away from these. Their gradient adds
 * to dq in any order, though no note says so. */
static bool suits_cudnn(const dpt_node *node, const dpt_attention *t)
{
    return t->precision != DPT_FLOAT && t->keys > 1 && cudnnGetVersion() >= OLDEST_CUDNN &&
           !(t->dy.tensor && node->device->shard->options.deterministic);
}

void dpt_cuda_attention(dpt_node *node)
{
    const dpt_attention t = dpt_attention_of(node);
    job j = {node, &t, t};
    if (!node->status && suits_cudnn(node, &t)) {
        if (t.bias.tensor)
            place_bias(&j);
        if (t.dy.tensor ? try_backward(&j) : try_forward(&j))
            return;
    }
    dpt_add_attention(node, &t);
}
