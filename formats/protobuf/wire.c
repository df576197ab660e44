#include "formats/protobuf/wire.h"

bool dpt_wire_varint(dpt_bytes *rest, uint64_t *out_value)
{
    *out_value = 0;
    for (unsigned shift = 0; rest->size && shift < 64; shift += 7) {
        uint8_t byte = *rest->data++;
        rest->size--;
        *out_value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool dpt_wire_next(dpt_bytes *rest, dpt_wire_field *out_field)
{
    dpt_bytes at = *rest;
    uint64_t key, size = 0, varint = 0;
    if (!dpt_wire_varint(&at, &key) || key >> 3 == 0 || key > UINT32_MAX)
        return false;
    switch (key & 7) {
    case DPT_WIRE_VARINT:
        if (!dpt_wire_varint(&at, &varint))
            return false;
        break;
    case DPT_WIRE_BYTES:
        if (!dpt_wire_varint(&at, &size))
            return false;
        break;
    case DPT_WIRE_FIXED32:
        size = 4;
        break;
    case DPT_WIRE_FIXED64:
        size = 8;
        break;
    default:
        return false;
    }
    if (size > at.size)
        return false;
    *out_field = (dpt_wire_field){(uint32_t)(key >> 3), (dpt_wire_type)(key & 7), varint, {at.data, size}};
    *rest = (dpt_bytes){at.data + size, at.size - size};
    return true;
}

static size_t put_varint(uint64_t value, uint8_t *out)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        out[size++] = (uint8_t)(value | 0x80);
    out[size] = (uint8_t)value;
    return size + 1;
}

size_t dpt_wire_head(uint32_t number, dpt_wire_type type, uint64_t value, uint8_t out_head[DPT_WIRE_HEAD_BYTES])
{
    size_t size = put_varint((uint64_t)number << 3 | type, out_head);
    return type == DPT_WIRE_VARINT || type == DPT_WIRE_BYTES ? size + put_varint(value, out_head + size) : size;
}

void dpt_wire_write_head(FILE *stream, uint32_t number, dpt_wire_type type, uint64_t value)
{
    uint8_t head[DPT_WIRE_HEAD_BYTES];
    fwrite(head, 1, dpt_wire_head(number, type, value, head), stream);
}

size_t dpt_wire_size(uint32_t number, size_t payload_bytes)
{
    uint8_t head[DPT_WIRE_HEAD_BYTES];
    return dpt_wire_head(number, DPT_WIRE_BYTES, payload_bytes, head) + payload_bytes;
}
