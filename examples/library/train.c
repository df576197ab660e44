/* Trains a plan for a hundred updates, and saves its weights:  train PLAN WEIGHTS [FLAG...] */
#include <dpt.h>
#include <stdio.h>

static int train(dpt_runner *runner, const char *weights)
{
    while (dpt_iteration(runner) < 100) {
        const dpt_scalars *scalars;
        if (dpt_step(runner, &scalars))
            return -1;
        if (dpt_rank(runner) == 0 && dpt_iteration(runner) % 20 == 0)
            printf("update %d: loss %.4f\n", (int)dpt_iteration(runner), scalars->loss);
    }
    return dpt_save(runner, weights);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s PLAN WEIGHTS [FLAG...]\n", argv[0]);
        return 2;
    }
    dpt_runner *runner;
    int failed = dpt_open(argv[1], (const char *const *)argv + 3, &runner) || train(runner, argv[2]);
    if (failed)
        fprintf(stderr, "%s\n", dpt_last_error());
    dpt_close(runner);
    return failed;
}
