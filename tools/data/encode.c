/* Samples as records. An image file that needs no change is stored as it is, once it has been seen to decode. */
#include "tools/data/data.h"

#include "formats/protobuf/message.h"
#include "proto/caffe.pb-c.h"
#include "proto/caffe2.pb-c.h"

#include <inttypes.h>

/* An array, or if `file` is set an encoded image. */
typedef struct tensor {
    dpt_array array;
    dpt_bytes file;
} tensor;

static ProtobufCBinaryData bytes_of(const tensor *t)
{
    if (t->file.data)
        return (ProtobufCBinaryData){t->file.size, (uint8_t *)t->file.data};
    return (ProtobufCBinaryData){(size_t)dpt_shape_count(&t->array.shape), (uint8_t *)t->array.data};
}

static Caffe2__TensorProto *tensor_proto(dpt_arena *arena, const tensor *t)
{
    Caffe2__TensorProto *proto = dpt_message_new(arena, &caffe2__tensor_proto__descriptor);
    ProtobufCBinaryData bytes = bytes_of(t);
    size_t count = (size_t)dpt_shape_count(&t->array.shape);
    proto->has_data_type = true;
    proto->n_dims = t->file.data ? 0 : (size_t)t->array.shape.rank;
    proto->dims = (int64_t *)t->array.shape.dims;
    if (t->file.data) {
        proto->data_type = CAFFE2__TENSOR_PROTO__DATA_TYPE__STRING;
        proto->n_string_data = 1;
        proto->string_data = dpt_arena_copy(arena, &bytes, sizeof bytes);
    } else if (t->array.type == DPT_UINT8) {
        proto->data_type = CAFFE2__TENSOR_PROTO__DATA_TYPE__BYTE;
        proto->has_byte_data = true;
        proto->byte_data = bytes;
    } else if (t->array.type == DPT_INT32) {
        proto->data_type = CAFFE2__TENSOR_PROTO__DATA_TYPE__INT32;
        proto->n_int32_data = count;
        proto->int32_data = (int32_t *)t->array.data;
    } else {
        proto->n_float_data = count;
        proto->float_data = (float *)t->array.data;
    }
    return proto;
}

/* For a Datum, a raw image has three axes, channels first, and the label is one int32. */
static dpt_bytes pack(dpt_arena *arena, bool as_datum, const tensor *image, const tensor *label)
{
    if (!as_datum) {
        Caffe2__TensorProtos protos = CAFFE2__TENSOR_PROTOS__INIT;
        protos.n_protos = 2;
        protos.protos = (Caffe2__TensorProto *[]){tensor_proto(arena, image), tensor_proto(arena, label)};
        return dpt_message_pack(arena, &protos);
    }
    Caffe__Datum datum = CAFFE__DATUM__INIT;
    datum.has_label = true;
    datum.label = *(const int32_t *)label->array.data;
    datum.has_encoded = datum.encoded = image->file.data != NULL;
    datum.has_channels = datum.has_height = datum.has_width = !datum.encoded;
    datum.channels = (int32_t)image->array.shape.dims[0];
    datum.height = (int32_t)image->array.shape.dims[1];
    datum.width = (int32_t)image->array.shape.dims[2];
    datum.has_data = datum.encoded || image->array.type == DPT_UINT8;
    datum.data = bytes_of(image);
    datum.n_float_data = datum.has_data ? 0 : (size_t)dpt_shape_count(&image->array.shape);
    datum.float_data = (float *)image->array.data;
    return dpt_message_pack(arena, &datum);
}

/* Replaces IMAGE by its resized and recoloured self, of the same type. */
static dpt_status reshape(dpt_arena *arena, dpt_image_scratch *scratch, Dpt__Transform transform, bool channels_last,
                          dpt_image *image, dpt_array *out_array)
{
    dpt_shape shape;
    transform.channels_last = channels_last;
    DPT_TRY(dpt_transform_shape(&transform, image, &shape));
    size_t count = (size_t)dpt_shape_count(&shape);
    float *floats = DPT_NEW(arena, float, count);
    uint8_t *bytes = image->type == DPT_UINT8 ? DPT_NEW(arena, uint8_t, count) : NULL;
    dpt_transform_apply(scratch, &transform, image, 0, floats);
    for (size_t i = 0; bytes && i < count; i++)
        bytes[i] = (uint8_t)floats[i];
    *out_array = (dpt_array){.type = image->type, .shape = shape, .data = bytes ? (void *)bytes : floats};
    const int64_t *d = shape.dims;
    *image = channels_last ? dpt_image_view(out_array->data, image->type, d[2], d[0], d[1], true)
                           : dpt_image_view(out_array->data, image->type, d[0], d[1], d[2], false);
    return DPT_OK;
}

static dpt_status encode_file(dpt_arena *arena, dpt_image_scratch *scratch, const dpt_record_style *style,
                              dpt_bytes file, int32_t label, dpt_encoded *out_encoded)
{
    dpt_image *pixels = &out_encoded->pixels;
    dpt_shape wanted;
    DPT_TRY(dpt_image_decode(scratch, file, false, pixels));
    bool is_turned = dpt_image_turn_upright(scratch, file, pixels);
    DPT_TRY(dpt_transform_shape(&style->transform, pixels, &wanted));
    tensor image = {.file = file};
    if (style->raw || is_turned ||
        !dpt_shape_equal(&wanted, &DPT_SHAPE(pixels->channels, pixels->height, pixels->width))) {
        bool as_jpeg = !style->raw && dpt_jpeg_matches(file);
        image.file = (dpt_bytes){0};
        DPT_TRY(reshape(arena, scratch, style->transform, as_jpeg || !style->datum, pixels, &image.array));
        if (as_jpeg)
            DPT_TRY(dpt_jpeg_encode(arena, pixels, &image.file));
    }
    out_encoded->record = pack(arena, style->datum, &image, &(tensor){{.type = DPT_INT32, .data = &label}});
    return DPT_OK;
}

static dpt_status read_row(dpt_arena *arena, const struct dpt_input_array *input, dpt_type type, int64_t row,
                           dpt_array *out_array)
{
    void *data = dpt_arena_alloc(arena, 1, dpt_size_bytes(type, &input->array.row_shape));
    *out_array = (dpt_array){.type = type, .shape = input->array.row_shape, .data = data};
    return DPT_AT(dpt_npy_read_row(&input->array, row, type, data), "%s: row %" PRId64, input->path, row);
}

dpt_status dpt_image_of_row(const dpt_record_style *style, const dpt_array *row, dpt_image *out_image)
{
    const int64_t *d = row->shape.dims;
    if (row->shape.rank != 3 || !(style->channels_first || d[1] * d[2] == 1))
        return dpt_image_of_tensor(row->data, row->type, &row->shape, out_image);
    *out_image = dpt_image_view(row->data, row->type, d[0], d[1], d[2], false);
    return DPT_OK;
}

static dpt_status encode_row(dpt_arena *arena, dpt_image_scratch *scratch, const dpt_inputs *inputs,
                             const dpt_record_style *style, int64_t row, dpt_encoded *out_encoded)
{
    const Dpt__Transform *transform = &style->transform;
    bool changed = style->datum || transform->channels || transform->shorter_side || transform->height;
    bool as_image = changed || style->keep_pixels;
    dpt_type type = as_image && inputs->images.type == DPT_INT32 ? DPT_FLOAT : inputs->images.type;
    tensor image = {0}, label = {0};
    DPT_TRY(read_row(arena, &inputs->images, type, row, &image.array));
    DPT_TRY(read_row(arena, &inputs->labels, inputs->labels.type, row, &label.array));
    if (style->datum && (label.array.type != DPT_INT32 || label.array.shape.rank))
        return DPT_AT(dpt_error("a Datum's label is one integer; use --format caffe2"), "%s", inputs->labels.path);
    dpt_shape *shape = &image.array.shape;
    dpt_image *pixels = &out_encoded->pixels;
    if (as_image)
        DPT_TRY(DPT_AT(dpt_image_of_row(style, &image.array, pixels), "%s", inputs->images.path));
    if (changed)
        DPT_TRY(
            DPT_AT(reshape(arena, scratch, *transform, !style->datum && pixels->column_step > 1, pixels, &image.array),
                   "%s", inputs->images.path));
    else if (shape->rank == 2)
        *shape = DPT_SHAPE(1, shape->dims[0], shape->dims[1]);
    out_encoded->record = pack(arena, style->datum, &image, &label);
    return DPT_OK;
}

dpt_status dpt_encode_sample(dpt_arena *arena, dpt_image_scratch *scratch, const dpt_inputs *inputs,
                             const dpt_record_style *style, int64_t index, dpt_encoded *out_encoded)
{
    if (!inputs->files.count)
        return encode_row(arena, scratch, inputs, style, index, out_encoded);
    const dpt_listed_image *listed = &inputs->files.items[index];
    dpt_bytes file;
    DPT_TRY(dpt_file_map(listed->path, &file));
    dpt_status status = encode_file(arena, scratch, style, file, listed->label, out_encoded);
    dpt_file_unmap(&file);
    return DPT_AT(status, "%s", listed->path);
}
