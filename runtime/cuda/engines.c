/* Chooses the engine that runs a fusion. cuDNN ranks its engines by rules of thumb; of those that the run's options
 * allow, the first few are timed. Devices load in parallel: the first to meet a fusion times it for its model of GPU,
 * and the others wait for that verdict alone. */
#include "runtime/cuda/fusion.h"

#include <stdlib.h>

enum { DEFAULT_WORKSPACE_MB = 1024, MOST_TIMED = 10, TIMED_RUNS = 3, NOISE_BYTES = 1 << 16 };
/* An engine that cuDNN must first compile takes seconds, and counts as so many of MOST_TIMED. */
enum { COMPILED_COST = 5 };
/* On fewer bytes than this, every engine takes as long as its launch. */
enum { LEAST_TIMED_BYTES = 1 << 15 };

typedef cudnnBackendDescriptor_t handle;

typedef struct {
    dpt_descriptors own;
    handle plan;
    int64_t workspace_bytes;
    size_t rank; /* among the candidates */
} executable;

struct dpt_fusion_plan {
    dpt_fusion_graph graph;
    dpt_descriptors sources; /* of the executable, which may refer to them */
    executable best;
    dpt_fusion_plan *next;
};

typedef struct dpt_cuda_verdict {
    dpt_fusion_graph graph;
    const char *model;
    bool is_given;
    size_t rank;
} verdict;

typedef struct {
    handle config;
    bool is_compiled;
} candidate;

typedef struct {
    dpt_device *device;
    const dpt_fusion *fusion;
    dpt_descriptors *sources;
    DPT_VEC(candidate) candidates;
    int64_t limit_mb;
    bool has_met_limit;
    dpt_status refusal; /* the first plan's that failed */
} search;

static uint32_t refused_notes(const search *s)
{
    const dpt_backend_options *options = &s->device->shard->options;
    bool is_float = s->fusion->graph.precision == DPT_FLOAT && !options->tf32;
    return 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS | 1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION |
           (uint32_t)is_float << CUDNN_NUMERICAL_NOTE_TENSOR_CORE |
           (uint32_t)options->deterministic << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
}

/* As a set of bits. A newer cuDNN than the headers' may know more notes. */
static uint32_t notes_of(dpt_descriptors *all, handle engine, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type)
{
    enum { MOST_NOTES = 32 };
    uint32_t notes[MOST_NOTES], bits = 0;
    int64_t count = dpt_descriptor_get(all, engine, name, type, MOST_NOTES, notes);
    for (int64_t i = 0; i < count && i < MOST_NOTES; i++)
        bits |= notes[i] < MOST_NOTES ? 1U << notes[i] : 0;
    return bits;
}

static void list_candidates(search *s, handle graph, cudnnBackendHeurMode_t mode)
{
    dpt_descriptors *all = s->sources;
    handle ranking = dpt_descriptor_create(all, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    dpt_descriptor_link(all, ranking, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    dpt_descriptor_set(all, ranking, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    dpt_descriptor_finish(all, ranking);
    int64_t most =
        dpt_descriptor_get(all, ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL);
    if (!most)
        return;
    handle *configs = DPT_NEW(&all->arena, handle, (size_t)most);
    for (int64_t i = 0; i < most; i++)
        configs[i] = dpt_descriptor_create(all, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count =
        dpt_descriptor_get(all, ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, configs);
    for (int64_t i = 0; i < count && i < most; i++) {
        handle engine = dpt_descriptor_create(all, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        dpt_descriptor_get(all, configs[i], CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
        uint32_t numerics = notes_of(all, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
        uint32_t behaviour = notes_of(all, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
        if (!all->status && !(numerics & refused_notes(s)))
            DPT_PUSH(&all->arena, s->candidates,
                     (candidate){configs[i], behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1});
    }
}

static void discard(executable *e)
{
    dpt_status_free(dpt_descriptors_destroy(&e->own));
    *e = (executable){0};
}

/* False if the candidate turns out not to serve, or needs too much memory. */
static bool build(search *s, size_t rank, executable *out)
{
    executable e = {.rank = rank};
    e.plan = dpt_descriptor_create(&e.own, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    dpt_descriptor_set(&e.own, e.plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                       &dpt_replica_of(s->device)->cudnn);
    dpt_descriptor_link(&e.own, e.plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, s->candidates.items[rank].config);
    dpt_descriptor_finish(&e.own, e.plan);
    dpt_descriptor_get(&e.own, e.plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                       &e.workspace_bytes);
    if (e.own.status || (double)e.workspace_bytes > (double)s->limit_mb * (1 << 20)) {
        s->has_met_limit |= !e.own.status;
        s->refusal = dpt_status_first(s->refusal, dpt_descriptors_destroy(&e.own));
        return false;
    }
    *out = e;
    return true;
}

/* DATA has the address of each stored value. */
static dpt_status execute(const dpt_device *device, const dpt_fusion *f, handle plan, void *const *data,
                          void *workspace)
{
    int64_t ids[DPT_FUSION_VALUES], count = 0;
    const void *addresses[DPT_FUSION_VALUES];
    for (dpt_fused id = 1; id <= f->graph.value_count; id++) {
        ids[count] = id;
        addresses[count] = f->tensors[id] ? data[id] : &f->constants[id];
        count += !f->graph.values[id].is_virtual;
    }
    dpt_descriptors all = {0};
    handle pack = dpt_descriptor_create(&all, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    dpt_descriptor_set(&all, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    dpt_descriptor_set(&all, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses);
    dpt_descriptor_set(&all, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    dpt_descriptor_finish(&all, pack);
    if (!all.status)
        all.status = DPT_CUDNN(cudnnBackendExecute, dpt_replica_of(device)->cudnn, plan, pack);
    return dpt_descriptors_destroy(&all);
}

/* Memory and events to time in. The plan's own memory is not there yet. */
typedef struct {
    char *memory;
    void *data[DPT_FUSION_VALUES + 1], *workspace;
    cudaEvent_t start, stop;
} bench;

/* A GPU runs faster on zeros. These bits are a number of modest size in each type. */
static dpt_status fill_with_noise(dpt_device *device, char *memory, size_t size_bytes)
{
    uint16_t noise[NOISE_BYTES / sizeof(uint16_t)];
    size_t filled = size_bytes < sizeof noise ? size_bytes : sizeof noise;
    for (size_t i = 0; i < filled / sizeof *noise; i++)
        noise[i] = (uint16_t)((dpt_random_bits(0, i) & 0x87ffU) | 0x3000U);
    DPT_TRY(dpt_cuda_upload(device, memory, noise, filled));
    for (; filled < size_bytes; filled *= 2)
        DPT_TRY(DPT_CUDA(cudaMemcpyAsync, memory + filled, memory,
                         filled < size_bytes - filled ? filled : size_bytes - filled, cudaMemcpyDeviceToDevice,
                         dpt_replica_of(device)->compute.stream));
    return DPT_OK;
}

/* Of the stored values up to LAST, laid end to end. */
static size_t bytes_through(const dpt_fusion *f, dpt_fused last)
{
    size_t size_bytes = 0;
    for (dpt_fused id = 1; id <= last; id++)
        if (f->tensors[id])
            size_bytes += dpt_align(dpt_size_bytes(f->tensors[id]->type, &f->tensors[id]->shape), DPT_ALIGNMENT);
    return size_bytes;
}

static dpt_status open_bench(const search *s, size_t workspace_bytes, bench *b)
{
    const dpt_fusion *f = s->fusion;
    size_t size_bytes = bytes_through(f, f->graph.value_count), free_bytes, total_bytes;
    DPT_TRY(DPT_CUDA(cudaMemGetInfo, &free_bytes, &total_bytes));
    if (size_bytes + workspace_bytes > free_bytes / 2)
        return dpt_error("too little memory to time in");
    DPT_TRY(DPT_CUDA(cudaMalloc, (void **)&b->memory, size_bytes + workspace_bytes));
    for (dpt_fused id = 1; id <= f->graph.value_count; id++)
        b->data[id] = b->memory + bytes_through(f, id - 1);
    b->workspace = b->memory + size_bytes;
    DPT_TRY(DPT_CUDA(cudaEventCreateWithFlags, &b->start, cudaEventDefault));
    DPT_TRY(DPT_CUDA(cudaEventCreateWithFlags, &b->stop, cudaEventDefault));
    return fill_with_noise(s->device, b->memory, size_bytes);
}

static void close_bench(const bench *b)
{
    if (b->start)
        cudaEventDestroy(b->start);
    if (b->stop)
        cudaEventDestroy(b->stop);
    cudaFree(b->memory);
}

/* The first run loads the kernel, and is not timed. */
static dpt_status time_plan(const search *s, const bench *b, handle plan, float *out_ms)
{
    const dpt_replica *replica = dpt_replica_of(s->device);
    for (int run = 0; run <= TIMED_RUNS; run++) {
        DPT_TRY(execute(s->device, s->fusion, plan, b->data, b->workspace));
        if (run == 0)
            DPT_TRY(DPT_CUDA(cudaEventRecord, b->start, replica->compute.stream));
    }
    DPT_TRY(DPT_CUDA(cudaEventRecord, b->stop, replica->compute.stream));
    DPT_TRY(DPT_CUDA(cudaEventSynchronize, b->stop));
    return DPT_CUDA(cudaEventElapsedTime, out_ms, b->start, b->stop);
}

/* The first, if none can be timed. A GPU that is short of memory is reported later, with the plan's whole need. */
static size_t fastest_of(const search *s, const executable *plans, size_t count)
{
    size_t fastest = 0, workspace_bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (workspace_bytes < (size_t)plans[i].workspace_bytes)
            workspace_bytes = (size_t)plans[i].workspace_bytes;
    bench b = {0};
    float least_ms = INFINITY;
    dpt_status unopened = open_bench(s, workspace_bytes, &b);
    for (size_t i = 0; !unopened && i < count; i++) {
        float ms = INFINITY;
        dpt_status_free(time_plan(s, &b, plans[i].plan, &ms));
        fastest = ms < least_ms ? i : fastest;
        least_ms = fminf(ms, least_ms);
    }
    dpt_status_free(unopened);
    close_bench(&b);
    return fastest;
}

/* The fastest of the first few candidates from FIRST on that can be built, where MOST is how few. */
static executable best_from(search *s, size_t first, size_t most)
{
    executable plans[MOST_TIMED] = {0};
    size_t count = 0;
    for (size_t rank = first, cost = 0; rank < s->candidates.count && cost < most; rank++) {
        if (!build(s, rank, &plans[count]))
            continue;
        cost += s->candidates.items[rank].is_compiled ? COMPILED_COST : 1;
        count++;
    }
    size_t best = count > 1 ? fastest_of(s, plans, count) : 0;
    for (size_t i = 0; i < count; i++)
        if (i != best)
            discard(&plans[i]);
    return plans[best];
}

/* NULL if there is a verdict, whose rank it then gives. Otherwise the caller must give the one returned. */
static verdict *claim_verdict(dpt_cuda *cuda, const dpt_fusion_graph *graph, const char *model, size_t *out_rank)
{
    verdict *found = NULL, *claimed = NULL;
    pthread_mutex_lock(&cuda->choosing);
    DPT_FOR (v, cuda->verdicts)
        if (memcmp(&v->graph, graph, sizeof *graph) == 0 && dpt_equal(v->model, model))
            found = v;
    while (found && !found->is_given)
        pthread_cond_wait(&cuda->chosen, &cuda->choosing);
    if (found) {
        *out_rank = found->rank;
    } else {
        claimed = dpt_arena_copy(&cuda->arena, &(verdict){*graph, model}, sizeof *claimed);
        DPT_PUSH(&cuda->arena, cuda->verdicts, claimed);
    }
    pthread_mutex_unlock(&cuda->choosing);
    return claimed;
}

static void give_verdict(dpt_cuda *cuda, verdict *v, size_t rank)
{
    pthread_mutex_lock(&cuda->choosing);
    v->rank = rank;
    v->is_given = true;
    pthread_cond_broadcast(&cuda->chosen);
    pthread_mutex_unlock(&cuda->choosing);
}

/* Timing may choose differently in each run, so --deterministic does without. cuDNN's fallbacks are slow engines that
 * serve almost anything. */
static executable choose(search *s)
{
    dpt_cuda *cuda = dpt_cuda_of(s->device);
    const dpt_replica *replica = dpt_replica_of(s->device);
    handle graph = dpt_fusion_describe(s->sources, &s->fusion->graph, replica->cudnn);
    list_candidates(s, graph, CUDNN_HEUR_MODE_A);
    size_t rank = 0;
    bool is_timed = !cuda->shard->options.deterministic &&
                    bytes_through(s->fusion, s->fusion->graph.value_count) >= LEAST_TIMED_BYTES;
    verdict *claimed = is_timed ? claim_verdict(cuda, &s->fusion->graph, replica->gpu->model, &rank) : NULL;
    executable best = best_from(s, rank, claimed ? MOST_TIMED : 1);
    if (!best.plan) {
        size_t tried = s->candidates.count;
        list_candidates(s, graph, CUDNN_HEUR_MODE_FALLBACK);
        best = best_from(s, rank > tried ? rank : tried, claimed ? MOST_TIMED : 1);
    }
    if (claimed)
        give_verdict(cuda, claimed, best.rank);
    return best;
}

static void destroy_plan(dpt_fusion_plan *plan)
{
    discard(&plan->best);
    dpt_status_free(dpt_descriptors_destroy(&plan->sources));
    free(plan);
}

void dpt_fusion_plans_destroy(dpt_replica *replica)
{
    for (dpt_fusion_plan *plan; (plan = replica->plans);) {
        replica->plans = plan->next;
        destroy_plan(plan);
    }
}

dpt_status dpt_fusion_find(const dpt_node *node, const dpt_fusion *f, const dpt_fusion_plan **out_plan)
{
    const dpt_backend_options *options = &node->device->shard->options;
    dpt_replica *replica = dpt_replica_of(node->device);
    for (*out_plan = replica->plans; *out_plan; *out_plan = (*out_plan)->next)
        if (memcmp(&(*out_plan)->graph, &f->graph, sizeof f->graph) == 0)
            return DPT_OK;
    dpt_fusion_plan *plan = dpt_alloc(1, sizeof *plan);
    *plan = (dpt_fusion_plan){f->graph, .next = replica->plans};
    search s = {node->device, f, &plan->sources,
                .limit_mb = options->workspace_limit_mb ? options->workspace_limit_mb : DEFAULT_WORKSPACE_MB};
    plan->best = choose(&s);
    if (plan->best.plan) {
        dpt_status_free(s.refusal);
        *out_plan = replica->plans = plan;
        return DPT_OK;
    }
    dpt_status reason = dpt_status_first(dpt_descriptors_destroy(&plan->sources), s.refusal);
    destroy_plan(plan);
    const char *kind = options->deterministic ? "deterministic " : "";
    if (s.has_met_limit) {
        dpt_status_free(reason);
        return dpt_error("cuDNN has no %sengine for this op within %lld MB; raise --cudnn-workspace-limit-mb", kind,
                         (long long)s.limit_mb);
    }
    return reason ? reason : dpt_error("cuDNN has no %sengine for this op", kind);
}

typedef struct {
    dpt_fusion fusion;
    handle plan;
    dpt_tensor *workspace;
} call;

static dpt_status run_call(void *state, dpt_device *device)
{
    const call *c = state;
    void *data[DPT_FUSION_VALUES + 1];
    for (size_t id = 0; id < DPT_COUNT(data); id++)
        data[id] = dpt_data(c->fusion.tensors[id]);
    return execute(device, &c->fusion, c->plan, data, dpt_data(c->workspace));
}

void dpt_add_fusion(dpt_node *node, const dpt_fusion *f, const dpt_fusion_plan *plan)
{
    int64_t size_bytes = plan->best.workspace_bytes;
    call c = {*f, plan->best.plan, size_bytes ? dpt_scratch(node, DPT_UINT8, DPT_SHAPE(size_bytes), 1) : NULL};
    dpt_add_task(node, (dpt_task){run_call, .state = dpt_arena_copy(node->arena, &c, sizeof c)});
}
