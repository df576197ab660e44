#include "formats/plan/container.h"

#include "formats/protobuf/wire.h"

#include <inttypes.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

enum { MAGIC = 1, VERSION = 2, BODY = 3, TENSOR = 4, CHECKSUM = 15, CHECKSUM_FIELD_BYTES = 9 };

static bool take(dpt_bytes *rest, uint32_t number, dpt_wire_type type, dpt_wire_field *out_field)
{
    return dpt_wire_next(rest, out_field) && out_field->number == number && out_field->type == type;
}

static bool take_magic(const dpt_container_format *format, dpt_bytes *rest)
{
    dpt_wire_field field;
    return take(rest, MAGIC, DPT_WIRE_BYTES, &field) && field.payload.size == strlen(format->magic) &&
           memcmp(field.payload.data, format->magic, field.payload.size) == 0;
}

bool dpt_container_matches(const dpt_container_format *format, dpt_bytes bytes)
{
    return take_magic(format, &bytes);
}

static bool checksum_holds(dpt_bytes bytes, uint64_t *out_checksum)
{
    size_t size = bytes.size - CHECKSUM_FIELD_BYTES;
    dpt_bytes tail = {bytes.data + size, CHECKSUM_FIELD_BYTES};
    dpt_wire_field field;
    *out_checksum = XXH3_64bits(bytes.data, size);
    return take(&tail, CHECKSUM, DPT_WIRE_FIXED64, &field) &&
           memcmp(field.payload.data, out_checksum, sizeof *out_checksum) == 0;
}

dpt_status dpt_container_read(dpt_arena *arena, const dpt_container_format *format, dpt_bytes bytes,
                              dpt_container *out_container)
{
    *out_container = (dpt_container){0};
    dpt_bytes rest = bytes;
    if (!take_magic(format, &rest))
        return dpt_error("this is not a %s", format->magic);
    dpt_wire_field version, body, tensor;
    if (!take(&rest, VERSION, DPT_WIRE_VARINT, &version) || !take(&rest, BODY, DPT_WIRE_BYTES, &body) ||
        rest.size < CHECKSUM_FIELD_BYTES || !checksum_holds(bytes, &out_container->checksum))
        return dpt_error("this %s is damaged or cut short: its checksum does not match; %s", format->magic,
                         format->remedy);
    if (version.varint < 1 || version.varint > format->version)
        return dpt_error("this %s has format version %" PRIu64 ", and this release reads up to %" PRIu32
                         "; upgrade dpt",
                         format->magic, version.varint, format->version);
    out_container->version = (uint32_t)version.varint;
    for (rest.size -= CHECKSUM_FIELD_BYTES; rest.size;) {
        if (!take(&rest, TENSOR, DPT_WIRE_BYTES, &tensor))
            return dpt_error("this %s holds a stray field; %s", format->magic, format->remedy);
        DPT_PUSH(arena, out_container->tensors, tensor.payload);
    }
    return dpt_message_unpack(arena, format->body, body.payload, &out_container->body);
}

static void put(FILE *stream, XXH3_state_t *hash, uint32_t number, dpt_wire_type type, const void *data, uint64_t value)
{
    uint8_t head[DPT_WIRE_HEAD_BYTES];
    size_t size = dpt_wire_head(number, type, value, head);
    fwrite(head, 1, size, stream);
    XXH3_64bits_update(hash, head, size);
    if (type == DPT_WIRE_BYTES && value) {
        fwrite(data, 1, value, stream);
        XXH3_64bits_update(hash, data, value);
    }
}

dpt_status dpt_container_write(const char *path, const dpt_container_format *format, uint32_t version, const void *body,
                               const dpt_bytes *tensors, size_t tensor_count, const dpt_state_reader *reader)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    dpt_arena arena = {0};
    dpt_bytes packed = dpt_message_pack(&arena, body);
    XXH3_state_t hash = {0};
    XXH3_64bits_reset(&hash);
    put(writer.stream, &hash, MAGIC, DPT_WIRE_BYTES, format->magic, strlen(format->magic));
    put(writer.stream, &hash, VERSION, DPT_WIRE_VARINT, NULL, version);
    put(writer.stream, &hash, BODY, DPT_WIRE_BYTES, packed.data, packed.size);
    dpt_status status = DPT_OK;
    for (size_t i = 0; i < tensor_count && !status && !ferror(writer.stream); i++) {
        dpt_arena scratch = {0};
        void *copy = NULL;
        status = reader ? reader->copy(reader->source, i, &scratch, &copy) : DPT_OK;
        if (!status)
            put(writer.stream, &hash, TENSOR, DPT_WIRE_BYTES, reader ? copy : tensors[i].data, tensors[i].size);
        dpt_arena_free(&scratch);
    }
    uint64_t checksum = XXH3_64bits_digest(&hash);
    dpt_wire_write_head(writer.stream, CHECKSUM, DPT_WIRE_FIXED64, 0);
    fwrite(&checksum, sizeof checksum, 1, writer.stream);
    dpt_arena_free(&arena);
    return dpt_writer_close(&writer, status);
}
