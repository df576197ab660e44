/* Makes the histories of a sharded optimiser whole, for whoever wants to read them. It goes through the host, a state
 * at a time: this happens once a checkpoint, and not once a step. */
#include "runtime/storage.h"

#include <stdlib.h>

static dpt_status download(const dpt_storage *s, const dpt_history_slice *slice, float *out_whole)
{
    dpt_device *device = &s->devices[slice->device];
    const dpt_backend *backend = s->shard->backend;
    const float *whole = (const void *)(s->blocks[slice->device] + s->offsets[slice->state]);
    DPT_TRY(backend->device.enter(device));
    DPT_TRY(
        backend->device.download(device, out_whole + slice->first, whole + slice->first, slice->count * sizeof *whole));
    return backend->device.sync(device);
}

/* Each element has one owner, and the others add -0, which alone leaves the bits of every float as they are. */
static dpt_status gather_state(dpt_storage *s, size_t state)
{
    size_t count = dpt_state_bytes(s->plan->states[state]) / sizeof(float);
    float *whole = dpt_alloc(count, sizeof *whole);
    for (size_t i = 0; i < count; i++)
        whole[i] = -0.0F;
    dpt_status status = DPT_OK;
    for (const dpt_history_slice *slice = s->history_slices[state]; !status && slice; slice = slice->next)
        status = slice->count ? download(s, slice, whole) : DPT_OK;
    status = status ? status : dpt_world_allreduce(s->shard->world, whole, count, DPT_FLOAT);
    status = status ? status : dpt_storage_write(s, state, whole);
    free(whole);
    return status;
}

dpt_status dpt_storage_gather(dpt_storage *storage)
{
    for (size_t state = 0; storage->is_scattered && state < storage->plan->n_states; state++)
        if (storage->history_slices[state])
            DPT_TRY(gather_state(storage, state));
    storage->is_scattered = false;
    return DPT_OK;
}
