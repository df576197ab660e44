#include "formats/onnx/tensor.h"

#include "formats/data/numbers.h"

#include <math.h>

static const struct {
    const char *name;
    dpt_encoding encoding;
} types[] = {
    {"undefined"},
    {"float", {'f', 4}},
    {"uint8", {'u', 1}},
    {"int8", {'i', 1}},
    {"uint16", {'u', 2}},
    {"int16", {'i', 2}},
    {"int32", {'i', 4}},
    {"int64", {'i', 8}},
    {"string"},
    {"bool", {'u', 1}},
    {"float16", {'f', 2}},
    {"double", {'f', 8}},
    {"uint32", {'u', 4}},
    {"uint64", {'u', 8}},
    {"complex64"},
    {"complex128"},
    {"bfloat16", {DPT_BFLOAT_KIND, 2}},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
};

static bool is_listed(int type)
{
    return type >= 0 && (size_t)type < DPT_COUNT(types);
}

size_t dpt_onnx_type_size(int type)
{
    return is_listed(type) ? types[type].encoding.size_bytes : 0;
}

const char *dpt_onnx_type_name(int type)
{
    return is_listed(type) ? types[type].name : "unknown";
}

int64_t dpt_onnx_count(const Onnx__TensorProto *tensor)
{
    int64_t count = 1;
    for (size_t i = 0; i < tensor->n_dims; i++)
        count *= tensor->dims[i];
    return count;
}

/* A conversion to a real type cannot fail. */
static void convert(const Onnx__TensorProto *tensor, int64_t first, int64_t count, dpt_type to, void *out)
{
    dpt_encoding from = types[tensor->data_type].encoding;
    const uint8_t *data = tensor->raw_data.data + first * from.size_bytes;
    dpt_status_free(dpt_numbers_convert(from, data, (size_t)count, to, out));
}

double dpt_onnx_element(const Onnx__TensorProto *tensor, int64_t index)
{
    if (tensor->data_type == DPT_ONNX_FLOAT) {
        float single;
        memcpy(&single, tensor->raw_data.data + index * (int64_t)sizeof single, sizeof single);
        return single;
    }
    double element;
    convert(tensor, index, 1, DPT_DOUBLE, &element);
    return element;
}

const void *dpt_onnx_floats(dpt_arena *arena, const Onnx__TensorProto *tensor)
{
    if (tensor->data_type == DPT_ONNX_FLOAT)
        return tensor->raw_data.data;
    float *floats = DPT_NEW(arena, float, (size_t)dpt_onnx_count(tensor));
    convert(tensor, 0, dpt_onnx_count(tensor), DPT_FLOAT, floats);
    return floats;
}

static uint32_t bits_of(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

/* BITS without their lowest DROPPED, to the nearest; a tie goes to the even one. */
static uint32_t round_off(uint32_t bits, unsigned dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint16_t narrow(float number, int type)
{
    enum { HALF_BIAS_CHANGE = (127 - 15) << 10, LARGEST_HALF = 0x7bff, LARGEST_BFLOAT = 0x7f7f, SIGN = 0x8000 };
    float size = fabsf(number);
    uint32_t largest = type == DPT_ONNX_BFLOAT16 ? LARGEST_BFLOAT : LARGEST_HALF;
    uint32_t bits = type == DPT_ONNX_BFLOAT16 ? round_off(bits_of(size), 16)
                    : size < 0x1p-14F         ? (uint32_t)lrintf(size * 0x1p24F)
                                              : round_off(bits_of(size), 13) - HALF_BIAS_CHANGE;
    return (uint16_t)((bits < largest ? bits : largest) | (signbit(number) ? SIGN : 0));
}

const void *dpt_onnx_encode(dpt_arena *arena, const Onnx__TensorProto *tensor, const float *floats)
{
    size_t count = (size_t)dpt_onnx_count(tensor);
    if (tensor->data_type == DPT_ONNX_FLOAT)
        return floats;
    if (tensor->data_type != DPT_ONNX_DOUBLE) {
        uint16_t *halves = DPT_NEW(arena, uint16_t, count);
        for (size_t i = 0; i < count; i++)
            halves[i] = narrow(floats[i], tensor->data_type);
        return halves;
    }
    double *doubles = DPT_NEW(arena, double, count);
    if (tensor->raw_data.len == count * sizeof *doubles)
        memcpy(doubles, tensor->raw_data.data, tensor->raw_data.len);
    for (size_t i = 0; i < count; i++)
        if (bits_of((float)doubles[i]) != bits_of(floats[i]))
            doubles[i] = floats[i];
    return doubles;
}
