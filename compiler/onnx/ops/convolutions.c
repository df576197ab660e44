/* Conv, ConvTranspose and Col2Im. The plan's layers are 2-D: a line is a plane of height 1, and a volume is a batch of
 * planes, with the kernel's depth among the channels. */
#include "compiler/onnx/ops/windows.h"

#include <inttypes.h>

/* Gives the weights, once they are known to suit X and the attributes. */
static dpt_term *filters(dpt_onnx_node *node, const dpt_term *x)
{
    dpt_term *w = dpt_onnx_ranked(node, "W", x->shape.rank, x->shape.rank);
    int rank = w->shape.rank - 2;
    const int64_t *kernel = dpt_onnx_sizes(node, "kernel_shape", rank, 0, DPT_MAX_WINDOW);
    if (!dpt_size(x) || !dpt_size(w))
        dpt_fail(node->algebra, "its input or its weights have no elements; check --input");
    for (int i = 0; i < rank; i++)
        if (kernel[i] && kernel[i] != w->shape.dims[2 + i])
            dpt_fail(node->algebra, "its 'kernel_shape' is not that of its weights, %s; export the model again",
                     dpt_shape_text(&w->shape).text);
    return w;
}

/* The convolution along the last two axes of SLIDES. OVERHANGS, by axis, lengthen a transposed one. */
static dpt_term *convolve_planes(dpt_onnx_node *node, dpt_term *x, dpt_term *bias, dpt_slides slides,
                                 const int64_t *overhangs)
{
    dpt_term *w = dpt_onnx_input(node, "W");
    int last = slides.rank - 1;
    dpt_attrs attrs =
        dpt_window_attrs(node->arena, last ? slides.along[last - 1] : DPT_STANDING(1), slides.along[last]);
    dpt_attr_set(node->arena, &attrs, DPT_INT("group", dpt_onnx_int(node, "group", 1)));
    if (overhangs)
        dpt_attr_set(node->arena, &attrs,
                     DPT_INTS("adjs", ((int64_t[]){last ? overhangs[last - 1] : 0, overhangs[last]}), 2));
    int64_t rows = dpt_shape_span(&x->shape, 0, slides.rank == 3 ? 2 : 1);
    dpt_term *y = dpt_layer(overhangs ? DPT_OP_CONV_TRANSPOSE : DPT_OP_CONV, dpt_as_planes(x, rows),
                            DPT_TERMS(dpt_as_planes(w, w->shape.dims[0]), bias), attrs);
    if (slides.rank == 3)
        return dpt_reshape(y, DPT_SHAPE(x->shape.dims[0], x->shape.dims[1], -1, y->shape.dims[2], y->shape.dims[3]));
    return last ? y : dpt_squeeze(y, 2);
}

static dpt_term *import_conv(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "X", 3, 2 + DPT_MAX_SPATIAL), *bias = dpt_onnx_optional(node, "B");
    dpt_slides slides =
        dpt_onnx_slides_over(node, x->shape.rank - 2, filters(node, x)->shape.dims + 2, x->shape.dims + 2, false);
    if (slides.rank < 3)
        return convolve_planes(node, x, bias, slides, NULL);
    x = dpt_move_axis(dpt_unfold(x, 2, slides.along[0], 0), 2, 1);
    return dpt_move_axis(convolve_planes(node, x, bias, slides, NULL), 1, 2);
}

/* The window that would slide over the result, and stop at each place of X. */
static dpt_slides transposed_slides(dpt_onnx_node *node, const dpt_term *x, const int64_t *overhangs)
{
    int rank = x->shape.rank - 2;
    const char *padding = dpt_onnx_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
    int skipped = dpt_onnx_ints(node, "output_shape").count == (size_t)x->shape.rank ? 2 : 0;
    const int64_t *wanted = dpt_onnx_sizes(node, "output_shape", skipped + rank, 0, DPT_MAX_ELEMENTS) + skipped;
    dpt_slides slides = dpt_onnx_slides(node, rank, filters(node, x)->shape.dims + 2);
    for (int i = 0; i < rank; i++) {
        dpt_slide *slide = &slides.along[i];
        slide->stops = x->shape.dims[2 + i];
        int64_t whole = (slide->stops - 1) * slide->stride + dpt_slide_reach(*slide) + overhangs[i];
        slide->size = wanted[i]                          ? wanted[i]
                      : dpt_starts_with(padding, "SAME") ? slide->stops * slide->stride
                      : dpt_equal(padding, "VALID")      ? whole
                                                         : whole - slide->before - slide->after;
        if (slide->size < 1)
            dpt_fail(node->algebra, "its pads leave nothing of axis %d, of size %" PRId64 "; check --input", 2 + i,
                     whole);
        if (wanted[i] || !dpt_equal(padding, "NOTSET"))
            dpt_slide_share_padding(slide, whole - slide->size, dpt_equal(padding, "SAME_UPPER"));
    }
    return slides;
}

static dpt_term *add_bias(dpt_term *y, dpt_term *bias)
{
    dpt_shape shape = {y->shape.rank - 1, {y->shape.dims[1], 1, 1, 1}};
    return bias ? dpt_add(y, dpt_reshape(bias, shape)) : y;
}

static dpt_term *import_conv_transpose(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "X", 3, 2 + DPT_MAX_SPATIAL), *bias = dpt_onnx_optional(node, "B");
    int rank = x->shape.rank - 2, first = rank == 3;
    const int64_t *given = dpt_onnx_sizes(node, "output_padding", rank, 0, DPT_MAX_WINDOW);
    dpt_slides slides = transposed_slides(node, x, given);
    /* The layer overhangs by less than a stride. The rest, which no tap reaches, is added afterwards. */
    int64_t overhangs[DPT_MAX_SPATIAL] = {0}, unreached[DPT_MAX_SPATIAL] = {0};
    bool is_one_layer = rank < 3;
    for (int i = first; i < rank; i++) {
        dpt_slide *slide = &slides.along[i];
        int64_t excess = given[i] - slide->after;
        slide->after = excess < 0 ? -excess : 0;
        if (excess > 0)
            (excess < slide->stride ? overhangs : unreached)[i] = excess;
        is_one_layer = is_one_layer && !unreached[i];
    }
    if (is_one_layer)
        return convolve_planes(node, x, bias, slides, overhangs);
    dpt_term *y = convolve_planes(node, rank == 3 ? dpt_move_axis(x, 2, 1) : x, NULL, slides, overhangs);
    if (rank == 3) {
        dpt_shape shape = DPT_SHAPE(y->shape.dims[0], -1, slides.along[0].kernel * slides.along[0].stops,
                                    y->shape.dims[3], y->shape.dims[4]);
        y = dpt_fold(dpt_reshape(dpt_move_axis(y, 1, 2), shape), 2, slides.along[0]);
    }
    for (int i = first; i < rank; i++)
        y = dpt_pad(y, 2 + i, 0, unreached[i], dpt_scalar(y, 0));
    return add_bias(y, bias);
}

static dpt_term *import_col2im(dpt_onnx_node *node)
{
    dpt_term *x = dpt_onnx_ranked(node, "input", 3, 3);
    int64_t count = dpt_size(dpt_onnx_input(node, "image_shape"));
    if (count < 1 || count > DPT_MAX_SPATIAL)
        dpt_fail(node->algebra, "only images of 1 to %d axes are implemented, not of %" PRId64, DPT_MAX_SPATIAL, count);
    int rank = (int)count;
    dpt_slides slides =
        dpt_onnx_slides_over(node, rank, dpt_onnx_given_sizes(node, "block_shape", rank, 1, DPT_MAX_WINDOW),
                             dpt_onnx_given_sizes(node, "image_shape", rank, 1, DPT_MAX_ELEMENTS), false);
    dpt_shape image = DPT_SHAPE(x->shape.dims[0], -1);
    int64_t stops = x->shape.dims[2], done = 1;
    for (int i = 0; i < rank; i++)
        stops = stops % slides.along[i].stops ? 0 : stops / slides.along[i].stops;
    if (stops != 1)
        dpt_fail(node->algebra, "its %" PRId64 " blocks are not those of its 'image_shape'; check --input",
                 x->shape.dims[2]);
    /* From the last axis on, x is [batch, channels and other taps, taps, other stops, stops, what is folded]. */
    stops = x->shape.dims[2];
    for (int i = rank - 1; i >= 0; i--) {
        dpt_slide slide = slides.along[i];
        stops /= slide.stops;
        x = dpt_move_axis(dpt_reshape(x, DPT_SHAPE(image.dims[0], -1, slide.kernel, stops, slide.stops, done)), 2, 3);
        x = dpt_fold(dpt_reshape(x, DPT_SHAPE(image.dims[0], -1, slide.kernel * slide.stops, done)), 2, slide);
        done *= image.dims[2 + i] = slide.size;
    }
    image.rank += rank;
    return dpt_reshape(x, image);
}

const dpt_onnx_op dpt_onnx_convolution_ops[] = {
    {"Col2Im", import_col2im, "input image_shape block_shape"},
    {"Conv", import_conv, "X W B"},
    {"ConvTranspose", import_conv_transpose, "X W B"},
    {0},
};
