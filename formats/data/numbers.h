/* Numbers as files store them, and their conversion to dpt's types. */
#ifndef DPT_FORMATS_DATA_NUMBERS_H
#define DPT_FORMATS_DATA_NUMBERS_H

#include "support/memory.h"
#include "support/shape.h"

enum { DPT_BFLOAT_KIND = 'B' }; /* the upper half of a float */

typedef struct dpt_encoding {
    char kind;          /* 'f', 'i' or 'u', as in NumPy, or that */
    uint8_t size_bytes; /* 1 (not of 'f'), 2, 4 or 8 */
    bool big_endian;
} dpt_encoding;

dpt_encoding dpt_encoding_of(dpt_type type);
/* Converts COUNT numbers, which may be unaligned. Any change to one, but for a float's rounding, is an error. */
DPT_MUST_USE dpt_status dpt_numbers_convert(dpt_encoding from, const void *data, size_t count, dpt_type to, void *out);
/* The transpose of the ROWS x COLUMNS floats at DATA, which may be unaligned. */
float *dpt_floats_transposed(dpt_arena *arena, const void *data, size_t rows, size_t columns);

/* Whether a sample of shape FOUND can serve as one of shape WANTED: it can if one only joins neighbouring axes of the
 * other, as 28x28 serves for 1x28x28 or 784. The same axes in another order cannot. */
DPT_MUST_USE dpt_status dpt_sample_check_shape(const dpt_shape *found, const dpt_shape *wanted);

#endif
