/* Formulas that work on runs of neighbouring elements: a few cache lines on a CPU, and 16 bytes of narrow numbers in a
 * GPU thread's registers. Their operands are dpt_numbers, which they read and write as floats whatever the type.
 *   DPT_WIDE  is a DPT_MAP.
 *   DPT_ROW   has a whole row, which on a GPU several threads share. Each must reach every dpt_row_sum and dpt_row_max,
 *             may read again only the runs that it wrote itself, and leaves what is written once to DPT_LEADS_ROW.
 *
 *     DPT_ROW(mean, dpt_numbers y, dpt_numbers x)
 *     {
 *         float total = 0;
 *         DPT_RUNS (at, n) {
 *             DPT_GET(xs, x, row * a->columns + at, n);
 *             DPT_LANES (i, n, reduction(+ : total))
 *                 total += xs[i];
 *         }
 *         total = dpt_row_sum(total);
 *         if (DPT_LEADS_ROW)
 *             dpt_store(y.data, y.type, row, total / a->columns);
 *     }
 */
#ifndef DPT_RUNTIME_KERNELS_RUNS_H
#define DPT_RUNTIME_KERNELS_RUNS_H

#include "runtime/kernels/elements.h"

/* Element i is i * step into `data`, which is NULL for an absent operand. */
typedef struct dpt_numbers {
    void *data;
    int type;
    int64_t step;
} dpt_numbers;

DPT_PORTABLE dpt_numbers dpt_operand_numbers(const dpt_args *a, int index)
{
    dpt_numbers x = {a->p[index], a->types[index], 1};
    return x;
}

/* Those of X from FIRST on, STEP apart. X is floats or narrow. */
DPT_PORTABLE dpt_numbers dpt_from(dpt_numbers x, int64_t first, int64_t step)
{
    dpt_numbers part = {x.data ? (char *)x.data + first * (x.type == DPT_FLOAT ? 4 : 2) : NULL, x.type, step};
    return part;
}

DPT_PORTABLE float dpt_number(dpt_numbers x, int64_t i)
{
    /* NOLINTBEGIN(clang-analyzer-core.NullDereference): only an optional operand is absent, and its reader asks */
    return x.type == DPT_FLOAT ? ((const float *)x.data)[i * x.step]
                               : dpt_widen((dpt_type)x.type, ((const uint16_t *)x.data)[i * x.step]);
    /* NOLINTEND(clang-analyzer-core.NullDereference) */
}

/* A back end gives DPT_RUN, the most elements in a run; DPT_LANES, a loop over N of them; and these, in which ROOM is
 * DPT_RUN floats:
 *   dpt_get(room, x, at, n)    the N elements of X from AT on, in ROOM or where they lie
 *   dpt_same(room, values)     VALUES, or a copy of them in ROOM
 *   dpt_place(room, y, at)     where to work out those of Y: ROOM, or where they belong
 *   dpt_put(y, at, values, n)  stores them, unless they are there
 *   DPT_FILLED(n)              how many lanes dpt_get fills: N, or all if a loop over those is quicker
 *   dpt_row_sum, dpt_row_max   of a value from each thread of a DPT_ROW */
#ifdef DPT_ON_GPU
#include "runtime/cuda/runs.h"
#else
#include "runtime/cpu/runs.h"
#endif

#define DPT_RUNS(at, n)                                                                                                \
    for (int64_t at = begin, n; n = end - at < DPT_RUN ? end - at : (int64_t)DPT_RUN, at < end; at += stride)
#define DPT_GET(name, x, at, n)                                                                                        \
    float name##_room[DPT_RUN];                                                                                        \
    const float *name = dpt_get(name##_room, x, at, n)
/* The same, but OTHERWISE in each lane if X is absent. */
#define DPT_GET_OR(name, x, at, n, otherwise)                                                                          \
    float name##_room[DPT_RUN];                                                                                        \
    const float *name = (x).data ? dpt_get(name##_room, x, at, n) : dpt_repeat(name##_room, otherwise, n)
#define DPT_PLACE(name, y, at) float name##_room[DPT_RUN], *name = dpt_place(name##_room, y, at)
#define DPT_LEADS_ROW (begin == 0)

DPT_RUN_CODE float *dpt_repeat(float *room, float value, int64_t n)
{
    DPT_LANES (i, DPT_FILLED(n), )
        room[i] = value;
    return room;
}

/* The runs start at `begin`, and each `stride` further. */
#define DPT_RUN_SPAN(name, ...)                                                                                        \
    DPT_RUN_CODE void dpt_span_##name(const dpt_args *a, int64_t row, int64_t begin, int64_t end, int64_t stride,      \
                                      __VA_ARGS__)
#define DPT_WIDE(name, ...)                                                                                            \
    DPT_RUN_SPAN(name, __VA_ARGS__);                                                                                   \
    DPT_RUN_CODE void dpt_formula_##name(const dpt_args *a, int64_t row, int64_t begin, int64_t end, int64_t stride)   \
    {                                                                                                                  \
        dpt_span_##name(a, row, begin, end, stride, DPT_OPERANDS_AS(DPT_NUMBERS, __VA_ARGS__));                        \
    }                                                                                                                  \
    DPT_RUN_SPAN(name, __VA_ARGS__)
#define DPT_ROW DPT_WIDE
#define DPT_NUMBERS(index) dpt_operand_numbers(a, index)

#endif
