/* Placing the largest buffers first leaves next to no gaps, but takes quadratic time. So a routine with very many gets
 * the best fit in one sweep: a training step frees memory much as a stack does, and little is lost among so many. */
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

static size_t pack_in_one_sweep(dpt_buffer *const *buffers, size_t count)
{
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

static int by_size(const void *left, const void *right)
{
    const dpt_buffer *a = *(dpt_buffer *const *)left, *b = *(dpt_buffer *const *)right;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes > b->size_bytes ? -1 : 1;
    return by_last_use(right, left);
}

/* Each goes as low as it can. Those that are placed are kept in the order of their offsets. */
static size_t pack_largest_first(dpt_buffer *const *buffers, size_t count)
{
    dpt_buffer **order = memcpy(dpt_alloc(count, sizeof *order), buffers, count * sizeof *order);
    qsort(order, count, sizeof *order, by_size);
    size_t total = 0;
    for (size_t placed = 0; placed < count; placed++) {
        dpt_buffer *next = order[placed];
        size_t offset = 0, at = 0, room = room_for(next);
        for (; at < placed && order[at]->offset < offset + room; at++) {
            const dpt_buffer *other = order[at];
            if (other->first <= last_use(next) && next->first <= last_use(other) &&
                other->offset + room_for(other) > offset)
                offset = other->offset + room_for(other);
        }
        while (at && order[at - 1]->offset > offset)
            at--;
        memmove(order + at + 1, order + at, (placed - at) * sizeof *order);
        order[at] = next;
        next->offset = offset;
        total = offset + room > total ? offset + room : total;
    }
    free(order);
    return total;
}

size_t dpt_pack_buffers(dpt_buffer *const *buffers, size_t count)
{
    enum { VERY_MANY = 2048 };
    return !count ? 0 : (count < VERY_MANY ? pack_largest_first : pack_in_one_sweep)(buffers, count);
}
