/* Vectors of LANES floats, for functions that on x86 are compiled for INSTRUCTIONS, if that is defined. */
#ifndef DPT_RUNTIME_CPU_VECTOR_TYPES_H
#define DPT_RUNTIME_CPU_VECTOR_TYPES_H

#include "runtime/cpu/vector.h"

#include <string.h>

#if defined(__x86_64__) && defined(INSTRUCTIONS)
#define TARGET __attribute__((target(INSTRUCTIONS)))
/* Written in C, the steps of an unrolled loop are reordered by GCC, which then runs out of registers. */
#define ADD_PRODUCT(sum, x, y) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y))
#else
#define TARGET
#define ADD_PRODUCT(sum, x, y) ((sum) += (x) * (y))
#endif
#define INLINE static inline __attribute__((always_inline)) TARGET
#ifdef __SANITIZE_ADDRESS__ /* whose checks, unrolled, take minutes to compile */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef int32_t mask __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef uint16_t narrow_vector
    __attribute__((vector_size(LANES * sizeof(uint16_t)), aligned(sizeof(uint16_t)), may_alias));

/* As dpt_widen and dpt_narrow, for bf16. */
INLINE void widen(vector *to, const uint16_t *from)
{
    *to = (vector)(__builtin_convertvector(*(const narrow_vector *)from, words) << 16);
}

INLINE void round_to_bf16(vector *x)
{
    words bits = (words)*x, is_nan = (words) ~(*x <= INFINITY);
    *x = (vector)((((bits | 0x400000U) & is_nan) | ((bits + 0x7fffU + (bits >> 16 & 1)) & ~is_nan)) & 0xffff0000U);
}

#endif
