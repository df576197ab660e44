/* Most inputs are protobuf messages, which a blind change only breaks. So most changes here go down into one field, and
 * keep the lengths around it right. */
#include "formats/protobuf/wire.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static uint64_t draw(uint64_t *state, uint64_t below)
{
    return (*state = dpt_random_bits(*state, 0)) % below;
}

/* Picks a field of a whole message, and gives all its bytes. False if BYTES are no message. */
static bool pick(dpt_bytes bytes, uint64_t *state, dpt_wire_field *out_field, dpt_bytes *out_span)
{
    uint64_t total = 0;
    dpt_wire_field field;
    for (const uint8_t *start = bytes.data; dpt_wire_next(&bytes, &field); start = bytes.data) {
        size_t size = (size_t)(bytes.data - start), weight = (size_t)sqrt((double)size);
        if (draw(state, total += weight) < weight) {
            *out_field = field;
            *out_span = (dpt_bytes){start, size};
        }
    }
    return total && !bytes.size;
}

static uint64_t other_number(uint64_t number, uint64_t *state)
{
    uint64_t power = (uint64_t)1 << draw(state, 64);
    const uint64_t choices[] = {0, number + 1, number - 1, draw(state, 16), -draw(state, 4), power, power - 1};
    return choices[draw(state, DPT_COUNT(choices))];
}

static size_t mutate(uint8_t *data, size_t size, size_t room, uint64_t *state)
{
    dpt_wire_field field = {0};
    dpt_bytes span = {data, 0}, other = span;
    if (!draw(state, 20) || size + DPT_WIRE_HEAD_BYTES > room || !pick((dpt_bytes){data, size}, state, &field, &span))
        return room ? LLVMFuzzerMutate(data, size, room) : 0;
    size_t spare = room - size - DPT_WIRE_HEAD_BYTES, new_size = 0, choice = draw(state, 12);
    uint8_t *changed = dpt_alloc(2 * room, 1), *payload = changed + room;
    if (choice == 0) {
        /* Drop the field. */
    } else if (choice == 1 && pick((dpt_bytes){data, size}, state, &(dpt_wire_field){0}, &other) &&
               other.size <= spare) {
        memcpy(changed, other.data, other.size);
        memcpy(changed + other.size, span.data, span.size);
        new_size = other.size + span.size;
    } else if (field.type == DPT_WIRE_VARINT) {
        new_size = dpt_wire_head(field.number, field.type, other_number(field.varint, state), changed);
    } else {
        size_t bytes = field.payload.size;
        memcpy(payload, field.payload.data, bytes);
        if (field.type == DPT_WIRE_BYTES)
            bytes = mutate(payload, bytes, bytes + spare, state);
        else
            LLVMFuzzerMutate(payload, bytes, bytes);
        new_size = dpt_wire_head(field.number, field.type, bytes, changed);
        memmove(changed + new_size, payload, bytes);
        new_size += bytes;
    }
    size_t at = (size_t)(span.data - data);
    memmove(data + at + new_size, data + at + span.size, size - at - span.size);
    memcpy(data + at, changed, new_size);
    free(changed);
    return size - span.size + new_size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    return mutate(data, size, room, &(uint64_t){seed});
}
