/* Matrix products, a tile of registers at a time. */
#ifndef DPT_RUNTIME_CPU_VECTOR_PRODUCT_H
#define DPT_RUNTIME_CPU_VECTOR_PRODUCT_H

#include "runtime/cpu/vector_types.h"

/* Twelve sums fill AVX2's registers. */
enum { TILE_ROWS = 6, PANEL = 2 * LANES, STEPS_AT_ONCE = 4 };

/* What is constant in one copy of the inner loop. With its strides known, it is little but loads and arithmetic. */
typedef struct {
    int rows, vectors;
    bool a_is_transposed;
} tile;

/* Keeps POINTER in a register, where the compiler would keep each of its offsets, on the stack. */
#define HOLD(pointer) __asm__("" : "+r"(pointer))

/* Adds STEPS terms to each sum, and moves A past them. A has a pointer to each row, or if transposed to the first. */
INLINE void add_terms(tile t, vector sums[TILE_ROWS][2], const float **a, int64_t a_stride, const float *b, int steps)
{
    UNROLLED
    for (int step = 0; step < steps; step++) {
        vector y[2];
        for (int v = 0; v < t.vectors; v++)
            y[v] = *(const vector *)(b + step * PANEL + v * LANES);
        UNROLLED
        for (int r = 0; r < t.rows; r++) {
            vector x = (t.a_is_transposed ? a[0][r] : a[r][step]) - (vector){0};
            for (int v = 0; v < t.vectors; v++)
                ADD_PRODUCT(sums[r][v], x, y[v]);
        }
        if (t.a_is_transposed) {
            a[0] += a_stride;
            HOLD(a[0]);
        }
    }
    if (t.a_is_transposed)
        return;
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        a[r] += steps;
        HOLD(a[r]);
    }
}

INLINE void multiply_tile(tile t, const dpt_product *p)
{
    vector sums[TILE_ROWS][2];
    const float *a[TILE_ROWS], *b = p->b, *end = b + p->k * PANEL;
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        a[r] = p->a + r * (t.a_is_transposed ? 0 : p->a_stride);
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = (vector){0};
    }
    for (const float *even = end - p->k % STEPS_AT_ONCE * PANEL; b != even; b += STEPS_AT_ONCE * PANEL)
        add_terms(t, sums, a, p->a_stride, b, STEPS_AT_ONCE);
    for (; b != end; b += PANEL)
        add_terms(t, sums, a, p->a_stride, b, 1);
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        for (int v = 0; v < t.vectors; v++) {
            vector *c = (vector *)(p->c + r * p->c_row + v * LANES);
            if (p->adds) /* last, so that a long sum is one of short sums, and rounds less */
                sums[r][v] += *c;
            *c = sums[r][v];
        }
    }
}

/* What is left to fetch of a region, in equal shares for each tile. */
typedef struct {
    dpt_region left;
    int64_t column, share;
} fetcher;

INLINE void fetch_share(fetcher *f)
{
    for (int64_t wanted = f->share; wanted > 0 && f->left.rows > 0;) {
        int64_t end = f->column + wanted < f->left.columns ? f->column + wanted : f->left.columns;
        wanted -= end - f->column;
        for (; f->column < end; f->column += DPT_LINE_FLOATS)
            __builtin_prefetch(f->left.first + f->column, 0, 2);
        if (f->column >= f->left.columns) {
            f->column = 0;
            f->left.first += f->left.row;
            f->left.rows--;
        }
    }
}

/* ROWS rows of C, in all its panels. */
INLINE void multiply_rows(int rows, bool a_is_transposed, dpt_product p, fetcher *f)
{
    for (; p.n > 0; p.n -= PANEL, p.b += p.b_panel, p.c += p.c_panel) {
        fetch_share(f);
        if (p.n > LANES)
            multiply_tile((tile){rows, 2, a_is_transposed}, &p);
        else
            multiply_tile((tile){rows, 1, a_is_transposed}, &p);
    }
}

INLINE void multiply_all(bool a_is_transposed, dpt_product p)
{
    fetcher f = {p.ahead};
    if (p.ahead.rows > 0)
        f.share = DPT_LINE_FLOATS * dpt_parts(p.ahead.rows * dpt_parts(p.ahead.columns, DPT_LINE_FLOATS),
                                              dpt_parts(p.m, TILE_ROWS) * dpt_parts(p.n, PANEL));
    while (p.m > 0) {
        int rows = p.m >= TILE_ROWS && p.m != 8 ? TILE_ROWS : p.m >= 4 ? 4 : p.m >= 2 ? 2 : 1;
        if (rows == TILE_ROWS)
            multiply_rows(TILE_ROWS, a_is_transposed, p, &f);
        else if (rows == 4)
            multiply_rows(4, a_is_transposed, p, &f);
        else if (rows == 2)
            multiply_rows(2, a_is_transposed, p, &f);
        else
            multiply_rows(1, a_is_transposed, p, &f);
        p.m -= rows;
        p.a += rows * (a_is_transposed ? 1 : p.a_stride);
        p.c += rows * p.c_row;
    }
}

TARGET static void multiply(const dpt_product *product)
{
    if (product->a_is_transposed)
        multiply_all(true, *product);
    else
        multiply_all(false, *product);
}

#endif
