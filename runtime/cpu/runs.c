/* Runs that are narrow or strided. The only narrow type of a CPU is bf16. */
#include "runtime/kernels/runs.h"

#include "runtime/cpu/cpu.h"

/* Two bf16 at once: with only AVX-512F, the compiler would handle them singly in vectors of half the width. */
typedef uint32_t pair __attribute__((may_alias, aligned(sizeof(uint16_t))));

/* Runs are moved in bursts, between which a CPU does not fetch ahead by itself. */
static inline void fetch_beyond(const uint16_t *run, int64_t n)
{
    enum { AHEAD_BYTES = 8 * DPT_RUN, LINE_BYTES = 64 };
    for (uintptr_t at = (uintptr_t)run; at < (uintptr_t)(run + n); at += LINE_BYTES)
        __builtin_prefetch((const void *)(at + AHEAD_BYTES), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

DPT_VECTORISED static void read_run(float *to, const void *from, int type, int64_t step, int64_t n)
{
    const uint16_t *narrow = from;
    if (step == 0) {
        dpt_repeat(to, type == DPT_FLOAT ? *(const float *)from : dpt_widen(DPT_BF16, *narrow), n);
    } else if (type == DPT_FLOAT) {
        DPT_LANES (i, n, )
            to[i] = ((const float *)from)[i * step];
    } else if (step == 1) {
        fetch_beyond(narrow, n);
        DPT_LANES (i, n / 2, ) {
            uint32_t both = ((const pair *)from)[i];
            to[2 * i] = dpt_float_of(both << 16);
            to[2 * i + 1] = dpt_float_of(both & 0xffff0000U);
        }
        if (n % 2)
            to[n - 1] = dpt_widen(DPT_BF16, narrow[n - 1]);
    } else {
        DPT_LANES (i, n, )
            to[i] = dpt_widen(DPT_BF16, narrow[i * step]);
    }
}

DPT_VECTORISED static void write_run(void *to, const float *values, int type, int64_t step, int64_t n)
{
    uint16_t *narrow = to;
    if (type == DPT_FLOAT && step == 1) {
        DPT_LANES (i, n, )
            ((float *)to)[i] = values[i];
    } else if (type == DPT_FLOAT) {
        DPT_LANES (i, n, )
            ((float *)to)[i * step] = values[i];
    } else if (step == 1) {
        fetch_beyond(narrow, n);
        DPT_LANES (i, n / 2, )
            ((pair *)to)[i] = dpt_bf16_bits(values[2 * i]) | dpt_bf16_bits(values[2 * i + 1]) << 16;
        if (n % 2)
            narrow[n - 1] = dpt_narrow(DPT_BF16, values[n - 1]);
    } else {
        DPT_LANES (i, n, )
            narrow[i * step] = dpt_narrow(DPT_BF16, values[i]);
    }
}

/* Clang cannot clone a function that runs.h has already called. */
void dpt_cpu_read(float *to, const void *from, int type, int64_t step, int64_t n)
{
    read_run(to, from, type, step, n);
}

void dpt_cpu_write(void *to, const float *values, int type, int64_t step, int64_t n)
{
    write_run(to, values, type, step, n);
}
