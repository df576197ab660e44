/* Runs a kernel's threads, one at a time, in orders that expose a missing barrier.
 *
 * Each warp goes as far as it can before the next starts, and so does each lane. The order reverses at each barrier,
 * and from one block to the next. A thread that waits keeps its fibre; one that ends hands it to the next thread, with
 * no switch. The double's lock is held throughout. */
#include "test/cuda/support/double.h"
#include "test/cuda/support/kernels.h"

#include <sys/mman.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, CACHE_LINE_BYTES = 64 };

typedef struct fibre {
    void *registers[5]; /* as __builtin_setjmp has them */
    struct fibre *next_idle;
} fibre;

typedef struct {
    enum { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, ENDED } state;
    uint3 index;
    fibre *fibre;     /* NULL until it starts */
    const char *site; /* of its block barrier */
    unsigned mask, source_lane;
    uint64_t offered, received;
} thread;

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

static fibre host, *current = &host, *idle;
static thread threads[MOST_THREADS], *running;
static bool block_starts_upwards;

static struct grid {
    const double_kernel *kernel;
    void *parameter;
    int thread_count;
    uint64_t blocks_left;
    bool has_shared, warps_go_up, lanes_go_up;
    int warps_done, lanes_done; /* in this round */
    thread *warp;
    int lane_count;
} grid;

static void start_warp(void)
{
    int first = WARP * (grid.warps_go_up ? grid.warps_done : (grid.thread_count - 1) / WARP - grid.warps_done);
    grid.warp = threads + first;
    grid.lane_count = grid.thread_count - first < WARP ? grid.thread_count - first : WARP;
    grid.lanes_go_up = grid.warps_go_up;
    grid.lanes_done = 0;
}

static void start_round(bool upwards)
{
    for (int i = 0; i < grid.thread_count; i++)
        threads[i].state = READY;
    grid.warps_go_up = upwards;
    grid.warps_done = 0;
    start_warp();
}

static void start_block(void)
{
    uint64_t block = --grid.blocks_left;
    blockIdx = (uint3){block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    grid.has_shared = false;
    block_starts_upwards = !block_starts_upwards;
    start_round(block_starts_upwards);
}

/* Lanes that have ended, or that the block lacks, are not waited for. */
static bool release_lanes(unsigned mask)
{
    for (int i = 0; i < grid.lane_count; i++) {
        const thread *t = &grid.warp[i];
        if (mask >> i & 1 && t->state != ENDED && (t->state != AT_WARP_BARRIER || t->mask != mask))
            return false;
    }
    for (int i = 0; i < grid.lane_count; i++) {
        thread *t = &grid.warp[i];
        if (!(mask >> i & 1) || t->state == ENDED)
            continue;
        bool source_lane_takes_part = (int)t->source_lane < grid.lane_count && mask >> t->source_lane & 1 &&
                                      grid.warp[t->source_lane].state != ENDED;
        REQUIRE(source_lane_takes_part);
        t->received = grid.warp[t->source_lane].offered;
        t->state = READY;
    }
    return true;
}

/* False if no lane waits for the others. */
static bool pass_warp_barrier(void)
{
    bool all_lanes_of_a_mask_arrive = true;
    for (int i = 0; i < grid.lane_count; i++) {
        if (grid.warp[i].state != AT_WARP_BARRIER)
            continue;
        if (release_lanes(grid.warp[i].mask))
            return true;
        all_lanes_of_a_mask_arrive = false;
    }
    REQUIRE(all_lanes_of_a_mask_arrive);
    return false;
}

/* False if the block has ended. */
static bool pass_block_barrier(void)
{
    for (int i = 1; i < grid.thread_count; i++)
        if (threads[i].site != threads[0].site)
            double_refuse(threads[i].site ? threads[i].site : threads[0].site, "all the threads of its block");
    return threads[0].site;
}

/* NULL when the grid has ended. */
static thread *next_thread(void)
{
    for (;;) {
        while (grid.lanes_done < grid.lane_count) {
            int turn = grid.lanes_done++;
            thread *t = &grid.warp[grid.lanes_go_up ? turn : grid.lane_count - 1 - turn];
            if (t->state == READY)
                return t;
        }
        if (pass_warp_barrier()) {
            grid.lanes_go_up = !grid.lanes_go_up;
            grid.lanes_done = 0;
        } else if (++grid.warps_done * WARP < grid.thread_count) {
            start_warp();
        } else if (pass_block_barrier()) {
            start_round(!grid.warps_go_up);
        } else if (grid.blocks_left) {
            start_block();
        } else {
            return NULL;
        }
    }
}

static void run_next(void);

static void serve(void)
{
    for (;;) {
        grid.kernel->call(grid.kernel->function, grid.parameter);
        running->state = ENDED;
        running->site = NULL;
        running->fibre = NULL;
        current->next_idle = idle;
        idle = current;
        run_next();
    }
}

/* A fibre lasts as long as the process, so ucontext's system calls are made once for each. No stack is ever unwound,
 * and ASan, which would take a jump for that, is kept out of these three. */
__attribute__((noinline, no_sanitize("address"))) static void enter_new_fibre(void)
{
    static fibre fibres[MOST_THREADS];
    static size_t count;
    static ucontext_t context;
    char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED && !mprotect(memory, GUARD_BYTES, PROT_NONE) && !getcontext(&context));
    /* The tops differ, or they would all fall in the same sets of the cache. */
    context.uc_stack = (stack_t){.ss_sp = memory + GUARD_BYTES, .ss_size = STACK_BYTES - count * CACHE_LINE_BYTES};
    makecontext(&context, serve, 0);
    current = running->fibre = &fibres[count++];
    setcontext(&context);
}

__attribute__((noinline, no_sanitize("address"))) static void resume(fibre *to)
{
    current = to;
    __builtin_longjmp(to->registers, 1);
}

/* TO may be NULL, for a new one. */
__attribute__((noinline, no_sanitize("address"))) static void switch_to(fibre *to)
{
    if (__builtin_setjmp(current->registers))
        return;
    if (to)
        resume(to);
    enter_new_fibre();
}

static void run_next(void)
{
    running = next_thread();
    if (!running) {
        switch_to(&host);
        return;
    }
    threadIdx = running->index;
    if (!running->fibre && idle) {
        running->fibre = idle;
        idle = idle->next_idle;
    }
    if (running->fibre != current)
        switch_to(running->fibre);
}

void double_run_grid(const double_kernel *kernel, void *parameter)
{
    gridDim = kernel->grid;
    blockDim = kernel->block;
    grid = (struct grid){kernel, parameter, .blocks_left = (uint64_t)gridDim.x * gridDim.y * gridDim.z};
    for (unsigned z = 0; z < blockDim.z; z++)
        for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < blockDim.x; x++)
                threads[grid.thread_count++].index = (uint3){x, y, z};
    start_block();
    run_next();
}

void double_block_barrier(const char *site)
{
    running->state = AT_BLOCK_BARRIER;
    running->site = site;
    run_next();
}

uint64_t double_warp_exchange(unsigned mask, uint64_t value, unsigned lane_xor, unsigned width)
{
    unsigned lane = (unsigned)(running - grid.warp), source = lane ^ lane_xor;
    REQUIRE(mask >> lane & 1 && lane_xor < WARP && width && width <= WARP && !(width & (width - 1)));
    running->state = AT_WARP_BARRIER;
    running->mask = mask;
    running->source_lane = source / width > lane / width ? lane : source;
    running->offered = value;
    run_next();
    return running->received;
}

/* The garbage is huge as a float, a double or an integer; a maximum would pass over NaNs. ASan's red zones lie among
 * the variables. */
__attribute__((no_sanitize("address", "undefined"))) void double_declare_shared(char *begin, const char *end)
{
    if (grid.has_shared)
        return;
    grid.has_shared = true;
    volatile char *at = begin;
    for (; at + sizeof(uint64_t) <= end; at += sizeof(uint64_t))
        *(volatile uint64_t *)at = 0x7f7f7f7f7f7f7f7f;
    for (; at < end; at++)
        *at = 0x7f;
}
