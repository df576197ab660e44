/* exp, tanh and erf, within 4e-7 of the result. Unlike libm's, a CPU's compiler can vectorise them. NaN stays NaN. */
#ifndef DPT_SUPPORT_CURVES_H
#define DPT_SUPPORT_CURVES_H

#include "support/portable.h"

#ifdef __CUDA_ARCH__
#define dpt_exp expf
#define dpt_exp_of_negative expf
#define dpt_tanh tanhf
#define dpt_erf erff
#else

/* e to the X is the result times 2 to the OUT_POWER. */
DPT_PORTABLE float dpt_exp_parts(float x, int32_t *out_power)
{
    const float integers = 12582912.0F; /* 1.5 * 2^23: the low bits of a sum with it are the other term, rounded */
    float rounded = x * 1.44269504F + integers, n = rounded - integers;
    float r = x - n * 0.693359375F + n * 2.12194440e-4F;
    float tail = ((1.9875691500e-4F * r + 1.3981999507e-3F) * r + 8.3334519073e-3F) * r + 4.1665795894e-2F;
    *out_power = (int32_t)(dpt_bits_of(rounded) - dpt_bits_of(integers));
    return ((tail * r + 1.6666665459e-1F) * r + 0.5F) * (r * r) + r + 1;
}

DPT_PORTABLE float dpt_two_to(int32_t power)
{
    return dpt_float_of(((uint32_t)power + 127) << 23);
}

DPT_PORTABLE float dpt_exp(float x)
{
    int32_t power;
    float near_one = dpt_exp_parts(x < -104.0F ? -104.0F : x > 89.0F ? 89.0F : x, &power);
    return near_one * dpt_two_to(power >> 1) * dpt_two_to(power - (power >> 1));
}

/* For X up to 0. It gives 0 for what would be denormal, and so slow. */
DPT_PORTABLE float dpt_exp_of_negative(float x)
{
    int32_t power;
    float near_one = dpt_exp_parts(x, &power);
    return x < -87.0F ? 0 : near_one * dpt_two_to(power);
}

/* X times a RATIO of polynomials in its square, as far as LIMIT, from where on the curve is 1 in floats. */
DPT_PORTABLE float dpt_saturating(float x, float ratio, float limit)
{
    float size = fabsf(x * ratio);
    return copysignf(fabsf(x) > limit || size > 1 ? 1 : size, x);
}

DPT_PORTABLE float dpt_tanh(float x)
{
    float s = x * x;
    float p = (((1.33546454e-08F * s + 2.06090681e-05F) * s + 0.00349558727F) * s + 0.133810252F) * s + 1;
    float q = (((7.77655089e-07F * s + 0.000328563328F) * s + 0.0258769784F) * s + 0.467143416F) * s + 1;
    return dpt_saturating(x, p / q, 9);
}

DPT_PORTABLE float dpt_erf(float x)
{
    float s = x * x;
    float p = (((2.05009019e-06F * s + 0.000284883688F) * s + 0.00376563775F) * s + 0.0527487881F) * s + 0.190406889F;
    float q = (((3.80917954e-05F * s + 0.00116254156F) * s + 0.0149692576F) * s + 0.114109293F) * s + 0.502076447F;
    return dpt_saturating(x, (p * s + 1.12837911F) / (q * s + 1), 3.92F);
}

#endif
#endif
