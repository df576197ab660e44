/* Both versions of cgroups. A group's parents limit it too, and in a container only the top one may be visible. */
#include "support/cgroup.h"

#include "support/text.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* The first number in a file, over the second if it has one. "max" and -1 are no limit, and give NaN. */
static double read_limit(const char *folder, const char *name)
{
    char *path = dpt_format("%s/%s", folder, name), text[64] = "", *rest;
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return NAN;
    bool has_line = fgets(text, sizeof text, file);
    fclose(file);
    double amount = strtod(text, &rest), period = strtod(rest, NULL);
    return !has_line || amount <= 0 ? NAN : period > 0 ? amount / period : amount;
}

static void heed(const char *folder, dpt_limits *limits)
{
    double share = read_limit(folder, "cpu.cfs_quota_us") / read_limit(folder, "cpu.cfs_period_us");
    limits->cores = fmin(limits->cores, fmin(read_limit(folder, "cpu.max"), share));
    limits->memory_bytes =
        fmin(limits->memory_bytes, fmin(read_limit(folder, "memory.max"), read_limit(folder, "memory.limit_in_bytes")));
}

/* LINE is NUMBER:CONTROLLERS:GROUP. */
static void heed_line(const char *root, char *line, dpt_limits *limits)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    for (char *end = group ? group + strlen(group) : NULL; end; end = strrchr(group, '/')) {
        *end = '\0';
        char *folder = dpt_format("%s/sys/fs/cgroup/%s%s", root, controllers, group);
        heed(folder, limits);
        free(folder);
    }
}

dpt_limits dpt_cgroup_limits(const char *root)
{
    dpt_limits limits = {INFINITY, INFINITY};
    char *path = dpt_format("%s/proc/self/cgroup", root), *line = NULL;
    FILE *groups = fopen(path, "re");
    for (size_t capacity = 0; groups && getline(&line, &capacity, groups) > 0;)
        heed_line(root, line, &limits);
    if (groups)
        fclose(groups);
    free(line);
    free(path);
    return limits;
}

static dpt_limits own_limits;

static void read_own_limits(void)
{
    own_limits = dpt_cgroup_limits("");
}

dpt_limits dpt_own_limits(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_own_limits);
    return own_limits;
}
