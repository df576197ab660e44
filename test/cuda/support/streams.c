/* The double's streams, events and graphs. */
#include "test/cuda/support/double.h"

/* Work, or else the recording of an event or a wait for one. */
typedef struct item {
    cudaStream_t stream;
    double_work *work;
    cudaEvent_t event;
    bool records;
    struct item *next;
    size_t size_bytes;
} item; /* its state follows it */

typedef struct {
    item *first, *last;
} list;

/* Streams are never freed, as events and waits may outlive them. */
static struct CUstream_st {
    int gpu;
    list queue;
    long submitted, finished;
    bool is_running, is_destroyed;
    cudaGraph_t capture;
    long captured, joined; /* how many of its items a graph has, and how many of those another stream waits for */
    struct CUstream_st *next;
} * streams;

struct CUevent_st {
    int gpu;
    cudaStream_t stream; /* it has happened once this has finished `position` items */
    long position;
    cudaGraph_t capture; /* that it was last recorded in */
    bool has_clock;
    double ms;
};

struct CUgraph_st {
    list items;
    cudaStream_t origin;
    int owners;
};

static _Thread_local cudaGraph_t capturing;

bool double_is_capturing(void)
{
    return capturing;
}

static _Thread_local int events_with_clocks;
static _Thread_local double clock_ms;

bool double_is_timing(void)
{
    return events_with_clocks;
}

void double_spend(float ms)
{
    clock_ms += ms;
}

int double_stream_gpu(cudaStream_t stream)
{
    REQUIRE(stream && !stream->is_destroyed);
    return stream->gpu;
}

static void append(list *to, item head, const void *state)
{
    item *copy = malloc(sizeof *copy + head.size_bytes);
    *copy = head;
    copy->next = NULL;
    if (state)
        memcpy(copy + 1, state, head.size_bytes);
    *(to->first ? &to->last->next : &to->first) = copy;
    to->last = copy;
}

bool double_advance(cudaStream_t stream)
{
    item *first = stream->queue.first;
    if (!first || stream->is_running)
        return false;
    stream->is_running = true;
    bool is_done = first->work(first + 1);
    stream->is_running = false;
    if (is_done) {
        stream->queue.first = first->next;
        stream->finished++;
        free(first);
    }
    return is_done;
}

static bool reach(void *state)
{
    const struct CUevent_st *event = state;
    while (event->stream && event->stream->finished < event->position)
        if (!double_advance(event->stream))
            return false;
    return true;
}

static void enqueue(item head, const void *state)
{
    cudaStream_t stream = head.stream;
    if (stream->capture) {
        append(&stream->capture->items, head, state);
        stream->captured += head.work != NULL;
        if (head.records)
            *head.event = (struct CUevent_st){stream->gpu, stream, stream->captured, stream->capture};
    } else if (head.records) {
        *head.event =
            (struct CUevent_st){stream->gpu, stream, stream->submitted, NULL, head.event->has_clock, clock_ms};
    } else {
        item wait = {stream, reach, .size_bytes = sizeof *head.event};
        append(&stream->queue, head.work ? head : wait, head.work ? state : head.event);
        stream->submitted++;
    }
}

void double_submit(cudaStream_t stream, double_work *work, const void *state, size_t size_bytes)
{
    LOCKED;
    REQUIRE(double_stream_gpu(stream) == double_gpu && stream->capture == capturing);
    double_nccl_admit_launch();
    if (work == double_print_count || !double_only_counts())
        enqueue((item){stream, work, .size_bytes = size_bytes}, state);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    LOCKED;
    REQUIRE(flags == cudaStreamNonBlocking);
    *pStream = calloc(1, sizeof **pStream);
    **pStream = (struct CUstream_st){double_gpu, .next = streams};
    streams = *pStream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    LOCKED;
    REQUIRE(stream && !stream->is_destroyed);
    stream->is_destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    (*event)->gpu = double_gpu;
    (*event)->has_clock = !(flags & cudaEventDisableTiming);
    events_with_clocks += (*event)->has_clock;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    REQUIRE(event);
    events_with_clocks -= event->has_clock;
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    LOCKED;
    REQUIRE(event->gpu == double_stream_gpu(stream));
    enqueue((item){stream, .event = event, .records = true}, NULL);
    return cudaSuccess;
}

/* Waiting for an event of a capture brings the stream into it. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    LOCKED;
    REQUIRE(!stream->is_destroyed && !flags && event->capture == capturing);
    stream->capture = event->capture;
    if (event->capture && event->stream->joined < event->position)
        event->stream->joined = event->position;
    enqueue((item){stream, .event = event}, NULL);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    LOCKED;
    REQUIRE(!capturing && !event->capture);
    return reach(event) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    LOCKED;
    return cudaEventQuery(&(struct CUevent_st){double_stream_gpu(stream), stream, stream->submitted});
}

/* A real one would hang. */
cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    bool needs_no_other_process = cudaEventQuery(event) == cudaSuccess;
    REQUIRE(needs_no_other_process);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    LOCKED;
    REQUIRE(start->has_clock && end->has_clock && start->stream && end->stream);
    REQUIRE(end->stream->finished >= end->position);
    *ms = (float)(end->ms - start->ms);
    return cudaSuccess;
}

void double_drain(int gpu)
{
    LOCKED;
    for (cudaStream_t s = streams; s; s = s->next)
        if (s->gpu == gpu)
            cudaEventSynchronize(&(struct CUevent_st){gpu, s, s->submitted});
}

cudaError_t cudaDeviceSynchronize(void)
{
    double_drain(double_gpu);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    LOCKED;
    REQUIRE(!capturing && !stream->capture && mode == cudaStreamCaptureModeThreadLocal);
    capturing = stream->capture = calloc(1, sizeof *capturing);
    *capturing = (struct CUgraph_st){.origin = stream, .owners = 1};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    LOCKED;
    REQUIRE(capturing && capturing->origin == stream);
    for (cudaStream_t s = streams; s; s = s->next) {
        if (s->capture != capturing)
            continue;
        REQUIRE(s == stream || s->joined == s->captured);
        s->capture = NULL;
        s->captured = s->joined = 0;
    }
    *pGraph = capturing;
    capturing = NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    REQUIRE(flags == cudaGraphInstantiateFlagUseNodePriority); /* CUDA allows less, and drops the priorities */
    graph->owners++;
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

/* Each item goes back to the stream that it came from, so a graph too runs as late as it can. */
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    LOCKED;
    cudaGraph_t graph = (cudaGraph_t)graphExec;
    REQUIRE(!capturing && graph->origin == stream);
    TRACE("cudaGraphLaunch\n");
    for (const item *i = graph->items.first; i; i = i->next)
        enqueue(*i, i + 1);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    if (--graph->owners)
        return cudaSuccess;
    for (item *i = graph->items.first, *next; i; i = next) {
        next = i->next;
        free(i);
    }
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}
