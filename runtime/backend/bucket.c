/* Apart from backend.c, so that a module can call it without linking the other back ends. */
#include "runtime/backend/backend.h"

size_t dpt_bucket_slice_bytes(const dpt_bucket *bucket, const dpt_shard *shard)
{
    return bucket->count * sizeof(float) / (size_t)(dpt_world_size(shard->world) * shard->devices);
}

dpt_status dpt_bucket_exchange(const dpt_bucket *bucket, dpt_world *world, void *data)
{
    size_t part = bucket->count / (size_t)dpt_world_size(world);
    if (bucket->collective == DPT_REDUCE_SCATTER)
        return dpt_world_reduce_scatter(world, data, part);
    if (bucket->collective == DPT_ALLGATHER)
        return dpt_world_allgather(world, data, part * sizeof(float));
    return dpt_world_allreduce(world, data, bucket->count, bucket->type);
}
