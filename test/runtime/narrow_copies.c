// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/narrow_copies
// RUN: env OMP_WAIT_POLICY=passive ONEDNN_MAX_CPU_ISA=AVX2 %build/test/runtime/narrow_copies
/* In bf16, the CPU's BatchNorm hands its results on already rounded. That must not change a bit: the same block is run
 * again with an op that changes nothing after each BatchNorm, so that all its readers get floats. */
#include "test/support/rig.h"

typedef struct {
    int64_t channels, side, kernel;
    bool has_addend, shows_y;
} block;

typedef struct {
    tensor *x, *w1, *w2, *scale, *bias, *dy;
} operands;

enum { SAMPLES = 3 };

static dpt_value *handed_on(rig *r, dpt_value *value, bool in_float)
{
    return in_float ? dpt_build(&r->builder, DPT_OP_SCALE, DPT_IN(value), "same", DPT_NO_ATTRS) : value;
}

/* Conv, BatchNorm with Relu, Conv, and back. */
static void build(rig *r, block k, const operands *given, bool in_float)
{
    dpt_builder *b = &r->builder;
    int64_t pad = k.kernel / 2;
    dpt_attrs conv = DPT_ATTRS(INTS("pads", pad, pad, pad, pad), DPT_TEXT("compute", "bf16"));
    dpt_attrs relu = DPT_ATTRS(DPT_INT("relu", 1));
    dpt_value *x = rig_state(r, given->x), *w1 = rig_state(r, given->w1), *w2 = rig_state(r, given->w2);
    dpt_value *scale = rig_state(r, given->scale), *bias = rig_state(r, given->bias), *dy = rig_state(r, given->dy);

    dpt_value *h = dpt_build(b, DPT_OP_CONV, DPT_IN(x, w1), "h", conv);
    dpt_value **norm = dpt_build_op(b, DPT_OP_BATCH_NORM, DPT_IN(h, scale, bias, NULL, k.has_addend ? x : NULL),
                                    DPT_OUT("y", "mean", "inv_std"), relu)
                           ->outputs;
    dpt_value *y = handed_on(r, norm[0], in_float);
    rig_output(r, dpt_build(b, DPT_OP_CONV, DPT_IN(y, w2), "z", conv));
    if (k.shows_y)
        rig_output(r, y);
    if (!k.has_addend)
        y = handed_on(r, dpt_build(b, DPT_OP_BATCH_NORM_AGAIN, DPT_IN(h, scale, bias, norm[1], norm[2]), "y", relu),
                      in_float);

    dpt_value **second =
        dpt_build_op(b, DPT_OP_CONV_GRADIENT, DPT_IN(y, w2, dy), DPT_OUT("dw2", NULL, "dy"), conv)->outputs;
    dpt_value **back = dpt_build_op(b, DPT_OP_BATCH_NORM_GRADIENT,
                                    DPT_IN(h, scale, second[2], norm[1], norm[2], y, k.has_addend ? dy : NULL),
                                    DPT_OUT("dh", "dscale"), DPT_NO_ATTRS)
                           ->outputs;
    dpt_value **first = dpt_build_op(b, DPT_OP_CONV_GRADIENT, DPT_IN(x, w1, handed_on(r, back[0], in_float)),
                                     DPT_OUT("dw1", "db1", "dx"), conv)
                            ->outputs;
    dpt_values gradients = DPT_IN(second[0], back[1], first[0], first[1], first[2]);
    DPT_FOR (gradient, gradients)
        rig_output(r, gradient);
}

static void test_block(block k, int64_t threads)
{
    dpt_shape image = DPT_SHAPE(SAMPLES, k.channels, k.side, k.side), vector = DPT_SHAPE(k.channels);
    dpt_shape filters = DPT_SHAPE(k.channels, k.channels, k.kernel, k.kernel);
    operands given = {noise(image), noise(filters), noise(filters), noise(vector), noise(vector), noise(image)};
    rig rigs[2];
    for (int in_float = 0; in_float < 2; in_float++) {
        rig_open(&rigs[in_float]);
        rigs[in_float].backend.threads = threads;
        build(&rigs[in_float], k, &given, in_float);
        rig_run(&rigs[in_float], false);
    }
    DPT_FOR (output, rigs[0].model->step->outputs) {
        tensor *expected = rig_fetch(&rigs[1], output_at);
        expected->tolerance = 0;
        rig_compare(output->name, rig_fetch(&rigs[0], output_at), expected);
    }
    rig_close(&rigs[0]);
    rig_close(&rigs[1]);
}

int main(int argc, char **argv)
{
    /* Blocked, channels last, and too few to fill a vector; by Winograd and by oneDNN. */
    static const block shapes[] = {{32, 11, 3}, {32, 6, 1}, {20, 11, 3}, {20, 3, 3}, {5, 7, 3}, {3, 6, 1}, {16, 1, 1}};
    rig_begin(argc, argv);
    for (size_t i = 0; i < DPT_COUNT(shapes); i++)
        for (int form = 0; form < 4; form++)
            test_block((block){shapes[i].channels, shapes[i].side, shapes[i].kernel, form & 1, form & 2},
                       form == 3 ? 3 : 1);
    return rig_end();
}
