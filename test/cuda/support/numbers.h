/* The double's 16-bit numbers, worked out from their fields, with no help from the runtime's formulas. */
#ifndef DPT_TEST_CUDA_NUMBERS_H
#define DPT_TEST_CUDA_NUMBERS_H

#include <library_types.h>
#include <math.h>
#include <stdint.h>

static inline int64_t size_of(cudaDataType type)
{
    return type == CUDA_R_32F ? 4 : 2;
}

static inline float load_number(cudaDataType type, const void *data, int64_t i)
{
    if (type == CUDA_R_32F)
        return ((const float *)data)[i];
    int places = type == CUDA_R_16F ? 10 : 7, top = 0x7fff >> places, bits = ((const uint16_t *)data)[i];
    int exponent = (bits & 0x7fff) >> places, fraction = bits % (1 << places);
    float size = exponent == top ? (fraction ? NAN : INFINITY)
                 : exponent      ? ldexpf((float)(fraction + (1 << places)), exponent - top / 2 - places)
                                 : ldexpf((float)fraction, 1 - top / 2 - places);
    return bits >> 15 ? -size : size;
}

static inline void store_number(cudaDataType type, void *data, int64_t i, float value)
{
    if (type == CUDA_R_32F) {
        ((float *)data)[i] = value;
        return;
    }
    int places = type == CUDA_R_16F ? 10 : 7, top = 0x7fff >> places, bits = top << places;
    if (isfinite(value)) {
        int exponent = fabsf(value) < ldexpf(1, 1 - top / 2) ? 1 : ilogbf(value) + top / 2;
        int finite = ((exponent - 1) << places) + (int)rint(ldexp(fabsf(value), places + top / 2 - exponent));
        bits = finite < bits ? finite : bits;
    }
    ((uint16_t *)data)[i] = (uint16_t)(bits | (isnan(value) ? 1 : 0) | (signbit(value) ? 0x8000 : 0));
}

#endif
