/* Matrix products of a few rows with a large matrix, as FC has when a device's batch is small beside its weights. A
 * general GEMM packs the large one first, and here that takes as long as the arithmetic. So this works out C' = B' A':
 * only A is packed, and what comes next of B is fetched from memory meanwhile. No sum depends on the threads. */
#include "runtime/cpu/cpu.h"

#include <omp.h>

typedef struct {
    const dpt_vector_code *code;
    dpt_gemm gemm;
    int64_t block_n, block_k;
    dpt_tensor *panels;   /* A', each [k, two vectors] */
    dpt_tensor *c_blocks; /* by thread: [block_n, c_row] of C' */
    dpt_tensor *b_blocks; /* by thread: [block_k, b_row] of B, unless that is transposed and so read where it lies */
    int64_t c_row, b_row;
} thin_gemm;

static int64_t panel_width(const thin_gemm *t)
{
    return 2 * t->code->lanes;
}

static float *row_of(const dpt_tensor *matrix, int64_t row)
{
    return (float *)dpt_data(matrix) + row * matrix->shape.dims[1];
}

static void copy_transposed(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                            int64_t columns)
{
    enum { ROWS_AT_ONCE = 8 }; /* of TO; no more than a set of the cache holds */
    for (int64_t left = 0; left < columns; left += ROWS_AT_ONCE)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = left; j < dpt_least(left + ROWS_AT_ONCE, columns); j++)
                to[j * to_row + i] = from[i * from_row + j];
}

static void pack_panel(const thin_gemm *t, int64_t panel)
{
    int64_t k = t->gemm.k, top = panel * panel_width(t), rows = dpt_least(panel_width(t), t->gemm.m - top);
    float *to = row_of(t->panels, panel);
    if (rows < panel_width(t)) /* what lay there might be denormal, and so slow */
        memset(to, 0, (size_t)(k * panel_width(t)) * sizeof *to);
    copy_transposed(to, panel_width(t), (float *)dpt_data(t->gemm.a) + top * k, k, rows, k);
}

/* Points P at the block of B from DEEP and LEFT on, and at what to fetch: its own later rows, or the next to copy. */
static void take_block(const thin_gemm *t, int64_t deep, int64_t left, dpt_product *p)
{
    enum { ROWS_AHEAD = 6 };
    int64_t n = t->gemm.n, k = t->gemm.k;
    const float *b = dpt_data(t->gemm.b);
    if (t->gemm.transpose_b) {
        p->a = b + left * k + deep;
        p->a_stride = k;
        p->ahead = (dpt_region){p->a + ROWS_AHEAD * k, p->m - ROWS_AHEAD, p->k, k};
        return;
    }
    /* Rows a power of two apart would evict each other. */
    float *copy = row_of(t->b_blocks, omp_get_thread_num());
    for (int64_t i = 0; i < p->k; i++)
        memcpy(copy + i * t->b_row, b + (deep + i) * n + left, (size_t)p->m * sizeof *copy);
    p->a = copy;
    p->a_stride = t->b_row;
    p->a_is_transposed = true;
    p->ahead = (dpt_region){b + (deep + p->k) * n + left, dpt_least(p->k, k - deep - p->k), p->m, n};
}

/* A block of C's columns, from LEFT on. */
static void multiply_block(const thin_gemm *t, int64_t left)
{
    const dpt_gemm *g = &t->gemm;
    dpt_product p = {.c = row_of(t->c_blocks, omp_get_thread_num()),
                     .m = dpt_least(t->block_n, g->n - left),
                     .n = g->m,
                     .c_row = t->c_row,
                     .c_panel = panel_width(t),
                     .b_panel = t->panels->shape.dims[1]};
    for (int64_t deep = 0; deep < g->k; deep += t->block_k) {
        p.k = dpt_least(t->block_k, g->k - deep);
        p.b = row_of(t->panels, 0) + deep * panel_width(t);
        p.adds = deep > 0;
        take_block(t, deep, left, &p);
        t->code->multiply(&p);
    }
    copy_transposed((float *)dpt_data(g->c) + left, g->n, p.c, p.c_row, p.m, p.n);
}

static dpt_status run(void *state, dpt_device *device)
{
    const thin_gemm *t = state;
#pragma omp parallel num_threads(dpt_cpu_of(device)->threads)
    {
#pragma omp for schedule(static)
        for (int64_t panel = 0; panel < t->panels->shape.dims[0]; panel++)
            pack_panel(t, panel);
#pragma omp for schedule(static)
        for (int64_t left = 0; left < t->gemm.n; left += t->block_n)
            multiply_block(t, left);
    }
    return DPT_OK;
}

/* oneDNN is as fast with more rows, with too few to fill a vector, or with a B that is narrow or stays in the cache. */
static bool suits(const dpt_gemm *g, int64_t lanes)
{
    enum { SHORT_SIDE = 256, FEWEST_FLOATS = 1 << 20 };
    return !g->transpose_a && g->m >= lanes && g->m <= SHORT_SIDE && dpt_least(g->n, g->k) > SHORT_SIDE &&
           g->n * g->k >= FEWEST_FLOATS;
}

bool dpt_cpu_add_thin_gemm(dpt_node *node, const dpt_gemm *gemm)
{
    enum { BLOCK_N = 240, BLOCK_K = 256, COPIED_K = 96, ROW_UNIT = 48 /* whole tiles, and whole cache lines */ };
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    if (gemm->batch > 1 || !suits(gemm, cpu->lanes))
        return false;
    thin_gemm t = {cpu->code, *gemm};
    int64_t most_k = dpt_least(gemm->transpose_b ? BLOCK_K : COPIED_K, DPT_CACHED_FLOATS / gemm->m);
    int64_t panels = dpt_parts(gemm->m, panel_width(&t));
    t.block_k = dpt_even_part(gemm->k, most_k, DPT_LINE_FLOATS);
    t.block_n = dpt_even_part(dpt_parts(gemm->n, cpu->threads), BLOCK_N, ROW_UNIT);
    t.c_row = dpt_odd_lines(gemm->m);
    t.b_row = dpt_odd_lines(t.block_n);
    t.panels = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(panels, dpt_odd_lines(gemm->k * panel_width(&t))), 1);
    t.c_blocks = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(cpu->threads, t.block_n * t.c_row), 1);
    if (!gemm->transpose_b)
        t.b_blocks = dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(cpu->threads, t.block_k * t.b_row), 1);
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &t, sizeof t)});
    return true;
}
