/* For code that is C on the host and CUDA C++ on a GPU. */
#ifndef DPT_SUPPORT_PORTABLE_H
#define DPT_SUPPORT_PORTABLE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define DPT_EVERYWHERE __host__ __device__
#define DPT_PORTABLE static DPT_EVERYWHERE __forceinline__
#else
#define DPT_EVERYWHERE
#define DPT_PORTABLE static inline __attribute__((always_inline))
#endif

/* The numbers are those of plan.proto's Type. A handle (a mutex, a remembered shape) has no storage. The narrow types
 * are only for values within a program: no state, input or output has one. */
typedef enum { DPT_HANDLE, DPT_FLOAT, DPT_INT32, DPT_INT64, DPT_UINT8, DPT_DOUBLE, DPT_BF16, DPT_FLOAT16 } dpt_type;
#define DPT_STORED_TYPES DPT_BF16 /* how many come before the narrow ones */

DPT_PORTABLE bool dpt_is_narrow(int type)
{
    return type == DPT_BF16 || type == DPT_FLOAT16;
}

/* Whether it is computed with as a float. */
DPT_PORTABLE bool dpt_is_float(int type)
{
    return type == DPT_FLOAT || dpt_is_narrow(type);
}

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

#endif
