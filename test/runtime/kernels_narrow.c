// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/kernels_narrow
/* Every op that --dtype may give narrow operands gives what it gives for floats, but for rounding. */
#include "test/support/cases.h"

enum { DRAWN_CASES = 2 };

/* That of a case of the forward op. */
static op_case gradient_case(dpt_arena *arena, const dpt_signature *gradient)
{
    const dpt_signature *forward = &dpt_signatures[gradient->forward];
    op_case c = draw_case(forward->kind, NULL);
    while (c.inputs.items[0]->type != DPT_FLOAT)
        c = draw_case(forward->kind, NULL);
    tensors results = run_op(forward->kind, c.inputs, c.attrs, c.outputs.count < 2 ? c.outputs.count : 2);
    tensor **inputs = DPT_NEW(arena, tensor *, gradient->inputs.count);
    const char **outputs = DPT_NEW(arena, const char *, gradient->outputs.count);
    for (size_t i = 0; i < gradient->inputs.count; i++) {
        dpt_wire wire = dpt_wire_of(forward, gradient->inputs, i);
        tensors side = wire.is_output ? results : c.inputs;
        tensor *own = wire.index < side.count ? side.items[wire.index] : NULL;
        inputs[i] = own && wire.is_gradient ? noise(own->shape) : own;
    }
    for (size_t i = 0; i < gradient->outputs.count; i++)
        outputs[i] = c.inputs.items[dpt_wire_of(forward, gradient->outputs, i).index] ? "gradient" : NULL;
    return (op_case){{inputs, gradient->inputs.count}, {outputs, gradient->outputs.count}, c.attrs};
}

static void test_drawn(dpt_op_kind kind, dpt_type type)
{
    dpt_arena arena = {0};
    for (int done = 0; done < DRAWN_CASES;) {
        op_case c = dpt_signatures[kind].forward ? gradient_case(&arena, &dpt_signatures[kind]) : draw_case(kind, NULL);
        CHECK(c.inputs.items[0]);
        if (c.inputs.items[0]->type == DPT_FLOAT) {
            expect_narrow(type, kind, c.inputs, c.attrs, c.outputs);
            done++;
        }
    }
    dpt_arena_free(&arena);
}

static void test_norm(dpt_type type, dpt_shape image)
{
    dpt_shape channels = DPT_SHAPE(image.dims[1]);
    tensor *x = noise(image), *scale = noise(channels), *bias = noise(channels), *inv_std = between(channels, 1, 2);
    dpt_attrs relu = DPT_ATTRS(DPT_INT("relu", 1));
    expect_narrow(type, DPT_OP_BATCH_NORM, TENSORS(x, scale, bias, NULL, noise(image)), relu, DPT_OUT("y", "mean"));
    expect_narrow(type, DPT_OP_BATCH_NORM_AGAIN, TENSORS(x, scale, bias, noise(channels), inv_std), relu, DPT_OUT("y"));
    expect_narrow(type, DPT_OP_BATCH_NORM_GRADIENT,
                  TENSORS(x, scale, noise(image), noise(channels), inv_std, noise(image), noise(image)), DPT_NO_ATTRS,
                  DPT_OUT("dx", "dscale", "dbias", "daddend"));
}

static void test_pool(dpt_type type, dpt_op_kind kind, dpt_op_kind gradient)
{
    tensor *x = noise(DPT_SHAPE(2, 24, 7, 6)), *y = noise(DPT_SHAPE(2, 24, 4, 3));
    dpt_attrs attrs = DPT_ATTRS(INTS("kernels", 3, 3), INTS("strides", 2, 2), INTS("pads", 1, 1, 1, 1));
    expect_narrow(type, kind, TENSORS(x), attrs, DPT_OUT("y"));
    expect_narrow(type, gradient, TENSORS(x, y, noise(y->shape)), attrs, DPT_OUT("dx"));
}

static void test_conv(dpt_type type, dpt_shape image, int64_t kernel, int64_t groups)
{
    int64_t channels = image.dims[1], pad = kernel / 2;
    tensor *x = noise(image), *w = noise(DPT_SHAPE(channels, channels / groups, kernel, kernel));
    dpt_attrs attrs = DPT_ATTRS(INTS("pads", pad, pad, pad, pad), DPT_INT("group", groups));
    expect_narrow(type, DPT_OP_CONV, TENSORS(x, w, noise(DPT_SHAPE(channels))), attrs, DPT_OUT("y"));
    expect_narrow(type, DPT_OP_CONV_GRADIENT, TENSORS(x, w, noise(image)), attrs, DPT_OUT("dw", "dbias", "dx"));
}

/* The windows overlap. */
static void test_max_pool(dpt_type type, dpt_shape image)
{
    dpt_attrs attrs = DPT_ATTRS(INTS("kernels", 3, 3), INTS("pads", 1, 1, 1, 1));
    tensor *x = noise(image);
    expect_narrow(type, DPT_OP_MAX_POOL, TENSORS(x), attrs, DPT_OUT("y"));
    tensor *y = run_op(DPT_OP_MAX_POOL, TENSORS(x), attrs, 1).items[0];
    expect_narrow(type, DPT_OP_MAX_POOL_GRADIENT, TENSORS(x, y, noise(image)), attrs, DPT_OUT("dx"));
}

static void test_type(dpt_type type)
{
    for (dpt_op_kind kind = 0; kind < DPT_OP_COUNT; kind++)
        if (dpt_signatures[kind].flags & DPT_IS_LIGHT || dpt_signature_takes(&dpt_signatures[kind], "compute"))
            test_drawn(kind, type);
    /* Drawn images fill no blocks of channels, and drawn rows no run. */
    test_norm(type, DPT_SHAPE(3, 32, 5, 7));
    test_norm(type, DPT_SHAPE(2, 20, 3, 3));
    test_pool(type, DPT_OP_MAX_POOL, DPT_OP_MAX_POOL_GRADIENT);
    test_pool(type, DPT_OP_AVERAGE_POOL, DPT_OP_AVERAGE_POOL_GRADIENT);
    test_conv(type, DPT_SHAPE(3, 32, 11, 11), 3, 1);
    test_conv(type, DPT_SHAPE(2, 32, 6, 6), 1, 1);
    test_conv(type, DPT_SHAPE(2, 20, 1, 1), 1, 1);
    test_conv(type, DPT_SHAPE(2, 3, 9, 7), 3, 1);
    test_conv(type, DPT_SHAPE(2, 20, 9, 7), 5, 20);
    test_max_pool(type, DPT_SHAPE(2, 20, 7, 9));
    dpt_shape rows = DPT_SHAPE(3, 1043);
    expect_narrow(type, DPT_OP_MAP, TENSORS(noise(rows)), DPT_ATTRS(DPT_TEXT("function", "gelu")), DPT_OUT("y"));
    expect_narrow(type, DPT_OP_LAYER_NORM, TENSORS(noise(rows), NULL, NULL, noise(rows)), DPT_NO_ATTRS,
                  DPT_OUT("y", "stats", "sum"));
    expect_narrow(type, DPT_OP_SOFTMAX_WITH_LOSS, TENSORS(between(rows, -9, 9), labels(DPT_SHAPE(3), 1043)),
                  DPT_NO_ATTRS, DPT_OUT("p", "loss"));
    expect_narrow(type, DPT_OP_LRN, TENSORS(noise(DPT_SHAPE(2, 5, 3, 3))),
                  DPT_ATTRS(DPT_INT("size", 3), DPT_NUMBER("alpha", 1), DPT_NUMBER("beta", 1)), DPT_OUT("y"));
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    test_type(DPT_BF16);
    if (argc > 1 && dpt_equal(argv[1], "cuda"))
        test_type(DPT_FLOAT16);
    return rig_end();
}
