#include "formats/data/npy.h"

#include <inttypes.h>
#include <stdlib.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, HEADER_ALIGNMENT = 64 };

bool dpt_npy_matches(dpt_bytes bytes)
{
    return bytes.size >= MAGIC_BYTES && memcmp(bytes.data, magic, MAGIC_BYTES) == 0;
}

/* The header is a Python dictionary. Gives the text of KEY's value, and what follows it; or "". */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static dpt_status parse_encoding(const char *text, dpt_encoding *out_encoding)
{
    size_t length = strcspn(text, "'\"");
    char code[3] = "";
    if (length == 3 && strchr("<>|=", text[0]))
        memcpy(code, text + 1, 2);
    if (!*code || !dpt_has_word("b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8", code))
        return dpt_error("expected an array of booleans, integers or floats, found %s '%.*s'; convert it with "
                         "astype('float32')",
                         text[0] == '[' ? "named fields in dtype" : "dtype", (int)length, text);
    *out_encoding = (dpt_encoding){code[0] == 'b' ? 'u' : code[0], (uint8_t)(code[1] - '0'), text[0] == '>'};
    return DPT_OK;
}

static dpt_status parse_shape(const char *text, dpt_npy *array)
{
    int64_t dims[DPT_MAX_RANK + 1];
    size_t rank = 0;
    if (*text++ != '(')
        return dpt_error("the header gives no shape; the file is damaged");
    for (char *end; *text != ')'; text = end + strspn(end, "L, ")) {
        if (rank == DPT_MAX_RANK)
            return dpt_error("expected at most %d dimensions", DPT_MAX_RANK);
        dims[rank++] = strtoll(text, &end, 10);
        if (end == text)
            return dpt_error("the header's shape is not a list of numbers; the file is damaged");
    }
    if (rank == 0 || dims[0] == 0)
        return dpt_error("expected an array with a row for each sample, found %s", rank ? "no rows" : "a scalar");
    dpt_shape whole;
    DPT_TRY(dpt_shape_make(dims, rank, &whole));
    array->rows = dims[0];
    return dpt_shape_make(dims + 1, rank - 1, &array->row_shape);
}

static dpt_status parse_header(const char *header, dpt_npy *array)
{
    const char *order = value_of(header, "fortran_order");
    array->fortran_order = dpt_starts_with(order, "True");
    if (!array->fortran_order && !dpt_starts_with(order, "False"))
        return dpt_error("the header gives no order of elements; the file is damaged");
    DPT_TRY(parse_encoding(value_of(header, "descr"), &array->encoding));
    return parse_shape(value_of(header, "shape"), array);
}

dpt_status dpt_npy_parse(dpt_bytes bytes, dpt_npy *out_array)
{
    if (bytes.size >= 2 && memcmp(bytes.data, "PK", 2) == 0)
        return dpt_error("expected a .npy file, found a zip archive such as .npz; unzip it, or use numpy.save");
    if (!dpt_npy_matches(bytes))
        return dpt_error("expected a .npy file, as numpy.save writes");
    if (bytes.size < MAGIC_BYTES + 6)
        return dpt_error("the file is cut short, in its header");
    int version = bytes.data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return dpt_error("expected .npy version 1, 2 or 3, found %d", version);
    size_t header_bytes = 0, length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes;
    memcpy(&header_bytes, bytes.data + MAGIC_BYTES + 2, length_bytes);
    if (header_bytes > bytes.size - start)
        return dpt_error("the file is cut short, in its header");

    *out_array = (dpt_npy){.data = bytes.data + start + header_bytes};
    char *header = dpt_format("%.*s", (int)(header_bytes < UINT16_MAX ? header_bytes : UINT16_MAX),
                              (const char *)bytes.data + start);
    dpt_status status = parse_header(header, out_array);
    free(header);
    DPT_TRY(status);
    size_t expected =
        (size_t)(out_array->rows * dpt_shape_count(&out_array->row_shape)) * out_array->encoding.size_bytes;
    size_t found = bytes.size - start - header_bytes;
    if (found != expected)
        return dpt_error("expected %zu bytes of data, found %zu; the file %s", expected, found,
                         found < expected ? "is cut short" : "holds more than one array");
    return DPT_OK;
}

/* Where Fortran order, in which the first axis moves fastest, puts what C order puts at INDEX. */
static int64_t fortran_index(const dpt_shape *shape, int64_t index)
{
    int64_t result = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[axis--])
        result = result * shape->dims[axis] + index % shape->dims[axis];
    return result;
}

dpt_status dpt_npy_read_row(const dpt_npy *array, int64_t row, dpt_type type, void *out)
{
    int64_t count = dpt_shape_count(&array->row_shape), size_bytes = array->encoding.size_bytes;
    if (!array->fortran_order)
        return dpt_numbers_convert(array->encoding, array->data + row * count * size_bytes, (size_t)count, type, out);
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *element = array->data + (row + array->rows * fortran_index(&array->row_shape, i)) * size_bytes;
        DPT_TRY(dpt_numbers_convert(array->encoding, element, 1, type, (char *)out + (size_t)i * dpt_type_size(type)));
    }
    return DPT_OK;
}

void dpt_npy_write_header(FILE *stream, dpt_type type, const dpt_shape *shape)
{
    char header[320];
    dpt_encoding encoding = dpt_encoding_of(type);
    int length =
        sprintf(header, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (", encoding.kind, encoding.size_bytes);
    for (int i = 0; i < shape->rank; i++)
        length += sprintf(header + length, "%" PRId64 ", ", shape->dims[i]);
    length += sprintf(header + length, ")}");
    int prefix = MAGIC_BYTES + 4,
        padded = (prefix + length) / HEADER_ALIGNMENT * HEADER_ALIGNMENT + HEADER_ALIGNMENT - prefix;
    fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 255, padded >> 8, padded - 1, header);
}
