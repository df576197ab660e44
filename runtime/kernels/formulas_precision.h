/* The two 16-bit types, and loss scaling. Rounding is to the nearest, with ties to even; NaN stays NaN. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_PRECISION_H
#define DPT_RUNTIME_KERNELS_FORMULAS_PRECISION_H

#include "runtime/kernels/formulas.h"

#include <string.h>

DPT_PORTABLE uint32_t dpt_bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

DPT_PORTABLE float dpt_float_of(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* bf16 is the upper half of a float. */
DPT_PORTABLE uint32_t dpt_bf16_bits(float x)
{
    uint32_t bits = dpt_bits_of(x);
    return ((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

/* float16 has 5 bits of exponent, biased by 15, and 10 of fraction. */
DPT_PORTABLE uint16_t dpt_narrow(dpt_precision to, float x)
{
    uint32_t bits = dpt_bits_of(x), size = bits & 0x7fffffffU;
    if (to == DPT_IN_BF16)
        return (uint16_t)dpt_bf16_bits(x);
    uint32_t half = size > 0x7f800000U    ? 0x7e00U
                    : size >= 0x477ff000U ? 0x7c00U                                 /* 65520 and above */
                    : size < 0x38800000U  ? (uint32_t)rintf(fabsf(x) * 16777216.0F) /* below 2^-14, in units of 2^-24 */
                                          : (size - 0x38000000U + 0xfffU + (size >> 13 & 1)) >> 13;
    return (uint16_t)(half | (bits >> 16 & 0x8000U));
}

DPT_PORTABLE float dpt_widen(dpt_precision from, uint32_t bits)
{
    if (from == DPT_IN_BF16)
        return dpt_float_of(bits << 16);
    uint32_t half = bits & 0x7fffU;
    uint32_t size = half < 0x400U ? dpt_bits_of((float)half / 16777216.0F)
                                  : (half << 13) + (half < 0x7c00U ? 0x38000000U : 0x70000000U);
    return dpt_float_of(size | (bits & 0x8000U) << 16);
}

/* y, x: floats, of which y's are those that bf16 can hold. */
DPT_MAP(round_to_bf16)
{
    DPT_EACH (i)
        DPT_FLOATS_AT(0)[i] = dpt_widen(DPT_IN_BF16, dpt_narrow(DPT_IN_BF16, DPT_FLOATS_AT(1)[i]));
}

/* y in 16 bits, x */
DPT_MAP(narrow)
{
    DPT_EACH (i)
        ((uint16_t *)a->p[0])[i] = dpt_narrow(a->precision, DPT_FLOATS_AT(1)[i]);
}

/* y, x in 16 bits */
DPT_MAP(widen)
{
    DPT_EACH (i)
        DPT_FLOATS_AT(0)[i] = dpt_widen(a->precision, ((const uint16_t *)a->p[1])[i]);
}

/* scale, good steps, both in place; the reciprocal of the old scale, skip, the sum of the gradients' squares. The scale
 * doubles after alpha good steps, up to 2^24. What is not finite at 2^-14 is no overflow of the scale's making: it goes
 * on to the weights, where it ends the run, which would otherwise skip every step in silence. */
DPT_MAP(loss_scale)
{
    float scale = *DPT_FLOATS_AT(0);
    int64_t *good_steps = (int64_t *)a->p[1];
    bool skips = (dpt_bits_of(*DPT_FLOATS_AT(4)) & 0x7f800000U) == 0x7f800000U && scale > 1.0F / 16384;
    bool is_due = !skips && *good_steps + 1 >= (int64_t)a->alpha;
    *DPT_FLOATS_AT(0) = skips ? scale / 2 : is_due && scale < 16777216.0F ? scale * 2 : scale;
    *good_steps = skips || is_due ? 0 : *good_steps + 1;
    *DPT_FLOATS_AT(2) = 1 / scale;
    *DPT_FLOATS_AT(3) = (float)skips;
}

#endif
