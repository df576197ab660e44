/* Loads and stores of the first lanes of a vector, from floats or bf16. The other lanes load as 0. */
#ifndef DPT_RUNTIME_CPU_VECTOR_ELEMENTS_H
#define DPT_RUNTIME_CPU_VECTOR_ELEMENTS_H

#include "runtime/cpu/images.h"
#include "runtime/cpu/vector_types.h"

#if defined(__x86_64__) && defined(INSTRUCTIONS)
#define HAS_MASKS
#include <immintrin.h>
#else /* vectors wider than the registers are passed only to functions that are inlined */
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

typedef struct {
    bool is_narrow;
    int64_t lanes;
    bool has_bf16;
} form;

INLINE vector from_bf16(narrow_vector x)
{
    vector wide;
    widen(&wide, (const uint16_t *)&x);
    return wide;
}

INLINE narrow_vector to_bf16(form f, vector x)
{
    narrow_vector halves;
    narrow(&halves, &x, f.has_bf16);
    return halves;
}

#if defined(HAS_MASKS) && LANES == 16
INLINE vector load(form f, const void *data, int64_t at)
{
    __mmask16 used = (__mmask16)((1U << f.lanes) - 1);
    if (!f.is_narrow)
        return _mm512_maskz_loadu_ps(used, (const float *)data + at);
    return from_bf16((narrow_vector)_mm256_maskz_loadu_epi16(used, (const uint16_t *)data + at));
}

INLINE void store(form f, void *data, int64_t at, vector x)
{
    __mmask16 used = (__mmask16)((1U << f.lanes) - 1);
    if (f.is_narrow)
        _mm256_mask_storeu_epi16((uint16_t *)data + at, used, (__m256i)to_bf16(f, x));
    else
        _mm512_mask_storeu_ps((float *)data + at, used, x);
}
#else
#ifdef HAS_MASKS
#define USED(f) ((__m256i)((mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(f).lanes))
#endif

INLINE vector load(form f, const void *data, int64_t at)
{
    if (f.lanes == LANES)
        return f.is_narrow ? from_bf16(*(const narrow_vector *)((const uint16_t *)data + at))
                           : *(const vector *)((const float *)data + at);
    if (f.is_narrow) {
        narrow_vector some = {0};
        memcpy(&some, (const uint16_t *)data + at, (size_t)f.lanes * sizeof(uint16_t));
        return from_bf16(some);
    }
#ifdef HAS_MASKS
    return _mm256_maskload_ps((const float *)data + at, USED(f));
#else
    vector some = {0};
    memcpy(&some, (const float *)data + at, (size_t)f.lanes * sizeof(float));
    return some;
#endif
}

INLINE void store(form f, void *data, int64_t at, vector x)
{
    if (f.is_narrow && f.lanes == LANES) {
        *(narrow_vector *)((uint16_t *)data + at) = to_bf16(f, x);
    } else if (f.is_narrow) {
        narrow_vector some = to_bf16(f, x);
        memcpy((uint16_t *)data + at, &some, (size_t)f.lanes * sizeof(uint16_t));
    } else if (f.lanes == LANES) {
        *(vector *)((float *)data + at) = x;
    } else {
#ifdef HAS_MASKS
        _mm256_maskstore_ps((float *)data + at, USED(f), x);
#else
        memcpy((float *)data + at, &x, (size_t)f.lanes * sizeof(float));
#endif
    }
}
#endif

/* The place may lie beyond the image. */
INLINE void fetch(form f, const void *data, int64_t at)
{
    uintptr_t address = (uintptr_t)data + (uintptr_t)at * (f.is_narrow ? sizeof(uint16_t) : sizeof(float));
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

INLINE vector either(mask takes_first, vector first, vector second)
{
    return (vector)(((mask)first & takes_first) | ((mask)second & ~takes_first));
}

/* A NaN stays one. */
INLINE vector rectified(vector x)
{
    return (vector)((mask)x & ~(x < 0));
}

#endif
