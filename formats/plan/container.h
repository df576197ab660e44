/* The envelope of dpt's own files. Each is one protobuf message, laid out as PlanFile in plan.proto: a magic string, a
 * format version, a body, raw tensors and a checksum. Tensors are written and mapped in place, so 2 GB is no limit. */
#ifndef DPT_FORMATS_PLAN_CONTAINER_H
#define DPT_FORMATS_PLAN_CONTAINER_H

#include "formats/protobuf/message.h"

typedef struct dpt_container_format {
    const char *magic; /* also what messages call the file: "dpt plan" */
    uint32_t version;  /* the newest */
    const ProtobufCMessageDescriptor *body;
    const char *remedy; /* what to do with a damaged one */
} dpt_container_format;

typedef struct dpt_container {
    uint32_t version;
    uint64_t checksum;
    void *body;
    DPT_VEC(dpt_bytes) tensors; /* they point into the bytes that were read, and may be unaligned */
} dpt_container;

typedef struct dpt_state_reader {
    /* Gives a copy, in ARENA, of the state at INDEX. */
    dpt_status (*copy)(void *source, size_t index, dpt_arena *arena, void **out_copy);
    void *source;
} dpt_state_reader;

bool dpt_container_matches(const dpt_container_format *format, dpt_bytes bytes);
/* Checks the magic, the version and the checksum. The caller names the file. */
DPT_MUST_USE dpt_status dpt_container_read(dpt_arena *arena, const dpt_container_format *format, dpt_bytes bytes,
                                           dpt_container *out_container);
/* Atomic and durable. With a READER, TENSORS give only sizes, and one tensor at a time is in memory. */
DPT_MUST_USE dpt_status dpt_container_write(const char *path, const dpt_container_format *format, uint32_t version,
                                            const void *body, const dpt_bytes *tensors, size_t tensor_count,
                                            const dpt_state_reader *reader);

#endif
