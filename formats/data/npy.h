/* NumPy's .npy files: versions 1 to 3; booleans, integers and floats; either byte order; C or Fortran order. */
#ifndef DPT_FORMATS_DATA_NPY_H
#define DPT_FORMATS_DATA_NPY_H

#include "formats/data/numbers.h"
#include "support/file.h"

/* An array with at least one axis, along which lie its rows. */
typedef struct dpt_npy {
    dpt_encoding encoding;
    bool fortran_order;
    int64_t rows;
    dpt_shape row_shape;
    const uint8_t *data; /* points into the bytes that were parsed */
} dpt_npy;

bool dpt_npy_matches(dpt_bytes bytes);
/* The caller names the file. */
DPT_MUST_USE dpt_status dpt_npy_parse(dpt_bytes bytes, dpt_npy *out_array);
/* Converts as dpt_numbers_convert does. OUT is in C order. */
DPT_MUST_USE dpt_status dpt_npy_read_row(const dpt_npy *array, int64_t row, dpt_type type, void *out);

/* The elements follow it, in C order. */
void dpt_npy_write_header(FILE *stream, dpt_type type, const dpt_shape *shape);

#endif
