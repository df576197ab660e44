/* Reads and writes the states that are kept in slices, for files and for the library. They pass through the host a
 * chunk at a time, so that no shard needs room for more than it asks for. */
#include "runtime/storage.h"

enum { CHUNK_FLOATS = 1 << 20 };

/* A run of a state's floats. */
typedef struct {
    size_t state, first, count;
    enum { FINISH, READ, WRITE } action;
} request;

static float *chunk_of(dpt_storage *s)
{
    return s->chunk = s->chunk ? s->chunk : DPT_NEW(&s->arena, float, CHUNK_FLOATS);
}

/* Between the chunk and those of this shard's slices that lie in it. */
static dpt_status transfer(dpt_storage *s, const request *r)
{
    const dpt_device_calls *calls = &s->shard->backend->device;
    size_t each = dpt_state_slice_bytes(s, r->state) / sizeof(float);
    for (int d = 0; d < s->shard->devices; d++) {
        dpt_device *device = &s->devices[d];
        size_t start = (size_t)device->replica * each, first = start > r->first ? start : r->first;
        size_t end = start + each < r->first + r->count ? start + each : r->first + r->count;
        if (first >= end)
            continue;
        float *kept = (float *)(void *)(s->slice_blocks[d] + s->offsets[r->state]) + (first - start);
        float *host = chunk_of(s) + (first - r->first);
        DPT_TRY(calls->enter(device));
        DPT_TRY(r->action == READ ? calls->download(device, host, kept, (end - first) * sizeof(float))
                                  : calls->upload(device, kept, host, (end - first) * sizeof(float)));
        DPT_TRY(calls->sync(device));
    }
    return calls->enter(s->devices);
}

/* Each element has one owner, and the others add -0, which alone leaves the bits of every float as they are. A shard
 * whose device fails still takes part, so that all stay in step. */
static dpt_status gather_chunk(dpt_storage *s, const request *r)
{
    float *chunk = chunk_of(s);
    for (size_t i = 0; i < r->count; i++)
        chunk[i] = -0.0F;
    dpt_status status = transfer(s, r);
    return dpt_status_first(status, dpt_world_allreduce(s->shard->world, chunk, r->count, DPT_FLOAT));
}

static dpt_status spread_chunk(dpt_storage *s, const request *r)
{
    DPT_TRY(dpt_world_broadcast(s->shard->world, chunk_of(s), r->count * sizeof(float)));
    return transfer(s, r);
}

static dpt_status announce(const dpt_storage *s, request *r)
{
    return dpt_world_broadcast(s->shard->world, r, sizeof *r);
}

static size_t next_count(size_t first, size_t end)
{
    return end - first < CHUNK_FLOATS ? end - first : CHUNK_FLOATS;
}

static size_t floats_in(const dpt_storage *s, size_t state)
{
    return dpt_state_bytes(s->plan->states[state]) / sizeof(float);
}

dpt_status dpt_slices_read(dpt_storage *storage, size_t state, size_t first, size_t count, float *out_data)
{
    for (size_t done = 0; done < count; done += CHUNK_FLOATS) {
        request r = {state, first + done, next_count(done, count), READ};
        if (storage->is_leading)
            DPT_TRY(announce(storage, &r));
        DPT_TRY(gather_chunk(storage, &r));
        memcpy(out_data + done, storage->chunk, r.count * sizeof(float));
    }
    return DPT_OK;
}

dpt_status dpt_slices_write(dpt_storage *storage, size_t state, const float *data)
{
    for (size_t first = 0, end = floats_in(storage, state); first < end; first += CHUNK_FLOATS) {
        request r = {state, first, next_count(first, end), WRITE};
        memcpy(chunk_of(storage), (const char *)data + first * sizeof(float), r.count * sizeof(float));
        if (storage->is_leading)
            DPT_TRY(announce(storage, &r));
        DPT_TRY(storage->is_leading ? spread_chunk(storage, &r) : transfer(storage, &r));
    }
    return DPT_OK;
}

dpt_status dpt_slices_take(dpt_storage *storage, size_t state, const float *whole)
{
    const dpt_device_calls *calls = &storage->shard->backend->device;
    size_t each = dpt_state_slice_bytes(storage, state) / sizeof(float);
    size_t first = (size_t)storage->devices->replica * each, end = first + (size_t)storage->shard->devices * each;
    for (end = end < floats_in(storage, state) ? end : floats_in(storage, state); first < end; first += CHUNK_FLOATS) {
        request r = {state, first, next_count(first, end), WRITE};
        DPT_TRY(calls->download(storage->devices, chunk_of(storage), whole + first, r.count * sizeof(float)));
        DPT_TRY(calls->sync(storage->devices));
        DPT_TRY(transfer(storage, &r));
    }
    return DPT_OK;
}

static dpt_status serve(dpt_storage *s)
{
    for (;;) {
        request r = {0};
        DPT_TRY(announce(s, &r));
        if (r.action == FINISH)
            return DPT_OK;
        if (r.state >= s->plan->n_states || !s->is_sliced[r.state] || r.count > CHUNK_FLOATS)
            return dpt_error("the shards are out of step; make the same calls on each");
        DPT_TRY(r.action == READ ? gather_chunk(s, &r) : spread_chunk(s, &r));
    }
}

dpt_status dpt_slices_lead(dpt_storage *storage, dpt_work *work, void *context)
{
    bool leads = dpt_world_rank(storage->shard->world) == 0;
    if (!storage->slice_bytes)
        return leads ? work(context) : DPT_OK;
    if (!leads)
        return serve(storage);
    storage->is_leading = true;
    dpt_status status = work(context);
    storage->is_leading = false;
    return dpt_status_first(status, announce(storage, &(request){.action = FINISH}));
}
