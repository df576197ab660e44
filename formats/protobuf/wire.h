/* Protobuf's wire format, a field at a time, for tensors too large to copy through protobuf-c. */
#ifndef DPT_FORMATS_PROTOBUF_WIRE_H
#define DPT_FORMATS_PROTOBUF_WIRE_H

#include "support/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are mapped from files as they are");

typedef enum { DPT_WIRE_VARINT = 0, DPT_WIRE_FIXED64 = 1, DPT_WIRE_BYTES = 2, DPT_WIRE_FIXED32 = 5 } dpt_wire_type;

typedef struct dpt_wire_field {
    uint32_t number;
    dpt_wire_type type;
    uint64_t varint;
    dpt_bytes payload; /* of the types other than VARINT; it points into the message */
} dpt_wire_field;

/* Takes the first field off REST. False if REST is empty, or does not start with a whole field; REST then stays. */
bool dpt_wire_next(dpt_bytes *rest, dpt_wire_field *out_field);
/* Takes one varint off REST, as from a packed field. */
bool dpt_wire_varint(dpt_bytes *rest, uint64_t *out_value);

enum { DPT_WIRE_HEAD_BYTES = 15 };
/* Encodes a field's key and then VALUE: the varint itself, or the length of the bytes to follow (for the fixed types,
 * nothing). Gives the size. */
size_t dpt_wire_head(uint32_t number, dpt_wire_type type, uint64_t value, uint8_t out_head[DPT_WIRE_HEAD_BYTES]);
/* Writes that head. */
void dpt_wire_write_head(FILE *stream, uint32_t number, dpt_wire_type type, uint64_t value);
/* The size of a whole BYTES field with this much payload. */
size_t dpt_wire_size(uint32_t number, size_t payload_bytes);

#endif
