#include "formats/data/numbers.h"

#include <math.h>

dpt_encoding dpt_encoding_of(dpt_type type)
{
    static const char kinds[DPT_STORED_TYPES] = {
        [DPT_FLOAT] = 'f', [DPT_INT32] = 'i', [DPT_INT64] = 'i', [DPT_UINT8] = 'u', [DPT_DOUBLE] = 'f'};
    return (dpt_encoding){kinds[type], (uint8_t)dpt_type_size(type)};
}

static double half_value(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double size = (exponent ? (double)(1024 + fraction) * (1U << (exponent - 1)) : fraction) * 0x1p-24;
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

/* `integer` is valid if `whole`. */
typedef struct number {
    double real;
    int64_t integer;
    bool whole;
} number;

static inline number load(dpt_encoding from, const uint8_t *data)
{
    union {
        uint64_t bits;
        float single;
        double twice;
    } raw = {0};
    for (unsigned i = 0; i < from.size_bytes; i++)
        raw.bits = raw.bits << 8 | data[from.big_endian ? i : from.size_bytes - 1 - i];
    if (from.kind == 'u')
        return (number){(double)raw.bits, (int64_t)raw.bits, raw.bits <= INT64_MAX};
    if (from.kind == 'i') {
        uint64_t sign = (uint64_t)1 << ((8U * from.size_bytes - 1) % 64);
        int64_t integer = (int64_t)((raw.bits ^ sign) - sign);
        return (number){(double)integer, integer, true};
    }
    bool is_single = from.size_bytes == 4 || from.kind == DPT_BFLOAT_KIND;
    raw.bits <<= from.kind == DPT_BFLOAT_KIND ? 16 : 0;
    double real = from.size_bytes == 8 ? raw.twice : is_single ? raw.single : half_value(raw.bits);
    int64_t integer = fabs(real) < 0x1p63 ? (int64_t)real : 0;
    return (number){real, integer, (double)integer == real};
}

/* False if that did more than round a float. */
static inline bool store(number value, dpt_type to, void *out, size_t i)
{
    switch (to) {
    case DPT_FLOAT:
        return !isinf(((float *)out)[i] = (float)value.real) || isinf(value.real);
    case DPT_DOUBLE:
        ((double *)out)[i] = value.real;
        return true;
    case DPT_INT32:
        return (((int32_t *)out)[i] = (int32_t)value.integer) == value.integer && value.whole;
    case DPT_UINT8:
        return (((uint8_t *)out)[i] = (uint8_t)value.integer) == value.integer && value.whole;
    default:
        ((int64_t *)out)[i] = value.integer;
        return value.whole;
    }
}

/* The common cases, in loops that vectorise. */
static bool convert_quickly(dpt_encoding from, const uint8_t *data, size_t count, dpt_type to, void *out)
{
    dpt_encoding target = dpt_encoding_of(to);
    float *floats = out;
    if (from.big_endian)
        return false;
    if (from.kind == target.kind && from.size_bytes == target.size_bytes) {
        memcpy(out, data, count * from.size_bytes);
    } else if (to == DPT_FLOAT && from.kind == 'u' && from.size_bytes == 1) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            floats[i] = data[i];
    } else if (to == DPT_FLOAT && from.kind == 'f' && from.size_bytes == 8) {
        bool is_finite = true;
        for (size_t i = 0; i < count; i++) {
            double real;
            memcpy(&real, data + 8 * i, 8);
            floats[i] = (float)real;
            is_finite &= !isinf(floats[i]);
        }
        return is_finite;
    } else {
        return false;
    }
    return true;
}

dpt_status dpt_numbers_convert(dpt_encoding from, const void *data, size_t count, dpt_type to, void *out)
{
    if (convert_quickly(from, data, count, to, out))
        return DPT_OK;
    for (size_t i = 0; i < count; i++) {
        number value = load(from, (const uint8_t *)data + i * from.size_bytes);
        if (!store(value, to, out, i))
            return dpt_error("expected a %snumber that fits %s, found %.12g", to == DPT_FLOAT ? "" : "whole ",
                             dpt_type_name(to), value.real);
    }
    return DPT_OK;
}

float *dpt_floats_transposed(dpt_arena *arena, const void *data, size_t rows, size_t columns)
{
    enum { BAND = 16 }; /* rows, whose transposes fill a cache line */
    float *out = DPT_NEW(arena, float, rows *columns);
    for (size_t first = 0; first < rows; first += BAND)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = first; row < rows && row < first + BAND; row++)
                memcpy(&out[column * rows + row], (const char *)data + (row * columns + column) * sizeof *out,
                       sizeof *out);
    return out;
}

/* Whether each axis of COARSE ends where one of FINE does. */
static bool joins_axes(const dpt_shape *coarse, const dpt_shape *fine)
{
    int64_t coarse_span = 1, fine_span = 1;
    for (int i = 0, j = 0; i < coarse->rank && coarse_span == fine_span; i++)
        for (coarse_span *= coarse->dims[i]; j < fine->rank && fine_span < coarse_span; j++)
            fine_span *= fine->dims[j];
    return coarse_span == fine_span;
}

dpt_status dpt_sample_check_shape(const dpt_shape *found, const dpt_shape *wanted)
{
    bool same_count = dpt_shape_count(found) == dpt_shape_count(wanted);
    if (same_count && (joins_axes(found, wanted) || joins_axes(wanted, found)))
        return DPT_OK;
    return dpt_error("expected samples of shape %s, found %s%s", dpt_shape_text(wanted).text,
                     dpt_shape_text(found).text, same_count ? "; transpose the data to the net's order of axes" : "");
}
