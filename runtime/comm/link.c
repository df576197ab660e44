#include "runtime/comm/link.h"

#include "support/memory.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    uint32_t kind, size;
} header;

static void append(dpt_queue *queue, const void *data, size_t size)
{
    if (!size)
        return;
    if (queue->size + size > queue->capacity) {
        queue->capacity = 2 * (queue->size + size);
        uint8_t *larger = dpt_alloc(queue->capacity, 1);
        if (queue->size)
            memcpy(larger, queue->data, queue->size);
        free(queue->data);
        queue->data = larger;
    }
    memcpy(queue->data + queue->size, data, size);
    queue->size += size;
}

static void consume(dpt_queue *queue, size_t size)
{
    queue->size -= size;
    memmove(queue->data, queue->data + size, queue->size);
}

void dpt_queue_put(dpt_queue *queue, uint32_t kind, const void *data, size_t size_bytes)
{
    append(queue, &(header){kind, (uint32_t)size_bytes}, sizeof(header));
    append(queue, data, size_bytes);
}

uint32_t dpt_queue_peek(const dpt_queue *queue, dpt_bytes *out_payload)
{
    header head;
    if (queue->size < sizeof head)
        return 0;
    memcpy(&head, queue->data, sizeof head);
    *out_payload = (dpt_bytes){queue->data + sizeof head, head.size};
    return queue->size - sizeof head >= head.size ? head.kind : 0;
}

void dpt_queue_pop(dpt_queue *queue)
{
    dpt_bytes payload;
    if (dpt_queue_peek(queue, &payload))
        consume(queue, sizeof(header) + payload.size);
}

dpt_link dpt_link_make(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return (dpt_link){.open = true, .socket = socket};
}

void dpt_link_close(dpt_link *link)
{
    if (link->open)
        close(link->socket);
    free(link->in.data);
    free(link->out.data);
    *link = (dpt_link){0};
}

void dpt_link_send(dpt_link *link, uint32_t kind, const void *data, size_t size_bytes)
{
    if (!link->open)
        return;
    dpt_queue_put(&link->out, kind, data, size_bytes);
    dpt_link_flush(link);
}

/* A failure to send is left for dpt_link_read to find, since the other end's last words may still be unread. */
void dpt_link_flush(dpt_link *link)
{
    if (!link->out.size)
        return;
    ssize_t sent = send(link->socket, link->out.data, link->out.size, MSG_NOSIGNAL);
    if (sent >= 0)
        consume(&link->out, (size_t)sent);
    else if (errno != EAGAIN && !link->error)
        link->error = errno;
}

bool dpt_link_read(dpt_link *link, size_t limit_bytes)
{
    uint8_t block[4096];
    ssize_t size;
    while ((size = recv(link->socket, block, sizeof block, 0)) > 0) {
        append(&link->in, block, (size_t)size);
        if (link->in.size > limit_bytes)
            return false;
    }
    if (size < 0 && errno == EAGAIN)
        return true;
    if (size < 0 && !link->error)
        link->error = errno;
    return false;
}
