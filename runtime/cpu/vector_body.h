/* Defines VECTOR_CODE for vectors of LANES floats and, on x86, those INSTRUCTIONS. vector.h has the contract. */
#include "runtime/cpu/vector.h"
#include "runtime/kernels/formulas_image.h"

#include <string.h>

#ifdef __x86_64__
#define TARGET __attribute__((target(INSTRUCTIONS)))
#else
#define TARGET
#endif
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 6")

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef int32_t mask __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

/* Twelve sums fill AVX2's registers; this depth keeps B in the first-level cache. */
enum { TILE_ROWS = 6, DEPTH = 2048 / LANES };

INLINE void multiply_tile(const dpt_product *p, int rows, int vectors)
{
    vector sums[TILE_ROWS][2];
    UNROLLED
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++)
            sums[r][v] = p->adds ? *(vector *)(p->c + r * p->c_row + v * LANES) : (vector){0};
    const float *a = p->a, *b = p->b;
    _Pragma("GCC unroll 2")
    for (int64_t k = p->k; k > 0; k--, a += p->a_step, b += p->b_step) {
        UNROLLED
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < vectors; v++)
                sums[r][v] += a[r * p->a_row] * *(const vector *)(b + v * LANES);
    }
    UNROLLED
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++)
            *(vector *)(p->c + r * p->c_row + v * LANES) = sums[r][v];
}

INLINE void multiply_panel(dpt_product p, int vectors)
{
    while (p.m > 0) {
        int rows = p.m >= TILE_ROWS && p.m != 8 ? TILE_ROWS : p.m >= 4 ? 4 : p.m >= 2 ? 2 : 1;
        if (rows == TILE_ROWS)
            multiply_tile(&p, TILE_ROWS, vectors);
        else if (rows == 4)
            multiply_tile(&p, 4, vectors);
        else if (rows == 2)
            multiply_tile(&p, 2, vectors);
        else
            multiply_tile(&p, 1, vectors);
        p.m -= rows;
        p.a += rows * p.a_row;
        p.c += rows * p.c_row;
    }
}

TARGET static void multiply(const dpt_product *product)
{
    for (int64_t k = 0; k < product->k; k += DEPTH) {
        dpt_product p = *product;
        p.k = p.k - k < DEPTH ? p.k - k : DEPTH;
        p.adds |= k > 0;
        p.a += k * p.a_step;
        p.b += k * p.b_step;
        if (p.n > LANES)
            multiply_panel(p, 2);
        else
            multiply_panel(p, 1);
    }
}

/* Lavin and Gray's matrices, from the points 0, 1, -1, 2, -2 and infinity: Y = A' [(G g G') * (B' d B)] A. */
typedef enum { B_TRANSPOSED, A_TRANSPOSED, A, G, G_TRANSPOSED } matrix;

/* Reads X and writes Y, each with its own step. */
INLINE void apply(matrix m, vector *y, int y_step, const vector *x, int x_step)
{
#define X(i) x[(i)*x_step]
#define Y(i) y[(i)*y_step]
    if (m == B_TRANSPOSED) {
        vector even4 = X(4) - 4 * X(2), odd4 = X(3) - 4 * X(1), even1 = X(4) - X(2), odd1 = X(3) - X(1);
        Y(0) = 4 * X(0) - 5 * X(2) + X(4);
        Y(1) = even4 + odd4;
        Y(2) = even4 - odd4;
        Y(3) = even1 + 2 * odd1;
        Y(4) = even1 - 2 * odd1;
        Y(5) = 4 * X(1) - 5 * X(3) + X(5);
    } else if (m == A) {
        vector even1 = X(0) + X(2), odd1 = X(1) + X(3), even2 = X(0) + 4 * X(2), odd2 = X(1) + 4 * X(3);
        Y(0) = X(0);
        Y(1) = even1 + odd1;
        Y(2) = even1 - odd1;
        Y(3) = even2 + 2 * odd2;
        Y(4) = even2 - 2 * odd2;
        Y(5) = X(3);
    } else if (m == G) {
        vector even1 = X(0) + X(2), even2 = X(0) * (1.0F / 24) + X(2) * (1.0F / 6);
        Y(0) = X(0) * 0.25F;
        Y(1) = (even1 + X(1)) * (-1.0F / 6);
        Y(2) = (even1 - X(1)) * (-1.0F / 6);
        Y(3) = even2 + X(1) * (1.0F / 12);
        Y(4) = even2 - X(1) * (1.0F / 12);
        Y(5) = X(2);
    } else {
        vector sum1 = X(1) + X(2), gap1 = X(1) - X(2), sum2 = X(3) + X(4), gap2 = X(3) - X(4);
        Y(0) = m == A_TRANSPOSED ? X(0) + sum1 + sum2 : X(0) * 0.25F - sum1 * (1.0F / 6) + sum2 * (1.0F / 24);
        Y(1) = m == A_TRANSPOSED ? gap1 + 2 * gap2 : gap2 * (1.0F / 12) - gap1 * (1.0F / 6);
        Y(2) = m == A_TRANSPOSED ? sum1 + 4 * sum2 : (sum2 - sum1) * (1.0F / 6) + X(5);
        if (m == A_TRANSPOSED)
            Y(3) = gap1 + 8 * gap2 + X(5);
    }
#undef X
#undef Y
}

/* Y = M X M', where X is IN x IN and Y is OUT x OUT. Each has a step from row to row and from column to column. */
typedef struct {
    vector *first;
    int row, column;
} square;

INLINE void transform(matrix m, int in, int out, square y, square x)
{
    vector half[6 * 6];
    UNROLLED
    for (int j = 0; j < in; j++)
        apply(m, half + j, 6, x.first + j * x.column, x.row);
    UNROLLED
    for (int i = 0; i < out; i++)
        apply(m, y.first + i * y.row, y.column, half + i * 6, 1);
}

INLINE square points_at(const float *points, int64_t stride)
{
    return (square){(vector *)points, (int)(6 * stride / LANES), (int)(stride / LANES)};
}

INLINE vector *pixel(dpt_patch p, int i, int j)
{
    bool inside = p.top + i >= 0 && p.top + i < p.height && p.left + j >= 0 && p.left + j < p.width;
    return inside ? (vector *)p.image + (p.top + i) * p.width + p.left + j : NULL;
}

INLINE void patch_to_points(matrix m, int size, float *points, int64_t stride, dpt_patch p)
{
    vector copy[6 * 6];
    square patch = {pixel(p, 0, 0), (int)p.width, 1};
    if (!patch.first || !pixel(p, size - 1, size - 1)) {
        patch = (square){copy, 6, 1};
        for (int i = 0; i < size; i++) {
            UNROLLED
            for (int j = 0; j < size; j++)
                copy[i * 6 + j] = pixel(p, i, j) ? *pixel(p, i, j) : (vector){0};
        }
    }
    transform(m, size, 6, points_at(points, stride), (square){patch.first, patch.row, 1});
}

TARGET static void input_to_points(float *points, int64_t stride, dpt_patch six_by_six)
{
    patch_to_points(B_TRANSPOSED, 6, points, stride, six_by_six);
}

TARGET static void gradient_to_points(float *points, int64_t stride, dpt_patch four_by_four)
{
    patch_to_points(A, 4, points, stride, four_by_four);
}

TARGET static void output_from_points(const float *points, int64_t stride, dpt_patch four_by_four, const float *bias,
                                      bool relu)
{
    vector y[4 * 4], offset = bias ? *(const vector *)bias : (vector){0};
    transform(A_TRANSPOSED, 6, 4, (square){y, 4, 1}, points_at(points, stride));
    for (int i = 0; i < 4; i++) {
        UNROLLED
        for (int j = 0; j < 4; j++) {
            vector value = y[i * 4 + j] + offset, *place = pixel(four_by_four, i, j);
            if (place)
                *place = relu ? (vector)((mask)value & ~(value < 0)) : value;
        }
    }
}

TARGET static void filter_to_points(float *points, int64_t stride, const float *filter, int64_t lane_stride,
                                    bool flipped)
{
    vector g[9];
    for (int i = 0; i < 9; i++) {
        _Pragma("GCC unroll 16")
        for (int lane = 0; lane < LANES; lane++)
            g[flipped ? 8 - i : i][lane] = filter[lane * lane_stride + i];
    }
    transform(G, 3, 6, points_at(points, stride), (square){g, 3, 1});
}

TARGET static void filter_from_points(const float *points, int64_t stride, float *filter, int64_t lane_stride)
{
    vector g[9];
    transform(G_TRANSPOSED, 6, 3, (square){g, 3, 1}, points_at(points, stride));
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 9; i++)
            filter[lane * lane_stride + i] = g[i][lane];
}

/* One vector of channels, from LANE on, of one window. For the gradient, only the lanes of FRESH count. */
INLINE void pool_window(const dpt_args *a, bool is_gradient, int64_t image, int64_t out, dpt_range lines,
                        dpt_range pixels, int64_t lane, mask fresh)
{
    vector *y = (vector *)(DPT_FLOATS_AT(is_gradient) + out + lane);
    mask *stored = (mask *)((int32_t *)a->p[2] + out + lane), winners = (mask){0} - 1;
    mask best = (mask)((vector){0} - 3.402823466e38F);
    if (is_gradient) {
        winners = *stored | ~fresh;
        best = (mask)*y;
    }
    for (int64_t line = lines.begin; line < lines.end; line++) {
        float *x = DPT_FLOATS_AT(!is_gradient) + dpt_pool_index(a, a->pool.in, image, line, pixels.begin) + lane;
        for (int64_t at = pixels.begin; at < pixels.end; at++, x += a->columns) {
            mask place = (mask){0} + (int32_t)(line * a->pool.in[1] + at);
            vector value = *(vector *)x;
            if (is_gradient) {
                *(vector *)x = value + (vector)(best & (winners == place));
            } else {
                mask is_nan = ~(value <= INFINITY), wins = (value > (vector)best) | is_nan;
                winners = (place & wins) | (winners & ~wins);
                best = ((mask)value & wins) | (best & ~wins);
            }
        }
    }
    if (!is_gradient) {
        *y = (vector)best;
        *stored = winners;
    }
}

/* Where the channels do not fill the last vector, it overlaps the one before. */
INLINE void pool_image(const dpt_args *args, bool is_gradient, int64_t image)
{
    const dpt_args a = *args;
    int64_t last = a.columns - LANES;
    mask fresh;
    for (int lane = 0; lane < LANES; lane++)
        fresh[lane] = last + lane >= (a.columns - 1) / LANES * LANES ? -1 : 0;
    for (int64_t line = 0; line < a.pool.out[0]; line++) {
        dpt_range lines = dpt_pool_inputs(&a, 0, line);
        for (int64_t at = 0; at < a.pool.out[1]; at++) {
            dpt_range pixels = dpt_pool_inputs(&a, 1, at);
            int64_t out = dpt_pool_index(&a, a.pool.out, image, line, at);
            for (int64_t lane = 0; lane < last; lane += LANES)
                pool_window(&a, is_gradient, image, out, lines, pixels, lane, (mask){0} - 1);
            pool_window(&a, is_gradient, image, out, lines, pixels, last, fresh);
        }
    }
}

TARGET static void max_pool(const dpt_args *args, int64_t image)
{
    pool_image(args, false, image);
}

TARGET static void max_pool_gradient(const dpt_args *args, int64_t image)
{
    size_t count = (size_t)dpt_pool_index(args, args->pool.in, 1, 0, 0);
    memset((float *)args->p[0] + (size_t)image * count, 0, count * sizeof(float));
    pool_image(args, true, image);
}

const dpt_vector_code VECTOR_CODE = {
    LANES,
    multiply,
    input_to_points,
    gradient_to_points,
    output_from_points,
    filter_to_points,
    filter_from_points,
    max_pool,
    max_pool_gradient,
};
