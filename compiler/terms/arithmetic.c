/* Functions of terms that broadcast. */
#include "compiler/terms/held.h"
#include "formats/plan/functions.h"

#include <math.h>

enum { OPERANDS = 3 };

/* A function's operands, each with the result's rank. */
typedef struct {
    const char *function;
    dpt_term *x[OPERANDS];
    size_t count;
    dpt_term y; /* but for its elements */
} call;

static dpt_term *fold(const call *c)
{
    const double *numbers[OPERANDS] = {0};
    for (size_t k = 0; k < c->count; k++)
        numbers[k] = dpt_filled(c->x[k], c->y.held)->numbers;
    double *y = dpt_new_numbers(c->y.algebra, c->y.held);
    dpt_function function = dpt_function_find(c->function);
    for (int64_t i = 0, count = dpt_shape_count(&c->y.held); i < count; i++) {
        double x[OPERANDS] = {0};
        for (size_t k = 0; k < c->count; k++)
            x[k] = numbers[k][i];
        y[i] = dpt_function_apply(function, x[0], x[1], x[2], 0);
    }
    return dpt_expand(dpt_constant(c->y.algebra, c->y.domain, c->y.held, y), c->y.shape);
}

static bool is_number(const dpt_term *x)
{
    return dpt_is_known(x) && dpt_shape_count(&x->held) == 1;
}

static dpt_shape without_leading_ones(dpt_shape shape)
{
    while (shape.rank && shape.dims[0] == 1)
        shape = dpt_shape_sample(&shape);
    return shape;
}

/* A weight keeps its own shape if that broadcasts alike, since a view of state is a copy. */
static dpt_value *shared_operand(dpt_term *x)
{
    dpt_shape least = without_leading_ones(x->held);
    dpt_shape own = x->value ? without_leading_ones(x->value->shape) : DPT_NO_SHAPE;
    return x->value && x->value->shape.rank <= x->held.rank && dpt_shape_equal(&own, &least) ? x->value
                                                                                             : dpt_value_in(x, least);
}

/* If nothing is stretched but single numbers, the shape does not matter, and they take that of the first with a value.
 */
static void find_values(const call *c, dpt_value *out_values[OPERANDS])
{
    const dpt_value *lead = NULL;
    bool is_flat = true, joins = c->y.held.rank > 0, is_whole[OPERANDS];
    for (size_t k = 0; k < c->count; k++) {
        const dpt_term *x = c->x[k];
        is_whole[k] = dpt_shape_equal(&x->held, &c->y.held) && dpt_has_groups(x) == dpt_has_groups(&c->y);
        is_flat &= is_whole[k] || (!x->varies && dpt_shape_count(&x->held) == 1);
        joins = joins && x->held.dims[0] == (x->varies ? c->y.held.dims[0] : 1);
        lead = !lead && is_whole[k] ? x->value : lead;
    }
    for (size_t k = 0; k < c->count; k++) {
        dpt_term *x = c->x[k];
        out_values[k] = is_flat && lead ? dpt_value_in(x, is_whole[k] ? lead->shape : DPT_SCALAR)
                        : x->varies     ? dpt_value_in(x, dpt_with_groups(x, x->held, joins))
                                        : shared_operand(x);
    }
}

/* A product with a weight takes in a vector that is added to it. Gives that, or NULL. */
static dpt_value *with_bias(const dpt_term *product, dpt_term *bias)
{
    const dpt_op *fc = product->value ? product->value->producer : NULL;
    if (!dpt_op_is(fc, DPT_OP_FC) || DPT_INPUT(fc, "bias") || bias->varies || !bias->held.rank)
        return NULL;
    int64_t columns = product->value->shape.dims[product->value->shape.rank - 1];
    int last = bias->held.rank - 1;
    if (dpt_shape_count(&bias->held) != columns || bias->held.dims[last] != columns ||
        product->held.dims[last] != columns)
        return NULL;
    return dpt_emit(product->algebra, DPT_OP_FC,
                    DPT_IN(DPT_INPUT(fc, "x"), DPT_INPUT(fc, "w"), dpt_value_in(bias, DPT_SHAPE(columns))), fc->attrs);
}

/* The cheaper ways to add X and OTHER, or to multiply them. Gives NULL if there is none. */
static dpt_value *commuted(const call *c, dpt_term *x, dpt_term *other)
{
    bool adds = dpt_equal(c->function, "add");
    if (!is_number(other))
        return adds ? with_bias(x, other) : NULL;
    if (*other->numbers == !adds)
        return dpt_value_as_is(x);
    return dpt_emit(x->algebra, DPT_OP_SCALE, DPT_IN(dpt_value_as_is(x)),
                    DPT_ATTRS(DPT_NUMBER(adds ? "shift" : "scale", *other->numbers)));
}

/* Integers are computed as doubles. That is good enough to compare one with the largest, but not to hash with it. */
static void check_exact(const call *c)
{
    for (size_t k = 0; k < c->count && dpt_has_word("mul mod fmod bit_and bit_or bit_xor", c->function); k++)
        for (int64_t i = 0; dpt_is_known(c->x[k]) && i < dpt_shape_count(&c->x[k]->held); i++)
            if (fabs(c->x[k]->numbers[i]) > 0x1p53)
                dpt_fail(c->y.algebra,
                         "integers are exact only up to 2^53, and this has the constant %.4g; compute it outside the "
                         "model, and feed the result",
                         c->x[k]->numbers[i]);
}

static dpt_value *emit(const call *c)
{
    static const struct {
        const char *function;
        dpt_op_kind kind;
    } faster[] = {{"add", DPT_OP_ADD}, {"sub", DPT_OP_SUB}, {"mul", DPT_OP_MUL}, {"div", DPT_OP_DIV}};
    enum { MOST_AXES = 4 }; /* that those are sure to broadcast over, beside the groups */
    dpt_term *a = c->x[0], *b = c->x[1];
    bool is_real = c->count == 2 && a->domain == DPT_REAL && b->domain == DPT_REAL;
    dpt_value *y = NULL, *values[OPERANDS] = {0};
    if (is_real && dpt_has_word("add mul", c->function) && ((y = commuted(c, a, b)) || (y = commuted(c, b, a))))
        return y;
    if (is_real && dpt_equal(c->function, "pow") && is_number(b))
        return dpt_emit(a->algebra, DPT_OP_POW, DPT_IN(dpt_value_as_is(a)),
                        DPT_ATTRS(DPT_NUMBER("exponent", *b->numbers)));
    if (c->y.domain == DPT_INTEGER)
        check_exact(c);
    find_values(c, values);
    for (size_t i = 0; is_real && c->y.held.rank <= MOST_AXES && i < DPT_COUNT(faster); i++)
        if (dpt_equal(faster[i].function, c->function))
            return dpt_emit(a->algebra, faster[i].kind, (dpt_values){values, c->count}, DPT_NO_ATTRS);
    dpt_attrs attrs = DPT_ATTRS(DPT_TEXT("function", c->function), DPT_TEXT("to", "int64"));
    attrs.count -= c->y.domain != DPT_INTEGER;
    return dpt_emit(a->algebra, DPT_OP_MAP, (dpt_values){values, c->count}, attrs);
}

static dpt_term *apply(const char *function, dpt_domain domain, dpt_term *a, dpt_term *b, dpt_term *third)
{
    call c = {function, {a, b, third}, third ? 3 : b ? 2 : 1, {a->algebra, domain}};
    bool is_known = true;
    for (size_t k = 0; k < c.count; k++) {
        c.y.shape = dpt_broadcast_shape(a->algebra, c.y.shape, c.x[k]->shape);
        c.y.varies |= c.x[k]->varies;
        is_known &= dpt_is_known(c.x[k]);
    }
    if (!dpt_size(&c.y))
        return dpt_empty(&c.y, c.y.shape);
    if (third && dpt_equal(function, "where") && is_number(a))
        return dpt_expand(*a->numbers != 0 ? b : third, c.y.shape);
    for (size_t k = 0; k < c.count; k++) {
        c.x[k] = dpt_with_rank(c.x[k], c.y.shape.rank);
        c.y.held = dpt_broadcast_shape(a->algebra, c.y.held, c.x[k]->held);
    }
    if (is_known && dpt_folds(&c.y.held))
        return fold(&c);
    dpt_term *y = dpt_result(&c.y, emit(&c), c.y.shape, c.y.held);
    for (size_t k = 0; c.count == 2 && k < 2 && dpt_equal(function, "add"); k++) {
        if (dpt_is_known(c.x[k]) && c.x[1 - k]->bound) {
            y->offset = dpt_expand(c.x[k], y->shape);
            y->rest = dpt_expand(c.x[1 - k], y->shape);
        }
    }
    return y;
}

dpt_term *dpt_apply(const char *function, dpt_term *a, dpt_term *b, dpt_term *c)
{
    bool chooses = dpt_equal(function, "where");
    if (chooses && b && c)
        dpt_expect_domain(c, b->domain);
    dpt_domain domain = dpt_has_word("is_nan equal differ less at_most", function) ? DPT_TRUTH
                        : chooses && b                                             ? b->domain
                                                                                   : a->domain;
    return apply(function, domain, a, b, c);
}

dpt_term *dpt_add(dpt_term *a, dpt_term *b)
{
    return dpt_apply("add", a, b, NULL);
}

dpt_term *dpt_sub(dpt_term *a, dpt_term *b)
{
    return dpt_apply("sub", a, b, NULL);
}

dpt_term *dpt_mul(dpt_term *a, dpt_term *b)
{
    return dpt_apply("mul", a, b, NULL);
}

dpt_term *dpt_div(dpt_term *a, dpt_term *b)
{
    return dpt_apply("div", a, b, NULL);
}

dpt_term *dpt_scale(dpt_term *x, double factor)
{
    return dpt_mul(x, dpt_scalar(dpt_in_domain(x, DPT_REAL), factor));
}

dpt_term *dpt_convert(dpt_term *x, dpt_domain domain)
{
    if (x->domain == domain || (x->domain == DPT_TRUTH && domain == DPT_REAL))
        return dpt_in_domain(x, domain);
    if (domain == DPT_TRUTH)
        return dpt_apply("differ", x, dpt_scalar(x, 0), NULL);
    if (dpt_is_known(x))
        return apply("copy", domain, x, NULL, NULL);
    dpt_value *y = dpt_emit(x->algebra, DPT_OP_CAST, DPT_IN(x->value),
                            DPT_ATTRS(DPT_TEXT("to", domain == DPT_REAL ? "float" : "int64")));
    return dpt_in_domain(dpt_result(x, y, x->shape, x->held), domain);
}

dpt_term *dpt_each(dpt_op_kind kind, dpt_term *x, dpt_attrs attrs)
{
    dpt_expect_domain(x, DPT_REAL);
    if (!dpt_size(x) || (kind == DPT_OP_STOP_GRADIENT && dpt_is_known(x)))
        return x;
    return dpt_result(x, dpt_emit(x->algebra, kind, DPT_IN(dpt_value_as_is(x)), attrs), x->shape, x->held);
}
