/* The tensors of an ONNX file, once it is read: each has all of its elements in `raw_data`, which may be unaligned. */
#ifndef DPT_FORMATS_ONNX_TENSOR_H
#define DPT_FORMATS_ONNX_TENSOR_H

#include "proto/onnx.pb-c.h"
#include "support/memory.h"

enum {
    DPT_ONNX_FLOAT = 1,
    DPT_ONNX_UINT8,
    DPT_ONNX_INT8,
    DPT_ONNX_UINT16,
    DPT_ONNX_INT16,
    DPT_ONNX_INT32,
    DPT_ONNX_INT64,
    DPT_ONNX_STRING,
    DPT_ONNX_BOOL,
    DPT_ONNX_FLOAT16,
    DPT_ONNX_DOUBLE,
    DPT_ONNX_UINT32,
    DPT_ONNX_UINT64,
    DPT_ONNX_BFLOAT16 = 16,
};

enum { DPT_ONNX_EXTERNAL = 1 }; /* a data_location */

/* 0 for a type that dpt does not compute with: strings, complex numbers, and those of 8-bit floats and below. */
size_t dpt_onnx_type_size(int type);
/* Of any type, such as "float16". */
const char *dpt_onnx_type_name(int type);

static inline bool dpt_onnx_is_real(int type)
{
    return type == DPT_ONNX_FLOAT || type == DPT_ONNX_FLOAT16 || type == DPT_ONNX_BFLOAT16 || type == DPT_ONNX_DOUBLE;
}

/* It may be 0. */
int64_t dpt_onnx_count(const Onnx__TensorProto *tensor);
/* These two need a type that has a size. */
double dpt_onnx_element(const Onnx__TensorProto *tensor, int64_t index);
/* All its elements as floats: its own bytes if that is its type, and otherwise a copy in ARENA. */
const void *dpt_onnx_floats(dpt_arena *arena, const Onnx__TensorProto *tensor);
/* The reverse, for a real type: each float becomes the nearest finite number of that type. If TENSOR holds doubles, one
 * that still rounds to its float is kept. */
const void *dpt_onnx_encode(dpt_arena *arena, const Onnx__TensorProto *tensor, const float *floats);

#endif
