/* Binary protobuf messages, from untrusted bytes. */
#ifndef DPT_FORMATS_PROTOBUF_MESSAGE_H
#define DPT_FORMATS_PROTOBUF_MESSAGE_H

#include "support/file.h"
#include "support/memory.h"

#include <protobuf-c/protobuf-c.h>

enum { DPT_MAX_NESTING = 64 };

/* Unpacks BYTES into ARENA; the message does not point into them. Unlike protobuf-c alone, it says what is wrong,
 * bounds the nesting, refuses a NUL in a string, and holds each repeated float once, packed or not. Unknown fields are
 * kept in `base.unknown_fields`. The caller names the file. */
DPT_MUST_USE dpt_status dpt_message_unpack(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                                           dpt_bytes bytes, void *out_message_pointer);
/* The same, but the field IN_PLACE, of optional bytes, points into BYTES wherever it occurs. */
DPT_MUST_USE dpt_status dpt_message_view(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                                         const ProtobufCFieldDescriptor *in_place, dpt_bytes bytes,
                                         void *out_message_pointer);
/* MESSAGE's encoding, in ARENA. */
dpt_bytes dpt_message_pack(dpt_arena *arena, const void *message);
/* A new message with its defaults. */
__attribute__((returns_nonnull)) void *dpt_message_new(dpt_arena *arena, const ProtobufCMessageDescriptor *descriptor);

#endif
