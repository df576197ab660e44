#include "compiler/onnx/ops/windows.h"

#include <inttypes.h>

const int64_t *dpt_onnx_sizes(dpt_onnx_node *node, const char *name, int count, int64_t least, int64_t most)
{
    dpt_ints list = dpt_onnx_ints(node, name);
    if (list.count && list.count != (size_t)count)
        dpt_fail(node->algebra, "expected %d numbers in '%s', found %zu; export the model again", count, name,
                 list.count);
    int64_t *sizes = DPT_NEW(node->arena, int64_t, (size_t)count + 1);
    for (int i = 0; i < count; i++) {
        sizes[i] = list.count ? list.items[i] : least;
        if (sizes[i] < least || sizes[i] > most)
            dpt_fail(node->algebra,
                     "expected '%s' from %" PRId64 " to %" PRId64 ", found %" PRId64 "; export the model again", name,
                     least, most, sizes[i]);
    }
    return sizes;
}

const int64_t *dpt_onnx_given_sizes(dpt_onnx_node *node, const char *name, int count, int64_t least, int64_t most)
{
    if (count && !dpt_onnx_ints(node, name).count)
        dpt_fail(node->algebra, "its '%s' is missing; export the model again", name);
    return dpt_onnx_sizes(node, name, count, least, most);
}

dpt_shape dpt_onnx_listed_axes(dpt_onnx_node *node, const dpt_term *x)
{
    dpt_ints list = dpt_onnx_ints(node, "axes");
    if ((size_t)__builtin_popcount(dpt_onnx_axes(node, list, x->shape.rank)) != list.count)
        dpt_fail(node->algebra, "its 'axes' name an axis twice; export the model again");
    dpt_shape axes = {list.items ? (int)list.count : x->shape.rank};
    for (int i = 0; i < axes.rank; i++)
        axes.dims[i] = list.items ? dpt_axis(node->algebra, list.items[i], x->shape.rank) : i;
    return axes;
}

dpt_slides dpt_onnx_slides(dpt_onnx_node *node, int rank, const int64_t *kernel)
{
    const int64_t *strides = dpt_onnx_sizes(node, "strides", rank, 1, DPT_MAX_WINDOW);
    const int64_t *dilations = dpt_onnx_sizes(node, "dilations", rank, 1, DPT_MAX_WINDOW);
    const int64_t *pads = dpt_onnx_sizes(node, "pads", 2 * rank, 0, DPT_MAX_WINDOW);
    dpt_slides slides = {rank};
    for (int i = 0; i < rank; i++)
        slides.along[i] = (dpt_slide){.kernel = kernel[i],
                                      .stride = strides[i],
                                      .dilation = dilations[i],
                                      .before = pads[i],
                                      .after = pads[rank + i]};
    return slides;
}

void dpt_slide_share_padding(dpt_slide *slide, int64_t total, bool is_upper)
{
    slide->before = total < 0 ? 0 : (total + !is_upper) / 2;
    slide->after = total - slide->before;
}

dpt_slides dpt_onnx_slides_over(dpt_onnx_node *node, int rank, const int64_t *kernel, const int64_t *sizes,
                                bool rounds_up)
{
    const char *padding = dpt_onnx_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
    bool is_given = dpt_equal(padding, "NOTSET");
    rounds_up = rounds_up && is_given;
    dpt_slides slides = dpt_onnx_slides(node, rank, kernel);
    for (int i = 0; i < rank; i++) {
        dpt_slide *slide = &slides.along[i];
        int64_t size = slide->size = sizes[i], stride = slide->stride, reach = dpt_slide_reach(*slide);
        int64_t lacking = dpt_starts_with(padding, "SAME") ? (size - 1) / stride * stride + reach - size : 0;
        if (!is_given)
            dpt_slide_share_padding(slide, lacking > 0 ? lacking : 0, dpt_equal(padding, "SAME_UPPER"));
        int64_t room = slide->before + size + slide->after - reach + (rounds_up ? stride - 1 : 0);
        if (room < 0 || size == 0)
            dpt_fail(node->algebra,
                     "a window of %" PRId64 " does not fit along axis %d, of size %" PRId64 "; check --input", reach,
                     2 + i, size);
        slide->stops = room / stride + 1;
        slide->stops -= rounds_up && (slide->stops - 1) * stride >= slide->before + size;
    }
    return slides;
}

dpt_attrs dpt_window_attrs(dpt_arena *arena, dpt_slide down, dpt_slide across)
{
    int64_t kernels[] = {down.kernel, across.kernel}, strides[] = {down.stride, across.stride};
    int64_t dilations[] = {down.dilation, across.dilation};
    int64_t pads[] = {down.before, across.before, down.after, across.after};
    dpt_attrs attrs = {0};
    dpt_attr_set(arena, &attrs, DPT_INTS("kernels", kernels, 2));
    dpt_attr_set(arena, &attrs, DPT_INTS("strides", strides, 2));
    dpt_attr_set(arena, &attrs, DPT_INTS("dilations", dilations, 2));
    dpt_attr_set(arena, &attrs, DPT_INTS("pads", pads, 4));
    return attrs;
}

dpt_term *dpt_as_planes(dpt_term *x, int64_t rows)
{
    const int64_t *last = x->shape.dims + x->shape.rank - 1;
    return dpt_reshape(x, DPT_SHAPE(rows, -1, x->shape.rank > 3 ? last[-1] : 1, *last));
}

dpt_term *dpt_take_or_fill(dpt_term *x, int axis, dpt_shape shape, double *places, double filler)
{
    bool fills = false;
    for (int64_t i = 0, count = dpt_shape_count(&shape); i < count; i++)
        fills = fills || places[i] < 0;
    if (fills) /* -1 is the last */
        x = dpt_pad(x, axis, 0, 1, dpt_scalar(x, filler));
    return dpt_take(x, axis, dpt_constant(x->algebra, DPT_INTEGER, shape, places));
}

dpt_term *dpt_unfold(dpt_term *x, int axis, dpt_slide slide, double filler)
{
    dpt_shape shape = dpt_checked_shape(x->algebra, (int64_t[]){slide.stops, slide.kernel}, 2);
    double *places = dpt_new_numbers(x->algebra, shape);
    for (int64_t i = 0; i < slide.stops * slide.kernel; i++)
        places[i] = (double)dpt_slide_place(slide, i / slide.kernel, i % slide.kernel);
    return dpt_take_or_fill(x, axis, shape, places, filler);
}

dpt_term *dpt_fold(dpt_term *x, int axis, dpt_slide slide)
{
    dpt_shape shape = dpt_checked_shape(x->algebra, (int64_t[]){slide.kernel, slide.size}, 2);
    double *places = dpt_new_numbers(x->algebra, shape);
    for (int64_t i = 0; i < slide.kernel * slide.size; i++) {
        int64_t tap = i / slide.size, start = i % slide.size + slide.before - tap * slide.dilation;
        int64_t stop = start / slide.stride;
        bool is_read = start >= 0 && start % slide.stride == 0 && stop < slide.stops;
        places[i] = (double)(is_read ? tap * slide.stops + stop : -1);
    }
    return dpt_squeeze(dpt_reduce("sum", dpt_take_or_fill(x, axis, shape, places, 0), 1U << axis), axis);
}
