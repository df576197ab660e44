/* Matrix products, a tile of registers at a time. Each sum takes its terms in order, whatever the shape of its tile. */
#ifndef DPT_RUNTIME_CPU_VECTOR_PRODUCT_H
#define DPT_RUNTIME_CPU_VECTOR_PRODUCT_H

#include "runtime/cpu/vector_types.h"

/* Twelve sums fill AVX2's registers, and 24 those of AVX-512. */
enum { TILE_ROWS = 6, TILE_VECTORS = LANES / 4, PANEL = 2 * LANES, STEPS_AT_ONCE = 4, STEPS_TO_A_FETCH = 16 };

/* What is constant in one copy of the inner loop. With its strides known, it is little but loads and arithmetic. */
typedef struct {
    bool a_is_transposed, has_pairs;
    int rows, vectors;
} tile;

/* For a function that is copied for each of its constant arguments. With ASan's checks, the copies take long to
 * compile. */
#ifdef __SANITIZE_ADDRESS__
#define SPECIALISED static __attribute__((noinline, noclone)) TARGET
#else
#define SPECIALISED INLINE
#endif

/* Keeps POINTER in a register, where the compiler would keep each of its offsets, on the stack. */
#define HOLD(pointer) __asm__("" : "+r"(pointer))

/* Adds STEPS terms to each sum, and moves A and B past them. B has a pointer to each panel. A has one to each row, or
 * if transposed to the first. */
INLINE void add_terms(tile t, vector sums[TILE_ROWS][TILE_VECTORS], const float **a, int64_t a_stride, const float **b,
                      int steps)
{
    UNROLLED
    for (int step = 0; step < steps; step++) {
        vector y[TILE_VECTORS];
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            y[v] = *(const vector *)(b[v / 2] + step * PANEL + v % 2 * LANES);
        UNROLLED
        for (int r = 0; r < t.rows; r++) {
            vector x = (vector)(*(const word *)(t.a_is_transposed ? a[0] + r : a[r] + step) + (words){0});
            UNROLLED
            for (int v = 0; v < t.vectors; v++) {
                if (t.has_pairs)
                    ADD_PAIR_PRODUCTS(sums[r][v], x, y[v]);
                else
                    ADD_PRODUCT(sums[r][v], x, y[v]);
            }
        }
        if (t.a_is_transposed) {
            a[0] += a_stride;
            HOLD(a[0]);
        }
    }
    UNROLLED
    for (int v = 0; v < t.vectors; v += 2) {
        b[v / 2] += steps * PANEL;
        HOLD(b[v / 2]);
    }
    if (t.a_is_transposed)
        return;
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        a[r] += steps;
        HOLD(a[r]);
    }
}

enum { LINE_BYTES = DPT_LINE_FLOATS * sizeof(float) };

/* What is left to fetch: of one row, then of its region, then of the other regions. */
typedef struct {
    uintptr_t next, end;
    const dpt_region *region, *last;
    int64_t row, share;
} fetcher;

INLINE int64_t bytes_in(const dpt_region *region, int64_t elements)
{
    return elements * (region->is_narrow ? 2 : 4);
}

INLINE void fetch_share(fetcher *f)
{
    for (int64_t i = f->share; i > 0; i--, f->next += LINE_BYTES) {
        if (__builtin_expect(f->next >= f->end, 0)) {
            for (; f->row >= f->region->rows; f->region++, f->row = 0) {
                if (f->region == f->last) {
                    f->share = 0;
                    return;
                }
            }
            uintptr_t start = (uintptr_t)f->region->first + (uintptr_t)bytes_in(f->region, f->row++ * f->region->row);
            f->next = start / LINE_BYTES * LINE_BYTES;
            f->end = start + (uintptr_t)bytes_in(f->region, f->region->columns);
        }
        __builtin_prefetch((const void *)f->next, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
    }
}

/* Where the ending puts element [ROW, COLUMN]. */
INLINE char *place_in(const dpt_ending *ending, int64_t row, int64_t column)
{
    return (char *)ending->to.first + bytes_in(&ending->to, row * ending->to.row + column);
}

/* COUNT sums, which is LANES but at the edge. Then EARLIER and BIAS are added, if they are set. */
INLINE void end_vector(const dpt_ending *e, bool has_pairs, char *to, const vector *sums, const float *earlier,
                       const float *bias, size_t count)
{
    vector x = *sums, more = {0};
    if (earlier) {
        memcpy(&more, earlier, count * sizeof *earlier);
        x += more;
    }
    if (bias) {
        memcpy(&more, bias, count * sizeof *bias);
        x += more;
    }
    if (e->relu)
        x = (vector)((mask)x & ~(x < 0));
    if (!e->to.is_narrow) {
        memcpy(to, &x, count * sizeof(float));
        return;
    }
    narrow_vector halves;
    narrow(&halves, &x, has_pairs);
    memcpy(to, &halves, count * sizeof(uint16_t));
}

/* The tile at TOP and LEFT of the product P, whose C is that of the tile. */
TARGET __attribute__((noinline)) static void end_tile(tile t, vector sums[TILE_ROWS][TILE_VECTORS],
                                                      const dpt_product *p, const float *c, int64_t top, int64_t left)
{
    const dpt_ending e = *p->ending;
    const int64_t c_row = p->c_row, to_row = bytes_in(&e.to, e.to.row);
    const bool adds = p->adds, has_pairs = HAS_PAIRS && t.has_pairs;
    for (int v = 0; v < t.vectors; v++, left += LANES) {
        const float *bias = e.bias ? e.bias + left : NULL;
        char *to = place_in(&e, top, left);
        int64_t count = p->n - left;
        for (int r = 0; r < t.rows && count >= LANES; r++)
            end_vector(&e, has_pairs, to + r * to_row, &sums[r][v], adds ? c + r * c_row + v * LANES : NULL, bias,
                       LANES);
        for (int r = 0; r < t.rows && count < LANES; r++)
            end_vector(&e, has_pairs, to + r * to_row, &sums[r][v], adds ? c + r * c_row + v * LANES : NULL, bias,
                       (size_t)count);
    }
}

INLINE float *vector_in(float *c, const dpt_product *p, int row, int v)
{
    return c + row * p->c_row + v / 2 * p->c_panel + v % 2 * LANES;
}

/* Asks early for two rows of where the tile belongs, which may be far from the cache. */
INLINE void fetch_rows(tile t, char *first, int64_t row_bytes, int64_t vector_bytes)
{
    UNROLLED
    for (int v = 0; v < t.vectors; v += DPT_LINE_FLOATS / LANES) {
        __builtin_prefetch(first + v * vector_bytes, 1, 2);
        if (t.rows > 1)
            __builtin_prefetch(first + v * vector_bytes + row_bytes, 1, 2);
    }
}

SPECIALISED void multiply_tile(tile t, const dpt_product *p, int64_t top, int64_t left, fetcher *f)
{
    vector sums[TILE_ROWS][TILE_VECTORS];
    const int64_t a_stride = p->a_stride;
    const float *a[TILE_ROWS], *b[2] = {p->b + left / PANEL * p->b_panel}, *end = b[0] + p->k * PANEL;
    b[1] = t.vectors > 2 ? b[0] + p->b_panel : NULL;
    const bool ends = p->ending && left + t.vectors * LANES > p->plain_columns;
    float *c = p->c ? p->c + top * p->c_row + left / PANEL * p->c_panel : NULL;
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        a[r] = p->a + (t.a_is_transposed ? top : (top + r) * a_stride);
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = (vector){0};
    }
    const float *even = end - p->k % STEPS_AT_ONCE * PANEL;
    for (int row = 0; b[0] != even; row += 2) {
        const float *stop = even;
        if (p->ahead) {
            stop = b[0] + dpt_least(even - b[0], STEPS_TO_A_FETCH * PANEL);
            fetch_share(f);
            if (row < t.rows && (p->adds || !ends))
                fetch_rows(t, (char *)vector_in(c, p, row, 0), p->c_row * (int64_t)sizeof *c, sizeof(vector));
            if (row < t.rows && ends)
                fetch_rows(t, place_in(p->ending, top + row, left), bytes_in(&p->ending->to, p->ending->to.row),
                           bytes_in(&p->ending->to, LANES));
        }
        while (b[0] != stop)
            add_terms(t, sums, a, a_stride, b, STEPS_AT_ONCE);
    }
    while (b[0] != end)
        add_terms(t, sums, a, a_stride, b, 1);
    vector kept[TILE_ROWS][TILE_VECTORS];
    if (ends) {
        UNROLLED
        for (int r = 0; r < t.rows; r++) {
            UNROLLED
            for (int v = 0; v < t.vectors; v++)
                kept[r][v] = sums[r][v];
        }
        end_tile(t, kept, p, c, top, left);
        return;
    }
    const dpt_product own = *p; /* which no store can change */
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        UNROLLED
        for (int v = 0; v < t.vectors; v++) {
            vector *to = (vector *)vector_in(c, &own, r, v);
            if (own.adds) /* last, so that a long sum is one of short sums, and rounds less */
                sums[r][v] += *to;
            *to = sums[r][v];
        }
    }
}

/* A function for each shape of tile: in one, they would compete for registers, and take long to compile. */
typedef void tile_code(const dpt_product *p, int64_t top, int64_t left, fetcher *f);
#define DEFINE_TILE(kind, rows, width, ...)                                                                            \
    TARGET static void kind##_##rows##_##width(const dpt_product *p, int64_t top, int64_t left, fetcher *f)            \
    {                                                                                                                  \
        multiply_tile((tile){__VA_ARGS__, rows, width}, p, top, left, f);                                              \
    }
#define LIST_TILE(kind, rows, width, ...) [rows][width] = kind##_##rows##_##width,
#if LANES == 16
#define WIDTHS(f, kind, rows, ...)                                                                                     \
    f(kind, rows, 1, __VA_ARGS__) f(kind, rows, 2, __VA_ARGS__) f(kind, rows, 4, __VA_ARGS__)
#else
#define WIDTHS(f, kind, rows, ...) f(kind, rows, 1, __VA_ARGS__) f(kind, rows, 2, __VA_ARGS__)
#endif
#define SHAPES(f, kind, ...)                                                                                           \
    WIDTHS(f, kind, 1, __VA_ARGS__)                                                                                    \
    WIDTHS(f, kind, 2, __VA_ARGS__) WIDTHS(f, kind, 4, __VA_ARGS__) WIDTHS(f, kind, 6, __VA_ARGS__)
#define TILES(kind, ...)                                                                                               \
    SHAPES(DEFINE_TILE, kind, __VA_ARGS__)                                                                             \
    static tile_code *const kind##_tiles[TILE_ROWS + 1][TILE_VECTORS + 1] = {SHAPES(LIST_TILE, kind, __VA_ARGS__)}

TILES(plain, false, false);
TILES(transposed, true, false);
#if HAS_PAIRS
TILES(paired, false, true);
#else
#define paired_tiles plain_tiles
#endif

TARGET static void multiply(const dpt_product *p)
{
    fetcher f = {0};
    if (p->ahead) {
        int64_t lines = 0;
        for (int i = 0; i < DPT_REGIONS_AHEAD; i++)
            lines += p->ahead[i].rows * (bytes_in(&p->ahead[i], p->ahead[i].columns) / LINE_BYTES + 1);
        int64_t turns =
            dpt_parts(p->m, TILE_ROWS) * dpt_parts(p->n, TILE_VECTORS * LANES) * dpt_parts(p->k, STEPS_TO_A_FETCH);
        f = (fetcher){.region = p->ahead, .last = p->ahead + DPT_REGIONS_AHEAD - 1, .share = dpt_parts(lines, turns)};
    }
    tile_code *const(*tiles)[TILE_VECTORS + 1] = p->a_is_transposed ? transposed_tiles : plain_tiles;
    if (p->has_pairs)
        tiles = paired_tiles;
    for (int64_t top = 0, rows; top < p->m; top += rows) {
        rows = p->m - top;
        rows = rows >= TILE_ROWS && rows != 8 ? TILE_ROWS : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
        for (int64_t left = 0, vectors; left < p->n; left += vectors * LANES) {
            vectors = dpt_parts(p->n - left, LANES);
            vectors = vectors >= TILE_VECTORS ? TILE_VECTORS : vectors >= 2 ? 2 : 1;
            tiles[rows][vectors](p, top, left, &f);
        }
    }
}

#endif
