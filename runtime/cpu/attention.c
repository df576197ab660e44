/* Attention and its gradient. A thread takes one head of one sample, and a tile of its queries at a time, whose scores
 * never leave the cache. The last keys are left out of a tile if the bias hides them from all its queries. */
#include "runtime/cpu/gemm.h"
#include "runtime/kernels/products.h"
#include "runtime/kernels/runs.h"

#include <omp.h>

enum { FEWEST_QUERIES = 66, MOST_SCORES = 48 << 10 };

typedef struct {
    dpt_attention t;
    /* By thread: the weights of a tile; and for the gradient their slopes, and dK and dV so far. */
    dpt_tensor *weights, *slopes, *dk, *dv;
} attention;

/* Some queries of a head, and the keys that they see. */
typedef struct {
    const dpt_device *device;
    const attention *a;
    int64_t sample, head, top, queries, keys;
    const dpt_region *wanted, *wanted_end; /* each product fetches some of these into the cache */
} tile;

/* Empty if there is no such operand, or no such sample. */
static dpt_region tokens_of(const tile *at, dpt_heads x, int64_t first, int64_t count)
{
    if (!x.tensor || at->sample >= at->a->t.samples)
        return (dpt_region){0};
    return dpt_region_part(dpt_region_in(x.tensor, at->sample * x.sample + at->head * x.head, x.row), first, 0, count,
                           x.head);
}

static dpt_region queries_of(const tile *at, dpt_heads x)
{
    return tokens_of(at, x, at->top, at->queries);
}

static dpt_region keys_of(const tile *at, dpt_heads x)
{
    return tokens_of(at, x, 0, at->keys);
}

/* The calling thread's matrix in SCRATCH. */
static dpt_region own(const dpt_tensor *scratch, int64_t rows, int64_t columns)
{
    const int64_t *dims = scratch->shape.dims;
    return dpt_region_part(dpt_region_in(scratch, 0, dims[2]), omp_get_thread_num() * dims[1], 0, rows, columns);
}

static const float *bias_of(const tile *at, int64_t query)
{
    const dpt_heads *bias = &at->a->t.bias;
    return bias->tensor ? tokens_of(at, *bias, query, 1).first : NULL;
}

/* The keys up to the last that is not hidden from QUERY. Beside a score of any likely size, a bias below `hiding` gives
 * a weight of 0. If there is no such score, all count. */
static int64_t seen_by(const tile *at, int64_t query)
{
    const float hiding = -1e30F, likely = -1e20F, *bias = bias_of(at, query);
    const int64_t keys = at->a->t.keys;
    if (!bias || !at->a->t.bias.column)
        return keys;
    int64_t seen = keys;
    while (seen > 0 && bias[seen - 1] < hiding)
        seen--;
    return seen > 0 && bias[seen - 1] > likely ? seen : keys;
}

static int64_t keys_seen(const tile *at)
{
    const dpt_attention *t = &at->a->t;
    int64_t most = 0;
    for (int64_t row = t->bias.row ? at->queries - 1 : 0; row >= 0 && most < t->keys; row--) {
        int64_t seen = seen_by(at, at->top + row);
        most = seen > most ? seen : most;
    }
    return most;
}

/* K and V are packed again for each tile, so it is as large as its room, unless smaller ones leave out more keys. */
static int64_t queries_at_once(const tile *at)
{
    const int64_t queries = at->a->t.queries, room = at->a->weights->shape.dims[1];
    const int64_t few = dpt_even_part(queries, FEWEST_QUERIES, 1);
    return seen_by(at, few - 1) < seen_by(at, queries - 1) ? few : room;
}

static void multiply(tile *at, dpt_region c, dpt_side a, dpt_side b, bool adds)
{
    const dpt_region *after = at->wanted < at->wanted_end ? at->wanted : NULL;
    dpt_cpu_multiply(at->device, &(dpt_multiplication){{c}, a, b, at->a->t.precision, adds, after});
    at->wanted += after ? DPT_REGIONS_AHEAD : 0;
}

static void run_tile(tile *at)
{
    const attention *a = at->a;
    const dpt_attention *t = &a->t;
    const dpt_vector_code *code = dpt_cpu_of(at->device)->code;
    const dpt_scoring scoring = {t->scale, bias_of(at, at->top), t->bias.row, t->bias.column, t->zeroes_empty_rows};
    at->keys = keys_seen(at);
    dpt_region q = queries_of(at, t->q), k = keys_of(at, t->k), v = keys_of(at, t->v);
    dpt_region p = own(a->weights, at->queries, at->keys);
    multiply(at, p, (dpt_side){q}, (dpt_side){k}, false);
    code->softmax(p, &scoring);
    if (!t->dy.tensor) {
        multiply(at, queries_of(at, t->y), (dpt_side){p}, (dpt_side){v, true}, false);
        return;
    }
    dpt_region dy = queries_of(at, t->dy), slopes = own(a->slopes, at->queries, at->keys);
    if (a->dv)
        multiply(at, own(a->dv, at->keys, t->value_depth), (dpt_side){p, true}, (dpt_side){dy, true}, true);
    multiply(at, slopes, (dpt_side){dy}, (dpt_side){v}, false);
    code->softmax_gradient(slopes, p.first, t->scale);
    if (t->dq.tensor)
        multiply(at, queries_of(at, t->dq), (dpt_side){slopes}, (dpt_side){k, true}, false);
    if (a->dk)
        multiply(at, own(a->dk, at->keys, t->depth), (dpt_side){slopes, true}, (dpt_side){q, true}, true);
}

static void clear(const dpt_tensor *sums)
{
    if (sums)
        memset(own(sums, 0, 0).first, 0, (size_t)dpt_shape_span(&sums->shape, 1, 3) * sizeof(float));
}

static void hand_over(const tile *at, dpt_heads to, const dpt_tensor *sums)
{
    if (!sums)
        return;
    const dpt_region all = tokens_of(at, to, 0, at->a->t.keys);
    const float *row = own(sums, 0, 0).first;
    for (int64_t key = 0; key < all.rows; key++, row += to.head)
        dpt_cpu_write(dpt_region_part(all, key, 0, 1, to.head).first, row, to.tensor->type, 1, to.head);
}

/* A head's rows are short and far apart, so a CPU does not fetch them ahead by itself. */
static void run_head(tile at, const tile *next)
{
    const attention *a = at.a;
    const dpt_attention *t = &a->t;
    const dpt_region wanted[3 * DPT_REGIONS_AHEAD] = {
        tokens_of(&at, t->v, 0, t->keys),  tokens_of(&at, t->dy, 0, t->queries), tokens_of(next, t->q, 0, t->queries),
        tokens_of(next, t->k, 0, t->keys), tokens_of(&at, t->dk, 0, t->keys),    tokens_of(&at, t->dv, 0, t->keys)};
    at.wanted = wanted;
    at.wanted_end = wanted + DPT_COUNT(wanted);
    clear(a->dk);
    clear(a->dv);
    for (int64_t most = queries_at_once(&at); at.top < t->queries; at.top += most) {
        at.queries = dpt_least(most, t->queries - at.top);
        run_tile(&at);
    }
    hand_over(&at, t->dk, a->dk);
    hand_over(&at, t->dv, a->dv);
}

static dpt_status run(void *state, dpt_device *device)
{
    const attention *a = state;
    const int64_t heads = a->t.heads;
#pragma omp parallel for schedule(static)
    for (int64_t matrix = 0; matrix < a->t.samples * heads; matrix++)
        run_head((tile){device, a, matrix / heads, matrix % heads},
                 &(tile){device, a, (matrix + 1) / heads, (matrix + 1) % heads});
    return DPT_OK;
}

static dpt_tensor *by_thread(dpt_node *node, bool is_wanted, int64_t rows, int64_t row)
{
    return is_wanted ? dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(dpt_cpu_of(node->device)->threads, rows, row), 1) : NULL;
}

void dpt_cpu_attention(dpt_node *node)
{
    attention a = {dpt_attention_of(node)};
    const dpt_attention *t = &a.t;
    if (node->status)
        return;
    if (!dpt_cpu_of(node->device)->code) {
        dpt_add_attention(node, t);
        return;
    }
    int64_t most = MOST_SCORES / t->keys > FEWEST_QUERIES ? MOST_SCORES / t->keys : FEWEST_QUERIES;
    a.weights = by_thread(node, true, dpt_even_part(t->queries, most, 1), dpt_odd_lines(t->keys));
    a.slopes = t->dy.tensor ? dpt_scratch_like(node, a.weights, DPT_FLOAT) : NULL;
    a.dk = by_thread(node, t->dk.tensor, t->keys, t->depth);
    a.dv = by_thread(node, t->dv.tensor, t->keys, t->value_depth);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &a, sizeof a)});
}
