/* Map: a function of up to three operands, which broadcast. */
#include "formats/plan/functions.h"
#include "runtime/kernels/elements.h"
#include "runtime/kernels/strides.h"

typedef struct {
    dpt_walk walk; /* through a, b and c; y and dy are whole */
    dpt_function function;
    int types[DPT_WALKERS], y_type, op;
} map_settings;

DPT_PORTABLE void map_run(dpt_function function, float *y, const float *as, const float *bs, const float *cs,
                          const float *dys, int count)
{
    switch (function) {
#define FUNCTION(name, ...)                                                                                            \
    case DPT_FUNCTION_##name:                                                                                          \
        DPT_SIMD()                                                                                                     \
        for (int i = 0; i < count; i++) {                                                                              \
            __attribute__((unused)) const float a = as[i], b = bs[i], c = cs[i], dy = dys[i];                          \
            y[i] = (float)(__VA_ARGS__);                                                                               \
        }                                                                                                              \
        break;
#include "formats/plan/functions.def"
#undef FUNCTION
    default:
        break;
    }
}

#ifdef __CUDACC__
enum { MAP_RUN = 1 };
#else
enum { MAP_RUN = 256 };
#endif

/* An operand that is absent is given as `a` again. One that stays the same along the row is laid out as a short run, so
 * that each function needs just one loop. */
DPT_MAP(map_floats, float *y, const float *as, const float *bs, const float *cs, const float *dys)
{
    const map_settings *s = DPT_SETTINGS(map_settings);
    const float *x[DPT_WALKERS] = {as, bs, cs};
    float repeated[DPT_WALKERS][MAP_RUN];
    int64_t step[DPT_WALKERS];
    for (int k = 0; k < DPT_WALKERS; k++) {
        x[k] += dpt_walk_start(&s->walk, k, row);
        step[k] = s->walk.strides[k][0];
        for (int i = 0; !step[k] && i < MAP_RUN && i < end - begin; i++)
            repeated[k][i] = *x[k];
        x[k] = step[k] ? x[k] : repeated[k];
    }
    y += row * a->columns;
    dys = dys ? dys + row * a->columns : y;
    for (int64_t i = begin; i < end; i += MAP_RUN)
        map_run(s->function, y + i, x[0] + i * step[0], x[1] + i * step[1], x[2] + i * step[2], dys + i,
                end - i < MAP_RUN ? (int)(end - i) : (int)MAP_RUN);
}

DPT_MAP(map_any, void *y, const void *as, const void *bs, const void *cs, const float *dys)
{
    const map_settings *s = DPT_SETTINGS(map_settings);
    const void *operands[DPT_WALKERS] = {as, bs, cs};
    int64_t starts[DPT_WALKERS];
    for (int k = 0; k < DPT_WALKERS; k++)
        starts[k] = dpt_walk_start(&s->walk, k, row);
    for (int64_t i = begin; i < end; i++) {
        double x[DPT_WALKERS];
        for (int k = 0; k < DPT_WALKERS; k++)
            x[k] = dpt_load(operands[k], s->types[k], starts[k] + i * s->walk.strides[k][0]);
        if (s->types[0] == DPT_AS_INT64 && fabs(x[0]) >= 9007199254740992.0) { /* 2^53: it may have been rounded */
            a->run->faulty_op = s->op + 1;
            a->run->faulty_classes = 0;
            a->run->faulty_label = ((const int64_t *)as)[starts[0] + i * s->walk.strides[0][0]];
        }
        int64_t at = row * a->columns + i;
        dpt_store(y, s->y_type, at, dpt_function_apply(s->function, x[0], x[1], x[2], dys ? dys[at] : 0));
    }
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

static const char *const operand_names[DPT_WALKERS] = {"a", "b", "c"};

/* Any layout will do if each operand is one number, or floats that are shaped like the result. */
static int64_t layout(dpt_node *node, const dpt_shape *shape)
{
    for (int k = 0; k < DPT_WALKERS; k++) {
        const char *name = operand_names[k];
        dpt_shape own = dpt_has_input(node, name) ? dpt_input_shape(node, name) : DPT_SCALAR;
        if (dpt_shape_count(&own) > 1 && (!dpt_shape_equal(&own, shape) || dpt_input_type(node, name) != DPT_FLOAT))
            return 1;
    }
    return dpt_equal(dpt_plan_text(node->op, "to"), "float") ? dpt_any_block(node) : 1;
}

static void map(dpt_node *node)
{
    const char *function = dpt_plan_text(node->op, "function");
    map_settings s = {.function = dpt_function_find(function), .op = node->index};
    if (s.function == DPT_FUNCTION_COUNT)
        dpt_node_check(node, dpt_error("there is no kernel for the function '%s'; upgrade dpt", function));
    dpt_shape shape = dpt_output_shape(node, "y");
    int64_t block = layout(node, &shape);
    dpt_tensor *x[DPT_WALKERS];
    for (int k = 0; k < DPT_WALKERS; k++)
        x[k] = dpt_input(node, dpt_has_input(node, operand_names[k]) ? operand_names[k] : "a", block);
    dpt_tensor *dy = dpt_optional_input(node, "dy", block);
    bool is_whole = dpt_count(x[0]) == dpt_shape_count(&shape) && x[0]->type == DPT_FLOAT;
    dpt_tensor *y = (is_whole ? dpt_output : dpt_output_apart)(node, "y", block);
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t strides[DPT_WALKERS];
        for (int k = 0; k < DPT_WALKERS; k++)
            strides[k] = dpt_broadcast_stride(&x[k]->shape, &shape, axis);
        dpt_walk_add(&s.walk, shape.dims[axis], strides);
    }
    bool all_floats = (s.y_type = y->type) == DPT_FLOAT;
    for (int k = 0; k < DPT_WALKERS; k++)
        all_floats &= (s.types[k] = x[k]->type) == DPT_FLOAT;
    DPT_LAUNCH_ID(node, all_floats ? DPT_F_map_floats : DPT_F_map_any, DPT_WITH(dpt_walk_grid(&s.walk), s), y, x[0],
                  x[1], x[2], dy);
}

const dpt_kernel dpt_map_kernels[] = {{DPT_OP_MAP, map}, {0}};
#endif
