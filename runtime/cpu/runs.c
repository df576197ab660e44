/* Runs that are narrow or strided. The only narrow type of a CPU is bf16. */
#include "runtime/kernels/runs.h"

#include "runtime/cpu/cpu.h"

DPT_VECTORISED void dpt_cpu_read_run(float *to, dpt_numbers x, int64_t at, int64_t n)
{
    if (x.step == 0) {
        dpt_repeat(to, dpt_number(x, 0), n);
    } else if (x.type == DPT_FLOAT) {
        DPT_LANES (i, n, )
            to[i] = ((const float *)x.data)[(at + i) * x.step];
    } else if (x.step == 1) {
        DPT_LANES (i, n, )
            to[i] = dpt_widen(DPT_BF16, ((const uint16_t *)x.data)[at + i]);
    } else {
        DPT_LANES (i, n, )
            to[i] = dpt_widen(DPT_BF16, ((const uint16_t *)x.data)[(at + i) * x.step]);
    }
}

DPT_VECTORISED void dpt_cpu_write_run(dpt_numbers y, int64_t at, const float *values, int64_t n)
{
    if (y.type == DPT_FLOAT && y.step == 1) {
        DPT_LANES (i, n, )
            ((float *)y.data)[at + i] = values[i];
    } else if (y.type == DPT_FLOAT) {
        DPT_LANES (i, n, )
            ((float *)y.data)[(at + i) * y.step] = values[i];
    } else if (y.step == 1) {
        DPT_LANES (i, n, )
            ((uint16_t *)y.data)[at + i] = dpt_narrow(DPT_BF16, values[i]);
    } else {
        DPT_LANES (i, n, )
            ((uint16_t *)y.data)[(at + i) * y.step] = dpt_narrow(DPT_BF16, values[i]);
    }
}
