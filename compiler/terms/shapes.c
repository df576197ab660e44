/* Terms with their elements in other places. */
#include "compiler/terms/held.h"

#include <inttypes.h>

/* What X would hold as SHAPE. It fails if an axis of that joins elements that repeat with some that do not. */
static bool regroup(const dpt_term *x, const dpt_shape *shape, dpt_shape *out_held)
{
    *out_held = *shape;
    int64_t left = 1;
    bool repeats = false;
    for (int axis = 0, own = 0; axis < shape->rank; axis++) {
        for (; own < x->shape.rank && left % shape->dims[axis]; own++) {
            bool next_repeats = x->held.dims[own] < x->shape.dims[own];
            if (left > 1 && x->shape.dims[own] > 1 && next_repeats != repeats)
                return false;
            repeats = x->shape.dims[own] > 1 ? next_repeats : repeats;
            left *= x->shape.dims[own];
        }
        left /= shape->dims[axis];
        out_held->dims[axis] = repeats ? 1 : shape->dims[axis];
    }
    return true;
}

dpt_term *dpt_reshape(dpt_term *x, dpt_shape shape)
{
    dpt_shape asked = shape, held;
    int open = 0;
    while (open < shape.rank && shape.dims[open] != -1)
        open++;
    if (open < shape.rank)
        shape.dims[open] = 1;
    shape = dpt_checked_shape(x->algebra, shape.dims, (size_t)shape.rank);
    if (open < shape.rank && dpt_shape_count(&shape))
        shape.dims[open] = dpt_size(x) / dpt_shape_count(&shape);
    if (dpt_shape_count(&shape) != dpt_size(x))
        dpt_fail(x->algebra,
                 "cannot reshape %s to %s; the model may work only with the sizes that it was exported with, so "
                 "check --input and --batch-size",
                 dpt_shape_text(&x->shape).text, dpt_shape_text(&asked).text);
    if (!dpt_size(x))
        return dpt_empty(x, shape);
    return regroup(x, &shape, &held) ? dpt_relabel(x, shape, held) : dpt_relabel(dpt_filled(x, x->shape), shape, shape);
}

dpt_term *dpt_unsqueeze(dpt_term *x, int axis)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank + 1);
    int64_t dims[DPT_MAX_RANK + 1];
    for (int i = 0; i <= x->shape.rank; i++)
        dims[i] = i == axis ? 1 : x->shape.dims[i - (i > axis)];
    return dpt_reshape(x, dpt_checked_shape(x->algebra, dims, (size_t)x->shape.rank + 1));
}

dpt_term *dpt_squeeze(dpt_term *x, int axis)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    if (x->shape.dims[axis] != 1)
        dpt_fail(x->algebra, "cannot take axis %d out of %s, as its size is not 1; check --input and --batch-size",
                 axis, dpt_shape_text(&x->shape).text);
    dpt_shape shape = {x->shape.rank - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = x->shape.dims[i + (i >= axis)];
    return dpt_reshape(x, shape);
}

static dpt_shape ranked(dpt_shape shape, int rank)
{
    dpt_shape longer = {rank};
    for (int axis = 0, added = rank - shape.rank; axis < rank; axis++)
        longer.dims[axis] = axis < added ? 1 : shape.dims[axis - added];
    return longer;
}

dpt_term *dpt_with_rank(const dpt_term *x, int rank)
{
    return dpt_relabel(x, ranked(x->shape, rank), ranked(x->held, rank));
}

dpt_shape dpt_broadcast_shape(dpt_algebra *algebra, dpt_shape a, dpt_shape b)
{
    int rank = a.rank > b.rank ? a.rank : b.rank;
    dpt_shape y = ranked(a, rank), other = ranked(b, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (y.dims[axis] == 1)
            y.dims[axis] = other.dims[axis];
        else if (other.dims[axis] != 1 && other.dims[axis] != y.dims[axis])
            dpt_fail(algebra, "the shapes %s and %s do not line up; check --input and --batch-size",
                     dpt_shape_text(&a).text, dpt_shape_text(&b).text);
    }
    return dpt_checked_shape(algebra, y.dims, (size_t)rank);
}

dpt_term *dpt_expand(dpt_term *x, dpt_shape shape)
{
    shape = dpt_broadcast_shape(x->algebra, x->shape, shape);
    return dpt_shape_count(&shape) ? dpt_relabel(x, shape, ranked(x->held, shape.rank)) : dpt_empty(x, shape);
}

dpt_term *dpt_transpose(dpt_term *x, dpt_shape order)
{
    dpt_shape shape = x->shape, held = x->held;
    int64_t strides[DPT_MAX_RANK], last_moved = -1;
    dpt_axes seen = 0;
    bool keeps_order = true;
    for (int i = 0; order.rank == shape.rank && i < order.rank; i++) {
        int axis = dpt_axis(x->algebra, order.dims[i], shape.rank);
        seen |= 1U << (order.dims[i] = axis);
        shape.dims[i] = x->shape.dims[axis];
        held.dims[i] = x->held.dims[axis];
        strides[i] = dpt_shape_stride(&x->held, axis);
        keeps_order &= held.dims[i] == 1 || axis > last_moved;
        last_moved = held.dims[i] == 1 ? last_moved : axis;
    }
    if (order.rank != shape.rank || seen != DPT_AXES_FROM(0, shape.rank))
        dpt_fail(x->algebra, "expected an order that names each axis of %s once", dpt_shape_text(&x->shape).text);
    if (keeps_order || !dpt_size(x))
        return dpt_relabel(x, shape, held);
    if (dpt_is_known(x) && dpt_folds(&held))
        return dpt_expand(dpt_constant(x->algebra, x->domain, held, dpt_walk_numbers(x, held, 0, strides)), shape);
    dpt_shape own = dpt_with_groups(x, x->held, order.dims[0] == 0), perm = {own.rank};
    for (int i = 0, added = own.rank - order.rank; i < order.rank; i++)
        perm.dims[i + added] = order.dims[i] + added;
    dpt_value *y = dpt_emit(x->algebra, DPT_OP_TRANSPOSE, DPT_IN(dpt_value_in(x, own)),
                            DPT_ATTRS(DPT_INTS("perm", perm.dims, perm.rank)));
    return dpt_result(x, y, shape, held);
}

dpt_term *dpt_move_axis(dpt_term *x, int from, int to)
{
    dpt_shape order = {x->shape.rank};
    from = dpt_axis(x->algebra, from, order.rank);
    to = dpt_axis(x->algebra, to, order.rank);
    for (int i = 0; i < order.rank; i++) {
        int other = i - (i > to);
        order.dims[i] = i == to ? from : other + (other >= from);
    }
    return dpt_transpose(x, order);
}

/* The one of PARTS that is just PLACE, when they are joined along AXIS; or NULL. */
static dpt_term *column_of(dpt_terms parts, int axis, int64_t place)
{
    for (size_t i = 0; i < parts.count; place -= parts.items[i++]->shape.dims[axis])
        if (!place && parts.items[i]->shape.dims[axis] == 1)
            return parts.items[i];
    return NULL;
}

dpt_term *dpt_slice(dpt_term *x, int axis, int64_t start, int64_t count, int64_t step)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    dpt_shape shape = x->shape, held = x->held;
    int64_t size = shape.dims[axis];
    step = count > 1 ? step : 1;
    if (count < 0 || (count && (start < 0 || start >= size || !step ||
                                count - 1 > (step > 0 ? (size - 1 - start) / step : start / -step))))
        dpt_fail(x->algebra, "cannot take %" PRId64 " from %" PRId64 " on, along axis %d of %s; check --input", count,
                 start, axis, dpt_shape_text(&shape).text);
    shape.dims[axis] = count;
    if (!dpt_shape_count(&shape))
        return dpt_empty(x, shape);
    if (held.dims[axis] == 1 || (count == size && step == 1))
        return dpt_relabel(x, shape, held);
    dpt_term *part = axis == shape.rank - 1 && count == 1 ? column_of(x->parts, axis, start) : NULL;
    if (part)
        return part;
    held.dims[axis] = count;
    if (!dpt_is_known(x) || !dpt_folds(&held))
        return dpt_along(DPT_OP_SLICE, x, axis, count,
                         DPT_ATTRS(DPT_INT("start", start), DPT_INT("step", step), DPT_INT("count", count)));
    int64_t strides[DPT_MAX_RANK];
    for (int i = 0; i < held.rank; i++)
        strides[i] = dpt_shape_stride(&x->held, i) * (i == axis ? step : 1);
    double *numbers = dpt_walk_numbers(x, held, start * dpt_shape_stride(&x->held, axis), strides);
    return dpt_expand(dpt_constant(x->algebra, x->domain, held, numbers), shape);
}

dpt_term **dpt_cut(dpt_term *x, int axis, int64_t count)
{
    dpt_algebra *algebra = x->algebra;
    axis = dpt_axis(algebra, axis, x->shape.rank);
    dpt_shape shape = x->shape, held = x->held, own = dpt_with_groups(x, held, axis > 0);
    int64_t size = held.dims[axis] = shape.dims[axis] /= count;
    dpt_term **parts = DPT_NEW(&algebra->model->arena, dpt_term *, (size_t)count);
    if (dpt_is_known(x) || x->domain == DPT_INTEGER || x->held.dims[axis] == 1 || count == 1) {
        for (int64_t i = 0; i < count; i++)
            parts[i] = dpt_slice(x, axis, i * size, size, 1);
        return parts;
    }
    const char **names = DPT_NEW(&algebra->model->arena, const char *, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        names[i] = algebra->name;
    dpt_op *split =
        dpt_build_op(&algebra->builder, DPT_OP_SPLIT, DPT_IN(dpt_value_in(x, own)), (dpt_names){names, (size_t)count},
                     DPT_ATTRS(DPT_INT("axis", axis + own.rank - held.rank)));
    dpt_require(algebra, algebra->builder.status);
    for (int64_t i = 0; i < count; i++)
        parts[i] = dpt_result(x, split->outputs[i], shape, held);
    return parts;
}

/* PART, holding all that HELD does beside AXIS. */
static dpt_term *filled_beside(dpt_term *part, dpt_shape held, int axis)
{
    held.dims[axis] = part->shape.dims[axis];
    return dpt_filled(part, held);
}

static dpt_term *fold_concat(dpt_terms parts, int axis, dpt_shape held)
{
    const dpt_term *first = *parts.items;
    double *numbers = dpt_new_numbers(first->algebra, held), *place = numbers;
    int64_t rows = dpt_shape_span(&held, 0, axis), width = dpt_shape_span(&held, axis, held.rank);
    for (size_t i = 0; i < parts.count; i++) {
        const dpt_term *part = filled_beside(parts.items[i], held, axis);
        int64_t own = dpt_shape_span(&part->held, axis, held.rank);
        for (int64_t row = 0; row < rows; row++)
            memcpy(place + row * width, part->numbers + row * own, (size_t)own * sizeof *place);
        place += own;
    }
    return dpt_constant(first->algebra, first->domain, held, numbers);
}

dpt_term *dpt_concat(dpt_terms parts, int axis)
{
    dpt_term *first = *parts.items;
    dpt_algebra *algebra = first->algebra;
    DPT_VEC(dpt_term *) full = {0};
    for (size_t i = 0; i < parts.count; i++)
        if (dpt_size(parts.items[i]))
            DPT_PUSH(&algebra->model->arena, full, parts.items[i]);
    if (full.count)
        parts = (dpt_terms){full.items, full.count};
    first = *parts.items;
    axis = dpt_axis(algebra, axis, first->shape.rank);
    dpt_shape shape = first->shape, held = first->held;
    bool is_known = true, varies = false;
    int64_t total = 0;
    for (size_t i = 0; i < parts.count; i++) {
        const dpt_term *part = parts.items[i];
        shape.dims[axis] = part->shape.dims[axis];
        if (!dpt_shape_equal(&shape, &part->shape))
            dpt_fail(algebra, "cannot join %s and %s along axis %d; check --input and --batch-size",
                     dpt_shape_text(&first->shape).text, dpt_shape_text(&part->shape).text, axis);
        dpt_expect_domain(part, first->domain);
        for (int other = 0; other < held.rank; other++)
            held.dims[other] = part->held.dims[other] > 1 ? part->held.dims[other] : held.dims[other];
        total += part->shape.dims[axis];
        is_known &= dpt_is_known(part);
        varies |= part->varies;
    }
    held.dims[axis] = shape.dims[axis] = total;
    shape = dpt_checked_shape(algebra, shape.dims, (size_t)shape.rank);
    if (full.count <= 1)
        return full.count ? first : dpt_empty(first, shape);
    if (is_known && dpt_folds(&held))
        return dpt_expand(fold_concat(parts, axis, held), shape);
    dpt_value **values = DPT_NEW(&algebra->model->arena, dpt_value *, parts.count);
    for (size_t i = 0; i < parts.count; i++) {
        first = dpt_for_groups(filled_beside(parts.items[i], held, axis), varies);
        values[i] = dpt_value_in(first, dpt_with_groups(first, first->held, axis > 0));
    }
    dpt_value *y = dpt_emit(algebra, DPT_OP_CONCAT, (dpt_values){values, parts.count},
                            DPT_ATTRS(DPT_INT("axis", axis + (*values)->shape.rank - held.rank)));
    dpt_term *joined = dpt_result(first, y, shape, held);
    if (first->domain == DPT_INTEGER && axis == shape.rank - 1)
        joined->parts = parts;
    return joined;
}

dpt_term *dpt_pad(dpt_term *x, int axis, int64_t before, int64_t after, dpt_term *filler)
{
    axis = dpt_axis(x->algebra, axis, x->shape.rank);
    dpt_shape front = x->shape, back = x->shape;
    front.dims[axis] = before > 0 ? before : 0;
    back.dims[axis] = after > 0 ? after : 0;
    filler = dpt_reshape(filler, DPT_SCALAR);
    dpt_term *padded = dpt_concat(DPT_TERMS(dpt_expand(filler, front), x, dpt_expand(filler, back)), axis);
    int64_t cut = before < 0 ? -before : 0;
    return dpt_slice(padded, axis, cut, padded->shape.dims[axis] - cut + (after < 0 ? after : 0), 1);
}
