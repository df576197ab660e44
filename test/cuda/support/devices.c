/* The double's GPUs, their memory, and the copies and kernels that use it. */
#include "test/cuda/support/double.h"
#include "test/cuda/support/kernels.h"

#include <cuda.h>
#include <pthread.h>
#include <sys/mman.h>

enum { HOST = -1, POISONED_BYTES = 1 << 20, MOST_PARAMETER_BYTES = 4096 };

_Thread_local int double_gpu;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct allocation {
    char *address, *bytes; /* the same for pinned host memory */
    size_t size;
    int gpu;
    struct allocation *next;
} * allocations;

void double_refuse(const char *call, const char *rule)
{
    fprintf(stderr, "CUDA double: %s requires %s\n", call, rule);
    abort();
}

long double_setting(const char *name, long fallback)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}

int double_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void double_unlock(const int *unused)
{
    pthread_mutex_unlock(&lock);
}

static int gpu_count(void)
{
    return (int)double_setting("DPT_DOUBLE_GPUS", 8);
}

CUresult cuInit(unsigned flags)
{
    return gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = gpu_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "test double");
    return CUDA_SUCCESS;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = (int)double_setting("DPT_DOUBLE_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "error";
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = gpu_count();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    REQUIRE(device >= 0 && device < gpu_count());
    *prop = (struct cudaDeviceProp){
        .name = "test double", .uuid.bytes = {'G', (char)device}, .major = (int)double_setting("DPT_DOUBLE_MAJOR", 9)};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    REQUIRE(device >= 0 && device < gpu_count());
    double_gpu = device;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    LOCKED;
    *free = *total = (size_t)double_setting("DPT_DOUBLE_MEMORY_MB", 16384) << 20;
    for (const struct allocation *a = allocations; a; a = a->next)
        *free -= a->gpu == double_gpu ? a->size : 0;
    return cudaSuccess;
}

/* New memory starts with NaNs. While the double only counts, a GPU has none, and the host reads zeros from it. */
static void *allocate(int gpu, size_t size)
{
    LOCKED;
    struct allocation *a = calloc(1, sizeof *a);
    *a = (struct allocation){.size = size, .gpu = gpu, .next = allocations};
    REQUIRE(!double_is_capturing() && size);
    if (!double_only_counts()) {
        REQUIRE(posix_memalign((void **)&a->bytes, 256, size) == 0);
        memset(a->bytes, 0xff, size < POISONED_BYTES ? size : POISONED_BYTES);
    } else if (gpu == HOST) {
        a->bytes = calloc(1, size);
    }
    a->address = gpu == HOST ? a->bytes : mmap(NULL, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(a->address && a->address != MAP_FAILED);
    allocations = a;
    return a->address;
}

static cudaError_t release(void *address, bool is_host)
{
    LOCKED;
    struct allocation **link = &allocations;
    if (!address)
        return cudaSuccess;
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    struct allocation *a = *link;
    REQUIRE(a && (a->gpu == HOST) == is_host);
    double_drain(is_host ? double_gpu : a->gpu);
    *link = a->next;
    if (!is_host)
        munmap(a->address, a->size + 1);
    free(a->bytes);
    free(a);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    LOCKED;
    size_t left, total;
    cudaMemGetInfo(&left, &total);
    if (size > left)
        return cudaErrorMemoryAllocation;
    *devPtr = allocate(double_gpu, size);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    *pHost = allocate(HOST, size);
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    return release(devPtr, false);
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(ptr, true);
}

static char *find(int gpu, const void *address, size_t size_bytes)
{
    LOCKED;
    for (const struct allocation *a = allocations; a; a = a->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)a->address;
        if (a->gpu == gpu && offset <= a->size && size_bytes <= a->size - offset)
            return (a->bytes ? a->bytes : a->address) + offset;
    }
    return NULL;
}

void *double_memory(int gpu, const void *address, size_t size_bytes)
{
    void *within_an_allocation_of_this_gpu = find(gpu, address, size_bytes);
    REQUIRE(within_an_allocation_of_this_gpu);
    return within_an_allocation_of_this_gpu;
}

typedef struct {
    void *to;
    const void *from; /* NULL: fill with `value` */
    size_t size;
    int value;
} copy;

static bool run_copy(void *state)
{
    const copy *c = state;
    if (c->from)
        memcpy(c->to, c->from, c->size);
    else
        memset(c->to, c->value, c->size);
    return true;
}

/* CUDA accepts pageable memory too, but may then block. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    REQUIRE(kind != cudaMemcpyHostToHost && kind != cudaMemcpyDefault);
    if (kind == cudaMemcpyHostToDevice)
        TRACE("%zu bytes to the GPU\n", count);
    copy c = {double_memory(kind == cudaMemcpyDeviceToHost ? HOST : double_gpu, dst, count),
              double_memory(kind == cudaMemcpyHostToDevice ? HOST : double_gpu, src, count), count};
    if (kind == cudaMemcpyDeviceToDevice)
        double_count(stream, "copy within the GPU", 2 * count, dst);
    else
        double_count(stream, kind == cudaMemcpyHostToDevice ? "copy to the GPU" : "copy to the host", count, dst);
    double_submit(stream, run_copy, &c, sizeof c);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    double_count(stream, __func__, count, devPtr);
    double_submit(stream, run_copy, &(copy){double_memory(double_gpu, devPtr, count), NULL, count, value},
                  sizeof(copy));
    return cudaSuccess;
}

typedef struct {
    double_kernel kernel;
    void *parameter[MOST_PARAMETER_BYTES / sizeof(void *)];
} launch;

static bool run_launch(void *state)
{
    launch *l = state;
    double_run_grid(&l->kernel, l->parameter);
    return true;
}

/* Each word of the parameter that points into this GPU's memory is made usable. Another GPU's address still faults. */
cudaError_t double_launch(double_kernel kernel, const void *parameter, size_t size_bytes, cudaStream_t stream)
{
    dim3 grid = kernel.grid, block = kernel.block;
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535);
    REQUIRE(threads >= 1 && threads <= 1024 && block.z <= 64 && size_bytes <= MOST_PARAMETER_BYTES);
    if (double_count_kernel(stream, kernel.function))
        return cudaSuccess;
    launch l = {kernel};
    memcpy(l.parameter, parameter, size_bytes);
    for (size_t i = 0; i < size_bytes / sizeof(void *); i++) {
        void *usable = l.parameter[i] ? find(double_gpu, l.parameter[i], 0) : NULL;
        l.parameter[i] = usable ? usable : l.parameter[i];
    }
    double_submit(stream, run_launch, &l, sizeof l);
    return cudaSuccess;
}
