/* A container's limits are found in both versions of cgroups, in a group or above it. */
// RUN: rm -rf %t && mkdir -p %t/proc/self %t/sys/fs/cgroup/job/task %t/sys/fs/cgroup/cpu,cpuacct && cd %t
// RUN: echo 0::/job/task >proc/self/cgroup
// RUN: echo max 100000 >sys/fs/cgroup/job/task/cpu.max
// RUN: %build/test/runtime/cgroup %t | grep -x "inf inf"
// RUN: echo 250000 100000 >sys/fs/cgroup/job/cpu.max
// RUN: echo 4096 >sys/fs/cgroup/job/task/memory.max
// RUN: %build/test/runtime/cgroup %t | grep -x "2.5 4096"
// RUN: echo 3:cpu,cpuacct:/unseen >proc/self/cgroup
// RUN: echo 50000 >sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us
// RUN: echo 100000 >sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us
// RUN: %build/test/runtime/cgroup %t | grep -x "0.5 inf"
#include "support/cgroup.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    dpt_limits limits = dpt_cgroup_limits(argv[argc - 1]);
    printf("%g %g\n", limits.cores, limits.memory_bytes);
    return 0;
}
