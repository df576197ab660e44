/* protobuf-c needs ten bytes of memory for each byte of unpacked floats, and a gigabyte of weights is common. So a
 * first walk checks the message and copies it without its float arrays, leaving an index in the place of each;
 * protobuf-c unpacks that skeleton; a second walk puts the arrays back. */
#include "formats/protobuf/message.h"

#include "formats/protobuf/wire.h"

#include <string.h>

typedef struct {
    dpt_bytes from; /* the message from the array's first field on */
    uint32_t number;
    size_t count;
} float_array;

typedef struct {
    dpt_arena scratch;
    const uint8_t *start;
    const ProtobufCFieldDescriptor *in_place; /* the skeleton holds the dpt_bytes of its payload */
    DPT_VEC(uint8_t) skeleton;
    DPT_VEC(float_array) arrays;
} lifter;

enum { PADDED_LENGTH_BYTES = 5, FLOAT_FIELDS = 4 };

static bool is_float_array(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_FLOAT && field->label == PROTOBUF_C_LABEL_REPEATED;
}

static void append(lifter *l, const void *data, size_t size)
{
    while (!l->skeleton.items || l->skeleton.capacity < l->skeleton.count + size)
        l->skeleton.items =
            dpt_vec_grow(&l->scratch, l->skeleton.items, l->skeleton.capacity, &l->skeleton.capacity, 1);
    memcpy(l->skeleton.items + l->skeleton.count, data, size);
    l->skeleton.count += size;
}

static void append_key(lifter *l, uint32_t number, dpt_wire_type type)
{
    uint8_t head[DPT_WIRE_HEAD_BYTES];
    size_t size = dpt_wire_head(number, type, 0, head);
    append(l, head, size - (type == DPT_WIRE_BYTES));
}

static dpt_status lift(lifter *l, const ProtobufCMessageDescriptor *descriptor, dpt_bytes rest, int depth);

static dpt_status lift_nested(lifter *l, const ProtobufCFieldDescriptor *field, dpt_bytes payload, int depth)
{
    append_key(l, field->id, DPT_WIRE_BYTES);
    size_t length_at = l->skeleton.count;
    append(l, (uint8_t[PADDED_LENGTH_BYTES]){0}, PADDED_LENGTH_BYTES);
    DPT_TRY(lift(l, field->descriptor, payload, depth + 1));
    size_t length = l->skeleton.count - length_at - PADDED_LENGTH_BYTES;
    if (length > INT32_MAX)
        return dpt_error("field '%s' is larger than 2 GB", field->name);
    for (size_t i = 0; i < PADDED_LENGTH_BYTES; i++)
        l->skeleton.items[length_at + i] = (uint8_t)((length >> (7 * i) & 0x7f) | (i < 4 ? 0x80 : 0));
    return DPT_OK;
}

/* OPEN holds one more than the index of each array that this message has begun. */
static void lift_floats(lifter *l, const dpt_wire_field *wire, dpt_bytes from, size_t open[FLOAT_FIELDS])
{
    size_t slot = 0;
    while (slot + 1 < FLOAT_FIELDS && open[slot] && l->arrays.items[open[slot] - 1].number != wire->number)
        slot++;
    if (!open[slot]) {
        uint32_t index = (uint32_t)l->arrays.count;
        append_key(l, wire->number, DPT_WIRE_FIXED32);
        append(l, &index, sizeof index);
        DPT_PUSH(&l->scratch, l->arrays, (float_array){from, wire->number, 0});
        open[slot] = l->arrays.count;
    }
    l->arrays.items[open[slot] - 1].count += wire->payload.size / sizeof(float);
}

static dpt_status lift(lifter *l, const ProtobufCMessageDescriptor *descriptor, dpt_bytes rest, int depth)
{
    if (depth > DPT_MAX_NESTING)
        return dpt_error("messages are nested more than %d deep", DPT_MAX_NESTING);
    size_t open[FLOAT_FIELDS] = {0};
    const ProtobufCFieldDescriptor *field = NULL;
    dpt_wire_field wire;
    for (dpt_bytes from = rest; dpt_wire_next(&rest, &wire); from = rest) {
        if (!field || field->id != wire.number)
            field = protobuf_c_message_descriptor_get_field(descriptor, wire.number);
        bool is_bytes = wire.type == DPT_WIRE_BYTES;
        if (field && is_float_array(field)) {
            if ((!is_bytes && wire.type != DPT_WIRE_FIXED32) || wire.payload.size % sizeof(float))
                return dpt_error("expected floats at byte %td", from.data - l->start);
            lift_floats(l, &wire, from, open);
        } else if (field && is_bytes && field == l->in_place) {
            append_key(l, wire.number, DPT_WIRE_BYTES);
            append(l, &(uint8_t){sizeof wire.payload}, 1);
            append(l, &wire.payload, sizeof wire.payload);
        } else if (field && is_bytes && field->type == PROTOBUF_C_TYPE_MESSAGE) {
            DPT_TRY(lift_nested(l, field, wire.payload, depth));
        } else if (field && is_bytes && field->type == PROTOBUF_C_TYPE_STRING &&
                   memchr(wire.payload.data, 0, wire.payload.size)) {
            return dpt_error("the text of field '%s' at byte %td holds a NUL", field->name, from.data - l->start);
        } else {
            append(l, from.data, from.size - rest.size);
        }
    }
    return rest.size ? dpt_error("it is cut short or damaged at byte %td", rest.data - l->start) : DPT_OK;
}

/* A message that stands twice is merged, so one field may hold the indices of several arrays. */
static void restore_floats(const lifter *l, dpt_arena *arena, float **floats, size_t *count)
{
    size_t total = 0;
    const uint32_t *indices = (const void *)*floats;
    for (size_t i = 0; i < *count; i++)
        total += l->arrays.items[indices[i]].count;
    char *out = dpt_arena_alloc(arena, total, sizeof(float));
    *floats = (void *)out;
    for (size_t i = 0; i < *count; i++) {
        float_array array = l->arrays.items[indices[i]];
        for (dpt_wire_field wire; dpt_wire_next(&array.from, &wire);)
            if (wire.number == array.number)
                out = mempcpy(out, wire.payload.data, wire.payload.size);
    }
    *count = total;
}

static void restore_bytes(ProtobufCBinaryData *bytes)
{
    const dpt_bytes *payload = (const void *)bytes->data;
    if (payload)
        *bytes = (ProtobufCBinaryData){payload->size, (uint8_t *)payload->data};
}

static void restore(const lifter *l, dpt_arena *arena, ProtobufCMessage *message)
{
    for (unsigned f = 0; message && f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        void *member = (char *)message + field->offset;
        size_t *count = (void *)((char *)message + field->quantifier_offset);
        if (is_float_array(field) && *count)
            restore_floats(l, arena, member, count);
        else if (field == l->in_place)
            restore_bytes(member);
        else if (field->type == PROTOBUF_C_TYPE_MESSAGE && field->label != PROTOBUF_C_LABEL_REPEATED)
            restore(l, arena, *(ProtobufCMessage **)member);
        else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            for (size_t i = 0; i < *count; i++)
                restore(l, arena, (*(ProtobufCMessage ***)member)[i]);
    }
}

static void *arena_alloc(void *arena, size_t size)
{
    return dpt_arena_alloc(arena, 1, size);
}

static void arena_keep(void *arena, void *pointer)
{
}

dpt_status dpt_message_view(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                            const ProtobufCFieldDescriptor *in_place, dpt_bytes bytes, void *out_message_pointer)
{
    lifter l = {.start = bytes.data, .in_place = in_place};
    ProtobufCMessage *message = NULL;
    dpt_status status = lift(&l, descriptor, bytes, 1);
    if (!status) {
        ProtobufCAllocator allocator = {arena_alloc, arena_keep, arena};
        message = protobuf_c_message_unpack(descriptor, &allocator, l.skeleton.count, l.skeleton.items);
        if (!message)
            status = dpt_error("its fields are not those of a %s", descriptor->short_name);
    }
    if (l.arrays.count || in_place)
        restore(&l, arena, message);
    dpt_arena_free(&l.scratch);
    memcpy(out_message_pointer, &message, sizeof(void *));
    return status;
}

dpt_status dpt_message_unpack(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor, dpt_bytes bytes,
                              void *out_message_pointer)
{
    return dpt_message_view(arena, descriptor, NULL, bytes, out_message_pointer);
}

dpt_bytes dpt_message_pack(dpt_arena *arena, const void *message)
{
    uint8_t *data = dpt_arena_alloc(arena, protobuf_c_message_get_packed_size(message), 1);
    return (dpt_bytes){data, protobuf_c_message_pack(message, data)};
}

void *dpt_message_new(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = dpt_arena_alloc(arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}
