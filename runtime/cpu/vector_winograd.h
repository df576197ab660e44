/* Winograd's transforms, of a vector of channels at a time: Y = A' [(G g G') * (B' d B)] A, as Lavin and Gray put it.
 * A SIDE of 6 has the points 0, 1, -1, 2, -2 and infinity, and one of 8 has 1/2 and -1/2 as well. */
#ifndef DPT_RUNTIME_CPU_VECTOR_WINOGRAD_H
#define DPT_RUNTIME_CPU_VECTOR_WINOGRAD_H

#include "runtime/cpu/vector_types.h"

enum { TILE = DPT_WINOGRAD_TILE, MAX_SIDE = 8, MAX_FILTER = MAX_SIDE - TILE + 1 };

typedef enum { B_TRANSPOSED, A_TRANSPOSED, A, G, G_TRANSPOSED } matrix;

/* Vectors that lie STEP floats apart. */
typedef struct {
    float *first;
    int64_t step;
} strip;

#define X(i) (*(const vector *)(x.first + (i)*x.step))
#define Y(i) (*(vector *)(y.first + (i)*y.step))

/* A has the powers of each point in its row. G has the same, divided by the product of the point's distances from the
 * others. PAIR 0 is the point 0, and the rest are a point and its negative. */
INLINE float entry(matrix m, int side, int pair, int power)
{
    static const float powers[][MAX_FILTER] = {{1}, {1, 1, 1, 1, 1}, {1, 2, 4, 8, 16}, {1, .5F, .25F, .125F, .0625F}};
    static const float shares[][4] = {{1.0F / 4, -1.0F / 6, 1.0F / 24}, {1, -2.0F / 9, 1.0F / 90, 32.0F / 45}};
    return powers[pair][power] * (m == G || m == G_TRANSPOSED ? shares[side == 8][pair] : 1);
}

/* A or G: the values at the points of a polynomial with COUNT terms. */
INLINE void evaluate(matrix m, int side, int count, strip y, strip x)
{
    vector terms[MAX_FILTER];
    UNROLLED
    for (int i = 0; i < count; i++)
        terms[i] = X(i);
    Y(0) = terms[0] * entry(m, side, 0, 0);
    UNROLLED
    for (int pair = 1; pair < side / 2; pair++) {
        vector halves[2] = {terms[0] * entry(m, side, pair, 0), terms[1] * entry(m, side, pair, 1)};
        UNROLLED
        for (int i = 2; i < count; i++)
            halves[i % 2] += terms[i] * entry(m, side, pair, i);
        Y(2 * pair - 1) = halves[0] + halves[1];
        Y(2 * pair) = halves[0] - halves[1];
    }
    Y(side - 1) = terms[count - 1];
}

/* The transpose of either. */
INLINE void collect(matrix m, int side, int count, strip y, strip x)
{
    vector halves[MAX_SIDE / 2][2], first = X(0), last = X(side - 1);
    UNROLLED
    for (int pair = 1; pair < side / 2; pair++) {
        halves[pair][0] = X(2 * pair - 1) + X(2 * pair);
        halves[pair][1] = X(2 * pair - 1) - X(2 * pair);
    }
    UNROLLED
    for (int i = 0; i < count; i++) {
        vector sum = halves[1][i % 2] * entry(m, side, 1, i);
        UNROLLED
        for (int pair = 2; pair < side / 2; pair++)
            sum += halves[pair][i % 2] * entry(m, side, pair, i);
        if (i == 0)
            sum += first * entry(m, side, 0, 0);
        if (i == count - 1)
            sum += last;
        Y(i) = sum;
    }
}

/* B' */
INLINE void spread(int side, strip y, strip x)
{
    vector d[MAX_SIDE], even[MAX_SIDE / 2], odd[MAX_SIDE / 2];
    UNROLLED
    for (int i = 0; i < side; i++)
        d[i] = X(i);
    if (side == 6) {
        Y(0) = 4 * d[0] - 5 * d[2] + d[4];
        even[1] = d[4] - 4 * d[2];
        odd[1] = d[3] - 4 * d[1];
        even[2] = d[4] - d[2];
        odd[2] = 2 * (d[3] - d[1]);
        Y(5) = 4 * d[1] - 5 * d[3] + d[5];
    } else {
        Y(0) = d[0] - d[6] + 5.25F * (d[4] - d[2]);
        even[1] = d[2] + d[6] - 4.25F * d[4];
        odd[1] = d[1] + d[5] - 4.25F * d[3];
        even[2] = d[6] + 0.25F * d[2] - 1.25F * d[4];
        odd[2] = 0.5F * d[1] - 2.5F * d[3] + 2 * d[5];
        even[3] = d[6] + 4 * d[2] - 5 * d[4];
        odd[3] = 2 * d[1] - 2.5F * d[3] + 0.5F * d[5];
        Y(7) = d[7] - d[1] + 5.25F * (d[3] - d[5]);
    }
    UNROLLED
    for (int pair = 1; pair < side / 2; pair++) {
        Y(2 * pair - 1) = even[pair] + odd[pair];
        Y(2 * pair) = even[pair] - odd[pair];
    }
}

#undef X
#undef Y

/* How many values lie on the side of M that is not the points'. */
INLINE int size_of(matrix m, int side)
{
    return m == B_TRANSPOSED ? side : m == A || m == A_TRANSPOSED ? TILE : side - TILE + 1;
}

INLINE void apply(matrix m, int side, strip y, strip x)
{
    if (m == B_TRANSPOSED)
        spread(side, y, x);
    else if (m == A || m == G)
        evaluate(m, side, size_of(m, side), y, x);
    else
        collect(m, side, size_of(m, side), y, x);
}

/* Vectors with a step from row to row and from column to column. */
typedef struct {
    float *first;
    int64_t row, column;
} square;

INLINE square packed(vector *vectors, int size)
{
    return (square){(float *)vectors, size * LANES, LANES};
}

INLINE square at_points(dpt_points points, int side)
{
    return (square){points.first, side * points.stride, points.stride};
}

/* Y = M X M' */
INLINE void transform(matrix m, int side, square y, square x)
{
    bool collects = m == A_TRANSPOSED || m == G_TRANSPOSED;
    int in = collects ? side : size_of(m, side), out = collects ? size_of(m, side) : side;
    vector half[MAX_SIDE * MAX_SIDE];
    UNROLLED
    for (int j = 0; j < in; j++)
        apply(m, side, (strip){(float *)(half + j), side * LANES}, (strip){x.first + j * x.column, x.row});
    UNROLLED
    for (int i = 0; i < out; i++)
        apply(m, side, (strip){y.first + i * y.row, y.column}, (strip){(float *)(half + i * side), LANES});
}

INLINE vector *pixel(const dpt_patch *p, int i, int j)
{
    bool inside = p->top + i >= 0 && p->top + i < p->height && p->left + j >= 0 && p->left + j < p->width;
    return inside ? (vector *)(p->image + ((p->top + i) * p->width + p->left + j) * p->block) : NULL;
}

INLINE void patch_to_points(matrix m, int side, dpt_points points, dpt_patch p)
{
    int size = size_of(m, side);
    vector copy[MAX_SIDE * MAX_SIDE];
    square patch = {(float *)pixel(&p, 0, 0), p.width * p.block, p.block};
    if (!patch.first || !pixel(&p, size - 1, size - 1)) {
        patch = packed(copy, size);
        for (int i = 0; i < size; i++) {
            UNROLLED
            for (int j = 0; j < size; j++)
                copy[i * size + j] = pixel(&p, i, j) ? *pixel(&p, i, j) : (vector){0};
        }
    }
    transform(m, side, at_points(points, side), patch);
}

INLINE void patch_from_points(int side, dpt_points points, dpt_patch p, const float *bias, bool relu)
{
    vector y[TILE * TILE], offset = bias ? *(const vector *)bias : (vector){0};
    transform(A_TRANSPOSED, side, packed(y, TILE), at_points(points, side));
    for (int i = 0; i < TILE; i++) {
        UNROLLED
        for (int j = 0; j < TILE; j++) {
            vector value = y[i * TILE + j] + offset, *place = pixel(&p, i, j);
            if (place)
                *place = relu ? (vector)((mask)value & ~(value < 0)) : value;
        }
    }
}

INLINE void weights_to_points(int side, dpt_points points, const float *filter, int64_t lane_stride, bool flipped)
{
    int size = size_of(G, side), count = size * size;
    vector g[MAX_FILTER * MAX_FILTER];
    for (int i = 0; i < count; i++) {
        vector weights;
        _Pragma("GCC unroll 16")
        for (int lane = 0; lane < LANES; lane++)
            weights[lane] = filter[lane * lane_stride + i];
        g[flipped ? count - 1 - i : i] = weights;
    }
    transform(G, side, at_points(points, side), packed(g, size));
}

INLINE void weights_from_points(int side, dpt_points points, float *filter, int64_t lane_stride)
{
    int size = size_of(G, side), count = size * size;
    vector g[MAX_FILTER * MAX_FILTER];
    transform(G_TRANSPOSED, side, packed(g, size), at_points(points, side));
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < count; i++)
            filter[lane * lane_stride + i] = g[i][lane];
}

/* Defines winograd_SIDE. */
#define WINOGRAD_CODE(side)                                                                                            \
    TARGET static void input_to_points_##side(dpt_points points, const dpt_patch *patch)                               \
    {                                                                                                                  \
        patch_to_points(B_TRANSPOSED, side, points, *patch);                                                           \
    }                                                                                                                  \
    TARGET static void gradient_to_points_##side(dpt_points points, const dpt_patch *patch)                            \
    {                                                                                                                  \
        patch_to_points(A, side, points, *patch);                                                                      \
    }                                                                                                                  \
    TARGET static void output_from_points_##side(dpt_points points, const dpt_patch *patch, const float *bias,         \
                                                 bool relu)                                                            \
    {                                                                                                                  \
        patch_from_points(side, points, *patch, bias, relu);                                                           \
    }                                                                                                                  \
    TARGET static void filter_to_points_##side(dpt_points points, const float *filter, int64_t lane_stride,            \
                                               bool flipped)                                                           \
    {                                                                                                                  \
        weights_to_points(side, points, filter, lane_stride, flipped);                                                 \
    }                                                                                                                  \
    TARGET static void filter_from_points_##side(dpt_points points, float *filter, int64_t lane_stride)                \
    {                                                                                                                  \
        weights_from_points(side, points, filter, lane_stride);                                                        \
    }                                                                                                                  \
    static const dpt_winograd_code winograd_##side = {input_to_points_##side, gradient_to_points_##side,               \
                                                      output_from_points_##side, filter_to_points_##side,              \
                                                      filter_from_points_##side};

WINOGRAD_CODE(6)
WINOGRAD_CODE(8)

#endif
