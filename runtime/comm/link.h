/* Messages over one TCP connection. Nothing here blocks. */
#ifndef DPT_RUNTIME_COMM_LINK_H
#define DPT_RUNTIME_COMM_LINK_H

#include "support/file.h"

typedef struct dpt_queue {
    uint8_t *data;
    size_t size, capacity;
} dpt_queue;

/* Appends a message of any KIND but 0. */
void dpt_queue_put(dpt_queue *queue, uint32_t kind, const void *data, size_t size_bytes);
/* The kind of the first message, or 0 if it is not whole yet. The payload is valid until the queue changes. */
uint32_t dpt_queue_peek(const dpt_queue *queue, dpt_bytes *out_payload);
/* Drops the first message, which is whole. */
void dpt_queue_pop(dpt_queue *queue);

/* Zeroed, it is closed. */
typedef struct dpt_link {
    bool open;
    int socket;
    int error; /* the first errno seen */
    dpt_queue in, out;
} dpt_link;

dpt_link dpt_link_make(int socket);
void dpt_link_close(dpt_link *link);
/* Queues a message and sends what can be sent now. A closed link drops it. */
void dpt_link_send(dpt_link *link, uint32_t kind, const void *data, size_t size_bytes);
void dpt_link_flush(dpt_link *link);
/* Reads what has come into `in`. False once the other end has gone, or `in` holds more than LIMIT_BYTES. */
bool dpt_link_read(dpt_link *link, size_t limit_bytes);

#endif
