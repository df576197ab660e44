/* The inner loops of dpt's own products and Winograd's convolutions, compiled once for each vector width from
 * vector_body.h. */
#ifndef DPT_RUNTIME_CPU_VECTOR_H
#define DPT_RUNTIME_CPU_VECTOR_H

#include "runtime/kernels/formulas.h"

static inline int64_t dpt_least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t dpt_parts(int64_t whole, int64_t part)
{
    return (whole + part - 1) / part;
}

/* The size of the fewest even parts of WHOLE that are at most MOST, rounded up to a multiple of UNIT. */
static inline int64_t dpt_even_part(int64_t whole, int64_t most, int64_t unit)
{
    return dpt_parts(dpt_parts(whole, dpt_parts(whole, most)), unit) * unit;
}

/* A cache line; and how much of an operand that is read again and again stays in any second-level cache. */
enum { DPT_LINE_FLOATS = 16, DPT_CACHED_FLOATS = 32 << 10 };

/* At least that many floats: an odd number of cache lines, so that rows so far apart do not evict each other. */
static inline int64_t dpt_odd_lines(int64_t floats)
{
    return (dpt_parts(floats, DPT_LINE_FLOATS) | 1) * DPT_LINE_FLOATS;
}

/* Part of a row-major matrix of floats, or of bf16. */
typedef struct dpt_region {
    void *first;
    int64_t rows, columns, row;
    bool is_narrow;
} dpt_region;

/* The last of a product: BIAS, if there is one, is added to each row, and then comes the relu. */
typedef struct dpt_ending {
    dpt_region to;
    const float *bias;
    bool relu;
} dpt_ending;

enum { DPT_REGIONS_AHEAD = 2 };

/* C [m, n] = A [m, k] B [k, n]. A is read an element at a time, so it may lie either way round. B and C are in panels
 * of two vectors' width, and B's are each [k, width]. Where n ends within a vector, all of that vector is written. */
typedef struct dpt_product {
    float *c;
    const float *a, *b;
    int64_t m, n, k;
    int64_t c_row, c_panel, a_stride, b_panel;
    bool a_is_transposed;
    bool adds;      /* to what C holds */
    bool has_pairs; /* each element of A and B is two bf16, neighbours along k. Only on a CPU that has bf16 */
    /* If set, a tile that is not within the first `plain_columns` is written there and not to C, and not beyond n. */
    const dpt_ending *ending;
    int64_t plain_columns;
    /* NULL, or DPT_REGIONS_AHEAD to fetch into the cache meanwhile, at an even pace. With either, C is row-major. */
    const dpt_region *ahead;
} dpt_product;

/* What each float of a packed operand holds. A pair is from neighbouring columns of the source, or rows. */
typedef enum { DPT_AS_FLOAT, DPT_AS_ROUNDED, DPT_AS_COLUMN_PAIR, DPT_AS_ROW_PAIR } dpt_form;

/* Copies an operand of a product into panels, and fills it up with zeros to whole squares of a vector's width. */
typedef struct dpt_pack {
    float *to;
    int64_t to_row, to_panel;
    dpt_region from;
    dpt_form form;
    bool transposes;
} dpt_pack;

/* A score is `scale` times a product, plus an element of `bias`. */
typedef struct dpt_scoring {
    float scale;
    const float *bias;             /* may be NULL */
    int64_t bias_row, bias_column; /* the second is 0 or 1 */
    bool zeroes_empty_rows;
} dpt_scoring;

/* A square of one vector of channels, which may hang over the edges of its image; what does is 0. */
typedef struct dpt_patch {
    void *data;
    int64_t image; /* the element of `data` at which its [height, width, block] start */
    int64_t height, width, block, top, left;
    bool is_narrow; /* the elements are bf16 */
    bool has_bf16;  /* the CPU has, and so rounds to it by one instruction */
} dpt_patch;

/* A filter for each lane. */
typedef struct dpt_filters {
    float *first;
    int64_t lane_stride;
    bool is_flipped, is_rounded_to_bf16; /* when it is read */
} dpt_filters;

/* A vector for each of Winograd's points. */
typedef struct dpt_points {
    float *first;
    int64_t stride;
} dpt_points;

enum { DPT_WINOGRAD_TILE = 4, DPT_MOST_SCATTERED_TILES = 9 };

/* The tiles of one image, and the distance from the points of each to those of the next. */
typedef struct dpt_tiling {
    int64_t down, across, step;
} dpt_tiling;

/* For one size of filter. A patch of the output or its gradient is a tile, and one of the input is what that reads. */
typedef struct dpt_winograd_code {
    void (*input_to_points)(dpt_points points, const dpt_patch *patch);
    void (*gradient_to_points)(dpt_points points, const dpt_patch *patch);
    void (*output_from_points)(dpt_points points, const dpt_patch *patch, const float *bias, bool relu);
    /* The transpose of input_to_points, for all the tiles of an image: at most DPT_MOST_SCATTERED_TILES. */
    void (*image_from_points)(dpt_points points, dpt_tiling tiles, const dpt_patch *first);
    void (*filter_to_points)(dpt_points points, const dpt_filters *filters);
    void (*filter_from_points)(dpt_points points, const dpt_filters *filters);
} dpt_winograd_code;

typedef struct dpt_vector_code {
    int64_t lanes;
    void (*multiply)(const dpt_product *product);
    void (*pack)(const dpt_pack *pack);
    /* In place, on floats whose rows have room for whole vectors. The second makes DP SCALE times the gradient of the
     * scores whose softmax is P. Both are as in runtime/kernels/scores.h. */
    void (*softmax)(dpt_region products, const dpt_scoring *scoring);
    void (*softmax_gradient)(dpt_region dp, const float *p, float scale);
    const dpt_winograd_code *winograd_3x3, *winograd_5x5;
} dpt_vector_code;

extern const dpt_vector_code dpt_vector_code_8, dpt_vector_code_16;

#endif
