/* The double's graph API: descriptors, engines, and execution. Every graph that it takes has the same engines, which
 * all give the same result. */
#include "test/cuda/support/cudnn_graph.h"

/* Fastest first. Each has some drawback, so that a caller has to choose; and the heuristics list them in another order.
 */
enum { NO_NOTE = -1, NO_PLAN = 0 };
static const struct {
    int note;
    int64_t workspace_bytes;
    float ms;
} engines[] = {
    [NO_PLAN] = {NO_NOTE},
    {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 4096, 1},
    {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, (1 << 20) + 1, 2},
    {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 0, 3},
    {NO_NOTE, 1000, 4},
    {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
    {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
};
static const int ranking[] = {5, 6, NO_PLAN, 3, 2, 4, 1};
enum { ENGINES = sizeof ranking / sizeof *ranking };

const struct attribute *attribute_of(const descriptor *d, cudnnBackendAttributeName_t name)
{
    for (int i = 0; i < d->attribute_count; i++)
        if (d->attributes[i].name == name)
            return &d->attributes[i];
    return NULL;
}

static void *pointer_in(const descriptor *d, cudnnBackendAttributeName_t name)
{
    const struct attribute *attribute = attribute_of(d, name);
    REQUIRE(attribute && attribute->count == 1);
    return *(void **)attribute->values;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType, cudnnBackendDescriptor_t *made)
{
    descriptor *d = *made = calloc(1, sizeof *d);
    d->type = descriptorType;
    return has_real_cudnn() ? real_create(d) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t made)
{
    descriptor *d = made;
    cudnnStatus_t status = has_real_cudnn() ? real_destroy(d) : CUDNN_STATUS_SUCCESS;
    for (int i = 0; i < d->attribute_count; i++)
        free(d->attributes[i].values);
    if (d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        free(d->graph);
    free(d);
    return status;
}

static size_t size_of_value(cudnnBackendAttributeType_t type)
{
    bool is_pointer = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_pointer ? sizeof(void *) : type == CUDNN_TYPE_INT64 ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t made, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements)
{
    descriptor *d = made;
    REQUIRE(!d->is_final && !attribute_of(d, attributeName) && d->attribute_count < MOST_ATTRIBUTES &&
            elementCount > 0);
    for (int64_t i = 0; attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < elementCount; i++)
        REQUIRE(((descriptor *const *)arrayOfElements)[i]->is_final);
    size_t size_bytes = size_of_value(attributeType) * (size_t)elementCount;
    struct attribute *attribute = &d->attributes[d->attribute_count++];
    *attribute = (struct attribute){attributeName, attributeType, elementCount,
                                    memcpy(malloc(size_bytes), arrayOfElements, size_bytes)};
    return has_real_cudnn() ? real_set(d, attribute) : CUDNN_STATUS_SUCCESS;
}

static void inherit(descriptor *d, const descriptor *source)
{
    d->graph = source->graph;
    d->gpu = source->gpu;
    d->engine = source->engine;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t made)
{
    descriptor *d = made;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    REQUIRE(!d->is_final);
    if (d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        d->graph = read_operation_graph(d);
        d->gpu = ((cudnnHandle_t)pointer_in(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE))->gpu;
    } else if (d->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        inherit(d, pointer_in(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    } else if (d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        inherit(d, pointer_in(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
        REQUIRE(((cudnnHandle_t)pointer_in(d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE))->gpu == d->gpu);
        REQUIRE(d->gpu == double_gpu && !double_is_capturing());
        d->workspace_bytes = engines[d->engine].workspace_bytes;
        status = d->engine == NO_PLAN ? CUDNN_STATUS_NOT_SUPPORTED : status;
    }
    status = has_real_cudnn() ? real_finalize(d) : status;
    d->is_final = !status;
    return status;
}

static bool is_convolution(const operation_graph *g)
{
    return g->operations->conv.groups;
}

/* As cuDNN 9.19 does, it refuses a ReLU with no bias in NCHW, and attention in float or with heads whose depth is no
 * multiple of 8. It leaves groups to the fallbacks. */
static bool has_engines(const operation_graph *g, cudnnBackendHeurMode_t mode)
{
    const graph_operation *first = g->operations;
    const graph_tensor *x = &g->tensors[first->a];
    if (is_convolution(g)) {
        bool has_bare_relu = g->operation_count > 1 && first[1].mode == CUDNN_POINTWISE_RELU_FWD;
        return !(has_bare_relu && x->strides[1] > 1) && (first->conv.groups == 1 || mode == CUDNN_HEUR_MODE_FALLBACK);
    }
    for (const graph_tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++)
        if (t->type != CUDA_R_32F && !t->is_virtual && (t->strides[1] % 8 || t->alignment < 16))
            return false;
    return x->type != CUDA_R_32F;
}

static int64_t answer(const descriptor *d, cudnnBackendAttributeName_t name, int64_t most, void *values)
{
    switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
        REQUIRE(attribute_of(d, CUDNN_ATTR_ENGINEHEUR_MODE));
        for (int64_t i = 0; i < most && i < ENGINES; i++)
            ((descriptor **)values)[i]->engine = ranking[i];
        return has_engines(d->graph, *(int *)attribute_of(d, CUDNN_ATTR_ENGINEHEUR_MODE)->values) ? ENGINES : 0;
    case CUDNN_ATTR_ENGINECFG_ENGINE:
        return 1;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
        *(int *)values = engines[d->engine].note;
        return engines[d->engine].note != NO_NOTE;
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
        *(int *)values = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        return !is_convolution(d->graph);
    default:
        REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
        *(int64_t *)values = d->workspace_bytes;
        return 1;
    }
}

/* Descriptors that are asked for are made by the caller, and filled here. */
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t made, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t *elementCount, void *arrayOfElements)
{
    const descriptor *d = made;
    REQUIRE(d->is_final);
    for (int64_t i = 0; attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < requestedElementCount; i++) {
        descriptor *filled = ((descriptor **)arrayOfElements)[i];
        inherit(filled, d);
        filled->is_final = true;
    }
    if (has_real_cudnn())
        return real_get(d, attributeName, attributeType, requestedElementCount, elementCount, arrayOfElements);
    *elementCount = answer(d, attributeName, requestedElementCount, arrayOfElements);
    return CUDNN_STATUS_SUCCESS;
}

static const char *name_of(const operation_graph *g)
{
    return is_convolution(g)                                                  ? "convolution"
           : g->operations->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR ? "attention"
                                                                              : "attention gradient";
}

static void trace(const descriptor *plan)
{
    const operation_graph *g = plan->graph;
    const graph_tensor *x = &g->tensors[g->operations->a];
    bool is_tf32 = engines[plan->engine].note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    const char *type = x->type == CUDA_R_16F ? "float16" : x->type == CUDA_R_16BF ? "bf16" : is_tf32 ? "tf32" : "float";
    if (double_is_timing())
        TRACE("timing %s on GPU %d\n", name_of(g), plan->gpu);
    else if (is_convolution(g))
        TRACE("convolution %s %s engine %d%s\n", type, x->strides[3] == 1 && x->strides[1] > 1 ? "NCHW" : "NHWC",
              plan->engine,
              (const char *[]){"", ", with bias or ReLU", ", with bias and ReLU"}[g->operation_count - 1]);
    else
        TRACE("%s %s\n", name_of(g), type);
}

static const void *address_in(const descriptor *pack, int64_t id)
{
    const struct attribute *ids = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const struct attribute *addresses = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    REQUIRE(ids && addresses && ids->count == addresses->count);
    for (int64_t i = 0; i < ids->count; i++)
        if (((int64_t *)ids->values)[i] == id)
            return ((void **)addresses->values)[i];
    double_refuse(__func__, "an address for each tensor that is not virtual");
}

typedef struct {
    void *memory;
    size_t size_bytes;
} workspace;

static bool spoil(void *state)
{
    const workspace *w = state;
    memset(w->memory, 0xff, w->size_bytes);
    return true;
}

/* A run that is being timed computes nothing. */
cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const descriptor *plan = executionPlan, *pack = variantPack;
    REQUIRE(plan->is_final && pack->is_final && plan->gpu == handle->gpu);
    operation_graph g = *plan->graph;
    size_t moved_bytes = 0;
    for (graph_tensor *t = g.tensors; t < g.tensors + g.tensor_count; t++) {
        if (t->is_virtual)
            continue;
        const void *address = address_in(pack, t->id);
        REQUIRE((uintptr_t)address % t->alignment == 0);
        if (t->is_by_value) {
            t->value = *(const float *)address;
            continue;
        }
        int64_t last = offset_in(t, t->dims, t->strides, elements_of(t) - 1);
        t->data = double_memory(handle->gpu, address, size_of(t->type) * (last + 1));
        moved_bytes += size_of(t->type) * elements_of(t);
    }
    workspace w = {pointer_in(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE), (size_t)plan->workspace_bytes};
    w.memory = w.size_bytes ? double_memory(handle->gpu, w.memory, w.size_bytes) : NULL;
    trace(plan);
    double_spend(engines[plan->engine].ms);
    if (double_is_timing())
        return CUDNN_STATUS_SUCCESS;
    char name[32];
    snprintf(name, sizeof name, "cudnn %s", name_of(&g));
    double_count(handle->stream, name, moved_bytes,
                 address_in(pack, g.tensors[g.operations[g.operation_count - 1].result].id));
    if (w.memory)
        double_submit(handle->stream, spoil, &w, sizeof w);
    double_submit(handle->stream, run_operation_graph, &g, sizeof g);
    return CUDNN_STATUS_SUCCESS;
}
