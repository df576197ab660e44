/* Best fit, in one sweep. A training step frees memory much as a stack does, so little is lost between buffers, and
 * the gaps are few however many buffers are in use. */
#include "runtime/load/lowering.h"

#include <stdlib.h>

typedef struct {
    size_t start, end;
} gap;

/* In the order of offsets, and none touches the next. The last has no end. */
typedef struct {
    gap *items;
    size_t count;
} gaps;

static size_t room_for(const dpt_buffer *buffer)
{
    return dpt_align(buffer->size_bytes, DPT_ALIGNMENT);
}

static void drop(gaps *g, size_t at)
{
    g->count--;
    memmove(g->items + at, g->items + at + 1, (g->count - at) * sizeof(gap));
}

static size_t take(gaps *g, size_t bytes)
{
    size_t best = g->count - 1, best_bytes = SIZE_MAX;
    for (size_t i = 0; i + 1 < g->count && best_bytes != bytes; i++) {
        size_t size = g->items[i].end - g->items[i].start;
        if (size >= bytes && size < best_bytes) {
            best = i;
            best_bytes = size;
        }
    }
    size_t offset = g->items[best].start;
    g->items[best].start += bytes;
    if (best_bytes == bytes)
        drop(g, best);
    return offset;
}

static void give_back(gaps *g, gap freed)
{
    if (freed.start == freed.end)
        return;
    size_t at = g->count - 1;
    while (at && g->items[at - 1].start > freed.start)
        at--;
    if (g->items[at].start == freed.end) {
        g->items[at].start = freed.start;
    } else {
        memmove(g->items + at + 1, g->items + at, (g->count++ - at) * sizeof(gap));
        g->items[at] = freed;
    }
    if (at && g->items[at - 1].end == freed.start) {
        g->items[at - 1].end = g->items[at].end;
        drop(g, at);
    }
}

static size_t last_use(const dpt_buffer *buffer)
{
    return buffer->last > buffer->first ? buffer->last : buffer->first;
}

static int by_last_use(const void *left, const void *right)
{
    const dpt_buffer *a = *(dpt_buffer *const *)left, *b = *(dpt_buffer *const *)right;
    return (last_use(a) > last_use(b)) - (last_use(a) < last_use(b));
}

size_t dpt_pack_buffers(dpt_buffer *const *buffers, size_t count)
{
    if (!count)
        return 0;
    dpt_buffer **ending = memcpy(dpt_alloc(count, sizeof *ending), buffers, count * sizeof *ending);
    qsort(ending, count, sizeof *ending, by_last_use);
    gaps g = {dpt_alloc(count + 1, sizeof(gap)), 1};
    g.items[0].end = SIZE_MAX;
    size_t total = 0;
    for (size_t b = 0, ended = 0; b < count; b++) {
        for (; last_use(ending[ended]) < buffers[b]->first; ended++)
            give_back(&g, (gap){ending[ended]->offset, ending[ended]->offset + room_for(ending[ended])});
        buffers[b]->offset = take(&g, room_for(buffers[b]));
        size_t end = buffers[b]->offset + room_for(buffers[b]);
        total = end > total ? end : total;
    }
    free(g.items);
    free(ending);
    return total;
}
