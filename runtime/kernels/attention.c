/* Attention, by products with a part of its scores at a time. The gradient works the weights out again. */
#include "runtime/kernels/scores.h"

typedef struct {
    int64_t queries, bias_matrix, bias_row, bias_column;
    bool zeroes_empty_rows;
} attention_settings;

/* In both, a row is one query of one matrix, and alpha is the scale. */
DPT_ROW(attention_weights, dpt_numbers p, dpt_numbers products, dpt_numbers bias)
{
    const attention_settings *s = DPT_SETTINGS(attention_settings);
    dpt_softmax softmax = dpt_plain_softmax(dpt_from(products, row * a->columns, 1));
    softmax.bias = dpt_from(bias, row / s->queries * s->bias_matrix + row % s->queries * s->bias_row, s->bias_column);
    softmax.scale = a->alpha;
    softmax.zeroes_empty_rows = s->zeroes_empty_rows;
    dpt_softmax_row(dpt_from(p, row * a->columns, 1), &softmax, 0, begin, end, stride);
}

/* p becomes the gradient of the products. */
DPT_ROW(attention_slopes, dpt_numbers p, dpt_numbers dp)
{
    p = dpt_from(p, row * a->columns, 1);
    dpt_softmax_row_gradient(p, p, dpt_from(dp, row * a->columns, 1), a->alpha, begin, end, stride);
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/products.h"

/* Of a tensor [samples, tokens, PARTS * heads * depth], the NTH part. */
static dpt_heads heads_of(dpt_node *node, dpt_tensor *x, int64_t parts, int64_t nth)
{
    if (!x)
        return (dpt_heads){0};
    int64_t width = x->shape.dims[2], first = width / parts * nth;
    return (dpt_heads){dpt_part(node, x, first, dpt_count(x) - first), x->shape.dims[1] * width,
                       width / parts / dpt_plan_int(node->op, "heads"), width, 1};
}

static dpt_heads bias_of(dpt_node *node, const dpt_shape *scores)
{
    dpt_tensor *bias = dpt_in_type(node, dpt_optional_input(node, "bias", 1), DPT_FLOAT);
    int64_t strides[4] = {0};
    for (int axis = 0; bias && axis < scores->rank; axis++)
        strides[axis] = dpt_broadcast_stride(&bias->shape, scores, axis);
    return (dpt_heads){bias, strides[0], strides[1], strides[2], strides[3]};
}

dpt_attention dpt_attention_of(dpt_node *node)
{
    bool is_packed = !dpt_has_input(node, "k");
    int64_t parts = is_packed ? 3 : 1;
    dpt_tensor *q = dpt_factor(node, "q"), *k = is_packed ? q : dpt_factor(node, "k");
    dpt_attention t = {.samples = q->shape.dims[0],
                       .heads = dpt_plan_int(node->op, "heads"),
                       .queries = q->shape.dims[1],
                       .keys = k->shape.dims[1],
                       .scale = dpt_plan_float(node->op, "scale"),
                       .zeroes_empty_rows = dpt_plan_int(node->op, "zeroes_empty_rows"),
                       .precision = dpt_product_type(node),
                       .q = heads_of(node, q, parts, 0),
                       .k = heads_of(node, k, parts, is_packed),
                       .v = heads_of(node, is_packed ? q : dpt_factor(node, "v"), parts, parts - 1)};
    t.depth = t.q.head;
    t.value_depth = t.v.head;
    t.bias = bias_of(node, &DPT_SHAPE(t.samples, t.heads, t.queries, t.keys));
    if (!dpt_node_is_gradient(node)) {
        t.result = dpt_output(node, "y", 1);
        t.y = heads_of(node, t.result, 1, 0);
        return t;
    }
    t.y = heads_of(node, dpt_input(node, "y", 1), 1, 0);
    t.dy = heads_of(node, dpt_factor(node, "dy"), 1, 0);
    dpt_tensor *dq = dpt_optional_output(node, "dq", 1);
    t.dq = heads_of(node, dq, parts, 0);
    t.dk = heads_of(node, is_packed ? dq : dpt_optional_output(node, "dk", 1), parts, is_packed);
    t.dv = heads_of(node, is_packed ? dq : dpt_optional_output(node, "dv", 1), parts, parts - 1);
    return t;
}

/* COUNT matrices from a sample and head on, which are of neighbouring heads or else of neighbouring samples. */
typedef struct {
    dpt_node *node;
    const dpt_attention *t;
    dpt_tensor *products, *weights;
    bool by_heads;
    int64_t sample, head, count;
} part;

static dpt_matrices matrices_of(const part *p, dpt_heads x)
{
    int64_t first = p->sample * x.sample + p->head * x.head;
    return (dpt_matrices){x.tensor ? dpt_part(p->node, x.tensor, first, dpt_count(x.tensor) - first) : NULL, x.row,
                          x.column, p->by_heads ? x.head : x.sample};
}

static dpt_matrices scores_in(const part *p, dpt_tensor *scratch)
{
    return (dpt_matrices){scratch, p->t->keys, 1, p->t->queries * p->t->keys};
}

/* The products of each row of U with each of V. */
static void add_products(const part *p, dpt_heads u, dpt_heads v, int64_t depth)
{
    dpt_add_gemm(p->node, (dpt_gemm){scores_in(p, p->products), matrices_of(p, u), dpt_turned(matrices_of(p, v)),
                                     p->t->queries, p->t->keys, depth, p->count});
}

/* Y, if it is wanted, is the weights times X; or, BY_KEY, their transpose times X. */
static void add_weighted(const part *p, dpt_heads y, dpt_heads x, bool by_key)
{
    dpt_matrices weights = scores_in(p, p->weights);
    if (y.tensor)
        dpt_add_gemm(p->node, (dpt_gemm){matrices_of(p, y), by_key ? dpt_turned(weights) : weights, matrices_of(p, x),
                                         by_key ? p->t->keys : p->t->queries, y.head,
                                         by_key ? p->t->queries : p->t->keys, p->count});
}

static void add_part(const part *p)
{
    const dpt_attention *t = p->t;
    dpt_matrices bias = matrices_of(p, t->bias);
    attention_settings s = {t->queries, bias.batch, bias.row, bias.column, t->zeroes_empty_rows};
    dpt_args rows = {p->count * t->queries, .columns = t->keys, .alpha = t->scale};
    add_products(p, t->q, t->k, t->depth);
    DPT_LAUNCH(p->node, attention_weights, DPT_WITH(rows, s), p->weights, p->products, bias.tensor);
    if (!t->dy.tensor) {
        add_weighted(p, t->y, t->v, false);
        return;
    }
    add_weighted(p, t->dv, t->dy, true);
    add_products(p, t->dy, t->v, t->value_depth);
    DPT_LAUNCH(p->node, attention_slopes, rows, p->weights, p->products);
    add_weighted(p, t->dq, t->k, false);
    add_weighted(p, t->dk, t->q, true);
}

void dpt_add_attention(dpt_node *node, const dpt_attention *t)
{
    enum { MOST_SCORES = 1 << 24 };
    part p = {node, t, .by_heads = t->heads >= t->samples};
    int64_t along = p.by_heads ? t->heads : t->samples, most = MOST_SCORES / t->queries / t->keys;
    most = most < 1 ? 1 : most < along ? most : along;
    p.products = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(most, t->queries, t->keys), 1);
    p.weights = dpt_scratch_like(node, p.products, t->precision);
    for (int64_t other = 0; !node->status && other < t->heads * t->samples / along; other++) {
        for (int64_t first = 0; first < along; first += most) {
            p.sample = p.by_heads ? other : first;
            p.head = p.by_heads ? first : other;
            p.count = along - first < most ? along - first : most;
            add_part(&p);
        }
    }
}

static void attention(dpt_node *node)
{
    dpt_attention t = dpt_attention_of(node);
    dpt_add_attention(node, &t);
}

const dpt_kernel dpt_attention_kernels[] = {
    {DPT_OP_ATTENTION, attention, 0, DPT_TAKES_NARROW},
    {DPT_OP_ATTENTION_GRADIENT, attention, 0, DPT_TAKES_NARROW},
    {0},
};
#endif
