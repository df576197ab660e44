/* Winograd's transforms, of a vector of channels at a time: Y = A' [(G g G') * (B' d B)] A, as Lavin and Gray put it.
 * A SIDE of 6 has the points 0, 1, -1, 2, -2 and infinity, and one of 8 has 1/2 and -1/2 as well. */
#ifndef DPT_RUNTIME_CPU_VECTOR_WINOGRAD_H
#define DPT_RUNTIME_CPU_VECTOR_WINOGRAD_H

#include "runtime/cpu/vector_types.h"

enum { TILE = DPT_WINOGRAD_TILE, MAX_SIDE = 8, MAX_FILTER = MAX_SIDE - TILE + 1 };

/* Each of these leads to the points, and its transpose back from them. */
typedef enum { A, B_TRANSPOSED, G } matrix;

/* How many columns M has. */
INLINE int size_of(matrix m, int side)
{
    return m == A ? TILE : m == G ? side - TILE + 1 : side;
}

/* The rows are for the point 0, for each positive point, and for infinity. That of a negative point is the positive
 * one's, with the odd columns negated. A has a point's powers, and G the same over the product of its distances from
 * the others. */
INLINE float entry(matrix m, int side, int row, int column)
{
    static const float powers[][MAX_FILTER] = {{1}, {1, 1, 1, 1, 1}, {1, 2, 4, 8, 16}, {1, .5F, .25F, .125F, .0625F}};
    static const float shares[][4] = {{1.0F / 4, -1.0F / 6, 1.0F / 24}, {1, -2.0F / 9, 1.0F / 90, 32.0F / 45}};
    static const float b_transposed[][5][MAX_SIDE] = {
        {{4, 0, -5, 0, 1}, {0, -4, -4, 1, 1}, {0, -2, -1, 2, 1}, {0, 4, 0, -5, 0, 1}},
        {{1, 0, -5.25F, 0, 5.25F, 0, -1},
         {0, 1, 1, -4.25F, -4.25F, 1, 1},
         {0, .5F, .25F, -2.5F, -1.25F, 2, 1},
         {0, 2, 4, -2.5F, -5, .5F, 1},
         {0, -1, 0, 5.25F, 0, -5.25F, 0, 1}},
    };
    if (m == B_TRANSPOSED)
        return b_transposed[side == 8][row][column];
    if (row == side / 2)
        return column == size_of(m, side) - 1 ? 1 : 0;
    return powers[row][column] * (m == G ? shares[side == 8][row] : 1);
}

/* The loops are unrolled, so that entries of 0 and 1 cost nothing; and neither does adding to -0. */
#define NO_TERMS (-(vector){0})

INLINE void add_term(vector *sum, float factor, const vector *x)
{
    if (factor != 0)
        *sum += factor * *x;
}

/* Vectors that lie STEP floats apart. */
typedef struct {
    float *first;
    int64_t step;
} strip;

INLINE vector *item(strip s, int index)
{
    return (vector *)(s.first + index * s.step);
}

INLINE void to_points(matrix m, int side, strip y, strip x)
{
    int size = size_of(m, side);
    vector values[MAX_SIDE];
    UNROLLED
    for (int i = 0; i < size; i++)
        values[i] = *item(x, i);
    UNROLLED
    for (int row = 0; row <= side / 2; row++) {
        vector halves[2] = {NO_TERMS, NO_TERMS};
        UNROLLED
        for (int i = size - 1; i >= 0; i--)
            add_term(&halves[i % 2], entry(m, side, row, i), &values[i]);
        *item(y, row ? 2 * row - 1 : 0) = halves[0] + halves[1];
        if (row > 0 && row < side / 2)
            *item(y, 2 * row) = halves[0] - halves[1];
    }
}

INLINE void from_points(matrix m, int side, strip y, strip x)
{
    int size = size_of(m, side);
    vector halves[MAX_SIDE / 2 + 1][2];
    UNROLLED
    for (int row = 0; row <= side / 2; row++) {
        halves[row][0] = halves[row][1] = *item(x, row ? 2 * row - 1 : 0);
        if (row > 0 && row < side / 2) {
            halves[row][0] += *item(x, 2 * row);
            halves[row][1] -= *item(x, 2 * row);
        }
    }
    UNROLLED
    for (int i = 0; i < size; i++) {
        vector sum = NO_TERMS;
        UNROLLED
        for (int row = 0; row <= side / 2; row++)
            add_term(&sum, entry(m, side, row, i), &halves[row][i % 2]);
        *item(y, i) = sum;
    }
}

/* POINTS = HALF M' */
INLINE void rows_to_points(matrix m, int side, dpt_points points, vector half[MAX_SIDE][MAX_SIDE])
{
    UNROLLED
    for (int i = 0; i < side; i++)
        to_points(m, side, (strip){points.first + i * side * points.stride, points.stride},
                  (strip){(float *)half[i], LANES});
}

/* POINTS = M X M', of X row after row */
INLINE void square_to_points(matrix m, int side, dpt_points points, vector *x)
{
    int size = size_of(m, side);
    vector half[MAX_SIDE][MAX_SIDE];
    UNROLLED
    for (int j = 0; j < size; j++)
        to_points(m, side, (strip){(float *)&half[0][j], MAX_SIDE * LANES}, (strip){(float *)&x[j], size * LANES});
    rows_to_points(m, side, points, half);
}

/* Y = M' POINTS M, row after row */
INLINE void square_from_points(matrix m, int side, vector *y, dpt_points points)
{
    int size = size_of(m, side);
    vector half[MAX_SIDE][MAX_SIDE];
    UNROLLED
    for (int j = 0; j < side; j++)
        from_points(m, side, (strip){(float *)&half[0][j], MAX_SIDE * LANES},
                    (strip){points.first + j * points.stride, side * points.stride});
    UNROLLED
    for (int i = 0; i < size; i++)
        from_points(m, side, (strip){(float *)(y + i * size), LANES}, (strip){(float *)half[i], LANES});
}

INLINE bool is_inside(const dpt_patch *p, int i, int j)
{
    return p->top + i >= 0 && p->top + i < p->height && p->left + j >= 0 && p->left + j < p->width;
}

INLINE int64_t element_at(const dpt_patch *p, int i, int j)
{
    return p->image + ((p->top + i) * p->width + p->left + j) * p->block;
}

INLINE void set_element(const dpt_patch *p, int64_t at, const vector *value)
{
    if (p->is_narrow)
        narrow((narrow_vector *)((uint16_t *)p->data + at), value, p->has_bf16);
    else
        *(vector *)((float *)p->data + at) = *value;
}

/* Rows beyond the image are read from a vector of zeros, and columns beyond it are not transformed at all. */
INLINE void patch_to_points_from(bool is_narrow, matrix m, int side, dpt_points points, const dpt_patch *p)
{
    static const vector zeros;
    const int size = size_of(m, side);
    const int64_t pixel_bytes = p->block * (is_narrow ? 2 : 4);
    const char *image = (const char *)p->data + p->image * (is_narrow ? 2 : 4), *rows[MAX_SIDE];
    int64_t is_row[MAX_SIDE];
    vector half[MAX_SIDE][MAX_SIDE], column[MAX_SIDE];
    UNROLLED
    for (int i = 0; i < size; i++) {
        is_row[i] = p->top + i >= 0 && p->top + i < p->height ? -1 : 0;
        rows[i] = is_row[i] ? image + (p->top + i) * p->width * pixel_bytes : (const char *)&zeros;
    }
    for (int j = 0; j < size; j++) {
        if (p->left + j < 0 || p->left + j >= p->width) {
            UNROLLED
            for (int i = 0; i < side; i++)
                half[i][j] = (vector){0};
            continue;
        }
        UNROLLED
        for (int i = 0; i < size; i++) {
            const void *pixel = rows[i] + ((p->left + j) * pixel_bytes & is_row[i]);
            if (is_narrow)
                widen(&column[i], pixel);
            else
                column[i] = *(const vector *)pixel;
        }
        to_points(m, side, (strip){(float *)&half[0][j], MAX_SIDE * LANES}, (strip){(float *)column, LANES});
    }
    rows_to_points(m, side, points, half);
}

INLINE void patch_to_points(matrix m, int side, dpt_points points, const dpt_patch *p)
{
    if (p->is_narrow)
        patch_to_points_from(true, m, side, points, p);
    else
        patch_to_points_from(false, m, side, points, p);
}

INLINE void patch_from_points(int side, dpt_points points, dpt_patch p, const float *bias, bool relu)
{
    vector y[TILE * TILE], offset = bias ? *(const vector *)bias : (vector){0};
    square_from_points(A, side, y, points);
    for (int i = 0; i < TILE; i++) {
        UNROLLED
        for (int j = 0; j < TILE; j++) {
            vector value = y[i * TILE + j] + offset;
            value = relu ? (vector)((mask)value & ~(value < 0)) : value;
            if (is_inside(&p, i, j))
                set_element(&p, element_at(&p, i, j), &value);
        }
    }
}

/* The patches overlap, so they are summed apart from the image, whose vectors may overlap too. */
INLINE void image_from_points(int side, dpt_points points, dpt_tiling tiles, dpt_patch p)
{
    vector sums[DPT_MOST_SCATTERED_TILES * MAX_SIDE * MAX_SIDE], patch[MAX_SIDE * MAX_SIDE];
    int64_t width = (tiles.across - 1) * TILE + side, height = (tiles.down - 1) * TILE + side;
    memset(sums, 0, (size_t)(height * width) * sizeof *sums);
    for (int64_t top = 0; top < tiles.down * TILE; top += TILE) {
        for (int64_t left = 0; left < tiles.across * TILE; left += TILE, points.first += tiles.step) {
            square_from_points(B_TRANSPOSED, side, patch, points);
            for (int i = 0; i < side; i++) {
                UNROLLED
                for (int j = 0; j < side; j++)
                    sums[(top + i) * width + left + j] += patch[i * side + j];
            }
        }
    }
    for (int64_t i = 0; i < p.height; i++)
        for (int64_t j = 0; j < p.width; j++)
            set_element(&p, p.image + (i * p.width + j) * p.block, &sums[(i - p.top) * width + j - p.left]);
}

INLINE void weights_to_points(int side, dpt_points points, dpt_filters f)
{
    int size = size_of(G, side), count = size * size;
    vector g[MAX_FILTER * MAX_FILTER];
    for (int i = 0; i < count; i++) {
        vector weights;
        _Pragma("GCC unroll 16")
        for (int lane = 0; lane < LANES; lane++)
            weights[lane] = f.first[lane * f.lane_stride + i];
        if (f.is_rounded_to_bf16)
            round_to_bf16(&weights);
        g[f.is_flipped ? count - 1 - i : i] = weights;
    }
    square_to_points(G, side, points, g);
}

INLINE void weights_from_points(int side, dpt_points points, dpt_filters f)
{
    int size = size_of(G, side), count = size * size;
    vector g[MAX_FILTER * MAX_FILTER];
    square_from_points(G, side, g, points);
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < count; i++)
            f.first[lane * f.lane_stride + i] = g[i][lane];
}

/* Defines winograd_SIDE. */
#define WINOGRAD_CODE(side)                                                                                            \
    TARGET static void input_to_points_##side(dpt_points points, const dpt_patch *patch)                               \
    {                                                                                                                  \
        patch_to_points(B_TRANSPOSED, side, points, patch);                                                            \
    }                                                                                                                  \
    TARGET static void gradient_to_points_##side(dpt_points points, const dpt_patch *patch)                            \
    {                                                                                                                  \
        patch_to_points(A, side, points, patch);                                                                       \
    }                                                                                                                  \
    TARGET static void output_from_points_##side(dpt_points points, const dpt_patch *patch, const float *bias,         \
                                                 bool relu)                                                            \
    {                                                                                                                  \
        patch_from_points(side, points, *patch, bias, relu);                                                           \
    }                                                                                                                  \
    TARGET static void image_from_points_##side(dpt_points points, dpt_tiling tiles, const dpt_patch *first)           \
    {                                                                                                                  \
        image_from_points(side, points, tiles, *first);                                                                \
    }                                                                                                                  \
    TARGET static void filter_to_points_##side(dpt_points points, const dpt_filters *filters)                          \
    {                                                                                                                  \
        weights_to_points(side, points, *filters);                                                                     \
    }                                                                                                                  \
    TARGET static void filter_from_points_##side(dpt_points points, const dpt_filters *filters)                        \
    {                                                                                                                  \
        weights_from_points(side, points, *filters);                                                                   \
    }                                                                                                                  \
    static const dpt_winograd_code winograd_##side = {input_to_points_##side,    gradient_to_points_##side,            \
                                                      output_from_points_##side, image_from_points_##side,             \
                                                      filter_to_points_##side,   filter_from_points_##side};

WINOGRAD_CODE(6)
WINOGRAD_CODE(8)

#endif
