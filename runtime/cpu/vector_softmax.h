/* The softmax of short rows, and its gradient. Each stage is done for a few rows, whose waits then overlap. */
#ifndef DPT_RUNTIME_CPU_VECTOR_SOFTMAX_H
#define DPT_RUNTIME_CPU_VECTOR_SOFTMAX_H

#include "runtime/cpu/vector_types.h"
#include "support/curves.h"

enum { ROWS_AT_ONCE = 8 };

INLINE void keep_greater(vector *x, const vector *y)
{
    mask is_greater = *y > *x;
    *x = (vector)(((mask)*y & is_greater) | ((mask)*x & ~is_greater));
}

#define OTHER_LANE(bit, i) ((i) ^ (bit))
#define FOLD(x, bit, takes_greater)                                                                                    \
    do {                                                                                                               \
        vector other = SHUFFLE(x, x, EACH_LANE(OTHER_LANE, bit));                                                      \
        if (takes_greater)                                                                                             \
            keep_greater(&(x), &other);                                                                                \
        else                                                                                                           \
            (x) += other;                                                                                              \
    } while (0)

/* The greatest of the lanes, or their sum. */
INLINE float fold(const vector *lanes, bool takes_greater)
{
    vector x = *lanes;
#if LANES == 16
    FOLD(x, 8, takes_greater);
#endif
    FOLD(x, 4, takes_greater);
    FOLD(x, 2, takes_greater);
    FOLD(x, 1, takes_greater);
    return x[0];
}

/* Turns N products into scores, and fills up their last vector with -inf. BIAS is as in dpt_scoring. */
INLINE void score_row(float *x, int64_t n, float scale, const float *bias, int64_t bias_column)
{
    const float shift = bias && !bias_column ? *bias : 0;
    const int64_t whole = n / LANES * LANES;
    for (int64_t i = 0; i < whole; i += LANES) {
        vector *score = (vector *)(x + i);
        if (bias_column)
            *score = scale * *score + *(const vector *)(bias + i);
        else
            *score = scale * *score + shift;
    }
    if (whole == n)
        return;
    float last[LANES];
    memcpy(last, x + whole, sizeof last);
    *(vector *)(x + whole) = -INFINITY - (vector){0};
    for (int64_t i = whole; i < n; i++)
        x[i] = scale * last[i - whole] + (bias_column ? bias[i] : shift);
}

INLINE float greatest_of(const float *x, int64_t n)
{
    vector top = -INFINITY - (vector){0};
    for (int64_t i = 0; i < n; i += LANES)
        keep_greater(&top, (const vector *)(x + i));
    return fold(&top, true);
}

/* Makes each X e to the X - TOP, and gives their sum. */
INLINE float raise_row(float *x, int64_t n, float top)
{
    vector total = {0};
    for (int64_t i = 0; i < n; i += LANES) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            x[i + lane] = dpt_exp_of_negative(x[i + lane] - top);
        total += *(vector *)(x + i);
    }
    return fold(&total, false);
}

TARGET static void softmax(dpt_region x, const dpt_scoring *s)
{
    for (int64_t top = 0; top < x.rows; top += ROWS_AT_ONCE) {
        const int64_t rows = dpt_least(ROWS_AT_ONCE, x.rows - top);
        float *first = (float *)x.first + top * x.row, greatest[ROWS_AT_ONCE], shares[ROWS_AT_ONCE];
        for (int64_t r = 0; r < rows; r++)
            score_row(first + r * x.row, x.columns, s->scale, s->bias ? s->bias + (top + r) * s->bias_row : NULL,
                      s->bias_column);
        for (int64_t r = 0; r < rows; r++)
            greatest[r] = greatest_of(first + r * x.row, x.columns);
        for (int64_t r = 0; r < rows; r++) {
            bool is_empty = s->zeroes_empty_rows && greatest[r] == -INFINITY;
            float total = raise_row(first + r * x.row, x.columns, is_empty ? 0 : greatest[r]);
            shares[r] = is_empty && total == 0 ? 0 : 1 / total;
        }
        for (int64_t r = 0; r < rows; r++)
            for (int64_t i = 0; i < x.columns; i += LANES)
                *(vector *)(first + r * x.row + i) *= shares[r];
    }
}

#define OWN_LANE(bit, i) (i)

TARGET static void softmax_gradient(dpt_region dp, const float *p, float scale)
{
    const mask lanes = {EACH_LANE(OWN_LANE, 0)};
    for (int64_t top = 0; top < dp.rows; top += ROWS_AT_ONCE) {
        const int64_t rows = dpt_least(ROWS_AT_ONCE, dp.rows - top);
        float expected[ROWS_AT_ONCE], sizes[ROWS_AT_ONCE], *slopes = dp.first;
        for (int64_t r = 0; r < rows; r++) {
            vector sum = {0}, size = {0};
            for (int64_t i = 0, at = (top + r) * dp.row; i < dp.columns; i += LANES, at += LANES) {
                mask slope = *(mask *)(slopes + at) & (lanes < (int32_t)dpt_least(dp.columns - i, LANES));
                *(mask *)(slopes + at) = slope;
                sum += *(const vector *)(p + at) * (vector)slope;
                size += (vector)(slope & INT32_MAX);
            }
            expected[r] = fold(&sum, false);
            sizes[r] = fold(&size, false);
        }
        for (int64_t r = 0; r < rows; r++) {
            for (int64_t i = 0, at = (top + r) * dp.row; i < dp.columns; i += LANES, at += LANES) {
                vector *slope = (vector *)(slopes + at);
                if (sizes[r] != 0) /* or they are all 0, and stay so even where P is NaN */
                    *slope = scale * *(const vector *)(p + at) * (*slope - expected[r]);
            }
        }
    }
}

#endif
