#include "formats/onnx/model.h"

#include "formats/protobuf/message.h"
#include "formats/protobuf/wire.h"
#include "support/map.h"
#include "support/shape.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>

typedef struct {
    dpt_arena *arena;
    const char *path;
    dpt_map files; /* the dpt_bytes at each location */
} reader;

/* No other net has a number in field 1. A Caffe blob and a lone ONNX tensor do, but have one in field 2 as well. */
bool dpt_onnx_matches(dpt_bytes bytes)
{
    enum { IR_VERSION = 1, PRODUCER_NAME = 2 };
    bool has_version = false;
    for (dpt_wire_field field; dpt_wire_next(&bytes, &field);) {
        if (field.number == PRODUCER_NAME && field.type != DPT_WIRE_BYTES)
            return false;
        has_version |= field.number == IR_VERSION && field.type == DPT_WIRE_VARINT;
    }
    return has_version;
}

/* ---- External data */

static bool climbs_out(const char *location)
{
    int depth = 0;
    for (const char *part = location; *part && depth >= 0; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/"), dots = strspn(part, ".");
        depth += dots != length || dots > 2 ? 1 : 1 - (int)dots;
        part += length;
    }
    return location[0] == '/' || depth < 0;
}

/* NULL if there is no such file. */
static char *real_path(dpt_arena *arena, const char *path)
{
    char *real = realpath(path, NULL), *copy = real ? dpt_arena_format(arena, "%s", real) : NULL;
    free(real);
    return copy;
}

static const char *folder_of(dpt_arena *arena, const char *path)
{
    return path ? dirname(dpt_arena_format(arena, "%s", path)) : NULL;
}

static bool lies_in(const char *path, const char *folder)
{
    return folder && dpt_starts_with(path, folder) && (path[strlen(folder)] == '/' || dpt_equal(folder, "/"));
}

/* A model that is a link has two folders: in a Hugging Face cache, it and its data both lead to one folder of blobs. */
static dpt_status map_location(reader *r, const char *location, dpt_bytes *out_bytes)
{
    if (climbs_out(location))
        return dpt_error("its data is in '%s', outside the model's folder; save the model with its data beside it",
                         location);
    const char *folder = folder_of(r->arena, r->path);
    const char *path = dpt_arena_format(r->arena, "%s/%s", folder, location), *real = real_path(r->arena, path);
    if (!real)
        return dpt_error("its data is in '%s', which is missing; put that file in the model's folder", location);
    if (!lies_in(real, real_path(r->arena, folder)) &&
        !lies_in(real, folder_of(r->arena, real_path(r->arena, r->path))))
        return dpt_error("its data is in '%s', which leads out of the model's folder; copy the file there", location);
    DPT_TRY(dpt_file_map_in(r->arena, path, out_bytes));
    static const char pointer[] = "version https://git-lfs";
    if (out_bytes->size >= strlen(pointer) && !memcmp(out_bytes->data, pointer, strlen(pointer)))
        return dpt_error("its data is in '%s', which is a Git LFS pointer; run 'git lfs pull'", location);
    return DPT_OK;
}

static const char *find_entry(const Onnx__TensorProto *tensor, const char *key)
{
    const char *value = NULL;
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (tensor->external_data[i]->key && dpt_equal(tensor->external_data[i]->key, key))
            value = tensor->external_data[i]->value;
    return value;
}

/* Leaves OUT_BYTES as it is if there is no such entry. */
static dpt_status read_extent(const Onnx__TensorProto *tensor, const char *key, size_t *out_bytes)
{
    const char *text = find_entry(tensor, key);
    if (text && (!text[0] || text[strspn(text, "0123456789")] || strlen(text) > 18))
        return dpt_error("expected a number of bytes for the %s of its data, found '%s'", key, text);
    if (text)
        *out_bytes = strtoull(text, NULL, 10);
    return DPT_OK;
}

static dpt_status read_external(reader *r, Onnx__TensorProto *tensor, size_t wanted_bytes)
{
    const char *location = find_entry(tensor, "location");
    if (!location || !location[0])
        return dpt_error("its data is external, but has no location");
    dpt_bytes *file = dpt_map_get(&r->files, location);
    if (!file) {
        file = DPT_NEW(r->arena, dpt_bytes, 1);
        DPT_TRY(map_location(r, location, file));
        dpt_map_set(r->arena, &r->files, location, file);
    }
    size_t offset = 0;
    DPT_TRY(read_extent(tensor, "offset", &offset));
    size_t length = offset + wanted_bytes > file->size ? wanted_bytes : file->size - offset;
    DPT_TRY(read_extent(tensor, "length", &length));
    if (offset + length > file->size)
        return dpt_error("its data ends at byte %zu of '%s', which has %zu; check that this is all of that file",
                         offset + length, location, file->size);
    tensor->raw_data = (ProtobufCBinaryData){length, (uint8_t *)file->data + offset};
    tensor->has_raw_data = true;
    return DPT_OK;
}

/* ---- Tensors */

/* Moves the numbers of the field that holds TENSOR's type to raw_data. An element is the low bytes of its number. */
static void make_raw(dpt_arena *arena, Onnx__TensorProto *tensor)
{
    size_t size = dpt_onnx_type_size(tensor->data_type), count = tensor->n_int32_data, stride = sizeof(int32_t);
    uint8_t *numbers = (uint8_t *)tensor->int32_data;
    if (tensor->data_type == DPT_ONNX_FLOAT)
        numbers = (uint8_t *)tensor->float_data, count = tensor->n_float_data, stride = size;
    else if (tensor->data_type == DPT_ONNX_DOUBLE)
        numbers = (uint8_t *)tensor->double_data, count = tensor->n_double_data, stride = size;
    else if (tensor->data_type == DPT_ONNX_INT64)
        numbers = (uint8_t *)tensor->int64_data, count = tensor->n_int64_data, stride = size;
    else if (tensor->data_type == DPT_ONNX_UINT32 || tensor->data_type == DPT_ONNX_UINT64)
        numbers = (uint8_t *)tensor->uint64_data, count = tensor->n_uint64_data, stride = sizeof(uint64_t);
    for (size_t i = 1; size < stride && i < count; i++)
        memcpy(numbers + i * size, numbers + i * stride, size);
    tensor->raw_data = (ProtobufCBinaryData){count * size, count ? numbers : dpt_arena_alloc(arena, 0, 1)};
}

static dpt_status check_dims(const Onnx__TensorProto *tensor)
{
    int64_t bound = 1;
    for (size_t i = 0; i < tensor->n_dims; i++) {
        if (tensor->dims[i] < 0)
            return dpt_error("expected sizes of 0 or more, found %" PRId64 " on axis %zu", tensor->dims[i], i);
        if (tensor->dims[i] > DPT_MAX_ELEMENTS / bound)
            return dpt_error("its shape has more than 2^40 elements");
        bound *= tensor->dims[i] ? tensor->dims[i] : 1;
    }
    return DPT_OK;
}

static dpt_status read_tensor(reader *r, Onnx__TensorProto *tensor)
{
    size_t size = dpt_onnx_type_size(tensor->data_type), wanted_bytes = size * (size_t)dpt_onnx_count(tensor);
    if (tensor->data_location == DPT_ONNX_EXTERNAL)
        DPT_TRY(read_external(r, tensor, wanted_bytes));
    else if (size && !tensor->raw_data.len)
        make_raw(r->arena, tensor);
    tensor->n_external_data = 0;
    tensor->has_data_location = false;
    tensor->data_location = 0;
    if (!size)
        return DPT_OK;
    tensor->has_raw_data = true;
    tensor->n_float_data = tensor->n_double_data = 0;
    tensor->n_int32_data = tensor->n_int64_data = tensor->n_uint64_data = 0;
    if (tensor->raw_data.len != wanted_bytes)
        return dpt_error("expected %zu bytes for %" PRId64 " of type %s, found %zu; export the model again",
                         wanted_bytes, dpt_onnx_count(tensor), dpt_onnx_type_name(tensor->data_type),
                         tensor->raw_data.len);
    return DPT_OK;
}

/* ---- Graphs. Checking a model and listing its tensors are one walk. */

typedef struct {
    dpt_arena *arena;
    reader *reader; /* NULL: the tensors' data is left alone */
    dpt_onnx_tensors tensors;
} walker;

static dpt_status walk_tensor(walker *w, Onnx__TensorProto *tensor)
{
    DPT_TRY(check_dims(tensor));
    DPT_PUSH(w->arena, w->tensors, tensor);
    return w->reader ? read_tensor(w->reader, tensor) : DPT_OK;
}

static dpt_status walk_graph(walker *w, const Onnx__GraphProto *graph);

static dpt_status walk_attributes(walker *w, Onnx__AttributeProto *const *attributes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Onnx__AttributeProto *attribute = attributes[i];
        if (!attribute->name)
            return dpt_error("attribute %zu has no name", i);
        if (attribute->t)
            DPT_TRY(DPT_AT(walk_tensor(w, attribute->t), "attribute '%s'", attribute->name));
        if (attribute->g)
            DPT_TRY(DPT_AT(walk_graph(w, attribute->g), "attribute '%s'", attribute->name));
    }
    return DPT_OK;
}

static dpt_status walk_nodes(walker *w, Onnx__NodeProto *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Onnx__NodeProto *node = nodes[i];
        dpt_status status = node->op_type && node->op_type[0] ? walk_attributes(w, node->attribute, node->n_attribute)
                                                              : dpt_error("it has no op_type");
        DPT_TRY(node->name && node->name[0] ? DPT_AT(status, "node '%s'", node->name) : DPT_AT(status, "node %zu", i));
    }
    return DPT_OK;
}

static dpt_status check_names(const char *what, Onnx__ValueInfoProto *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!values[i]->name || !values[i]->name[0])
            return dpt_error("%s %zu has no name", what, i);
    return DPT_OK;
}

static dpt_status walk_graph(walker *w, const Onnx__GraphProto *graph)
{
    if (graph->n_sparse_initializer)
        return dpt_error("it has sparse initializers; export the model with dense ones");
    DPT_TRY(check_names("input", graph->input, graph->n_input));
    DPT_TRY(check_names("output", graph->output, graph->n_output));
    dpt_map names = {0};
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *tensor = graph->initializer[i];
        if (!tensor->name || !tensor->name[0])
            return dpt_error("initializer %zu has no name", i);
        if (dpt_map_get(&names, tensor->name))
            return dpt_error("two initializers are named '%s'", tensor->name);
        dpt_map_set(w->arena, &names, tensor->name, tensor);
        DPT_TRY(DPT_AT(walk_tensor(w, tensor), "initializer '%s'", tensor->name));
    }
    return walk_nodes(w, graph->node, graph->n_node);
}

static dpt_status walk_function(walker *w, const Onnx__FunctionProto *function)
{
    DPT_TRY(walk_attributes(w, function->attribute_proto, function->n_attribute_proto));
    return walk_nodes(w, function->node, function->n_node);
}

static dpt_status walk_model(walker *w, const Onnx__ModelProto *model)
{
    if (!model->graph)
        return dpt_error("this ONNX model has no graph; check that this is all of the file");
    DPT_TRY(walk_graph(w, model->graph));
    for (size_t i = 0; i < model->n_functions; i++) {
        if (!model->functions[i]->name)
            return dpt_error("function %zu has no name", i);
        DPT_TRY(DPT_AT(walk_function(w, model->functions[i]), "function '%s'", model->functions[i]->name));
    }
    return DPT_OK;
}

dpt_onnx_tensors dpt_onnx_list_tensors(dpt_arena *arena, const Onnx__ModelProto *model)
{
    walker w = {arena};
    dpt_status_free(walk_model(&w, model));
    return w.tensors;
}

static dpt_status view(dpt_arena *arena, const char *path, Onnx__ModelProto **out_model)
{
    dpt_bytes bytes;
    DPT_TRY(dpt_file_map_in(arena, path, &bytes));
    const ProtobufCFieldDescriptor *raw_data =
        protobuf_c_message_descriptor_get_field_by_name(&onnx__tensor_proto__descriptor, "raw_data");
    dpt_status damage = dpt_message_view(arena, &onnx__model_proto__descriptor, raw_data, bytes, out_model);
    if (!damage)
        return DPT_OK;
    dpt_status status =
        dpt_error("this starts as an ONNX model, but %s; check that this is all of the file", damage->message);
    dpt_status_free(damage);
    return DPT_AT(status, "%s", path);
}

dpt_status dpt_onnx_read(dpt_arena *arena, const char *path, Onnx__ModelProto **out_model)
{
    DPT_TRY(view(arena, path, out_model));
    reader r = {arena, path};
    return DPT_AT(walk_model(&(walker){arena, &r}, *out_model), "%s", path);
}

dpt_status dpt_onnx_unpack(dpt_arena *arena, dpt_bytes bytes, Onnx__ModelProto **out_model)
{
    DPT_TRY(dpt_message_unpack(arena, &onnx__model_proto__descriptor, bytes, out_model));
    return walk_model(&(walker){arena}, *out_model);
}

const char *dpt_onnx_data_location(dpt_arena *arena, const char *path)
{
    Onnx__ModelProto *model;
    dpt_status status = view(arena, path, &model);
    dpt_onnx_tensors tensors = status ? (dpt_onnx_tensors){0} : dpt_onnx_list_tensors(arena, model);
    dpt_status_free(status);
    DPT_FOR (tensor, tensors)
        if (tensor->data_location == DPT_ONNX_EXTERNAL)
            return find_entry(tensor, "location");
    return NULL;
}
