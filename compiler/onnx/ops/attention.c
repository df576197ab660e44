/* Attention and rotary positions. */
#include "compiler/onnx/ops/operands.h"

#include <inttypes.h>
#include <math.h>

/* Of a tensor that is split into heads. */
enum { BATCH, HEADS, LENGTH, WIDTH };

/* The input NAME, with those four axes. If it has three, the attribute COUNTER says how many heads share the last. */
static dpt_term *split_heads(dpt_onnx_node *node, const char *name, const char *counter)
{
    dpt_term *x = dpt_onnx_ranked(node, name, 3, 4);
    const int64_t *dims = x->shape.dims;
    int64_t heads = dpt_onnx_int(node, counter, 0);
    if (x->shape.rank == 4)
        return x;
    if (heads < 1 || heads > dims[2] || dims[2] % heads)
        dpt_fail(node->algebra, "expected %s to divide the last axis of '%s', %s, found %" PRId64 "; check --input",
                 counter, name, dpt_shape_text(&x->shape).text, heads);
    return dpt_move_axis(dpt_reshape(x, DPT_SHAPE(dims[0], dims[1], heads, dims[2] / heads)), LENGTH, HEADS);
}

/* The reverse, for a result that has as many axes as the input NAME. */
static dpt_term *join_heads(dpt_onnx_node *node, const char *name, dpt_term *y)
{
    const int64_t *dims = y->shape.dims;
    if (dpt_onnx_input(node, name)->shape.rank == 4)
        return y;
    return dpt_reshape(dpt_move_axis(y, HEADS, LENGTH),
                       DPT_SHAPE(dims[BATCH], dims[LENGTH], dims[HEADS] * dims[WIDTH]));
}

/* ---- Attention */

static dpt_term *after_past(dpt_onnx_node *node, const char *name, dpt_term *x)
{
    return dpt_onnx_optional(node, name) ? dpt_concat(DPT_TERMS(dpt_onnx_ranked(node, name, 4, 4), x), LENGTH) : x;
}

/* The product of each head of A with the head of B that its group shares. The heads of a group count as more rows. */
static dpt_term *grouped_product(dpt_term *a, dpt_term *b)
{
    dpt_shape grouped = a->shape, result = a->shape;
    grouped.dims[HEADS] = b->shape.dims[HEADS];
    grouped.dims[LENGTH] *= a->shape.dims[HEADS] / b->shape.dims[HEADS];
    result.dims[WIDTH] = b->shape.dims[WIDTH];
    return dpt_reshape(dpt_matmul(dpt_reshape(a, grouped), b), result);
}

/* BIAS, or 0 if that is NULL, where IS_SEEN; elsewhere minus infinity. */
static dpt_term *hide(const dpt_term *scores, dpt_term *bias, dpt_term *is_seen)
{
    return dpt_apply("where", is_seen, bias ? bias : dpt_scalar(scores, 0), dpt_scalar(scores, -INFINITY));
}

static dpt_term *given_bias(dpt_onnx_node *node, const dpt_term *scores)
{
    if (!dpt_onnx_optional(node, "attn_mask"))
        return NULL;
    dpt_term *bias = dpt_onnx_ranked(node, "attn_mask", 1, 4);
    bias = bias->domain == DPT_TRUTH ? hide(scores, NULL, bias) : dpt_convert(bias, DPT_REAL);
    int64_t keys = scores->shape.dims[WIDTH], given = bias->shape.dims[bias->shape.rank - 1];
    if (given < keys && (given != 1 || node->opset >= 24))
        bias = dpt_pad(bias, -1, 0, keys - given, dpt_scalar(bias, -INFINITY));
    dpt_shape both = dpt_broadcast_shape(node->algebra, scores->shape, bias->shape);
    return dpt_shape_equal(&both, &scores->shape) ? bias : dpt_onnx_shaped(bias, "attn_mask", scores->shape);
}

/* What all the masks add to SCORES, or NULL. So many of the keys are PAST. */
static dpt_term *bias_of(dpt_onnx_node *node, const dpt_term *scores, int64_t past)
{
    const int64_t *dims = scores->shape.dims;
    dpt_term *bias = given_bias(node, scores), *keys = dpt_count_up(node->algebra, dims[WIDTH]);
    if (dpt_onnx_int(node, "is_causal", 0)) {
        dpt_term *queries = dpt_add(dpt_onnx_places(node->algebra, dims[LENGTH], 1), dpt_scalar(keys, (double)past));
        bias = hide(scores, bias, dpt_apply("at_most", keys, queries, NULL));
    }
    dpt_term *lengths = dpt_onnx_optional_shaped(node, "nonpad_kv_seqlen", DPT_SHAPE(dims[BATCH]));
    if (lengths)
        bias = hide(scores, bias, dpt_apply("less", keys, dpt_reshape(lengths, DPT_SHAPE(dims[BATCH], 1, 1, 1)), NULL));
    return bias;
}

/* Which queries BIAS lets see no key; NULL if it is known that there are none. */
static dpt_term *blind_queries(dpt_term *bias)
{
    dpt_term *most = dpt_reduce("max", bias, 1U << (bias->shape.rank - 1));
    dpt_term *is_blind = dpt_apply("equal", most, dpt_scalar(most, -INFINITY), NULL);
    if (!dpt_is_known(is_blind))
        return is_blind;
    dpt_term *any = dpt_reduce("max", is_blind, DPT_AXES_FROM(0, is_blind->shape.rank));
    return dpt_known_number(any, "attn_mask") > 0 ? is_blind : NULL;
}

static dpt_term *zero_where(dpt_term *is_zero, dpt_term *x)
{
    return is_zero ? dpt_apply("where", is_zero, dpt_scalar(x, 0), x) : x;
}

static void check_heads(const dpt_term *q, const dpt_term *k, const dpt_term *v)
{
    const int64_t *queries = q->shape.dims, *keys = k->shape.dims, *values = v->shape.dims;
    if (keys[BATCH] != queries[BATCH] || keys[WIDTH] != queries[WIDTH] || !keys[HEADS] || !keys[LENGTH] ||
        queries[HEADS] % keys[HEADS] || memcmp(keys, values, WIDTH * sizeof *keys) != 0)
        dpt_fail(q->algebra, "its queries, %s, keys, %s, and values, %s, do not suit each other; check --input",
                 dpt_shape_text(&q->shape).text, dpt_shape_text(&k->shape).text, dpt_shape_text(&v->shape).text);
}

static dpt_term *import_attention(dpt_onnx_node *node)
{
    enum { PRODUCT, CAPPED, MASKED, WEIGHTS, STAGE_COUNT };
    int64_t shown = dpt_onnx_int(node, "qk_matmul_output_mode", PRODUCT);
    if (shown < 0 || shown >= STAGE_COUNT)
        dpt_fail(node->algebra,
                 "expected a qk_matmul_output_mode from 0 to 3, found %" PRId64 "; export the model again", shown);
    dpt_term *q = split_heads(node, "Q", "q_num_heads"), *new_k = split_heads(node, "K", "kv_num_heads");
    dpt_term *k = after_past(node, "past_key", new_k);
    dpt_term *v = after_past(node, "past_value", split_heads(node, "V", "kv_num_heads"));
    check_heads(q, k, v);
    float scale = dpt_onnx_float(node, "scale", 1 / sqrtf((float)q->shape.dims[WIDTH]));
    float cap = dpt_onnx_float(node, "softcap", 0);

    dpt_term *stages[STAGE_COUNT];
    dpt_term *scores = stages[PRODUCT] = grouped_product(dpt_scale(q, scale), dpt_move_axis(k, WIDTH, LENGTH));
    if (cap > 0)
        scores = dpt_scale(dpt_each(DPT_OP_TANH, dpt_scale(scores, 1.0 / cap), DPT_NO_ATTRS), cap);
    stages[CAPPED] = stages[MASKED] = scores;

    /* A query that sees nothing gives 0. Its softmax goes unmasked, so that no NaN arises, forwards or backwards. */
    dpt_term *bias = bias_of(node, scores, k->shape.dims[LENGTH] - new_k->shape.dims[LENGTH]), *is_blind = NULL;
    if (bias) {
        is_blind = blind_queries(bias);
        if (shown == MASKED)
            stages[MASKED] = dpt_add(scores, bias);
        scores = dpt_add(scores, zero_where(is_blind, bias));
    }
    dpt_term *weights = dpt_softmax(scores, WIDTH);
    stages[WEIGHTS] = shown == WEIGHTS ? zero_where(is_blind, weights) : NULL;

    dpt_onnx_give(node, 1, k);
    dpt_onnx_give(node, 2, v);
    dpt_onnx_give(node, 3, stages[shown]);
    return join_heads(node, "Q", zero_where(is_blind, grouped_product(weights, v)));
}

/* ---- RotaryEmbedding */

/* The rows of the table NAME for each position, with an axis for the heads. */
static dpt_term *rotary_table(dpt_onnx_node *node, const char *name, const dpt_term *x, int64_t pairs)
{
    dpt_term *positions = dpt_onnx_integral(dpt_onnx_optional(node, "position_ids"), "position_ids");
    int rank = positions ? 2 : 3;
    dpt_term *table = dpt_each(DPT_OP_STOP_GRADIENT, dpt_onnx_ranked(node, name, rank, rank), DPT_NO_ATTRS);
    if (table->shape.dims[rank - 1] > pairs)
        table = dpt_slice(table, -1, 0, pairs, 1);
    if (positions)
        table = dpt_take(table, 0, dpt_onnx_ranked(node, "position_ids", 2, 2));
    int64_t rows = table->shape.dims[0] == 1 ? 1 : x->shape.dims[BATCH];
    return dpt_unsqueeze(dpt_onnx_shaped(table, name, DPT_SHAPE(rows, x->shape.dims[LENGTH], pairs)), HEADS);
}

static dpt_term *import_rotary_embedding(dpt_onnx_node *node)
{
    dpt_term *x = split_heads(node, "X", "num_heads");
    int64_t width = x->shape.dims[WIDTH], turned = dpt_onnx_int(node, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2)
        dpt_fail(node->algebra, "cannot turn %" PRId64 " of a head's %" PRId64 " numbers in pairs; check --input",
                 turned, width);
    int64_t pairs = turned / 2;
    bool is_interleaved = dpt_onnx_int(node, "interleaved", 0);
    dpt_term *cosines = rotary_table(node, "cos_cache", x, pairs), *sines = rotary_table(node, "sin_cache", x, pairs);
    dpt_term *a = dpt_slice(x, WIDTH, 0, pairs, is_interleaved ? 2 : 1);
    dpt_term *b = is_interleaved ? dpt_slice(x, WIDTH, 1, pairs, 2) : dpt_slice(x, WIDTH, pairs, pairs, 1);
    dpt_term *a_cos = dpt_mul(a, cosines), *a_sin = dpt_mul(a, sines);
    dpt_term *real = dpt_sub(a_cos, dpt_mul(b, sines)), *imaginary = dpt_add(a_sin, dpt_mul(b, cosines));

    int pair_axis = is_interleaved ? WIDTH + 1 : WIDTH;
    dpt_shape shape = x->shape;
    shape.dims[WIDTH] = turned;
    dpt_term *y = dpt_concat(DPT_TERMS(dpt_unsqueeze(real, pair_axis), dpt_unsqueeze(imaginary, pair_axis)), pair_axis);
    y = dpt_reshape(y, shape);
    if (turned < width)
        y = dpt_concat(DPT_TERMS(y, dpt_slice(x, WIDTH, turned, width - turned, 1)), WIDTH);
    return join_heads(node, "X", y);
}

const dpt_onnx_op dpt_onnx_attention_ops[] = {
    {"Attention", import_attention, .inputs = "Q K V attn_mask past_key past_value nonpad_kv_seqlen",
     .ignores = "softmax_precision"},
    {"RotaryEmbedding", import_rotary_embedding, .inputs = "X cos_cache sin_cache position_ids"},
    {0},
};
