/* Copies, activations, arithmetic, sums and fills. A comment gives the operands in order. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_ELEMENTWISE_H
#define DPT_RUNTIME_KERNELS_FORMULAS_ELEMENTWISE_H

#include "runtime/kernels/formulas.h"

/* dpt_type's numbers; support/shape.h is not C++. */
enum { DPT_AS_FLOAT = 1, DPT_AS_INT32, DPT_AS_INT64, DPT_AS_UINT8, DPT_AS_DOUBLE };

DPT_PORTABLE double dpt_load(const void *data, int type, int64_t i)
{
    return type == DPT_AS_FLOAT   ? ((const float *)data)[i]
           : type == DPT_AS_INT32 ? ((const int32_t *)data)[i]
           : type == DPT_AS_INT64 ? (double)((const int64_t *)data)[i]
           : type == DPT_AS_UINT8 ? ((const uint8_t *)data)[i]
                                  : ((const double *)data)[i];
}

/* What an integer cannot hold, NaN too, becomes its lowest value, which is no valid label. */
DPT_PORTABLE void dpt_store(void *data, int type, int64_t i, double value)
{
    if (type == DPT_AS_FLOAT)
        ((float *)data)[i] = (float)value;
    else if (type == DPT_AS_INT32)
        ((int32_t *)data)[i] = fabs(value) < 2147483648.0 ? (int32_t)value : INT32_MIN;
    else if (type == DPT_AS_INT64)
        ((int64_t *)data)[i] = fabs(value) < 9223372036854775808.0 ? (int64_t)value : INT64_MIN;
    else if (type == DPT_AS_UINT8)
        ((uint8_t *)data)[i] = fabs(value) < 2147483648.0 ? (uint8_t)(int32_t)value : 0;
    else
        ((double *)data)[i] = value;
}

/* y, x: rows of floats, each tensor with its own stride. */
DPT_MAP(copy)
{
    float *y = DPT_FLOATS_AT(0) + row * a->stride.to;
    const float *x = DPT_FLOATS_AT(1) + row * a->stride.from;
    DPT_EACH (i)
        y[i] = x[i];
}

DPT_MAP(cast)
{
    if (a->cast.from == DPT_AS_UINT8 && a->cast.to == DPT_AS_FLOAT) {
        DPT_EACH (i)
            DPT_FLOATS_AT(0)[i] = ((const uint8_t *)a->p[1])[i];
        return;
    }
    for (int64_t i = begin; i < end; i++)
        dpt_store(a->p[0], a->cast.to, i, dpt_load(a->p[1], a->cast.from, i));
}

/* Defines the formula y = EXPRESSION of x, and the one for its gradient, dx = SLOPE of y and dy. */
#define DPT_UNARY(name, expression)                                                                                    \
    DPT_MAP(name)                                                                                                      \
    {                                                                                                                  \
        DPT_EACH (i) {                                                                                                 \
            float x = DPT_FLOATS_AT(1)[i];                                                                             \
            DPT_FLOATS_AT(0)[i] = (expression);                                                                        \
        }                                                                                                              \
    }
#define DPT_ACTIVATION(name, expression, slope)                                                                        \
    DPT_UNARY(name, expression)                                                                                        \
    DPT_MAP(name##_gradient)                                                                                           \
    {                                                                                                                  \
        DPT_EACH (i) {                                                                                                 \
            float y = DPT_FLOATS_AT(1)[i], dy = DPT_FLOATS_AT(2)[i];                                                   \
            DPT_FLOATS_AT(0)[i] = (slope);                                                                             \
        }                                                                                                              \
    }

/* A NaN stays one, so that it reaches the loss. */
DPT_PORTABLE float dpt_rectify(float x)
{
    return x < 0 ? 0 : x;
}

DPT_UNARY(scale, a->alpha *x + a->beta)
DPT_UNARY(power, a->alpha == 2 ? x * x : a->alpha == 0.5F ? sqrtf(x) : powf(x, a->alpha))
DPT_ACTIVATION(relu, x<0 ? a->alpha * x + 0.0F : x, y> 0 ? dy : a->alpha *dy)
DPT_ACTIVATION(elu, x > 0 ? x : a->alpha * expm1f(x), y > 0 ? dy : dy * (y + a->alpha))
DPT_ACTIVATION(sigmoid, 1 / (1 + expf(-x)), dy *y *(1 - y))
DPT_ACTIVATION(tanh, tanhf(x), dy *(1 - y * y))

/* y, then up to DPT_SUM_TERMS pairs of a tensor and an optional weight. y may be any of the tensors. */
DPT_MAP(weighted_sum)
{
    const float *x[DPT_SUM_TERMS];
    float w[DPT_SUM_TERMS];
    for (int t = 0; t < DPT_SUM_TERMS; t++) {
        x[t] = DPT_FLOATS_AT(1 + 2 * t);
        w[t] = a->p[2 + 2 * t] ? *DPT_FLOATS_AT(2 + 2 * t) : 1;
    }
    float *y = DPT_FLOATS_AT(0);
    if (x[3]) {
        DPT_EACH (i)
            y[i] = w[0] * x[0][i] + w[1] * x[1][i] + w[2] * x[2][i] + w[3] * x[3][i];
    } else if (x[2]) {
        DPT_EACH (i)
            y[i] = w[0] * x[0][i] + w[1] * x[1][i] + w[2] * x[2][i];
    } else if (x[1]) {
        DPT_EACH (i)
            y[i] = w[0] * x[0][i] + w[1] * x[1][i];
    } else {
        DPT_EACH (i)
            y[i] = w[0] * x[0][i];
    }
}

/* dx, x, y, dy, [what is left of dy for later inputs] */
DPT_MAP(max_gradient)
{
    DPT_EACH (i) {
        float dy = DPT_FLOATS_AT(3)[i], dx = DPT_FLOATS_AT(1)[i] == DPT_FLOATS_AT(2)[i] ? dy : 0;
        DPT_FLOATS_AT(0)[i] = dx;
        if (a->p[4])
            DPT_FLOATS_AT(4)[i] = dy - dx;
    }
}

#define DPT_BINARY_CASE(kind, expression)                                                                              \
    case kind:                                                                                                         \
        DPT_EACH (i) {                                                                                                 \
            float u = u_moves ? us[i] : us[0], v = v_moves ? vs[i] : vs[0];                                            \
            y[i] = (expression);                                                                                       \
        }                                                                                                              \
        break

DPT_PORTABLE void dpt_binary_span(dpt_binary_kind kind, float *y, const float *us, bool u_moves, const float *vs,
                                  bool v_moves, int64_t begin, int64_t end)
{
    switch (kind) {
        DPT_BINARY_CASE(DPT_ADD, u + v);
        DPT_BINARY_CASE(DPT_SUB, u - v);
        DPT_BINARY_CASE(DPT_MUL, u * v);
        DPT_BINARY_CASE(DPT_DIV, u / v);
        DPT_BINARY_CASE(DPT_DIV_OR_ZERO, v == 0 ? 0 : u / v);
        DPT_BINARY_CASE(DPT_MAX, u < v || v != v ? v : u);
        DPT_BINARY_CASE(DPT_PRELU, u > 0 ? u : u * v);
        DPT_BINARY_CASE(DPT_PRELU_SLOPE, u > 0 ? 1 : v);
        DPT_BINARY_CASE(DPT_MUL_NEGATIVE, u > 0 ? 0 : u * v);
    }
}

/* y, u, v, broadcast by their strides. The last of the dims is the columns, and there a stride is 0 or 1. */
DPT_MAP(binary)
{
    enum { LAST = DPT_GRID_RANK - 1 };
    float *y = DPT_FLOATS_AT(0) + row * a->binary.dims[LAST];
    const float *u = DPT_FLOATS_AT(1), *v = DPT_FLOATS_AT(2);
    for (int axis = LAST - 1; row; axis--) {
        int64_t at = row % a->binary.dims[axis];
        u += at * a->binary.strides[0][axis];
        v += at * a->binary.strides[1][axis];
        row /= a->binary.dims[axis];
    }
    if (!a->binary.strides[1][LAST])
        dpt_binary_span(a->binary.kind, y, u, true, v, false, begin, end);
    else if (!a->binary.strides[0][LAST])
        dpt_binary_span(a->binary.kind, y, u, false, v, true, begin, end);
    else
        dpt_binary_span(a->binary.kind, y, u, true, v, true, begin, end);
}

/* y [rows, columns] in place, [bias] */
DPT_MAP(add_bias)
{
    float *y = DPT_FLOATS_AT(0) + row * a->columns;
    const float *bias = DPT_FLOATS_AT(1);
    DPT_EACH (i) {
        float sum = bias ? y[i] + bias[i] : y[i];
        y[i] = a->relu ? dpt_rectify(sum) : sum;
    }
}

/* y [columns], x [groups, columns] */
DPT_MAP(sum_columns)
{
    float *y = DPT_FLOATS_AT(0);
    const float *x = DPT_FLOATS_AT(1);
    DPT_EACH (i)
        y[i] = x[i];
    for (int64_t group = 1; group < a->groups; group++)
        DPT_EACH (i)
            y[i] += x[group * a->columns + i];
}

/* y, x, [a factor shaped like x]. x is `axes`; its summed axes are the groups and the columns. */
DPT_SUM(sum_axes)
{
    const int64_t *n = a->axes;
    int64_t middle = row / n[4], step = n[4];
    int64_t first = ((middle / n[2] * n[1] + group) * n[2] + middle % n[2]) * n[3] * step + row % step;
    const float *x = DPT_FLOATS_AT(1) + first, *factor = a->p[2] ? DPT_FLOATS_AT(2) + first : x;
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += a->p[2] ? x[i * step] * factor[i * step] : x[i * step];
    return total;
}

/* y, x: of |x| to the alpha, which is 1 or 2. */
DPT_SUM(sum_powers)
{
    const float *x = DPT_FLOATS_AT(1);
    float total = 0;
    DPT_EACH_INTO (i, total)
        total += a->alpha == 1 ? fabsf(x[i]) : x[i] * x[i];
    return total;
}

/* dx [rows, columns], dy [rows], [x]: the gradient of a sum over each row, of x to the alpha, which is 1 or 2; or, with
 * no x, of x itself. */
DPT_MAP(spread)
{
    float dy = (float)a->scale * DPT_FLOATS_AT(1)[row], *dx = DPT_FLOATS_AT(0) + row * a->columns;
    DPT_EACH (i) {
        float x = a->p[2] ? DPT_FLOATS_AT(2)[row * a->columns + i] : 0;
        dx[i] = !a->p[2] ? dy : a->alpha == 2 ? 2 * x * dy : x > 0 ? dy : x < 0 ? -dy : 0;
    }
}

/* total, x: total = beta total + alpha x, from 0 at the first batch of an update. */
DPT_MAP(accumulate)
{
    float *total = DPT_FLOATS_AT(0);
    bool is_first = a->run->is_first;
    DPT_EACH (i)
        total[i] = (is_first ? 0 : a->beta * total[i]) + a->alpha * DPT_FLOATS_AT(1)[i];
}

DPT_PORTABLE uint64_t dpt_random_key(const dpt_args *a)
{
    return dpt_random_bits(dpt_random_bits(a->run->seed, (uint64_t)a->random.stream), (uint64_t)a->run->batch);
}

/* y, x, [mask] */
DPT_MAP(dropout)
{
    uint64_t key = dpt_random_key(a);
    DPT_EACH (i) {
        bool kept = dpt_random_uniform(key, (uint64_t)(a->random.first + i)) < a->random.keep;
        DPT_FLOATS_AT(0)[i] = kept ? DPT_FLOATS_AT(1)[i] / a->random.keep : 0;
        if (a->p[2])
            ((uint8_t *)a->p[2])[i] = kept;
    }
}

/* dx, dy, mask */
DPT_MAP(dropout_gradient)
{
    DPT_EACH (i) {
        float scaled = DPT_FLOATS_AT(1)[i] / a->random.keep;
        DPT_FLOATS_AT(0)[i] = ((const uint8_t *)a->p[2])[i] ? scaled : 0;
    }
}

DPT_MAP(fill_constant)
{
    for (int64_t i = begin; i < end; i++)
        dpt_store(a->p[0], a->cast.to, i, a->scale);
}

/* Integers from low to high; or alpha times a normal or a uniform number, plus beta, kept with the chance `keep`. */
DPT_MAP(fill_random)
{
    uint64_t key = dpt_random_key(a), second_key = dpt_random_bits(~key, 0);
    for (int64_t i = begin; i < end; i++) {
        uint64_t index = (uint64_t)(a->random.first + i), choices = (uint64_t)(a->random.high - a->random.low) + 1;
        if (a->random.type == DPT_AS_INT32) {
            ((int32_t *)a->p[0])[i] = (int32_t)(a->random.low + (int64_t)(dpt_random_bits(key, index) % choices));
        } else {
            float x = a->random.normal ? dpt_random_normal(key, index) : dpt_random_uniform(key, index);
            bool kept = a->random.keep >= 1 || dpt_random_uniform(second_key, index) < a->random.keep;
            DPT_FLOATS_AT(0)[i] = kept ? a->alpha * x + a->beta : 0;
        }
    }
}

#endif
