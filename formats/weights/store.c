/* The stores that Caffe2's Save op writes, as its trainer's checkpoints are. Each tensor is cut into chunks, which may
 * come in any order. */
#include "formats/data/numbers.h"
#include "formats/data/records.h"
#include "formats/protobuf/message.h"
#include "formats/weights/read.h"
#include "proto/caffe2.pb-c.h"
#include "support/map.h"

typedef struct {
    int64_t begin;
    size_t count;
    const void *data;
} chunk;

typedef struct {
    dpt_array array;
    dpt_encoding kind;
    DPT_VEC(chunk) chunks;
} saved_tensor;

typedef struct {
    dpt_arena scratch;
    dpt_map by_name;
    DPT_VEC(saved_tensor *) list;
} saved_tensors;

/* Sets the type and encoding of OUT_TENSOR. False for a type that no weight has. */
static bool read_chunk(Caffe2__TensorProto *t, saved_tensor *out_tensor, chunk *out)
{
    const struct {
        Caffe2__TensorProto__DataType stored;
        dpt_encoding kind;
        dpt_type type;
        size_t count;
        const void *data;
    } forms[] = {
        {CAFFE2__TENSOR_PROTO__DATA_TYPE__FLOAT, {'f', 4}, DPT_FLOAT, t->n_float_data, t->float_data},
        {CAFFE2__TENSOR_PROTO__DATA_TYPE__DOUBLE, {'f', 8}, DPT_FLOAT, t->n_double_data, t->double_data},
        {CAFFE2__TENSOR_PROTO__DATA_TYPE__FLOAT16, {'f', 2}, DPT_FLOAT, t->n_int32_data, t->int32_data},
        {CAFFE2__TENSOR_PROTO__DATA_TYPE__INT32, {'i', 4}, DPT_INT32, t->n_int32_data, t->int32_data},
        {CAFFE2__TENSOR_PROTO__DATA_TYPE__INT64, {'i', 8}, DPT_INT64, t->n_int64_data, t->int64_data},
    };
    /* Each half is stored in an int32 of its own. */
    for (size_t i = 0; t->data_type == CAFFE2__TENSOR_PROTO__DATA_TYPE__FLOAT16 && i < t->n_int32_data; i++)
        memmove((char *)t->int32_data + 2 * i, t->int32_data + i, 2);
    for (size_t i = 0; i < DPT_COUNT(forms); i++) {
        out_tensor->kind = forms[i].kind;
        out_tensor->array.type = forms[i].type;
        *out = (chunk){t->segment ? t->segment->begin : 0, forms[i].count, forms[i].data};
        if (t->data_type == forms[i].stored)
            return out->count > 0;
    }
    return false;
}

static dpt_status add_chunk(saved_tensors *saved, dpt_bytes record)
{
    Caffe2__BlobProto *blob;
    DPT_TRY(dpt_message_unpack(&saved->scratch, &caffe2__blob_proto__descriptor, record, &blob));
    saved_tensor found = {{blob->name}};
    chunk part;
    if (!blob->name || !blob->tensor || !read_chunk(blob->tensor, &found, &part))
        return DPT_OK;
    DPT_TRY(dpt_shape_make(blob->tensor->dims, blob->tensor->n_dims, &found.array.shape));
    saved_tensor *tensor = dpt_map_get(&saved->by_name, blob->name);
    if (!tensor) {
        tensor = dpt_arena_copy(&saved->scratch, &found, sizeof found);
        dpt_map_set(&saved->scratch, &saved->by_name, blob->name, tensor);
        DPT_PUSH(&saved->scratch, saved->list, tensor);
    }
    if (tensor->array.type != found.array.type || tensor->kind.size_bytes != found.kind.size_bytes ||
        !dpt_shape_equal(&tensor->array.shape, &found.array.shape))
        return dpt_error("the chunks of '%s' differ in type or shape", blob->name);
    DPT_PUSH(&saved->scratch, tensor->chunks, part);
    return DPT_OK;
}

static int by_begin(const void *a, const void *b)
{
    int64_t left = ((const chunk *)a)->begin, right = ((const chunk *)b)->begin;
    return (left > right) - (left < right);
}

static dpt_status join_chunks(dpt_arena *arena, saved_tensor *tensor, dpt_weights *out)
{
    qsort(tensor->chunks.items, tensor->chunks.count, sizeof(chunk), by_begin);
    int64_t end = 0;
    DPT_FOR (part, tensor->chunks)
        end = end >= 0 && part.begin == end ? end + (int64_t)part.count : -1;
    dpt_array array = tensor->array;
    if (end != dpt_shape_count(&array.shape))
        return dpt_error("a part of '%s' is missing; check that this is all of the file", array.name);
    array.name = dpt_arena_format(arena, "%s", array.name);
    char *data = dpt_arena_alloc(arena, 1, dpt_size_bytes(array.type, &array.shape));
    DPT_FOR (part, tensor->chunks)
        DPT_TRY(dpt_numbers_convert(tensor->kind, part.data, part.count, array.type,
                                    data + (size_t)part.begin * dpt_type_size(array.type)));
    array.data = data;
    DPT_PUSH(arena, out->list, (dpt_weight){array});
    return DPT_OK;
}

dpt_status dpt_weights_read_store(dpt_arena *arena, const char *path, dpt_weights *out)
{
    dpt_records *records;
    DPT_TRY(dpt_records_open(path, "", SIZE_MAX, &records));
    saved_tensors saved = {0};
    dpt_buffer buffer = {0};
    dpt_status status = DPT_OK;
    for (size_t i = 0; !status && i < dpt_records_count(records); i++) {
        dpt_bytes record;
        status = dpt_records_read(records, i, &buffer, &record);
        status = DPT_AT(status ? status : add_chunk(&saved, record), "%s: record %zu", path, i);
    }
    free(buffer.data);
    dpt_records_close(records);
    DPT_FOR (tensor, saved.list)
        status = status ? status : DPT_AT(join_chunks(arena, tensor, out), "%s", path);
    dpt_arena_free(&saved.scratch);
    return status;
}
