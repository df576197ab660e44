/* Matrix products. A block of B is packed to stay in the second-level cache, and all the rows of A pass by it, while
 * what will be packed next is fetched from memory. Packing converts, so no operand has a copy in another type. Where a
 * sum is cut depends on k alone, and so not on the threads or on the other rows. */
#include "runtime/cpu/gemm.h"

#include "runtime/kernels/products.h"

#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

/* In floats, each of which may hold a pair of bf16. Half of BLOCK_M is whole tiles, and whole squares of a pack. */
enum { BLOCK_K = 384, BLOCK_M = 96, A_ROW = BLOCK_K + DPT_LINE_FLOATS, MOST_B = 256 << 10, MOST_SUMS = 640 << 10 };
enum { COLUMN_UNIT = 64, ROW_UNIT = 6, HUGE_PAGE = 2 << 20 };

typedef struct {
    float b[MOST_B], a[BLOCK_M * A_ROW];
    float sums[MOST_SUMS]; /* of a narrow C, until its last block of k */
} room;

struct dpt_rooms {
    char *memory;
    size_t size_bytes;
    int64_t cached_floats; /* of B */
};

static size_t room_bytes(void)
{
    return dpt_align(sizeof(room), HUGE_PAGE);
}

/* A room is in huge pages, or its lines would not be spread evenly over the cache. */
dpt_status dpt_rooms_create(dpt_shard *shard)
{
    dpt_cpu *cpu = shard->own;
    struct dpt_rooms *rooms = cpu->rooms = dpt_alloc(1, sizeof *rooms);
    int64_t share = sysconf(_SC_LEVEL2_CACHE_SIZE) * 3 / 8 / (int64_t)sizeof(float);
    rooms->cached_floats = share < DPT_CACHED_FLOATS ? DPT_CACHED_FLOATS : dpt_least(share, MOST_B * 3 / 4);
    rooms->size_bytes = room_bytes() * (size_t)shard->devices * (size_t)cpu->threads + HUGE_PAGE;
    return dpt_cpu_backend.device.alloc(&(dpt_device){shard}, rooms->size_bytes, (void **)&rooms->memory);
}

void dpt_rooms_destroy(struct dpt_rooms *rooms)
{
    if (rooms && rooms->memory)
        dpt_cpu_backend.device.free(NULL, rooms->memory, rooms->size_bytes);
    free(rooms);
}

static room *room_of(const dpt_device *device, int thread)
{
    const dpt_cpu *cpu = dpt_cpu_of(device);
    char *memory = cpu->rooms->memory;
    return (room *)(memory + -(uintptr_t)memory % HUGE_PAGE +
                    room_bytes() * (size_t)(device->index * cpu->threads + thread));
}

/* One thread's part of one product. */
typedef struct {
    const dpt_vector_code *code;
    room *room;
    dpt_side a, b;
    dpt_ending c;
    int64_t k, block_m, block_n, block_k;
    bool adds, rounds, has_pairs;
    const dpt_region *after;
} job;

static dpt_region block_of(dpt_side x, int64_t first, int64_t count, int64_t deep, int64_t depth)
{
    return x.is_turned ? dpt_region_part(x.all, deep, first, depth, count)
                       : dpt_region_part(x.all, first, deep, count, depth);
}

static dpt_form form_of(const job *j, dpt_side x)
{
    if (j->has_pairs)
        return x.is_turned ? DPT_AS_ROW_PAIR : DPT_AS_COLUMN_PAIR;
    return j->rounds ? DPT_AS_ROUNDED : DPT_AS_FLOAT;
}

/* Points P at that block of A: where it lies, if that will do. */
static void take_rows(const job *j, dpt_region block, dpt_product *p)
{
    bool are_pairs = j->has_pairs && block.is_narrow && block.columns % 2 == 0 && block.row % 2 == 0;
    if (!j->a.is_turned && (are_pairs || (!j->rounds && !block.is_narrow))) {
        p->a = block.first;
        p->a_stride = block.row >> are_pairs;
        return;
    }
    p->a = j->room->a;
    p->a_stride = dpt_odd_lines(p->k);
    j->code->pack(&(dpt_pack){j->room->a, p->a_stride, 2 * j->code->lanes, block, form_of(j, j->a), j->a.is_turned});
}

/* The block of B that follows the one at DEEP and LEFT. It has no rows if there is none. */
static dpt_region next_block(const job *j, int64_t deep, int64_t left)
{
    bool is_last = deep + j->block_k >= j->k;
    deep = is_last ? 0 : deep + j->block_k;
    left += is_last ? j->block_n : 0;
    if (left >= j->c.to.columns)
        return (dpt_region){0};
    return block_of(j->b, left, dpt_least(j->block_n, j->c.to.columns - left), deep,
                    dpt_least(j->block_k, j->k - deep));
}

/* What to fetch while the rows from TOP to BOTTOM are multiplied. Of B, only the last rows do, lest it be evicted. */
static void look_ahead(const job *j, int64_t top, int64_t bottom, int64_t deep, dpt_region next_b, dpt_region *out)
{
    int64_t m = j->c.to.rows, span = dpt_least(m, 2 * BLOCK_M), start = m - span;
    if (bottom == m)
        deep = deep + j->block_k < j->k ? deep + j->block_k : 0;
    out[0] =
        block_of(j->a, bottom % m, dpt_least(j->block_m, m - bottom % m), deep, dpt_least(j->block_k, j->k - deep));
    out[0].rows *= m > BLOCK_M || j->k > j->block_k;
    out[1] = (dpt_region){0};
    if (bottom > start && next_b.rows > 0) {
        int64_t first = top > start ? next_b.rows * (top - start) / span : 0;
        out[1] = dpt_region_part(next_b, first, 0, next_b.rows * (bottom - start) / span - first, next_b.columns);
    }
}

static void multiply_block(const job *j, int64_t deep, int64_t left)
{
    const int64_t m = j->c.to.rows, n = dpt_least(j->block_n, j->c.to.columns - left), lanes = j->code->lanes;
    const int64_t depth = dpt_least(j->block_k, j->k - deep);
    const bool is_last = deep + depth == j->k;
    dpt_region ahead[DPT_REGIONS_AHEAD], next_b = next_block(j, deep, left);
    dpt_product p = {.b = j->room->b,
                     .n = n,
                     .k = j->has_pairs ? dpt_parts(depth, 2) : depth,
                     .c_panel = 2 * lanes,
                     .adds = j->adds || deep > 0,
                     .has_pairs = j->has_pairs,
                     .ahead = ahead};
    p.b_panel = dpt_odd_lines(dpt_parts(p.k, lanes) * lanes * 2 * lanes);
    j->code->pack(&(dpt_pack){j->room->b, 2 * lanes, p.b_panel, block_of(j->b, left, n, deep, depth), form_of(j, j->b),
                              !j->b.is_turned});
    for (int64_t top = 0; top < m; top += j->block_m) {
        p.m = dpt_least(j->block_m, m - top);
        dpt_ending ending = {dpt_region_part(j->c.to, top, left, p.m, n)};
        if (is_last) {
            ending.bias = j->c.bias ? j->c.bias + left : NULL;
            ending.relu = j->c.relu;
        }
        bool is_narrow = ending.to.is_narrow;
        p.c_row = is_narrow ? j->block_n : ending.to.row;
        p.c = !is_narrow ? ending.to.first : j->k > j->block_k ? j->room->sums + top * p.c_row : NULL;
        p.ending = is_last || !is_narrow ? &ending : NULL;
        p.plain_columns = is_narrow || ending.bias || ending.relu ? 0 : n;
        take_rows(j, block_of(j->a, top, p.m, deep, depth), &p);
        look_ahead(j, top, top + p.m, deep, next_b, ahead);
        if (j->after && top + p.m == m && next_b.rows == 0)
            p.ahead = j->after;
        j->code->multiply(&p);
    }
}

/* With few rows, the next block of B is fetched all the while, and shares the cache. */
void dpt_cpu_multiply(const dpt_device *device, const dpt_multiplication *product)
{
    const dpt_cpu *cpu = dpt_cpu_of(device);
    const dpt_side a = product->a;
    job j = {.code = cpu->code,
             .room = room_of(device, omp_get_thread_num()),
             .b = product->b,
             .c = product->c,
             .k = a.is_turned ? a.all.rows : a.all.columns,
             .adds = product->adds,
             .rounds = product->precision == DPT_BF16,
             .has_pairs = product->precision == DPT_BF16 && cpu->bf16 == DPT_BF16_NATIVE,
             .after = product->after};
    const int64_t m = j.c.to.rows, n = j.c.to.columns, per_float = j.has_pairs ? 2 : 1;
    j.block_k = dpt_even_part(j.k, BLOCK_K * per_float, DPT_LINE_FLOATS * per_float);
    int64_t units = cpu->rooms->cached_floats / (m <= 2 * BLOCK_M ? 2 : 1) / (j.block_k / per_float) / COLUMN_UNIT;
    j.block_n = dpt_even_part(n, (units + !units) * COLUMN_UNIT, COLUMN_UNIT);
    int64_t most_m = j.c.to.is_narrow && j.k > j.block_k ? dpt_even_part(m, MOST_SUMS / j.block_n, 1) : m;
    for (int64_t top = 0; top < m; top += most_m) {
        j.c.to = dpt_region_part(product->c.to, top, 0, dpt_least(most_m, m - top), n);
        j.a = (dpt_side){block_of(a, top, j.c.to.rows, 0, j.k), a.is_turned};
        j.block_m = dpt_even_part(j.c.to.rows, BLOCK_M, a.is_turned ? BLOCK_M / 2 : ROW_UNIT);
        for (int64_t left = 0; left < n; left += j.block_n)
            for (int64_t deep = 0; deep < j.k; deep += j.block_k)
                multiply_block(&j, deep, left);
    }
}

/* Each C is cut in `down` by `across` parts, for the threads. */
typedef struct {
    dpt_gemm gemm;
    int64_t down, across;
    int threads;
} shared_gemm;

/* Of the matrix INDEX of X, which has that many COLUMNS, COUNT rows from FIRST on. */
static dpt_side side_of(dpt_matrices x, int64_t columns, int64_t index, int64_t first, int64_t count)
{
    bool is_turned = x.column != 1;
    dpt_side whole = {dpt_region_in(x.tensor, index * x.batch, is_turned ? x.column : x.row), is_turned};
    return (dpt_side){block_of(whole, first, count, 0, columns), is_turned};
}

static int64_t part_start(int64_t whole, int64_t unit, int64_t part, int64_t parts)
{
    return dpt_least(whole, dpt_parts(whole, unit) * part / parts * unit);
}

static void multiply_part(const shared_gemm *s, dpt_device *device, int64_t part)
{
    const dpt_gemm *g = &s->gemm;
    int64_t index = part / s->across / s->down, row = part / s->across % s->down, column = part % s->across;
    int64_t top = part_start(g->m, ROW_UNIT, row, s->down), left = part_start(g->n, COLUMN_UNIT, column, s->across);
    int64_t m = part_start(g->m, ROW_UNIT, row + 1, s->down) - top;
    int64_t n = part_start(g->n, COLUMN_UNIT, column + 1, s->across) - left;
    dpt_ending c = {dpt_region_part(dpt_region_in(g->c.tensor, index * g->c.batch, g->c.row), top, left, m, n),
                    g->bias ? (const float *)dpt_data(g->bias) + left : NULL, g->relu};
    dpt_cpu_multiply(device,
                     &(dpt_multiplication){c, side_of(g->a, g->k, index, top, m),
                                           side_of(dpt_turned(g->b), g->k, index, left, n), g->precision, g->adds});
}

static dpt_status run(void *state, dpt_device *device)
{
    const shared_gemm *s = state;
#pragma omp parallel for schedule(static) if (s->threads > 1)
    for (int64_t part = 0; part < s->gemm.batch * s->down * s->across; part++)
        multiply_part(s, device, part);
    return DPT_OK;
}

/* The cut that leaves the busiest thread least to do. To pack an element takes about as long as PACKING products. */
static shared_gemm share_out(const dpt_gemm *g, int threads)
{
    enum { PACKING = 16, WORK_FOR_THREADS = 1 << 19 };
    bool is_small = (double)g->batch * (double)g->m * (double)g->n * (double)g->k < WORK_FOR_THREADS;
    shared_gemm best = {*g, 1, 1, is_small ? 1 : threads};
    int64_t least = INT64_MAX, rows = dpt_parts(g->m, ROW_UNIT), columns = dpt_parts(g->n, COLUMN_UNIT);
    for (int64_t down = 1; down <= dpt_least(best.threads, rows); down++) {
        for (int64_t across = 1; across <= dpt_least(best.threads / down, columns); across++) {
            int64_t m = dpt_least(g->m, dpt_parts(rows, down) * ROW_UNIT);
            int64_t n = dpt_least(g->n, dpt_parts(columns, across) * COLUMN_UNIT);
            int64_t work = dpt_parts(g->batch * down * across, best.threads) * (m * n + PACKING * (m + n));
            if (work < least) {
                least = work;
                best.down = down;
                best.across = across;
            }
        }
    }
    return best;
}

void dpt_cpu_add_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    if (!cpu->code || (cpu->has_amx && gemm->precision == DPT_BF16)) {
        dpt_dnnl_add_gemm(node, gemm);
        return;
    }
    shared_gemm s = share_out(gemm, cpu->threads);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &s, sizeof s)});
}
