// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/random_convolutions --count 10
/* Convolutions of random shapes against plain loops; `make check-convolutions` tries many. Each runs in a process of
 * its own, so that the sweep outlives a crash. One that fails is printed as a row for kernels_layers.c. */
#include "support/flags.h"
#include "support/random.h"
#include "test/support/products.h"

#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PRODUCTS = 20000000 }; /* which plain loops do in a moment */

typedef struct {
    uint64_t seed, draws;
} dice;

static int64_t roll(dice *d, int64_t least, int64_t most)
{
    return least + (int64_t)(dpt_random_bits(d->seed, d->draws++) % (uint64_t)(most - least + 1));
}

/* Kernels are chosen by whether channels fill blocks of 4, 8 or 16. */
static int64_t roll_channels(dice *d)
{
    switch (roll(d, 0, 3)) {
    case 0:
        return roll(d, 1, 4);
    case 1:
        return 4 * roll(d, 1, 8);
    case 2:
        return 16 * roll(d, 1, 5);
    default:
        return roll(d, 1, 70);
    }
}

/* Half are square and evenly padded, as those with the fastest kernels are. Y may come out empty. */
static naive_conv roll_shape(dice *d)
{
    static const int64_t kernels[] = {1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 5, 7, 11};
    bool is_depthwise = roll(d, 0, 7) == 0, is_square = roll(d, 0, 1);
    naive_conv c = {.groups = is_depthwise ? roll_channels(d) : roll(d, 0, 3) ? 1 : roll(d, 2, 4)};
    c.x[0] = roll(d, 1, 9);
    c.w[0] = c.groups * (is_depthwise ? roll(d, 1, 2) : roll_channels(d));
    c.w[1] = is_depthwise ? 1 : roll_channels(d);
    c.x[1] = c.groups * c.w[1];
    for (int axis = 0; axis < 2; axis++) {
        bool copies = is_square && axis == 1;
        c.x[2 + axis] = roll(d, 1, roll(d, 0, 1) ? 12 : 40);
        c.w[2 + axis] = copies ? c.w[2] : kernels[roll(d, 0, DPT_COUNT(kernels) - 1)];
        c.stride[axis] = copies ? c.stride[0] : roll(d, 0, 1) ? 1 : roll(d, 1, 4);
        c.dilation[axis] = copies ? c.dilation[0] : roll(d, 0, 3) ? 1 : roll(d, 2, 4);
        int64_t span = c.dilation[axis] * (c.w[2 + axis] - 1) + 1, most_pad = roll(d, 0, 4) ? span / 2 : span + 1;
        c.pad[axis] = copies ? c.pad[0] : roll(d, 0, most_pad);
        c.pad[2 + axis] = is_square ? c.pad[axis] : roll(d, 0, most_pad);
        if (c.x[2 + axis] + c.pad[axis] + c.pad[2 + axis] < span)
            return (naive_conv){0};
    }
    return completed(c);
}

static naive_conv draw(uint64_t seed)
{
    for (dice d = {seed};;) {
        naive_conv c = roll_shape(&d);
        int64_t products = c.y[0] * c.y[1] * c.y[2] * c.y[3] * c.w[1] * c.w[2] * c.w[3];
        if (products && products <= MAX_PRODUCTS)
            return c;
    }
}

static bool passes(naive_conv c, bool transposed)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        test_conv(c, transposed);
        _exit(rig_end());
    }
    int ending;
    CHECK(waitpid(child, &ending, 0) == child);
    if (WIFSIGNALED(ending))
        fprintf(stderr, "%s\n", strsignal(WTERMSIG(ending)));
    return ending == 0;
}

static void print_list(const char *name, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fprintf(stderr, "%s%s%" PRId64, i ? "" : name, i ? ", " : "{", numbers[i]);
    fputc('}', stderr);
}

static void print_row(const naive_conv *c)
{
    print_list("{", c->x, 4);
    print_list(", ", c->w, 4);
    fprintf(stderr, ", .groups = %" PRId64, c->groups);
    print_list(", ", c->stride, 2);
    print_list(", ", c->dilation, 2);
    print_list(", ", c->pad, 4);
    fputs("},\n", stderr);
}

int main(int argc, char **argv)
{
    int64_t first = 1, count = 1000, failures = 0;
    const dpt_flag flags[] = {{"--seed", "N", .integer = &first}, {"--count", "N", .integer = &count, .at_least = 1}};
    dpt_arena arena = {0};
    dpt_command command = {"random_convolutions", .tables = {{flags, DPT_COUNT(flags)}}};
    CHECK_OK(dpt_flags_parse(&arena, &command, (size_t)argc - 1, (const char *const *)argv + 1, &(dpt_strings){0},
                             &(bool){false}));
    dpt_arena_free(&arena);
    for (int64_t seed = first; seed < first + count; seed++) {
        naive_conv c = draw((uint64_t)seed);
        bool transposed = seed % 4 == 0;
        if (passes(c, transposed))
            continue;
        failures++;
        fprintf(stderr, "seed %" PRId64 " fails%s: ", seed, transposed ? ", transposed" : "");
        print_row(&c);
    }
    printf("%" PRId64 " of %" PRId64 " convolutions fail\n", failures, count);
    return failures > 0;
}
