/* The layers that only move values. */
#include "compiler/caffe/net.h"

#include <inttypes.h>

/* Concat and Slice each have an older name for `axis`. */
static dpt_status read_axis(const dpt_value *x, bool has_axis, int32_t axis, bool has_dim, uint32_t dim, int *out_axis)
{
    if (has_axis && has_dim)
        return dpt_error("found both 'axis' and its older name; keep 'axis'");
    return dpt_caffe_axis(x, has_dim ? (int64_t)dim : axis, out_axis);
}

dpt_status dpt_caffe_concat(dpt_caffe_layer *layer)
{
    const Caffe__ConcatParameter *p = DPT_CAFFE_PARAM(layer, concat_param);
    int axis = 0;
    DPT_TRY(read_axis(layer->bottoms[0], p->has_axis, p->axis, p->has_concat_dim, p->concat_dim, &axis));
    if (layer->bottom_count == 1)
        return dpt_caffe_split(layer);
    layer->tops[0] = dpt_caffe_add(layer, DPT_OP_CONCAT, (dpt_values){layer->bottoms, layer->bottom_count}, "",
                                   DPT_ATTRS(DPT_INT("axis", axis)));
    return DPT_OK;
}

static dpt_status slice_sizes(const Caffe__SliceParameter *p, int64_t length, size_t count, int64_t *out_sizes)
{
    if (p->n_slice_point && p->n_slice_point != count - 1)
        return dpt_error("expected %zu slice_point for %zu tops, found %zu", count - 1, count, p->n_slice_point);
    if (!p->n_slice_point && length % (int64_t)count)
        return dpt_error("an axis of %" PRId64 " does not divide among %zu tops; give each slice_point", length, count);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t end = i < p->n_slice_point ? p->slice_point[i] : length;
        out_sizes[i] = p->n_slice_point ? end - start : length / (int64_t)count;
        if (out_sizes[i] < 1)
            return dpt_error("expected each slice_point to be above the last, and between 0 and %" PRId64, length);
        start = end;
    }
    return DPT_OK;
}

dpt_status dpt_caffe_slice(dpt_caffe_layer *layer)
{
    const Caffe__SliceParameter *p = DPT_CAFFE_PARAM(layer, slice_param);
    dpt_value *x = layer->bottoms[0];
    int axis = 0;
    DPT_TRY(read_axis(x, p->has_axis, p->axis, p->has_slice_dim, p->slice_dim, &axis));
    int64_t *sizes = DPT_NEW(&layer->model->arena, int64_t, layer->top_count);
    DPT_TRY(slice_sizes(p, x->shape.dims[axis], layer->top_count, sizes));
    if (layer->top_count == 1)
        return dpt_caffe_split(layer);
    layer->tops =
        dpt_build_op(&layer->builder, DPT_OP_SPLIT, DPT_IN(x), (dpt_names){layer->top_names, layer->top_count},
                     DPT_ATTRS(DPT_INT("axis", axis), DPT_INTS("split", sizes, layer->top_count)))
            ->outputs;
    return DPT_OK;
}

dpt_status dpt_caffe_split(dpt_caffe_layer *layer)
{
    for (size_t i = 0; i < layer->top_count; i++)
        layer->tops[i] = layer->bottoms[0];
    return DPT_OK;
}

/* Replaces the axes from BEGIN to before END by DIMS, where 0 copies and -1 is inferred, as in the Reshape op. */
static dpt_status replace_axes(dpt_caffe_layer *layer, int begin, int end, const int64_t *dims, size_t count)
{
    const dpt_shape *from = &layer->bottoms[0]->shape;
    size_t kept = (size_t)(from->rank - end), rank = (size_t)begin + count + kept;
    if (rank > DPT_MAX_RANK)
        return dpt_error("expected at most %d dimensions, found %zu", DPT_MAX_RANK, rank);
    int64_t shape[DPT_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++)
        shape[(size_t)begin + i] = dims[i];
    memcpy(shape + begin + count, from->dims + end, kept * sizeof *shape);
    layer->tops[0] =
        dpt_caffe_add(layer, DPT_OP_RESHAPE, DPT_IN(layer->bottoms[0]), "", DPT_ATTRS(DPT_INTS("shape", shape, rank)));
    return DPT_OK;
}

dpt_status dpt_caffe_reshape(dpt_caffe_layer *layer)
{
    const Caffe__ReshapeParameter *p = DPT_CAFFE_PARAM(layer, reshape_param);
    const dpt_value *x = layer->bottoms[0];
    int64_t begin = p->axis < 0 ? (int64_t)x->shape.rank + 1 + p->axis : p->axis;
    int64_t end = p->num_axes == -1 ? x->shape.rank : begin + p->num_axes;
    if (begin < 0 || end < begin || end > x->shape.rank)
        return dpt_error("'%s' has the shape %s, and so not %d axes from axis %d", x->name,
                         dpt_shape_text(&x->shape).text, p->num_axes, p->axis);
    return replace_axes(layer, (int)begin, (int)end, p->shape ? p->shape->dim : NULL, p->shape ? p->shape->n_dim : 0);
}

dpt_status dpt_caffe_flatten(dpt_caffe_layer *layer)
{
    const Caffe__FlattenParameter *p = DPT_CAFFE_PARAM(layer, flatten_param);
    int first, last;
    DPT_TRY(dpt_caffe_axis(layer->bottoms[0], p->axis, &first));
    DPT_TRY(dpt_caffe_axis(layer->bottoms[0], p->end_axis, &last));
    if (last < first)
        return dpt_error("expected an end_axis at or after axis %d, found %d", p->axis, p->end_axis);
    return replace_axes(layer, first, last + 1, (int64_t[]){-1}, 1);
}
