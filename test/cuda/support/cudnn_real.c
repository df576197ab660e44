/* The real cuDNN, planning for a described GPU. It is loaded in a namespace of its own, where the driver is the
 * toolkit's stub and not this double. It gets a description of the GPU in the place of each handle. */
#include "test/cuda/support/cudnn_graph.h"

#include <dlfcn.h>
#include <pthread.h>

/* These came with cuDNN 9.8, and the double must also build with older headers. */
enum { GPU_DESCRIPTOR = 38, GPU_AS_JSON = 2702, GPU_OF_HEURISTICS = 204, GPU_OF_PLAN = 407, WORKSPACE_OF_CONFIG = 303 };

#define CALLS(X)                                                                                                       \
    X(cudnnGetVersion)                                                                                                 \
    X(cudnnGetLastErrorString)                                                                                         \
    X(cudnnBackendCreateDescriptor)                                                                                    \
    X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize)
#define DECLARE(name) __typeof__(name) *(name);
static struct {
    CALLS(DECLARE)
} real;
static cudnnBackendDescriptor_t gpu;

/* An H100 SXM, or an A100 SXM with 80 GB. */
static void describe_gpu(void)
{
    long major = double_setting("DPT_DOUBLE_MAJOR", 9);
    bool is_h100 = major == 9;
    REQUIRE(is_h100 || major == 8);
    char json[1024];
    int length = snprintf(
        json, sizeof json,
        "{\"deviceName\":\"described\",\"deviceVer\":%ld00,\"multiProcessorCount\":%d,\"l2CacheSize\":%d,"
        "\"maxSharedMemoryPerBlockOptin\":%d,\"smClockRateKHz\":%d,\"memClockRateKHz\":%d,\"driverVer\":%d,"
        "\"totalGlobalMem\":85899345920,\"warpSize\":32,\"maxCtasPerSM\":32,\"maxThreadsPerSM\":2048,"
        "\"maxThreadsPerBlock\":1024,\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],"
        "\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":1024,\"oversizedSharedMemoryPerBlock\":0,"
        "\"maxRegistersPerSM\":65536,\"regsPerBlock\":65536,\"supportCoopLaunch\":1,\"isTccDriver\":0,"
        "\"pciDeviceId\":0,\"cudaDeviceId\":0}",
        major, is_h100 ? 132 : 108, (is_h100 ? 50 : 40) << 20, is_h100 ? 232448 : 166912, is_h100 ? 1980000 : 1410000,
        is_h100 ? 2619000 : 1593000, CUDART_VERSION);
    REQUIRE(!real.cudnnBackendCreateDescriptor((int)GPU_DESCRIPTOR, &gpu));
    REQUIRE(!real.cudnnBackendSetAttribute(gpu, (int)GPU_AS_JSON, CUDNN_TYPE_CHAR, length, json));
    REQUIRE(!real.cudnnBackendFinalize(gpu));
}

static void load(void)
{
    const char *libraries = getenv("DPT_DOUBLE_CUDNN");
    if (!libraries)
        return;
    char *paths = strdup(libraries), *rest = paths;
    Lmid_t space = LM_ID_NEWLM;
    void *last = NULL;
    while (rest) {
        last = dlmopen(space, strsep(&rest, ":"), RTLD_LAZY);
        if (!last || dlinfo(last, RTLD_DI_LMID, &space))
            double_refuse("DPT_DOUBLE_CUDNN", dlerror());
    }
    free(paths);
#define FIND(name) REQUIRE(real.name = (__typeof__(name) *)dlsym(last, #name));
    CALLS(FIND)
    describe_gpu();
}

bool has_real_cudnn(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return gpu;
}

size_t real_version(void)
{
    return real.cudnnGetVersion();
}

void real_last_error(char *message, size_t max_size)
{
    real.cudnnGetLastErrorString(message, max_size);
}

cudnnStatus_t real_create(descriptor *d)
{
    return real.cudnnBackendCreateDescriptor(d->type, &d->real);
}

cudnnStatus_t real_destroy(descriptor *d)
{
    return real.cudnnBackendDestroyDescriptor(d->real);
}

static cudnnBackendDescriptor_t *twins_of(const void *descriptors, int64_t count)
{
    cudnnBackendDescriptor_t *twins = calloc((size_t)count + 1, sizeof *twins);
    for (int64_t i = 0; i < count; i++)
        twins[i] = ((descriptor *const *)descriptors)[i]->real;
    return twins;
}

cudnnStatus_t real_set(descriptor *d, const struct attribute *attribute)
{
    if (attribute->type == CUDNN_TYPE_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    void *twins =
        attribute->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? twins_of(attribute->values, attribute->count) : NULL;
    cudnnStatus_t status = real.cudnnBackendSetAttribute(d->real, attribute->name, attribute->type, attribute->count,
                                                         twins ? twins : attribute->values);
    free(twins);
    return status;
}

static bool is_compiled(cudnnBackendDescriptor_t config)
{
    cudnnBackendDescriptor_t engine;
    cudnnBackendBehaviorNote_t notes[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    int64_t count;
    REQUIRE(!real.cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    REQUIRE(!real.cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           &count, &engine));
    REQUIRE(!real.cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                           CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, &count, notes));
    real.cudnnBackendDestroyDescriptor(engine);
    bool found = false;
    while (count--)
        found |= notes[count] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    return found;
}

static cudnnStatus_t finalize_for_gpu(const descriptor *d, int attribute)
{
    REQUIRE(!real.cudnnBackendSetAttribute(d->real, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &gpu));
    return real.cudnnBackendFinalize(d->real);
}

/* A plan that cuDNN would have to compile takes seconds, and then cannot be loaded: its configuration stands for it. */
static cudnnStatus_t finalize_plan(descriptor *d)
{
    const descriptor *config = *(descriptor **)attribute_of(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)->values;
    int64_t count;
    if (is_compiled(config->real))
        return real.cudnnBackendGetAttribute(config->real, (int)WORKSPACE_OF_CONFIG, CUDNN_TYPE_INT64, 1, &count,
                                             &d->workspace_bytes);
    cudnnStatus_t status = finalize_for_gpu(d, GPU_OF_PLAN);
    return status ? status
                  : real.cudnnBackendGetAttribute(d->real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                                  1, &count, &d->workspace_bytes);
}

cudnnStatus_t real_finalize(descriptor *d)
{
    return d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? finalize_plan(d)
           : d->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR   ? finalize_for_gpu(d, GPU_OF_HEURISTICS)
                                                              : real.cudnnBackendFinalize(d->real);
}

cudnnStatus_t real_get(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       int64_t most, int64_t *out_count, void *out_values)
{
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)out_values = d->workspace_bytes;
        *out_count = 1;
        return CUDNN_STATUS_SUCCESS;
    }
    void *twins = type == CUDNN_TYPE_BACKEND_DESCRIPTOR && most ? twins_of(out_values, most) : NULL;
    cudnnStatus_t status =
        real.cudnnBackendGetAttribute(d->real, name, type, most, out_count, twins ? twins : out_values);
    free(twins);
    return status;
}
