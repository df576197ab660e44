/* What a container or a batch system allows this process. */
#ifndef DPT_SUPPORT_CGROUP_H
#define DPT_SUPPORT_CGROUP_H

/* INFINITY where there is no limit. */
typedef struct dpt_limits {
    double cores, memory_bytes;
} dpt_limits;

/* ROOT is the folder that holds proc and sys: "" but in tests. */
dpt_limits dpt_cgroup_limits(const char *root);
/* Those of this process, which are read once. */
dpt_limits dpt_own_limits(void);

#endif
