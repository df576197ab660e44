/* Ends a process that is stuck in NVIDIA's code. Any call there, even a launch, may wait for the GPU to drain, and
 * behind a collective that cannot finish it never returns. No error can rise from such a call, so a thread that makes
 * none watches them all. Waits for data or for the disk are outside those calls, and may take as long as they like. */
#include "runtime/cuda/gpu.h"

#include <math.h>
#include <semaphore.h>
#include <signal.h>

/* After an error, for the run to end in good order. */
static const double GRACE_SECONDS = 5;
enum { TICKS_A_SECOND = 10, NANOSECONDS = 1000000000 };

typedef struct dpt_cuda_watchdog {
    dpt_cuda *cuda;
    pthread_t thread;
    sem_t stop;
} watchdog;

/* Of the whole process: one stuck call holds the driver's locks, and the other threads soon stop or give up. */
static atomic_llong calls_begun, calls_ended;

void dpt_cuda_call_begins(void)
{
    atomic_fetch_add_explicit(&calls_begun, 1, memory_order_relaxed);
}

void dpt_cuda_call_ends(void)
{
    atomic_fetch_add_explicit(&calls_ended, 1, memory_order_relaxed);
}

/* Before the first collective, a long call is only a slow search or a compilation. */
static dpt_status judge(dpt_cuda *cuda, double stuck_seconds)
{
    const dpt_shard *shard = cuda->shard;
    if (stuck_seconds < fmin(GRACE_SECONDS, shard->timeout_seconds))
        return DPT_OK;
    DPT_TRY(dpt_world_check(shard->world));
    if (!cuda->has_collectives || stuck_seconds < shard->timeout_seconds)
        return DPT_OK;
    return dpt_error("a call to the GPU has not returned after %g s, and is probably held up by NCCL; set "
                     "NCCL_DEBUG=INFO to see why, or raise --timeout if a shard is only slow",
                     shard->timeout_seconds);
}

static bool is_called_off(watchdog *w)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += NANOSECONDS / TICKS_A_SECOND;
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    return sem_clockwait(&w->stop, CLOCK_MONOTONIC, &until) == 0;
}

/* It counts ticks, so that time in which the whole job was suspended is no evidence. */
static void *watch(void *argument)
{
    watchdog *w = argument;
    for (long long before = 0, stuck_ticks = 0; !is_called_off(w);) {
        long long ended = calls_ended, begun = calls_begun;
        stuck_ticks = begun > ended && ended == before ? stuck_ticks + 1 : 0;
        before = ended;
        dpt_status verdict = judge(w->cuda, (double)stuck_ticks / TICKS_A_SECOND);
        if (verdict)
            dpt_world_abandon(w->cuda->shard->world, verdict);
    }
    return NULL;
}

dpt_status dpt_cuda_watchdog_start(dpt_cuda *cuda)
{
    watchdog *w = DPT_NEW(&cuda->arena, watchdog, 1);
    w->cuda = cuda;
    sem_init(&w->stop, false, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&w->thread, NULL, watch, w);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    cuda->watchdog = error ? NULL : w;
    return error ? dpt_error("cannot start a thread: %s", strerror(error)) : DPT_OK;
}

void dpt_cuda_watchdog_stop(dpt_cuda *cuda)
{
    if (!cuda->watchdog)
        return;
    sem_post(&cuda->watchdog->stop);
    pthread_join(cuda->watchdog->thread, NULL);
    sem_destroy(&cuda->watchdog->stop);
}
