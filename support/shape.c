#include "support/shape.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name;
    size_t size_bytes;
} types[] = {
    [DPT_HANDLE] = {"handle", 0}, [DPT_FLOAT] = {"float", 4},     [DPT_INT32] = {"int32", 4},
    [DPT_INT64] = {"int64", 8},   [DPT_UINT8] = {"uint8", 1},     [DPT_DOUBLE] = {"double", 8},
    [DPT_BF16] = {"bf16", 2},     [DPT_FLOAT16] = {"float16", 2},
};

size_t dpt_type_size(dpt_type type)
{
    return types[type].size_bytes;
}

const char *dpt_type_name(dpt_type type)
{
    return types[type].name;
}

dpt_status dpt_shape_make(const int64_t *dims, size_t rank, dpt_shape *out_shape)
{
    if (rank > DPT_MAX_RANK)
        return dpt_error("expected at most %d dimensions, found %zu", DPT_MAX_RANK, rank);
    dpt_shape shape = {.rank = (int)rank};
    int64_t count = 1;
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < 1)
            return dpt_error("expected dimensions of at least 1, found %" PRId64, dims[i]);
        if (__builtin_mul_overflow(count, dims[i], &count) || count > DPT_MAX_ELEMENTS)
            return dpt_error("a tensor may hold at most 2^40 elements");
        shape.dims[i] = dims[i];
    }
    *out_shape = shape;
    return DPT_OK;
}

dpt_status dpt_shape_batch(int64_t rows, const dpt_shape *sample, dpt_shape *out_shape)
{
    int64_t dims[DPT_MAX_RANK + 1] = {rows};
    memcpy(dims + 1, sample->dims, sizeof sample->dims);
    return dpt_shape_make(dims, (size_t)sample->rank + 1, out_shape);
}

dpt_shape dpt_shape_sample(const dpt_shape *batch)
{
    dpt_shape sample = {.rank = batch->rank > 0 ? batch->rank - 1 : batch->rank};
    memcpy(sample.dims, batch->dims + 1, sizeof sample.dims - sizeof *sample.dims);
    return sample;
}

int64_t dpt_shape_span(const dpt_shape *shape, int begin, int end)
{
    int64_t count = 1;
    for (int i = begin; i < end; i++)
        count *= shape->dims[i];
    return count;
}

int64_t dpt_shape_count(const dpt_shape *shape)
{
    return dpt_shape_span(shape, 0, shape->rank);
}

bool dpt_shape_equal(const dpt_shape *a, const dpt_shape *b)
{
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->dims[i] == b->dims[i];
    return equal;
}

int dpt_broadcast_offset(int64_t axis, const dpt_shape *part, const dpt_shape *whole)
{
    return axis >= 0 && axis <= DPT_MAX_RANK ? (int)axis : whole->rank - part->rank;
}

int64_t dpt_shape_stride(const dpt_shape *shape, int axis)
{
    return dpt_shape_span(shape, axis + 1, shape->rank);
}

int64_t dpt_broadcast_stride(const dpt_shape *part, const dpt_shape *whole, int axis)
{
    int own = axis - dpt_broadcast_offset(-1, part, whole);
    return own >= 0 && part->dims[own] > 1 ? dpt_shape_stride(part, own) : 0;
}

dpt_text dpt_shape_text(const dpt_shape *shape)
{
    dpt_text out;
    snprintf(out.text, sizeof out.text, "%s", shape->rank ? "?" : "scalar");
    for (int i = 0, at = 0; i < shape->rank; i++)
        at += snprintf(out.text + at, sizeof out.text - (size_t)at, "%s%" PRId64, i ? "x" : "", shape->dims[i]);
    return out;
}
