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
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(uint16_t)), may_alias));
typedef int32_t mask __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef uint32_t word __attribute__((may_alias, aligned(sizeof(uint16_t))));
typedef uint16_t narrow_vector
    __attribute__((vector_size(LANES * sizeof(uint16_t)), aligned(sizeof(uint16_t)), may_alias));

/* SHUFFLE(x, y, EACH_LANE(f, bit)) has in its lane i the lane f(bit, i) of X and Y, end to end. */
#define EIGHT_LANES(f, bit, i)                                                                                         \
    f(bit, i), f(bit, (i) + 1), f(bit, (i) + 2), f(bit, (i) + 3), f(bit, (i) + 4), f(bit, (i) + 5), f(bit, (i) + 6),   \
        f(bit, (i) + 7)
#if LANES == 16
#define EACH_LANE(f, bit) EIGHT_LANES(f, bit, 0), EIGHT_LANES(f, bit, 8)
#else
#define EACH_LANE(f, bit) EIGHT_LANES(f, bit, 0)
#endif
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (mask){__VA_ARGS__})
#endif

INLINE void extend(words *to, const narrow_vector *from)
{
#if defined(__x86_64__) && defined(INSTRUCTIONS) /* GCC would do it by halves */
    __asm__("vpmovzxwd %1, %0" : "=v"(*to) : "xm"(*from));
#else
    *to = __builtin_convertvector(*from, words);
#endif
}

/* As dpt_widen and dpt_narrow, for bf16. */
INLINE void widen(vector *to, const uint16_t *from)
{
    words bits;
    extend(&bits, (const narrow_vector *)from);
    *to = (vector)(bits << 16);
}

INLINE void round_to_bf16(vector *x)
{
    words bits = (words)*x, is_nan = (words) ~(*x <= INFINITY);
    *x = (vector)((((bits | 0x400000U) & is_nan) | ((bits + 0x7fffU + (bits >> 16 & 1)) & ~is_nan)) & 0xffff0000U);
}

/* AVX512-BF16, which takes denormal numbers for 0. Code without HAS_PAIRS must not reach these. */
#if defined(__x86_64__) && defined(INSTRUCTIONS) && LANES == 16
#define HAS_PAIRS true
#define ADD_PAIR_PRODUCTS(sum, x, y) __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y))
#define narrow_natively(to, from) __asm__ volatile("vcvtneps2bf16 %1, %0" : "=x"(*(to)) : "v"(*(from)))
#define narrow_two_natively(to, from)                                                                                  \
    __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(*(to)) : "v"((from)[0]), "v"((from)[1]))
#else
#define HAS_PAIRS false
#define ADD_PAIR_PRODUCTS(sum, x, y) __builtin_trap()
#define narrow_natively(to, from) __builtin_trap()
#define narrow_two_natively(to, from) __builtin_trap()
#endif

/* HAS_BF16 says whether the CPU has AVX512-BF16. */
INLINE void narrow(narrow_vector *to, const vector *x, bool has_bf16)
{
    if (HAS_PAIRS && has_bf16) {
        narrow_natively(to, x);
        return;
    }
    vector rounded = *x;
    round_to_bf16(&rounded);
    *to = __builtin_convertvector((words)rounded >> 16, narrow_vector);
}

#endif
