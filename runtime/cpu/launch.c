/* Runs formulas. A grid is shared out by rows, or by columns if it has too few; a sum is always added up in the same
 * order, in floats within a chunk and in doubles between them. */
#include "runtime/cpu/images.h"
#include "runtime/kernels/formula_bodies.h"

enum { SUM_CHUNK = 2048, WORK_FOR_THREADS = 1 << 15 };

typedef void runner(const dpt_args *args, dpt_range rows, dpt_range columns);

/* The copy of the arguments tells the compiler that no store can change them. */
#define RUNNER(name, ...)                                                                                              \
    DPT_VECTORISED static void run_##name(const dpt_args *args, dpt_range rows, dpt_range columns)                     \
    {                                                                                                                  \
        const dpt_args a = *args;                                                                                      \
        for (int64_t row = rows.begin; row < rows.end; row++)                                                          \
            dpt_formula_##name(&a, row, __VA_ARGS__);                                                                  \
    }
#define MAP_RUNNER(name) RUNNER(name, columns.begin, columns.end)
#define WIDE_RUNNER(name) RUNNER(name, columns.begin, columns.end, DPT_RUN)
#define SUM_RUNNER(name)                                                                                               \
    DPT_VECTORISED static void run_##name(const dpt_args *args, dpt_range rows, dpt_range columns)                     \
    {                                                                                                                  \
        const dpt_args a = *args;                                                                                      \
        for (int64_t row = rows.begin; row < rows.end; row++) {                                                        \
            double total = 0;                                                                                          \
            for (int64_t group = 0; group < a.groups; group++)                                                         \
                for (int64_t at = 0; at < a.columns; at += SUM_CHUNK)                                                  \
                    total += dpt_formula_##name(&a, row, group, at,                                                    \
                                                at + SUM_CHUNK < a.columns ? at + SUM_CHUNK : a.columns);              \
            dpt_store(DPT_RESULT(&a), a.wide ? DPT_DOUBLE : DPT_FLOAT, row, a.scale *total);                           \
        }                                                                                                              \
    }
DPT_MAP_FORMULAS(MAP_RUNNER)
DPT_SUM_FORMULAS(SUM_RUNNER)
DPT_WIDE_FORMULAS(WIDE_RUNNER)
DPT_ROW_FORMULAS(WIDE_RUNNER)

#define IN_SPANS(name) [DPT_F_##name] = {run_##name, false},
#define IN_ROWS(name) [DPT_F_##name] = {run_##name, true},
static const struct {
    runner *run;
    bool needs_whole_rows;
} formulas[DPT_FORMULA_COUNT] = {DPT_MAP_FORMULAS(IN_SPANS) DPT_WIDE_FORMULAS(IN_SPANS) DPT_SUM_FORMULAS(IN_ROWS)
                                     DPT_ROW_FORMULAS(IN_ROWS)};

dpt_status dpt_cpu_launch(dpt_device *device, dpt_formula formula, const dpt_args *args)
{
    if (dpt_cpu_launch_max_pool(device, formula, args) ||
        (formula == DPT_F_reorder && dpt_cpu_reorder_blocks(device, args)))
        return DPT_OK;
    runner *run = formulas[formula].run;
    dpt_range rows = {0, args->rows}, columns = {0, args->columns};
    int threads = dpt_cpu_of(device)->threads;
    if (threads == 1 || args->rows * args->groups * args->columns < WORK_FOR_THREADS) {
        run(args, rows, columns);
        return DPT_OK;
    }
    bool by_rows = formulas[formula].needs_whole_rows || args->rows >= threads || args->columns == 1;
#pragma omp parallel for schedule(static)
    for (int t = 0; t < threads; t++) {
        if (by_rows)
            run(args, (dpt_range){args->rows * t / threads, args->rows * (t + 1) / threads}, columns);
        else
            run(args, rows,
                (dpt_range){(int64_t)dpt_slice_start((size_t)args->columns, t, threads),
                            (int64_t)dpt_slice_start((size_t)args->columns, t + 1, threads)});
    }
    return DPT_OK;
}
