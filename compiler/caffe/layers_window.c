/* The layers that slide a window over an image. */
#include "compiler/caffe/net.h"
#include "compiler/ops/rules.h"

#include <inttypes.h>

/* A size as Caffe spells it: one value, or h and w as a list, or NAME_h and NAME_w. */
typedef struct {
    const char *name;
    const uint32_t *list;
    size_t count;
    bool has_h, has_w;
    uint32_t h, w;
} spelling;

#define LISTED(p, stem, field)                                                                                         \
    ((spelling){#stem, (p)->field, (p)->n_##field, (p)->has_##stem##_h, (p)->has_##stem##_w, (p)->stem##_h,            \
                (p)->stem##_w})
#define SINGLE(p, stem, field)                                                                                         \
    ((spelling){#stem, &(p)->field, (p)->has_##field != 0, (p)->has_##stem##_h, (p)->has_##stem##_w, (p)->stem##_h,    \
                (p)->stem##_w})

/* OUT holds the default. LEAST is also what a missing half of a pair means, if it is 0. */
static dpt_status read_size(spelling size, int64_t least, int64_t out[2])
{
    bool by_pair = size.has_h || size.has_w;
    if (by_pair && size.count)
        return dpt_error("found the %s given both once and as %s_h and %s_w; keep one", size.name, size.name,
                         size.name);
    if (size.count > 2)
        return dpt_error("dpt implements windows of 2 dimensions, found %zu values for the %s", size.count, size.name);
    if (by_pair || size.count) {
        out[0] = by_pair ? size.h : size.list[0];
        out[1] = by_pair ? size.w : size.list[size.count - 1];
    }
    if (out[0] < least || out[1] < least)
        return dpt_error("expected a %s of at least %" PRId64 " in height and width, found %" PRId64 "x%" PRId64,
                         size.name, least, out[0], out[1]);
    return DPT_OK;
}

typedef struct {
    int64_t kernel[2], stride[2], pad[4], dilation[2];
} window;

static dpt_status read_window(spelling kernel, spelling stride, spelling pad, window *out)
{
    *out = (window){.stride = {1, 1}, .dilation = {1, 1}};
    DPT_TRY(read_size(kernel, 1, out->kernel));
    DPT_TRY(read_size(stride, 1, out->stride));
    DPT_TRY(read_size(pad, 0, out->pad));
    out->pad[2] = out->pad[0];
    out->pad[3] = out->pad[1];
    return DPT_OK;
}

#define WINDOW_ATTRS(w)                                                                                                \
    DPT_INTS("kernels", (w).kernel, 2), DPT_INTS("strides", (w).stride, 2), DPT_INTS("pads", (w).pad, 4)

static dpt_status check_convolution(const dpt_caffe_layer *layer, const Caffe__ConvolutionParameter *p)
{
    if (layer->top_count != layer->bottom_count)
        return dpt_error("expected a top for each of the %zu bottoms, found %zu", layer->bottom_count,
                         layer->top_count);
    DPT_TRY(dpt_expect_rank(layer->bottoms[0], 4, 4));
    if (p->axis != 1 && p->axis != -3)
        return dpt_error("dpt implements only axis 1 for the channels, found %d", p->axis);
    int64_t channels = layer->bottoms[0]->shape.dims[1];
    if (!p->num_output)
        return dpt_error("expected a num_output of at least 1 in convolution_param");
    if (!p->group || channels % p->group || p->num_output % p->group)
        return dpt_error("expected a group that divides the %" PRId64 " input channels and the %u outputs, found %u",
                         channels, p->num_output, p->group);
    return DPT_OK;
}

static dpt_status convolve(dpt_caffe_layer *layer, dpt_op_kind kind)
{
    const Caffe__ConvolutionParameter *p = DPT_CAFFE_PARAM(layer, convolution_param);
    window w;
    DPT_TRY(check_convolution(layer, p));
    DPT_TRY(read_window(LISTED(p, kernel, kernel_size), LISTED(p, stride, stride), LISTED(p, pad, pad), &w));
    DPT_TRY(read_size((spelling){"dilation", p->dilation, p->n_dilation}, 1, w.dilation));
    int64_t in = layer->bottoms[0]->shape.dims[1], out = p->num_output;
    dpt_shape shape = kind == DPT_OP_CONV ? DPT_SHAPE(out, in / p->group, w.kernel[0], w.kernel[1])
                                          : DPT_SHAPE(in, out / p->group, w.kernel[0], w.kernel[1]);
    dpt_value *weight, *bias = NULL;
    DPT_TRY(dpt_caffe_param_add(layer, &(dpt_caffe_param){"_w", shape, p->weight_filler}, &weight));
    if (p->bias_term)
        DPT_TRY(dpt_caffe_param_add(layer, &(dpt_caffe_param){"_b", DPT_SHAPE(out), p->bias_filler}, &bias));
    for (size_t i = 0; i < layer->top_count; i++)
        layer->tops[i] =
            dpt_build(&layer->builder, kind, DPT_IN(layer->bottoms[i], weight, bias), layer->top_names[i],
                      DPT_ATTRS(WINDOW_ATTRS(w), DPT_INTS("dilations", w.dilation, 2), DPT_INT("group", p->group)));
    return DPT_OK;
}

dpt_status dpt_caffe_convolution(dpt_caffe_layer *layer)
{
    return convolve(layer, DPT_OP_CONV);
}

dpt_status dpt_caffe_deconvolution(dpt_caffe_layer *layer)
{
    return convolve(layer, DPT_OP_CONV_TRANSPOSE);
}

dpt_status dpt_caffe_pooling(dpt_caffe_layer *layer)
{
    const Caffe__PoolingParameter *p = DPT_CAFFE_PARAM(layer, pooling_param);
    bool is_max = p->pool == CAFFE__POOLING_PARAMETER__POOL_METHOD__MAX;
    if (!is_max && p->pool != CAFFE__POOLING_PARAMETER__POOL_METHOD__AVE)
        return dpt_error("dpt does not implement STOCHASTIC pooling; use MAX or AVE");
    DPT_TRY(dpt_expect_rank(layer->bottoms[0], 4, 4));
    dpt_op_kind kind = is_max ? DPT_OP_MAX_POOL : DPT_OP_AVERAGE_POOL;
    if (p->global_pooling) {
        if (p->kernel_size || p->kernel_h || p->kernel_w || p->pad || p->pad_h || p->pad_w)
            return dpt_error("global_pooling takes no kernel and no pad; remove them");
        layer->tops[0] =
            dpt_caffe_add(layer, kind, DPT_IN(layer->bottoms[0]), "", DPT_ATTRS(DPT_INT("global_pooling", 1)));
        return DPT_OK;
    }
    window w;
    DPT_TRY(read_window(SINGLE(p, kernel, kernel_size), SINGLE(p, stride, stride), SINGLE(p, pad, pad), &w));
    if (w.pad[0] >= w.kernel[0] || w.pad[1] >= w.kernel[1])
        return dpt_error("expected a pad smaller than the kernel, found %" PRId64 "x%" PRId64, w.pad[0], w.pad[1]);
    /* Rounding down, no window overhangs the padding, so an average always divides by the whole kernel. */
    const char *rounding = p->round_mode == CAFFE__POOLING_PARAMETER__ROUND_MODE__CEIL ? "caffe" : "count_include_pad";
    layer->tops[0] =
        dpt_caffe_add(layer, kind, DPT_IN(layer->bottoms[0]), "", DPT_ATTRS(WINDOW_ATTRS(w), DPT_INT(rounding, 1)));
    return DPT_OK;
}

/* x (1 + alpha mean(x^2))^-beta. Caffe leaves k out of this form. */
static dpt_value *normalise_within(dpt_caffe_layer *layer, const Caffe__LRNParameter *p)
{
    dpt_value *value = dpt_caffe_add(layer, DPT_OP_SQR, DPT_IN(layer->bottoms[0]), "_square", DPT_NO_ATTRS);
    value = dpt_caffe_add(layer, DPT_OP_AVERAGE_POOL, DPT_IN(value), "_mean",
                          DPT_ATTRS(DPT_INT("kernel", p->local_size), DPT_INT("pad", p->local_size / 2),
                                    DPT_INT("count_include_pad", 1)));
    value = dpt_caffe_add(layer, DPT_OP_SCALE, DPT_IN(value), "_base",
                          DPT_ATTRS(DPT_NUMBER("scale", p->alpha), DPT_NUMBER("shift", 1)));
    value = dpt_caffe_add(layer, DPT_OP_POW, DPT_IN(value), "_factor", DPT_ATTRS(DPT_NUMBER("exponent", -p->beta)));
    return dpt_caffe_add(layer, DPT_OP_MUL, DPT_IN(layer->bottoms[0], value), "", DPT_NO_ATTRS);
}

dpt_status dpt_caffe_lrn(dpt_caffe_layer *layer)
{
    const Caffe__LRNParameter *p = DPT_CAFFE_PARAM(layer, lrn_param);
    DPT_TRY(dpt_expect_rank(layer->bottoms[0], 4, 4));
    if (p->local_size % 2 == 0)
        return dpt_error("expected an odd local_size, found %u", p->local_size);
    if (p->norm_region == CAFFE__LRNPARAMETER__NORM_REGION__WITHIN_CHANNEL)
        layer->tops[0] = normalise_within(layer, p);
    else
        layer->tops[0] = dpt_caffe_add(layer, DPT_OP_LRN, DPT_IN(layer->bottoms[0]), "",
                                       DPT_ATTRS(DPT_INT("size", p->local_size), DPT_NUMBER("alpha", p->alpha),
                                                 DPT_NUMBER("beta", p->beta), DPT_NUMBER("bias", p->k)));
    return DPT_OK;
}
