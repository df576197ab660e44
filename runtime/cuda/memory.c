/* Device memory, and copies to and from it. They all pass through pinned memory that is made at load: a copy with
 * pageable memory would block, with no bound, behind a collective. */
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/unpack.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 2 << 20, MOST_DOWNLOADS = 64 };

typedef struct dpt_cuda_transfers {
    char *pinned; /* two chunks that uploads take in turn, and one for downloads */
    int turn;
    cudaEvent_t sent[2]; /* each upload chunk is free again */
    cudaStream_t ahead;  /* for prefetches */
    cudaEvent_t prefetched, collected, finished;
    struct {
        void *to;
        size_t size_bytes;
    } downloads[MOST_DOWNLOADS]; /* they lie in their chunk in this order */
    size_t download_count, download_bytes;
} transfers;

static char *chunk(const transfers *t, int index)
{
    return t->pinned + (size_t)index * CHUNK_BYTES;
}

dpt_status dpt_cuda_transfers_create(dpt_replica *replica)
{
    transfers *t = replica->transfers = dpt_alloc(1, sizeof *t);
    cudaEvent_t *events[] = {t->sent, t->sent + 1, &t->prefetched, &t->collected, &t->finished};
    for (size_t i = 0; i < DPT_COUNT(events); i++)
        DPT_TRY(DPT_CUDA(cudaEventCreateWithFlags, events[i], cudaEventDisableTiming));
    DPT_TRY(DPT_CUDA(cudaStreamCreateWithPriority, &t->ahead, cudaStreamNonBlocking, 0));
    return DPT_CUDA(cudaHostAlloc, (void **)&t->pinned, 3 * (size_t)CHUNK_BYTES, cudaHostAllocPortable);
}

void dpt_cuda_transfers_destroy(transfers *t)
{
    if (!t)
        return;
    cudaEvent_t events[] = {t->sent[0], t->sent[1], t->prefetched, t->collected, t->finished};
    for (size_t i = 0; i < DPT_COUNT(events) && events[i]; i++)
        cudaEventDestroy(events[i]);
    if (t->ahead)
        cudaStreamDestroy(t->ahead);
    cudaFreeHost(t->pinned);
    free(t);
}

/* Each replica on a GPU will ask for the same, and the arena of activations is the last thing that they ask for. */
dpt_status dpt_cuda_alloc(dpt_device *device, size_t size_bytes, void **out_memory)
{
    dpt_replica *r = dpt_replica_of(device);
    size_t free_bytes, total_bytes;
    DPT_TRY(DPT_CUDA(cudaMemGetInfo, &free_bytes, &total_bytes));
    double needed = (double)(r->held_bytes + size_bytes) * r->gpu->replicas;
    cudaError_t error = cudaMalloc(out_memory, size_bytes ? size_bytes : 1);
    if (error == cudaErrorMemoryAllocation)
        return dpt_error("GPU %d has %s of memory free, and the plan needs at least %s there; compile with a smaller "
                         "--batch-size and --accumulate, or use more GPUs",
                         r->gpu->ordinal, dpt_bytes_text((double)(free_bytes + r->gpu->held_bytes)).text,
                         dpt_bytes_text(needed).text);
    DPT_TRY(dpt_cuda_status(error, "cudaMalloc"));
    r->held_bytes += size_bytes;
    r->gpu->held_bytes += size_bytes;
    DPT_TRY(DPT_CUDA(cudaMemsetAsync, *out_memory, 0, size_bytes, r->compute.stream));
    return dpt_cuda_sync(device);
}

void dpt_cuda_free(dpt_device *device, void *memory, size_t size_bytes)
{
    cudaSetDevice(dpt_replica_of(device)->gpu->ordinal);
    cudaFree(memory);
}

/* The host fills one chunk while the other travels. */
dpt_status dpt_cuda_upload(dpt_device *device, void *to, const void *from, size_t size_bytes)
{
    dpt_replica *r = dpt_replica_of(device);
    transfers *t = r->transfers;
    for (size_t at = 0; at < size_bytes; at += CHUNK_BYTES, t->turn ^= 1) {
        size_t size = size_bytes - at < CHUNK_BYTES ? size_bytes - at : CHUNK_BYTES;
        DPT_TRY(dpt_cuda_await(dpt_cuda_of(device), r->gpu, t->sent[t->turn]));
        memcpy(chunk(t, t->turn), (const char *)from + at, size);
        DPT_TRY(DPT_CUDA(cudaMemcpyAsync, (char *)to + at, chunk(t, t->turn), size, cudaMemcpyHostToDevice,
                         r->compute.stream));
        DPT_TRY(DPT_CUDA(cudaEventRecord, t->sent[t->turn], r->compute.stream));
    }
    return DPT_OK;
}

dpt_status dpt_cuda_pin(size_t size_bytes, void **out_host_memory)
{
    return DPT_CUDA(cudaHostAlloc, out_host_memory, size_bytes, cudaHostAllocPortable);
}

void dpt_cuda_unpin(void *host_memory)
{
    cudaFreeHost(host_memory);
}

dpt_status dpt_cuda_prefetch(dpt_device *device, void *to, const void *from, size_t size_bytes)
{
    transfers *t = dpt_replica_of(device)->transfers;
    DPT_TRY(DPT_CUDA(cudaStreamWaitEvent, t->ahead, t->collected, 0));
    DPT_TRY(DPT_CUDA(cudaMemcpyAsync, to, from, size_bytes, cudaMemcpyHostToDevice, t->ahead));
    return DPT_CUDA(cudaEventRecord, t->prefetched, t->ahead);
}

dpt_status dpt_cuda_await_prefetches(dpt_device *device)
{
    dpt_replica *r = dpt_replica_of(device);
    return dpt_cuda_await(dpt_cuda_of(device), r->gpu, r->transfers->prefetched);
}

dpt_status dpt_cuda_collect(dpt_device *device, void *to, const void *from, size_t size_bytes,
                            const dpt_packing *packing)
{
    dpt_replica *r = dpt_replica_of(device);
    cudaStream_t stream = r->compute.stream;
    DPT_TRY(DPT_CUDA(cudaStreamWaitEvent, stream, r->transfers->prefetched, 0));
    if (packing)
        DPT_TRY(DPT_CUDA(dpt_cuda_unpack, stream, to, from, size_bytes / sizeof(float) / dpt_packing_elements(packing),
                         packing));
    else
        DPT_TRY(DPT_CUDA(cudaMemcpyAsync, to, from, size_bytes, cudaMemcpyDeviceToDevice, stream));
    return DPT_CUDA(cudaEventRecord, r->transfers->collected, stream);
}

dpt_status dpt_cuda_download(dpt_device *device, void *to, const void *from, size_t size_bytes)
{
    dpt_replica *r = dpt_replica_of(device);
    transfers *t = r->transfers;
    for (size_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
        size_t size = size_bytes - at < CHUNK_BYTES ? size_bytes - at : CHUNK_BYTES;
        if (t->download_count == MOST_DOWNLOADS || t->download_bytes + size > CHUNK_BYTES)
            DPT_TRY(dpt_cuda_sync(device));
        DPT_TRY(DPT_CUDA(cudaMemcpyAsync, chunk(t, 2) + t->download_bytes, (const char *)from + at, size,
                         cudaMemcpyDeviceToHost, r->compute.stream));
        t->downloads[t->download_count].to = (char *)to + at;
        t->downloads[t->download_count++].size_bytes = size;
        t->download_bytes += size;
    }
    return DPT_OK;
}

dpt_status dpt_cuda_sync(dpt_device *device)
{
    dpt_replica *r = dpt_replica_of(device);
    transfers *t = r->transfers;
    size_t count = t->download_count;
    t->download_count = t->download_bytes = 0;
    DPT_TRY(DPT_CUDA(cudaEventRecord, t->finished, r->compute.stream));
    DPT_TRY(dpt_cuda_await(dpt_cuda_of(device), r->gpu, t->finished));
    for (size_t i = 0, at = 0; i < count; at += t->downloads[i++].size_bytes)
        memcpy(t->downloads[i].to, chunk(t, 2) + at, t->downloads[i].size_bytes);
    return DPT_OK;
}
