/* Allreduce in two levels. The devices of a shard each sum a slice into the first one's copy, always in the same order.
 * Then a thread of its own sums that between the shards, while the devices go on. ReduceScatter and
 * Allgather pass through the first copy too, and each device takes its result from there. */
#include "runtime/cpu/cpu.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct reduce {
    dpt_bucket bucket;
    atomic_llong ready, summed, exchanged, taken;
    long long *rounds, *waits; /* by device: how often it has started this reduce, and waited for it */
    struct reduce *next_queued;
} reduce;

struct dpt_cpu_comm {
    dpt_shard *shard;
    dpt_arena arena;
    pthread_t thread;
    bool has_thread, is_ending;
    pthread_mutex_t lock;
    pthread_cond_t queued;
    reduce *first, *last;
};

static void *exchange(void *argument)
{
    struct dpt_cpu_comm *comm = argument;
    for (;;) {
        pthread_mutex_lock(&comm->lock);
        while (!comm->first && !comm->is_ending)
            pthread_cond_wait(&comm->queued, &comm->lock);
        reduce *r = comm->is_ending ? NULL : comm->first;
        comm->first = r ? r->next_queued : NULL;
        pthread_mutex_unlock(&comm->lock);
        if (!r)
            return NULL;
        dpt_status status = dpt_bucket_exchange(&r->bucket, comm->shard->world, r->bucket.data[0]);
        if (status) {
            dpt_team_fail(comm->shard->team, status);
            return NULL;
        }
        dpt_team_signal(comm->shard->team, &r->exchanged);
    }
}

static void enqueue(struct dpt_cpu_comm *comm, reduce *r)
{
    pthread_mutex_lock(&comm->lock);
    r->next_queued = NULL;
    *(comm->first ? &comm->last->next_queued : &comm->first) = r;
    comm->last = r;
    pthread_mutex_unlock(&comm->lock);
    pthread_cond_signal(&comm->queued);
}

dpt_status dpt_cpu_comm_create(dpt_shard *shard)
{
    struct dpt_cpu_comm *comm = ((dpt_cpu *)shard->own)->comm = dpt_alloc(1, sizeof *comm);
    comm->shard = shard;
    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->queued, NULL);
    if (dpt_world_size(shard->world) == 1)
        return DPT_OK;
    int error = pthread_create(&comm->thread, NULL, exchange, comm);
    comm->has_thread = !error;
    return error ? dpt_error("cannot start the communication thread: %s", strerror(error)) : DPT_OK;
}

void dpt_cpu_comm_destroy(struct dpt_cpu_comm *comm)
{
    if (!comm)
        return;
    pthread_mutex_lock(&comm->lock);
    comm->is_ending = true;
    pthread_cond_signal(&comm->queued);
    pthread_mutex_unlock(&comm->lock);
    if (comm->has_thread)
        pthread_join(comm->thread, NULL);
    pthread_cond_destroy(&comm->queued);
    pthread_mutex_destroy(&comm->lock);
    dpt_arena_free(&comm->arena);
    free(comm);
}

dpt_status dpt_cpu_reduce_create(dpt_shard *shard, const dpt_bucket *bucket, void **out_reduce)
{
    dpt_arena *arena = &((dpt_cpu *)shard->own)->comm->arena;
    reduce *r = *out_reduce = DPT_NEW(arena, reduce, 1);
    r->bucket = *bucket;
    r->rounds = DPT_NEW(arena, long long, (size_t)shard->devices);
    r->waits = DPT_NEW(arena, long long, (size_t)shard->devices);
    return DPT_OK;
}

DPT_VECTORISED static void sum_slice(const dpt_bucket *bucket, int devices, size_t first, size_t last)
{
    enum { TILE = 2048 };
    for (size_t tile = first; tile < last; tile += TILE) {
        int64_t begin = (int64_t)tile, end = (int64_t)(tile + TILE < last ? tile + TILE : last);
        for (int d = 1; d < devices; d++) {
            void *total = bucket->data[0];
            const void *part = bucket->data[d];
            if (bucket->type == DPT_DOUBLE) {
                DPT_EACH (i)
                    ((double *)total)[i] += ((const double *)part)[i];
            } else {
                DPT_EACH (i)
                    ((float *)total)[i] += ((const float *)part)[i];
            }
        }
    }
}

/* From one copy of the bucket to another, unless they are the same. */
static void copy_slice(const dpt_bucket *bucket, const dpt_device *device, int to, int from)
{
    size_t bytes = dpt_bucket_slice_bytes(bucket, device->shard), offset = (size_t)device->replica * bytes;
    if (bucket->data[to] != bucket->data[from])
        memcpy((char *)bucket->data[to] + offset, (char *)bucket->data[from] + offset, bytes);
}

/* No device can finish its slice of a reduce before all have finished the one before, so they are queued in order. */
dpt_status dpt_cpu_reduce_start(dpt_device *device, void *state)
{
    reduce *r = state;
    dpt_shard *shard = device->shard;
    struct dpt_cpu_comm *comm = dpt_cpu_of(device)->comm;
    long long everyone = ++r->rounds[device->index] * shard->devices;
    size_t first = r->bucket.deferred, count = r->bucket.count - first;
    if (!count)
        return DPT_OK;
    dpt_team_signal(shard->team, &r->ready);
    DPT_TRY(dpt_team_await(shard->team, &r->ready, everyone));
    if (r->bucket.collective == DPT_ALLGATHER)
        copy_slice(&r->bucket, device, 0, device->index);
    else
        sum_slice(&r->bucket, shard->devices, first + dpt_slice_start(count, device->index, shard->devices),
                  first + dpt_slice_start(count, device->index + 1, shard->devices));
    if (atomic_fetch_add(&r->summed, 1) + 1 < everyone)
        return DPT_OK;
    if (comm->has_thread)
        enqueue(comm, r);
    else
        dpt_team_signal(shard->team, &r->exchanged);
    return DPT_OK;
}

/* The first device may reuse its copy only once the others have theirs. */
static dpt_status take_result(dpt_device *device, reduce *r)
{
    const dpt_bucket *bucket = &r->bucket;
    dpt_shard *shard = device->shard;
    if (bucket->collective == DPT_ALLREDUCE || bucket->data[0] == bucket->data[shard->devices - 1])
        return DPT_OK;
    if (device->index == 0)
        return dpt_team_await(shard->team, &r->taken, r->rounds[0] * (shard->devices - 1));
    if (bucket->collective == DPT_REDUCE_SCATTER)
        copy_slice(bucket, device, device->index, 0);
    else
        memcpy(bucket->data[device->index], bucket->data[0], bucket->count * sizeof(float));
    dpt_team_signal(shard->team, &r->taken);
    return DPT_OK;
}

dpt_status dpt_cpu_reduce_wait(dpt_device *device, void *state)
{
    reduce *r = state;
    if (r->bucket.deferred == r->bucket.count || r->waits[device->index] == r->rounds[device->index])
        return DPT_OK;
    r->waits[device->index] = r->rounds[device->index];
    DPT_TRY(dpt_team_await(device->shard->team, &r->exchanged, r->rounds[device->index]));
    return take_result(device, r);
}
