/* Functions of one element. They work in whatever layout their inputs have. */
#include "runtime/kernels/formulas.h"

/* The gradient op reads either x or y, as its line says. */
#define ELEMENTWISE(kind, name, function, read, slope, ...)                                                            \
    DPT_MAP(kind, float *ys, const float *xs)                                                                          \
    {                                                                                                                  \
        __attribute__((unused)) const float alpha = a->alpha, beta = a->beta;                                          \
        DPT_EACH (i) {                                                                                                 \
            float x = xs[i];                                                                                           \
            ys[i] = (function);                                                                                        \
        }                                                                                                              \
    }                                                                                                                  \
    DPT_MAP(kind##_GRADIENT, float *dxs, const float *known, const float *dys)                                         \
    {                                                                                                                  \
        __attribute__((unused)) const float alpha = a->alpha, beta = a->beta;                                          \
        DPT_EACH (i) {                                                                                                 \
            float read = known[i], dy = dys[i];                                                                        \
            dxs[i] = (slope);                                                                                          \
        }                                                                                                              \
    }
#include "formats/plan/elementwise.def"
#undef ELEMENTWISE

DPT_MAP(scale, float *y, const float *x)
{
    DPT_EACH (i)
        y[i] = a->alpha * x[i] + a->beta;
}

DPT_MAP(power, float *y, const float *x)
{
    DPT_EACH (i)
        y[i] = a->alpha == 2 ? x[i] * x[i] : a->alpha == 0.5F ? sqrtf(x[i]) : powf(x[i], a->alpha);
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

/* The op's first two attributes are alpha and beta. */
static dpt_args with_attrs(const dpt_node *node, const dpt_tensor *y)
{
    dpt_attr_specs attrs =
        (dpt_node_is_gradient(node) ? &dpt_signatures[node->signature->forward] : node->signature)->attrs;
    float numbers[2] = {0};
    for (size_t i = 0; i < attrs.count && i < DPT_COUNT(numbers); i++)
        numbers[i] = dpt_plan_float(node->op, attrs.items[i].name);
    return DPT_FLAT(y, .alpha = numbers[0], .beta = numbers[1]);
}

/* In both, the variant is the formula. */
static void function(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, "x", dpt_any_block(node)), *y = dpt_output(node, "y", x->block);
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, with_attrs(node, y), y, x);
}

static void gradient(dpt_node *node)
{
    int64_t block = dpt_any_block(node);
    dpt_tensor *known = dpt_input(node, dpt_slot_find(node->signature->inputs, "x") ? "x" : "y", block);
    dpt_tensor *dy = dpt_input(node, "dy", block), *dx = dpt_output(node, "dx", block);
    DPT_LAUNCH_ID(node, (dpt_formula)node->variant, with_attrs(node, dx), dx, known, dy);
}

const dpt_kernel dpt_elementwise_kernels[] = {
#define ELEMENTWISE(kind, ...)                                                                                         \
    {DPT_OP_##kind, function, DPT_F_##kind}, {DPT_OP_##kind##_GRADIENT, gradient, DPT_F_##kind##_GRADIENT},
#include "formats/plan/elementwise.def"
    {DPT_OP_SCALE, function, DPT_F_scale},
    {DPT_OP_NEGATIVE, function, DPT_F_scale},
    {DPT_OP_POW, function, DPT_F_power},
    {DPT_OP_SQR, function, DPT_F_power},
    {0},
};
#endif
