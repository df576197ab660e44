#include "test/support/products.h"

tensor *product_of(dpt_shape shape, const void *floats)
{
    tensor *t = zeros(shape);
    set_bytes(t, floats);
    t->tolerance = 5e-5;
    return t;
}

float *room_for(dpt_shape shape)
{
    return bytes_of(zeros(shape));
}

tensor *rectified(const tensor *x)
{
    tensor *y = copy_of(x);
    EACH (i, y)
        y->at[i] = fmax(y->at[i], 0);
    return y;
}

tensor *channel_sums(const tensor *x)
{
    tensor *sums = zeros(DPT_SHAPE(x->shape.dims[1]));
    int64_t pixels = dpt_shape_span(&x->shape, 2, x->shape.rank);
    EACH (i, x)
        sums->at[i / pixels % sums->count] += x->at[i];
    return sums;
}

naive_conv completed(naive_conv c)
{
    c.groups += !c.groups;
    c.y[0] = c.x[0];
    c.y[1] = c.w[0];
    for (int axis = 0; axis < 2; axis++) {
        c.stride[axis] += !c.stride[axis];
        c.dilation[axis] += !c.dilation[axis];
        int64_t room = c.x[2 + axis] + c.pad[axis] + c.pad[2 + axis] - c.dilation[axis] * (c.w[2 + axis] - 1) - 1;
        c.y[2 + axis] = room / c.stride[axis] + 1;
    }
    return c;
}

dpt_shape shape_of(const int64_t dims[4])
{
    return DPT_SHAPE(dims[0], dims[1], dims[2], dims[3]);
}

/* A transposed convolution is the gradient of one that runs the other way. */
void test_conv(naive_conv c, bool transposed)
{
    tensor *x = noise(shape_of(c.x)), *w = noise(shape_of(c.w)), *dy = noise(shape_of(c.y));
    tensor *b = noise(DPT_SHAPE(transposed ? c.x[1] : c.y[1]));
    float *y = room_for(dy->shape), *dx = room_for(x->shape), *dw = room_for(w->shape), *db = room_for(b->shape);
    naive_conv_y(&c, y, bytes_of(x), bytes_of(w), transposed ? NULL : bytes_of(b));
    naive_conv_dx(&c, dx, bytes_of(w), bytes_of(dy));
    naive_conv_dw(&c, dw, transposed ? NULL : db, bytes_of(x), bytes_of(dy));
    tensor *want_y = product_of(dy->shape, y), *want_dx = product_of(x->shape, dx), *want_dw = product_of(w->shape, dw);
    int64_t adj[2];
    for (int axis = 0; axis < 2; axis++)
        adj[axis] = (c.x[2 + axis] + c.pad[axis] + c.pad[2 + axis] - c.dilation[axis] * (c.w[2 + axis] - 1) - 1) %
                    c.stride[axis];
    dpt_attrs attrs = DPT_ATTRS(DPT_INTS("strides", c.stride, 2), DPT_INTS("dilations", c.dilation, 2),
                                DPT_INTS("pads", c.pad, 4), DPT_INT("group", c.groups), DPT_INTS("adjs", adj, 2));
    if (transposed) {
        EACH (i, want_dx)
            want_dx->at[i] += b->at[i / (c.x[2] * c.x[3]) % c.x[1]];
        expect_op(DPT_OP_CONV_TRANSPOSE, TENSORS(dy, w, b), attrs, TENSORS(want_dx));
        expect_op(DPT_OP_CONV_TRANSPOSE_GRADIENT, TENSORS(dy, w, x), attrs, TENSORS(want_dw, channel_sums(x), want_y));
        return;
    }
    attrs.items[4] = DPT_INT("relu", 0);
    expect_op(DPT_OP_CONV, TENSORS(x, w, b), attrs, TENSORS(want_y));
    expect_op(DPT_OP_CONV_GRADIENT, TENSORS(x, w, dy), attrs, TENSORS(want_dw, product_of(b->shape, db), want_dx));
    expect_op(DPT_OP_CONV_GRADIENT, TENSORS(x, w, dy), attrs, TENSORS(want_dw));
    EACH (i, want_y)
        want_y->at[i] -= b->at[i / (c.y[2] * c.y[3]) % c.y[1]];
    attrs.items[4] = DPT_INT("relu", 1);
    expect_op(DPT_OP_CONV, TENSORS(x, w), attrs, TENSORS(rectified(want_y)));
}
