#include "runtime/backend.h"

#include "runtime/cpu/cpu.h"

#include <sched.h>

int dpt_core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

dpt_status dpt_backend_create(dpt_shard *shard)
{
    if (dpt_equal(shard->options.name, "cuda"))
        return dpt_error("this build has no CUDA back end; use --backend cpu");
    shard->backend = &dpt_cpu_backend;
    return shard->backend->create(shard);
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
