/* Each format first lays its file out as a list of pieces, which point at the tensors. So the size is known, and the
 * plan is checked, before anything is written. */
#include "formats/weights/write.h"

#include "formats/protobuf/wire.h"
#include "proto/caffe.pb-c.h"
#include "proto/caffe2.pb-c.h"
#include "support/map.h"

#include <jansson.h>
#include <stdlib.h>

/* The numbers of the fields that are written by hand. */
enum { NET_OP = 2, OP_ARG = 5, ARG_FLOATS = 5, NET_LAYER = 100, LAYER_BLOBS = 7, BLOB_DATA = 5 };

typedef struct {
    dpt_arena arena;
    const Dpt__Plan *plan;
    const void *const *states; /* NULL when only checking */
    DPT_VEC(dpt_bytes) pieces;
    size_t size_bytes;
} layout;

static void add(layout *l, dpt_bytes piece)
{
    DPT_PUSH(&l->arena, l->pieces, piece);
    l->size_bytes += piece.size;
}

static void add_message(layout *l, const void *message)
{
    add(l, dpt_message_pack(&l->arena, message));
}

typedef struct {
    uint32_t number;
    size_t piece, start;
} open_field;

/* All that is added until end_field is the payload of one field. */
static open_field begin_field(layout *l, uint32_t number)
{
    add(l, (dpt_bytes){0});
    return (open_field){number, l->pieces.count - 1, l->size_bytes};
}

static void end_field(layout *l, open_field field)
{
    uint8_t *head = dpt_arena_alloc(&l->arena, DPT_WIRE_HEAD_BYTES, 1);
    size_t size = dpt_wire_head(field.number, DPT_WIRE_BYTES, l->size_bytes - field.start, head);
    l->pieces.items[field.piece] = (dpt_bytes){head, size};
    l->size_bytes += size;
}

static dpt_bytes state_bytes(const layout *l, size_t index)
{
    const Dpt__State *state = l->plan->states[index];
    dpt_shape shape = dpt_plan_shape(state->shape);
    return (dpt_bytes){l->states ? l->states[index] : NULL, dpt_size_bytes((dpt_type)state->type, &shape)};
}

static void add_floats(layout *l, uint32_t number, size_t index)
{
    open_field field = begin_field(l, number);
    add(l, state_bytes(l, index));
    end_field(l, field);
}

/* Caffe2's arguments hold every integer as a varint, so these few are converted. */
static void add_values(layout *l, size_t index)
{
    dpt_type type = (dpt_type)l->plan->states[index]->type;
    dpt_bytes bytes = state_bytes(l, index);
    Caffe2__Argument values = CAFFE2__ARGUMENT__INIT;
    values.name = "values";
    ProtobufCBinaryData string = {bytes.size, (uint8_t *)bytes.data};
    if (bytes.data && type == DPT_UINT8) {
        values.n_strings = 1;
        values.strings = &string;
    } else if (bytes.data && type != DPT_FLOAT) {
        values.n_ints = bytes.size / dpt_type_size(type);
        values.ints = DPT_NEW(&l->arena, int64_t, values.n_ints);
        for (size_t i = 0; i < values.n_ints; i++)
            values.ints[i] = type == DPT_INT32 ? ((const int32_t *)bytes.data)[i] : ((const int64_t *)bytes.data)[i];
    }
    open_field field = begin_field(l, OP_ARG);
    add_message(l, &values);
    if (type == DPT_FLOAT)
        add_floats(l, ARG_FLOATS, index);
    end_field(l, field);
}

static dpt_status lay_out_init_net(layout *l)
{
    static const char *const fills[DPT_TYPE_COUNT] = {
        [DPT_HANDLE] = "CreateMutex",
        [DPT_FLOAT] = "GivenTensorFill",
        [DPT_INT32] = "GivenTensorIntFill",
        [DPT_INT64] = "GivenTensorInt64Fill",
        [DPT_UINT8] = "GivenTensorByteStringToUInt8Fill",
    };
    Caffe2__NetDef net = CAFFE2__NET_DEF__INIT;
    net.name = "init";
    add_message(l, &net);
    for (size_t i = 0; i < l->plan->n_states; i++) {
        Dpt__State *state = l->plan->states[i];
        if (!fills[state->type])
            return dpt_error("an init net cannot hold the doubles of '%s'; save a .safetensors", state->name);
        dpt_shape dims = dpt_plan_shape(state->shape);
        Caffe2__Argument shape = CAFFE2__ARGUMENT__INIT, *args = &shape;
        Caffe2__OperatorDef op = CAFFE2__OPERATOR_DEF__INIT;
        op.type = (char *)fills[state->type];
        op.n_output = 1;
        op.output = &state->name;
        if (state->type != DPT__TYPE__TYPE_HANDLE) {
            shape.name = "shape";
            shape.n_ints = (size_t)dims.rank;
            shape.ints = dims.dims;
            op.n_arg = 1;
            op.arg = &args;
        }
        open_field field = begin_field(l, NET_OP);
        add_message(l, &op);
        if (op.n_arg)
            add_values(l, i);
        end_field(l, field);
    }
    return DPT_OK;
}

enum { MAX_LAYER_BLOBS = 8 };

typedef struct saved_layer {
    const Dpt__LayerBlob *blobs[MAX_LAYER_BLOBS];
    size_t states[MAX_LAYER_BLOBS], count;
    struct saved_layer *namesake; /* the next layer of the same name */
} saved_layer;

typedef struct {
    DPT_VEC(saved_layer *) list;
    dpt_map by_name;
} saved_layers;

/* The first layer of BLOB's name that still lacks it. */
static saved_layer *layer_for(dpt_arena *arena, saved_layers *layers, const Dpt__LayerBlob *blob)
{
    saved_layer *layer = dpt_map_get(&layers->by_name, blob->layer), *last = NULL;
    for (; layer && layer->blobs[blob->index]; layer = layer->namesake)
        last = layer;
    if (layer)
        return layer;
    layer = DPT_NEW(arena, saved_layer, 1);
    DPT_PUSH(arena, layers->list, layer);
    if (last)
        last->namesake = layer;
    else
        dpt_map_set(arena, &layers->by_name, blob->layer, layer);
    return layer;
}

static dpt_status add_layer(layout *l, const saved_layer *layer)
{
    for (size_t b = 0; b < layer->count; b++)
        if (!layer->blobs[b])
            return dpt_error("this plan lacks a blob of layer '%s'; compile it again",
                             layer->blobs[layer->count - 1]->layer);
    Caffe__LayerParameter head = CAFFE__LAYER_PARAMETER__INIT;
    head.name = layer->blobs[0]->layer;
    head.type = layer->blobs[0]->layer_type;
    open_field layer_field = begin_field(l, NET_LAYER);
    add_message(l, &head);
    for (size_t b = 0; b < layer->count; b++) {
        Caffe__BlobShape shape = CAFFE__BLOB_SHAPE__INIT;
        shape.n_dim = layer->blobs[b]->shape->n_dims;
        shape.dim = layer->blobs[b]->shape->dims;
        Caffe__BlobProto blob = CAFFE__BLOB_PROTO__INIT;
        blob.shape = &shape;
        open_field blob_field = begin_field(l, LAYER_BLOBS);
        add_message(l, &blob);
        add_floats(l, BLOB_DATA, layer->states[b]);
        end_field(l, blob_field);
    }
    end_field(l, layer_field);
    return DPT_OK;
}

static dpt_status lay_out_caffemodel(layout *l)
{
    saved_layers layers = {0};
    for (size_t i = 0; i < l->plan->n_states; i++) {
        const Dpt__State *state = l->plan->states[i];
        for (size_t b = 0; b < state->n_blobs; b++) {
            const Dpt__LayerBlob *blob = state->blobs[b];
            if (blob->index >= MAX_LAYER_BLOBS || !blob->shape || state->type != DPT__TYPE__TYPE_FLOAT)
                return dpt_error("this plan has a malformed blob in layer '%s'; compile it again", blob->layer);
            saved_layer *layer = layer_for(&l->arena, &layers, blob);
            layer->blobs[blob->index] = blob;
            layer->states[blob->index] = i;
            layer->count = blob->index < layer->count ? layer->count : blob->index + 1;
        }
    }
    if (!layers.list.count)
        return dpt_error("a .caffemodel holds the weights of Caffe layers, and '%s' has none; save a .pb or a "
                         ".safetensors",
                         l->plan->net);
    DPT_FOR (layer, layers.list)
        DPT_TRY(add_layer(l, layer));
    return DPT_OK;
}

static json_t *describe_tensor(const Dpt__State *state, const char *dtype, size_t begin, size_t end)
{
    json_t *shape = json_array();
    for (size_t d = 0; d < state->shape->n_dims; d++)
        json_array_append_new(shape, json_integer(state->shape->dims[d]));
    return json_pack("{s:s,s:o,s:[I,I]}", "dtype", dtype, "shape", shape, "data_offsets", (json_int_t)begin,
                     (json_int_t)end);
}

static dpt_status add_tensors(layout *l, json_t *header)
{
    /* Wide types go first, so that every tensor is aligned. */
    static const struct {
        Dpt__Type type;
        const char *dtype;
    } types[] = {{DPT__TYPE__TYPE_DOUBLE, "F64"},
                 {DPT__TYPE__TYPE_INT64, "I64"},
                 {DPT__TYPE__TYPE_FLOAT, "F32"},
                 {DPT__TYPE__TYPE_INT32, "I32"},
                 {DPT__TYPE__TYPE_UINT8, "U8"}};
    for (size_t t = 0; t < DPT_COUNT(types); t++) {
        for (size_t i = 0; i < l->plan->n_states; i++) {
            const Dpt__State *state = l->plan->states[i];
            if (state->type != types[t].type || state->kind == DPT__STATE__KIND__OPTIMIZER ||
                state->kind == DPT__STATE__KIND__CONSTANT)
                continue;
            size_t begin = l->size_bytes;
            add(l, state_bytes(l, i));
            if (dpt_equal(state->name, "__metadata__") ||
                json_object_set_new(header, state->name, describe_tensor(state, types[t].dtype, begin, l->size_bytes)))
                return dpt_error("a .safetensors cannot hold the name '%s'; save a .pb", state->name);
        }
    }
    return DPT_OK;
}

static dpt_status lay_out_safetensors(layout *l)
{
    add(l, (dpt_bytes){0});
    json_t *header = json_object();
    dpt_status status = add_tensors(l, header);
    uint64_t length = json_dumpb(header, NULL, 0, JSON_COMPACT), padded = (length + 7) / 8 * 8;
    char *head = dpt_arena_alloc(&l->arena, sizeof padded + padded, 1);
    memset(mempcpy(head, &padded, sizeof padded), ' ', padded);
    json_dumpb(header, head + sizeof padded, length, JSON_COMPACT);
    json_decref(header);
    l->pieces.items[0] = (dpt_bytes){(const uint8_t *)head, sizeof padded + padded};
    return status;
}

static dpt_status lay_out(const char *path, layout *l)
{
    for (size_t i = 0; i < l->plan->n_states; i++)
        if (!l->plan->states[i]->shape && l->plan->states[i]->type != DPT__TYPE__TYPE_HANDLE)
            return dpt_error("the shape of '%s' is unknown; compile with --init", l->plan->states[i]->name);
    if (dpt_ends_with(path, ".safetensors"))
        return lay_out_safetensors(l);
    if (dpt_ends_with(path, ".caffemodel"))
        DPT_TRY(lay_out_caffemodel(l));
    else if (dpt_ends_with(path, ".pb"))
        DPT_TRY(lay_out_init_net(l));
    else
        return dpt_usage_error("expected a name that ends in .pb, .caffemodel or .safetensors, which picks the format");
    if (l->size_bytes > INT32_MAX)
        return dpt_error("it would take %s, and Caffe and Caffe2 read at most 2 GB; save a .safetensors",
                         dpt_bytes_text((double)l->size_bytes).text);
    return DPT_OK;
}

dpt_status dpt_weights_check(const char *path, const Dpt__Plan *plan)
{
    layout l = {.plan = plan};
    dpt_status status = DPT_AT(lay_out(path, &l), "%s", path);
    dpt_arena_free(&l.arena);
    return status ? status : dpt_writer_check(path);
}

static dpt_status write_pieces(const char *path, const layout *l)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    DPT_FOR (piece, l->pieces)
        fwrite(piece.data, 1, piece.size, writer.stream);
    return dpt_writer_close(&writer, DPT_OK);
}

dpt_status dpt_weights_save(const char *path, const Dpt__Plan *plan, const void *const *states)
{
    layout l = {.plan = plan, .states = states};
    dpt_status status = DPT_AT(lay_out(path, &l), "%s", path);
    if (!status)
        status = write_pieces(path, &l);
    dpt_arena_free(&l.arena);
    return status;
}
