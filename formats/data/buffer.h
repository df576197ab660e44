/* Scratch memory that is used again for each record, so that reading settles down to no allocation. */
#ifndef DPT_FORMATS_DATA_BUFFER_H
#define DPT_FORMATS_DATA_BUFFER_H

#include "support/memory.h"

#include <stdlib.h>

/* Zeroed, it is empty. Release `data` with free(). */
typedef struct dpt_buffer {
    void *data;
    size_t capacity_bytes;
} dpt_buffer;

/* Room for SIZE_BYTES. What the buffer held is lost. */
static inline void *dpt_buffer_reserve(dpt_buffer *buffer, size_t size_bytes)
{
    if (!buffer->data || size_bytes > buffer->capacity_bytes) {
        free(buffer->data);
        buffer->capacity_bytes = size_bytes + size_bytes / 4 + 1;
        buffer->data = dpt_alloc(buffer->capacity_bytes, 1);
    }
    return buffer->data;
}

#endif
