/* Elements of any type, for formulas. Rounding to 16 bits is to the nearest, with ties to even; NaN stays NaN. */
#ifndef DPT_RUNTIME_KERNELS_ELEMENTS_H
#define DPT_RUNTIME_KERNELS_ELEMENTS_H

#include "runtime/kernels/formulas.h"

/* bf16 is the upper half of a float. */
DPT_PORTABLE uint32_t dpt_bf16_bits(float x)
{
    uint32_t bits = dpt_bits_of(x);
    return ((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

/* float16 has 5 bits of exponent, biased by 15, and 10 of fraction. */
DPT_PORTABLE uint16_t dpt_narrow(dpt_type to, float x)
{
    if (to == DPT_BF16)
        return (uint16_t)dpt_bf16_bits(x);
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
#else
    uint32_t bits = dpt_bits_of(x), size = bits & 0x7fffffffU;
    uint32_t half = size > 0x7f800000U    ? 0x7e00U
                    : size >= 0x477ff000U ? 0x7c00U                                 /* 65520 and above */
                    : size < 0x38800000U  ? (uint32_t)rintf(fabsf(x) * 16777216.0F) /* below 2^-14, in units of 2^-24 */
                                          : (size - 0x38000000U + 0xfffU + (size >> 13 & 1)) >> 13;
    return (uint16_t)(half | (bits >> 16 & 0x8000U));
#endif
}

DPT_PORTABLE float dpt_widen(dpt_type from, uint32_t bits)
{
    if (from == DPT_BF16)
        return dpt_float_of(bits << 16);
#ifdef __CUDA_ARCH__
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((uint16_t)bits));
    return x;
#else
    uint32_t half = bits & 0x7fffU;
    uint32_t size = half < 0x400U ? dpt_bits_of((float)half / 16777216.0F)
                                  : (half << 13) + (half < 0x7c00U ? 0x38000000U : 0x70000000U);
    return dpt_float_of(size | (bits & 0x8000U) << 16);
#endif
}

DPT_PORTABLE double dpt_load(const void *data, int type, int64_t i)
{
    return type == DPT_FLOAT    ? ((const float *)data)[i]
           : type == DPT_INT32  ? ((const int32_t *)data)[i]
           : type == DPT_INT64  ? (double)((const int64_t *)data)[i]
           : type == DPT_UINT8  ? ((const uint8_t *)data)[i]
           : type == DPT_DOUBLE ? ((const double *)data)[i]
                                : dpt_widen((dpt_type)type, ((const uint16_t *)data)[i]);
}

/* What an integer cannot hold, NaN too, becomes its lowest value, which is no valid label. */
DPT_PORTABLE void dpt_store(void *data, int type, int64_t i, double value)
{
    if (type == DPT_FLOAT)
        ((float *)data)[i] = (float)value;
    else if (type == DPT_INT32)
        ((int32_t *)data)[i] = fabs(value) < 2147483648.0 ? (int32_t)value : INT32_MIN;
    else if (type == DPT_INT64)
        ((int64_t *)data)[i] = fabs(value) < 9223372036854775808.0 ? (int64_t)value : INT64_MIN;
    else if (type == DPT_UINT8)
        ((uint8_t *)data)[i] = fabs(value) < 2147483648.0 ? (uint8_t)(int32_t)value : 0;
    else if (type == DPT_DOUBLE)
        ((double *)data)[i] = value;
    else
        ((uint16_t *)data)[i] = dpt_narrow((dpt_type)type, (float)value);
}

#endif
