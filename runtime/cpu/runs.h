/* The CPU's half of runtime/kernels/runs.h, which alone includes this. Floats that adjoin are used where they lie. */
#ifndef DPT_RUNTIME_CPU_RUNS_H
#define DPT_RUNTIME_CPU_RUNS_H

enum { DPT_RUN = 256 };
#define DPT_RUN_CODE DPT_PORTABLE
#define DPT_LANES(i, n, clause) DPT_SIMD(clause) for (int64_t i = 0; i < (n); i++)

/* These take no dpt_numbers: passed through memory, one would have to wait for all the stores before it. */
void dpt_cpu_read(float *to, const void *from, int type, int64_t step, int64_t n);
void dpt_cpu_write(void *to, const float *values, int type, int64_t step, int64_t n);

DPT_RUN_CODE void dpt_cpu_read_run(float *to, dpt_numbers x, int64_t at, int64_t n)
{
    dpt_cpu_read(to, dpt_from(x, at * x.step, x.step).data, x.type, x.step, n);
}

DPT_RUN_CODE float *dpt_place(float *room, dpt_numbers y, int64_t at)
{
    return y.type == DPT_FLOAT && y.step == 1 ? (float *)y.data + at : room;
}

DPT_RUN_CODE const float *dpt_get(float *room, dpt_numbers x, int64_t at, int64_t n)
{
    if (x.type == DPT_FLOAT && x.step == 1)
        return (const float *)x.data + at;
    dpt_cpu_read_run(room, x, at, n);
    return room;
}

DPT_RUN_CODE void dpt_put(dpt_numbers y, int64_t at, const float *values, int64_t n)
{
    if (values != dpt_place(NULL, y, at))
        dpt_cpu_write(dpt_from(y, at * y.step, y.step).data, values, y.type, y.step, n);
}

#define DPT_FILLED(n) (n)
#define dpt_same(room, values) (values)
#define dpt_row_sum(value) (value)
#define dpt_row_max(value) (value)

#endif
