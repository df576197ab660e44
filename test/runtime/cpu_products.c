// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/cpu_products
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX512_CORE %build/test/runtime/cpu_products
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX2 %build/test/runtime/cpu_products
/* The CPU's products against plain loops, for all that a dpt_gemm may ask. No op asks for all of it, so the test stands
 * in for the kernels of the products, and runs its own in the place of a MatMul. */
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/elements.h"
#include "runtime/kernels/kernels.h"
#include "test/support/rig.h"

#include <stdio.h>

typedef struct {
    int64_t row, column, batch, count;
    bool is_narrow;
} placing;

typedef struct {
    int64_t m, n, k, batch;
    placing a, b, c;
    bool is_bf16, adds, has_bias, relu;
} product;

static const product *under_test;
static bool has_amx;
static uint64_t seed = 1;

static int64_t below(int64_t limit)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(seed >> 33) % limit;
}

static dpt_matrices matrices_in(dpt_node *node, dpt_tensor *all, int64_t first, placing p)
{
    dpt_tensor *x = dpt_in_type(node, dpt_part(node, all, first, p.count), p.is_narrow ? DPT_BF16 : DPT_FLOAT);
    return (dpt_matrices){x, p.row, p.column, p.batch};
}

/* The op's a is C, A, B and the bias, end to end. Its y is a copy, in which C changes. */
static void prepare(dpt_node *node)
{
    const product *p = under_test;
    dpt_tensor *x = dpt_input(node, "a", 1), *y = dpt_output_apart(node, "y", 1);
    dpt_add_copy(node, y, x);
    dpt_gemm g = {matrices_in(node, y, 0, p->c),
                  matrices_in(node, x, p->c.count, p->a),
                  matrices_in(node, x, p->c.count + p->a.count, p->b),
                  p->m,
                  p->n,
                  p->k,
                  p->batch,
                  p->is_bf16 ? DPT_BF16 : DPT_FLOAT,
                  p->adds,
                  p->has_bias ? dpt_part(node, x, dpt_count(x) - p->n, p->n) : NULL,
                  p->relu};
    has_amx = dpt_cpu_of(node->device)->has_amx;
    dpt_compute_of(node)->add_gemm(node, &g);
    dpt_add_copy(node, dpt_part(node, y, 0, p->c.count), g.c.tensor);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap gives the name */
const dpt_kernel __wrap_dpt_product_kernels[] = {{DPT_OP_MAT_MUL, prepare}, {0}};

static tensor *run(const product *p, const tensor *x, int64_t threads, bool by_onednn)
{
    rig r;
    rig_open(&r);
    r.backend.threads = threads;
    r.backend.portable_only = by_onednn;
    under_test = p;
    dpt_values inputs = DPT_IN(rig_state(&r, x), rig_state(&r, zeros(DPT_SHAPE(1, 1))));
    rig_output(&r, dpt_build(&r.builder, DPT_OP_MAT_MUL, inputs, "y", DPT_NO_ATTRS));
    rig_run(&r, false);
    tensor *y = copy_of(rig_fetch(&r, 0));
    rig_close(&r);
    return y;
}

static placing placed(const product *p, int64_t rows, int64_t columns, bool is_turned, bool is_narrow)
{
    int64_t lines = is_turned ? columns : rows, length = is_turned ? rows : columns, stride = length + below(3);
    int64_t batch = lines * stride + below(3), count = (p->batch - 1) * batch + (lines - 1) * stride + length;
    return (placing){is_turned ? 1 : stride, is_turned ? stride : 1, batch, count, is_narrow};
}

static product drawn(int64_t m, int64_t n, int64_t k, int64_t batch, bool is_bf16)
{
    product p = {m, n, k, batch, .is_bf16 = is_bf16};
    int64_t bits = below(256);
    p.a = placed(&p, m, k, bits & 1, is_bf16 && bits & 2);
    p.b = placed(&p, k, n, bits & 4, is_bf16 && bits & 8);
    p.c = placed(&p, m, n, false, is_bf16 && bits & 16);
    p.adds = !p.c.is_narrow && bits & 32;
    p.has_bias = bits & 64;
    p.relu = bits & 128;
    return p;
}

static double rounded_if(bool rounds, double x)
{
    return rounds ? dpt_widen(DPT_BF16, dpt_narrow(DPT_BF16, (float)x)) : x;
}

static int64_t place_of(placing p, int64_t matrix, int64_t row, int64_t column)
{
    return matrix * p.batch + row * p.row + column * p.column;
}

/* Small integers, so that every sum is exact; in bf16, numbers that round to them. What lies between the rows of A and
 * B is NaN, as is one element of A. */
static void fill(double *x, placing at, const product *p, int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < at.count; i++)
        x[i] = NAN;
    for (int64_t i = 0; i < p->batch * rows * columns; i++)
        x[place_of(at, i / columns / rows, i / columns % rows, i % columns)] =
            (double)(below(9) - 4) * (p->is_bf16 ? 1 - 0x3p-13 : 1);
}

static void test_product(product p)
{
    tensor *x = zeros(DPT_SHAPE(p.c.count + p.a.count + p.b.count + p.n, 1));
    EACH (i, x)
        x->at[i] = (double)(below(41) - 20);
    double *a = x->at + p.c.count, *b = a + p.a.count, *bias = b + p.b.count;
    fill(a, p.a, &p, p.m, p.k);
    fill(b, p.b, &p, p.k, p.n);
    a[0] = p.m > 1 ? NAN : a[0];
    tensor *y = copy_of(x);
    for (int64_t i = 0; i < p.batch * p.m * p.n; i++) {
        int64_t matrix = i / p.n / p.m, row = i / p.n % p.m, column = i % p.n;
        double *c = &y->at[place_of(p.c, matrix, row, column)];
        double sum = (p.adds ? *c : 0) + (p.has_bias ? bias[column] : 0);
        for (int64_t j = 0; j < p.k; j++)
            sum += rounded_if(p.is_bf16, a[place_of(p.a, matrix, row, j)]) *
                   rounded_if(p.is_bf16, b[place_of(p.b, matrix, j, column)]);
        *c = p.relu && sum < 0 ? 0 : rounded_if(p.c.is_narrow, sum);
    }
    EACH (i, y)
        y->at[i] = (float)y->at[i];
    y->tolerance = 0;
    char what[200];
    for (int way = 0; way < 3; way++) {
        snprintf(what, sizeof what, "%dx%dx%d, way %d, before seed %llu", (int)p.m, (int)p.n, (int)p.k, way,
                 (unsigned long long)seed);
        rig_compare(what, run(&p, x, way == 0 ? 1 : 3, way == 2), y);
    }
}

/* A row's result has the same bits on any number of threads, and with any other rows. */
static void test_repeatable(bool is_bf16)
{
    product p = drawn(100, 150, 1601, 1, is_bf16), few = p;
    few.m = 3;
    tensor *x = noise(DPT_SHAPE(p.c.count + p.a.count + p.b.count + p.n, 1)), *y = run(&p, x, 1, false);
    y->tolerance = 0;
    rig_compare("on five threads", run(&p, x, 5, false), y);
    tensor *first = run(&few, x, 2, false);
    for (int64_t i = 0; i < few.m * p.c.row; i++)
        CHECK(first->at[i] == y->at[i]);
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    for (int i = 0; i < 150; i++) {
        int64_t most = i % 5 ? 70 : 3, m = 1 + below(most), n = 1 + below(2 * most), k = 1 + below(most);
        test_product(drawn(m, n, k, 1 + below(3), i % 3));
    }
    for (int i = 0; i < 18; i++) { /* several blocks along two axes */
        int64_t m = i % 3 == 0 ? 1 + below(9) : 190 + below(20), n = i % 3 == 1 ? 1 + below(20) : 600 + below(200);
        test_product(drawn(m, n, i % 3 == 2 ? 1 + below(20) : 770 + below(40), 1, i > 5));
    }
    product tall = drawn(11000, 3, 770, 1, true); /* whose unrounded sums do not fit their room all at once */
    tall.c.is_narrow = true;
    tall.adds = false;
    test_product(tall);
    test_repeatable(false);
    if (!has_amx) /* where oneDNN cuts the sums */
        test_repeatable(true);
    return rig_end();
}
