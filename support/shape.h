/* Element types and shapes, as every layer of dpt sees them. */
#ifndef DPT_SUPPORT_SHAPE_H
#define DPT_SUPPORT_SHAPE_H

#include "support/portable.h"
#include "support/text.h"

enum { DPT_MAX_RANK = 8, DPT_UNKNOWN_RANK = -1 };
#define DPT_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct dpt_shape {
    int rank;
    int64_t dims[DPT_MAX_RANK];
} dpt_shape;

#define DPT_SCALAR ((dpt_shape){0})
#define DPT_NO_SHAPE ((dpt_shape){.rank = DPT_UNKNOWN_RANK})
#define DPT_SHAPE(...) ((dpt_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* A tensor in host memory, row-major. It owns neither its name nor its data, which may be unaligned. */
typedef struct dpt_array {
    const char *name;
    dpt_type type;
    dpt_shape shape;
    const void *data;
} dpt_array;

size_t dpt_type_size(dpt_type type);
const char *dpt_type_name(dpt_type type);

/* Refuses too many dimensions, a dimension below 1, and more than DPT_MAX_ELEMENTS. */
DPT_MUST_USE dpt_status dpt_shape_make(const int64_t *dims, size_t rank, dpt_shape *out_shape);
/* SAMPLE with ROWS put in front, and the reverse, which leaves an unknown shape unknown. */
DPT_MUST_USE dpt_status dpt_shape_batch(int64_t rows, const dpt_shape *sample, dpt_shape *out_shape);
dpt_shape dpt_shape_sample(const dpt_shape *batch);
/* The product of dims[begin..end). */
int64_t dpt_shape_span(const dpt_shape *shape, int begin, int end);
int64_t dpt_shape_count(const dpt_shape *shape);
bool dpt_shape_equal(const dpt_shape *a, const dpt_shape *b);
/* Where the first axis of PART lies among those of WHOLE, which it broadcasts to: at AXIS, or if that is negative, so
 * that their last axes meet. */
int dpt_broadcast_offset(int64_t axis, const dpt_shape *part, const dpt_shape *whole);
/* How many elements lie between neighbours along AXIS. */
int64_t dpt_shape_stride(const dpt_shape *shape, int axis);
/* The same in PART, along an axis of WHOLE, which it broadcasts to with their last axes meeting: 0 if it is stretched.
 */
int64_t dpt_broadcast_stride(const dpt_shape *part, const dpt_shape *whole, int axis);
dpt_text dpt_shape_text(const dpt_shape *shape); /* "8x3x32x32", "scalar" or "?" */

static inline bool dpt_shape_known(const dpt_shape *shape)
{
    return shape->rank != DPT_UNKNOWN_RANK;
}

static inline size_t dpt_size_bytes(dpt_type type, const dpt_shape *shape)
{
    return dpt_type_size(type) * (size_t)dpt_shape_count(shape);
}

#endif
