// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_indexing
/* The ops that pick elements, by strides or by an index, against plain loops. */
#include "test/support/rig.h"

#define LARGE DPT_SHAPE(3, 32, 19, 21)

/* The coordinates of the element AT, and the reverse. */
static dpt_shape place_of(const tensor *t, int64_t at)
{
    dpt_shape place = t->shape;
    for (int axis = place.rank; axis-- > 0; at /= t->shape.dims[axis])
        place.dims[axis] = at % t->shape.dims[axis];
    return place;
}

static double *element(const tensor *t, dpt_shape place)
{
    int64_t at = 0;
    for (int axis = 0; axis < place.rank; axis++)
        at = at * t->shape.dims[axis] + place.dims[axis];
    return &t->at[at];
}

static tensor *exactly(dpt_type type, dpt_shape shape)
{
    tensor *y = typed(type, zeros(shape));
    y->tolerance = 0;
    return y;
}

static void test_transpose(tensor *x, dpt_shape perm)
{
    dpt_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = x->shape.dims[perm.dims[axis]];
    tensor *y = exactly(x->type, shape);
    EACH (i, y) {
        dpt_shape to = place_of(y, i), from = to;
        for (int axis = 0; axis < shape.rank; axis++)
            from.dims[perm.dims[axis]] = to.dims[axis];
        y->at[i] = *element(x, from);
    }
    expect_op(DPT_OP_TRANSPOSE, TENSORS(x), DPT_ATTRS(DPT_INTS("perm", perm.dims, perm.rank)), TENSORS(y));
}

static void test_slice(tensor *x, int axis, int64_t start, int64_t step, int64_t count)
{
    dpt_shape shape = x->shape;
    shape.dims[axis] = count;
    tensor *y = exactly(x->type, shape), *dx = zeros(x->shape);
    EACH (i, y) {
        dpt_shape from = place_of(y, i);
        from.dims[axis] = start + step * from.dims[axis];
        y->at[i] = *element(dx, from) = *element(x, from);
    }
    dpt_attrs attrs =
        DPT_ATTRS(DPT_INT("axis", axis), DPT_INT("start", start), DPT_INT("step", step), DPT_INT("count", count));
    expect_op(DPT_OP_SLICE, TENSORS(x), attrs, TENSORS(y));
    if (x->type == DPT_FLOAT)
        expect_op(DPT_OP_SLICE_GRADIENT, TENSORS(x, y), attrs, TENSORS(dx));
}

static void test_expand(tensor *x, dpt_shape shape)
{
    tensor *y = exactly(x->type, shape);
    EACH (i, y)
        y->at[i] = stretched(x, &shape, i);
    expect_op(DPT_OP_EXPAND, TENSORS(x), DPT_ATTRS(DPT_INTS("shape", shape.dims, shape.rank)), TENSORS(y));
    expect_op(DPT_OP_EXPAND, TENSORS(x, zeros(shape)), DPT_NO_ATTRS, TENSORS(y));
}

/* Indices repeat, and half of them count from the end. */
static void test_index(tensor *table, dpt_shape index_shape)
{
    const int rank = table->shape.rank;
    const int64_t tables = dpt_shape_span(&table->shape, 0, rank - 2), places = table->shape.dims[rank - 2],
                  columns = table->shape.dims[rank - 1];
    tensor *index = typed(DPT_INT64, labels(index_shape, 2 * places));
    EACH (i, index)
        index->at[i] -= (double)places;
    tensor *y =
        exactly(table->type, DPT_SHAPE(tables > 1 ? tables : index_shape.dims[0], index_shape.dims[1], columns));
    tensor *terms = noise(y->shape), *sums = zeros(table->shape);
    EACH (i, y) {
        int64_t place = ((int64_t)stretched(index, &y->shape, i) + places) % places;
        int64_t from = (place_of(y, i).dims[0] % tables * places + place) * columns + i % columns;
        y->at[i] = table->at[from];
        sums->at[from] += terms->at[i];
    }
    expect_op(DPT_OP_GATHER, TENSORS(table, index), DPT_NO_ATTRS, TENSORS(y));
    expect_op(DPT_OP_SCATTER_ADD, TENSORS(terms, index, table), DPT_NO_ATTRS, TENSORS(sums));
    tensor *addend = noise(sums->shape);
    EACH (i, sums)
        sums->at[i] += addend->at[i];
    expect_op(DPT_OP_SCATTER_ADD, TENSORS(terms, index, table, addend), DPT_NO_ATTRS, TENSORS(sums));
}

static void test_bad_index(dpt_op_kind kind, double bad, const char *words)
{
    tensor *table = noise(DPT_SHAPE(1, 5, 3)), *index = typed(DPT_INT64, labels(DPT_SHAPE(1, 5, 1), 5));
    rig r;
    rig_open(&r);
    dpt_value *x = rig_state(&r, table), *i = rig_state(&r, index);
    rig_output(&r,
               dpt_build(&r.builder, kind, kind == DPT_OP_GATHER ? DPT_IN(x, i) : DPT_IN(x, i, x), "y", DPT_NO_ATTRS));
    CHECK_OK(rig_try(&r, false));
    index->at[3] = bad;
    CHECK_FAILS(rig_try(&r, false), words);
    rig_close(&r);
}

static tensor *drawn(dpt_type type, dpt_shape shape)
{
    return type == DPT_FLOAT ? noise(shape) : typed(type, labels(shape, type == DPT_UINT8 ? 256 : INT32_MAX));
}

static void test_type(dpt_type type)
{
    tensor *x = drawn(type, DPT_SHAPE(3, 7, 5));
    test_transpose(x, DPT_SHAPE(2, 0, 1));
    test_transpose(x, DPT_SHAPE(0, 1, 2));
    test_slice(x, 0, 1, 1, 2);
    test_slice(x, 1, 6, -3, 3);
    test_slice(x, 2, 4, -1, 5);
    test_slice(x, 2, 3, 9, 1);
    test_expand(drawn(type, DPT_SHAPE(3, 1, 5, 1)), DPT_SHAPE(2, 3, 4, 5, 6));
    test_expand(drawn(type, DPT_SCALAR), DPT_SHAPE(5, 2));
    test_index(x, DPT_SHAPE(3, 9, 5));
    test_index(x, DPT_SHAPE(1, 2, 1));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
        test_type(type);
    test_transpose(noise(LARGE), DPT_SHAPE(0, 2, 1, 3));
    test_transpose(noise(LARGE), DPT_SHAPE(3, 2, 0, 1));
    test_transpose(noise(DPT_SHAPE(2, 3, 2, 3, 2, 1, 2, 3)), DPT_SHAPE(7, 6, 5, 4, 3, 2, 1, 0));
    test_transpose(noise(DPT_SHAPE(2, 70, 131)), DPT_SHAPE(0, 2, 1));
    test_transpose(noise(DPT_SHAPE(2, 3, 40, 30)), DPT_SHAPE(0, 2, 3, 1));
    test_transpose(noise(DPT_SHAPE(2100, 2)), DPT_SHAPE(1, 0));
    test_transpose(noise(DPT_SHAPE(1, 1)), DPT_SHAPE(1, 0));
    test_slice(noise(LARGE), 1, 16, 1, 16);
    test_slice(noise(LARGE), 3, 1, 2, 10);
    test_expand(noise(DPT_SHAPE(3, 32, 1, 21)), LARGE);
    test_index(noise(DPT_SHAPE(1, 50, 301)), DPT_SHAPE(4, 40, 1));
    test_index(noise(DPT_SHAPE(1, 20, 136)), DPT_SHAPE(1, 75, 1));
    test_index(noise(DPT_SHAPE(1, 6, 5)), DPT_SHAPE(4, 3, 5));
    test_index(noise(DPT_SHAPE(40, 9, 101)), DPT_SHAPE(40, 11, 1));
    test_index(noise(DPT_SHAPE(3, 4, 1)), DPT_SHAPE(3, 1, 1));
    test_index(noise(DPT_SHAPE(3, 4, 5)), DPT_SHAPE(1, 6, 5));
    test_bad_index(DPT_OP_GATHER, 5, "expected an index from 0 to 4, found 5");
    test_bad_index(DPT_OP_GATHER, -6, "found -6");
    test_bad_index(DPT_OP_SCATTER_ADD, 0x1p32, "found 4294967296");
    rig_check_rows(DPT_OP_TRANSPOSE, DPT_OP_SOFTMAX);
    return rig_end();
}
