/* Functions of elements, one after another in one pass over memory, on operands that broadcast. */
#include "formats/plan/chain.h"
#include "runtime/kernels/runs.h"
#include "runtime/kernels/strides.h"

/* The launch's operands are y, which is whole, and then those that the walk goes through. */
typedef struct {
    dpt_walk walk;
    dpt_chain chain;
    int op;
    uint8_t period, repeating; /* along a row, the walkers whose bits are set start again after so many elements */
} chain_settings;

enum { LONGEST_PERIOD = 16 };

/* PERIOD is a power of two. */
DPT_RUN_CODE const float *get_repeated(float *room, dpt_numbers x, int64_t period, int64_t at, int64_t n)
{
    const float *once = dpt_get(room, x, 0, period);
    float pattern[LONGEST_PERIOD];
    for (int64_t i = 0; i < LONGEST_PERIOD; i++)
        pattern[i] = once[(at + i) & (period - 1)];
    for (int64_t i = 0; i < n; i += LONGEST_PERIOD)
        memcpy(room + i, pattern, sizeof pattern);
    return room;
}

DPT_RUN_CODE void apply_to_run(dpt_function function, float *ys, const float *const *arguments, int64_t n)
{
    const float *as = arguments[0], *bs = arguments[1], *cs = arguments[2], *dys = arguments[3];
    switch (function) {
#define DPT_COMMON_FUNCTIONS_ONLY
#define FUNCTION(name, ...)                                                                                            \
    case DPT_FUNCTION_##name:                                                                                          \
        DPT_LANES (i, n, ) {                                                                                           \
            __attribute__((unused)) const float a = as[i], b = bs[i], c = cs[i], dy = dys[i];                          \
            ys[i] = (float)(__VA_ARGS__);                                                                              \
        }                                                                                                              \
        break;
#include "formats/plan/functions.def"
#undef FUNCTION
#undef DPT_COMMON_FUNCTIONS_ONLY
    default:
        break;
    }
}

/* Common functions of floats. On a GPU each argument keeps its own room, so that none is reached through a pointer. */
DPT_WIDE(chain, dpt_numbers y)
{
    const chain_settings *s = DPT_SETTINGS(chain_settings);
    int64_t starts[DPT_WALKERS];
    dpt_walk_starts(&s->walk, row, starts);
    DPT_RUNS (at, n) {
        float last[DPT_RUN], rooms[DPT_FUNCTION_ARGUMENTS][DPT_RUN], *result = last;
        for (int index = 0; index < s->chain.count; index++) {
            const dpt_chain_step *step = &s->chain.steps[index];
            const float *arguments[DPT_FUNCTION_ARGUMENTS];
            DPT_UNROLLED
            for (int k = 0; k < DPT_FUNCTION_ARGUMENTS; k++) {
                int walker = step->from[k] - DPT_FROM_OPERAND;
                if (walker >= 0) {
                    int64_t start = walker == 0   ? starts[0]
                                    : walker == 1 ? starts[1]
                                    : walker == 2 ? starts[2]
                                                  : starts[3];
                    dpt_numbers x = dpt_from(dpt_operand_numbers(a, 1 + walker), start, s->walk.strides[walker][0]);
                    bool repeats = DPT_RUN % LONGEST_PERIOD == 0 && s->repeating >> walker & 1;
                    arguments[k] = repeats ? get_repeated(rooms[k], x, s->period, at, n) : dpt_get(rooms[k], x, at, n);
                } else {
                    arguments[k] = step->from[k] == DPT_FROM_CONSTANT ? dpt_repeat(rooms[k], step->constants[k], n)
                                                                      : dpt_same(rooms[k], last);
                }
            }
            result = index + 1 < s->chain.count ? last : dpt_place(last, y, row * a->columns + at);
            apply_to_run(step->function, result, arguments, DPT_FILLED(n));
        }
        dpt_put(y, row * a->columns + at, result, n);
    }
}

/* Any functions of any types, in doubles. */
DPT_MAP(chain_of_any, void *y, const void *first)
{
    const chain_settings *s = DPT_SETTINGS(chain_settings);
    int64_t starts[DPT_WALKERS];
    dpt_walk_starts(&s->walk, row, starts);
    for (int64_t i = begin; i < end; i++) {
        double last = 0, x[DPT_FUNCTION_ARGUMENTS];
        int64_t whole = a->types[1] == DPT_INT64 ? ((const int64_t *)first)[starts[0] + i * s->walk.strides[0][0]] : 0;
        if (fabs((double)whole) >= 9007199254740992.0) { /* 2^53: it would be rounded */
            a->run->faulty_op = s->op + 1;
            a->run->faulty_classes = 0;
            a->run->faulty_label = whole;
        }
        for (int index = 0; index < s->chain.count; index++) {
            const dpt_chain_step *step = &s->chain.steps[index];
            for (int k = 0; k < DPT_FUNCTION_ARGUMENTS; k++) {
                int w = step->from[k] - DPT_FROM_OPERAND;
                x[k] = w >= 0 ? dpt_load(a->p[1 + w], a->types[1 + w], starts[w] + i * s->walk.strides[w][0])
                       : step->from[k] == DPT_FROM_CONSTANT ? step->constants[k]
                                                            : last;
            }
            last = dpt_function_apply(step->function, x[0], x[1], x[2], x[3]);
        }
        dpt_store(y, a->types[0], row * a->columns + i, last);
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

_Static_assert((int)DPT_WALKERS == (int)DPT_CHAIN_OPERANDS, "a walker for each operand");

/* Beside an operand with a value for each channel, a row would be one block of one pixel. This joins the pixels. */
static void lengthen_rows(chain_settings *s)
{
    dpt_walk *w = &s->walk;
    if (w->rank < 2 || LONGEST_PERIOD % w->dims[0])
        return;
    uint8_t repeating = 0;
    for (int walker = 0; walker < DPT_WALKERS; walker++) {
        bool runs_on = w->strides[walker][1] == w->strides[walker][0] * w->dims[0];
        if (!runs_on && w->strides[walker][1])
            return;
        repeating |= (uint8_t)(!runs_on << walker);
    }
    s->repeating = repeating;
    s->period = (uint8_t)w->dims[0];
    w->dims[0] *= w->dims[1];
    w->dims[1] = 1;
}

void dpt_add_chain(dpt_node *node, const dpt_chain *chain, dpt_tensor *y, const dpt_operand *operands, size_t count)
{
    chain_settings s = {dpt_broadcast_walk(y, operands, count), *chain, node->index};
    dpt_tensor *tensors[DPT_MAX_OPERANDS] = {y};
    bool is_common = dpt_is_float(y->type);
    for (size_t i = 0; i < count; i++)
        is_common &= dpt_is_float((tensors[1 + i] = operands[i].tensor)->type);
    for (int i = 0; i < chain->count; i++)
        is_common &= dpt_function_is_common(chain->steps[i].function);
    if (is_common && dpt_compute_of(node)->likes_long_rows)
        lengthen_rows(&s);
    dpt_add_launch(node, is_common ? DPT_F_chain : DPT_F_chain_of_any, DPT_WITH(dpt_walk_grid(&s.walk), s), tensors);
}

void dpt_add_binary(dpt_node *node, dpt_function function, dpt_tensor *y, dpt_operand u, dpt_operand v)
{
    dpt_add_chain(node, &(dpt_chain){1, {{function, {DPT_FROM(0), DPT_FROM(1)}}}}, y, (dpt_operand[]){u, v}, 2);
}

void dpt_add_relu(dpt_node *node, dpt_tensor *y)
{
    dpt_add_chain(node, &(dpt_chain){1, {{DPT_FUNCTION_RELU, {DPT_FROM(0)}}}}, y, &(dpt_operand){y}, 1);
}

void dpt_add_scale(dpt_node *node, dpt_tensor *y, dpt_tensor *x, float scale)
{
    dpt_chain chain = {1, {{DPT_FUNCTION_mul, {DPT_FROM(0), DPT_FROM_CONSTANT}, {0, scale}}}};
    dpt_add_chain(node, &chain, y, &(dpt_operand){x}, 1);
}
#endif
