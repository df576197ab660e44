/* What a cluster's settings would do to the process: OpenMP's binding of threads, and a limit on its memory. */
#include "tools/run/run.h"

#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LITTLE_BYTES = 256 << 20, HANDLER_STACK_BYTES = 1 << 16 };

static cpu_set_t cores_of_places(void)
{
    cpu_set_t cores = {0};
    for (int place = 0; place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place), *ids = dpt_alloc((size_t)count, sizeof *ids);
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET((size_t)ids[i], &cores);
        free(ids);
    }
    return cores;
}

/* OpenMP binds the first thread of every device and shard to the same core. It reads its variables before main, and
 * has no call to undo that. */
void dpt_machine_unbind(char **argv)
{
    const char *setting = getenv("OMP_PROC_BIND");
    if (omp_get_proc_bind() == omp_proc_bind_false || (setting && dpt_equal(setting, "false")))
        return;
    cpu_set_t cores = cores_of_places();
    char *self = realpath("/proc/self/exe", NULL);
    if (self && sched_setaffinity(0, sizeof cores, &cores) == 0 && setenv("OMP_PROC_BIND", "false", 1) == 0)
        execv(self, argv);
    free(self);
}

static void explain_crash(int number)
{
    static const char text[] = "dpt-run: error: out of memory; raise the limit (ulimit -v, ulimit -d), or use fewer "
                               "--threads, --readers or devices, or a smaller batch\n";
    if (mmap(NULL, LITTLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED &&
        write(STDERR_FILENO, text, sizeof text - 1) > 0)
        _exit(1);
    raise(number);
}

static bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* oneDNN and the C++ library crash or abort where they cannot allocate. */
void dpt_machine_watch_memory(void)
{
    static char stack[HANDLER_STACK_BYTES];
    if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA))
        return;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = explain_crash, .sa_flags = (int)(SA_RESETHAND | SA_ONSTACK)};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGABRT, &action, NULL);
}
