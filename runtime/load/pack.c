/* Best fit, in one sweep. A training step frees memory much as a stack does, so little is lost between buffers. */
#include "runtime/load/lowering.h"

#include <stdlib.h>

static size_t end_of(const dpt_buffer *buffer)
{
    return buffer->offset + dpt_align(buffer->size_bytes, DPT_ALIGNMENT);
}

/* LIVE is in the order of offsets. Returns where in it BUFFER belongs. */
static size_t fit(dpt_buffer *const *live, size_t count, dpt_buffer *buffer)
{
    size_t best = count, best_gap = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        size_t gap = live[i]->offset - (i ? end_of(live[i - 1]) : 0);
        if (gap >= buffer->size_bytes && gap < best_gap) {
            best = i;
            best_gap = gap;
        }
    }
    buffer->offset = best ? end_of(live[best - 1]) : 0;
    return best;
}

size_t dpt_pack_buffers(dpt_buffer *const *buffers, size_t count)
{
    dpt_buffer **live = dpt_alloc(count, sizeof *live);
    size_t live_count = 0, total = 0;
    for (size_t b = 0; b < count; b++) {
        size_t kept = 0;
        for (size_t i = 0; i < live_count; i++)
            if (live[i]->last >= buffers[b]->first)
                live[kept++] = live[i];
        size_t at = fit(live, kept, buffers[b]);
        memmove(live + at + 1, live + at, (kept - at) * sizeof *live);
        live[at] = buffers[b];
        live_count = kept + 1;
        total = end_of(buffers[b]) > total ? end_of(buffers[b]) : total;
    }
    free(live);
    return total;
}
