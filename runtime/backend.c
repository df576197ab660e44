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
