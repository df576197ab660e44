/* The PlanDef: each op once for each device, the collectives over Gloo or as sums and copies, and the steps. Given
 * floats are written from where they lie. */
#include "compiler/caffe2/export/exporter.h"
#include "formats/protobuf/message.h"
#include "formats/protobuf/wire.h"

#include <inttypes.h>
#include <math.h>

/* The numbers of the fields that are written by hand. */
enum { PLAN_NETWORK = 2, NET_OP = 2, OP_ARG = 5, ARG_FLOATS = 5 };

#define STORE "dpt_store"
#define WORLD "dpt_world"

typedef struct {
    dpt_bytes packed, floats; /* the floats, if any, make one more argument */
} written_op;

typedef struct {
    const dpt_exporter *e;
    dpt_arena *arena;
    struct {
        const char *name;
        DPT_VEC(written_op) ops;
    } nets[DPT_NET_COUNT];
    dpt_stock_net net;
} writer;

#define STRINGS(...) DPT_LIST(dpt_strings, const char *, __VA_ARGS__)

static Caffe2__Argument *argument(dpt_arena *arena, dpt_attr attr)
{
    Caffe2__Argument *arg = dpt_message_new(arena, &caffe2__argument__descriptor);
    arg->name = (char *)attr.name;
    arg->has_i = attr.kind == DPT_ATTR_INT;
    arg->i = attr.integer;
    arg->has_f = attr.kind == DPT_ATTR_FLOAT;
    arg->f = attr.number;
    arg->has_s = attr.kind == DPT_ATTR_TEXT;
    arg->s = (ProtobufCBinaryData){arg->has_s ? strlen(attr.text) : 0, (uint8_t *)attr.text};
    arg->n_ints = attr.kind == DPT_ATTR_INTS ? attr.count : 0;
    arg->ints = (int64_t *)attr.ints;
    arg->n_floats = attr.kind == DPT_ATTR_FLOATS ? attr.count : 0;
    arg->floats = (float *)attr.floats;
    return arg;
}

static written_op *add(writer *w, const char *type, dpt_strings inputs, dpt_strings outputs, dpt_attrs attrs)
{
    dpt_arena scratch = {0};
    Caffe2__OperatorDef def = CAFFE2__OPERATOR_DEF__INIT;
    def.type = (char *)type;
    def.n_input = inputs.count;
    def.input = (char **)inputs.items;
    def.n_output = outputs.count;
    def.output = (char **)outputs.items;
    def.n_arg = attrs.count;
    def.arg = DPT_NEW(&scratch, Caffe2__Argument *, attrs.count);
    DPT_FOR (attr, attrs)
        def.arg[attr_at] = argument(&scratch, attr);
    if (dpt_has_word("CreateCommonWorld Allreduce Broadcast", type))
        def.engine = "GLOO";
    if (dpt_equal(type, "CreateCommonWorld"))
        def.name = WORLD; /* its key in the store */
    DPT_PUSH(w->arena, w->nets[w->net].ops, (written_op){dpt_message_pack(w->arena, &def)});
    dpt_arena_free(&scratch);
    return &w->nets[w->net].ops.items[w->nets[w->net].ops.count - 1];
}

static const char *on_device(writer *w, const dpt_stock_blob *blob, int64_t device)
{
    return dpt_arena_format(w->arena, "gpu_%" PRId64 "/%s", blob->is_shared ? 0 : device, blob->name);
}

static void copy_from_first(writer *w, const dpt_stock_blob *blob)
{
    for (int64_t device = 1; device < w->e->model->options.devices; device++)
        add(w, "Copy", STRINGS(on_device(w, blob, 0)), STRINGS(on_device(w, blob, device)), DPT_NO_ATTRS);
}

/* One shard needs no Gloo, and so no rendezvous. */
static void add_collective(writer *w, const dpt_stock_op *op)
{
    dpt_strings inputs = {0};
    DPT_PUSH(w->arena, inputs, WORLD);
    for (int64_t device = 0; device < w->e->model->options.devices; device++)
        DPT_PUSH(w->arena, inputs, on_device(w, op->writes[0], device));
    dpt_strings tensors = {inputs.items + 1, inputs.count - 1};
    if (w->e->model->options.shards > 1) {
        add(w, op->type, inputs, tensors, DPT_NO_ATTRS);
        return;
    }
    if (dpt_equal(op->type, "Allreduce"))
        add(w, "Sum", tensors, STRINGS(tensors.items[0]), DPT_NO_ATTRS);
    copy_from_first(w, op->writes[0]);
}

/* The file holds given values once. */
static void add_given(writer *w, const dpt_stock_op *op)
{
    const dpt_array *given = op->values;
    size_t count = (size_t)dpt_shape_count(&given->shape);
    dpt_attrs attrs = {0};
    dpt_attr_set(w->arena, &attrs, op->attrs.items[0]);
    if (given->type != DPT_FLOAT) {
        int64_t *wide = DPT_NEW(w->arena, int64_t, count);
        int32_t narrow;
        for (size_t i = 0; given->type == DPT_INT32 && i < count; i++)
            wide[i] = *(int32_t *)memcpy(&narrow, (const char *)given->data + i * sizeof narrow, sizeof narrow);
        if (given->type == DPT_INT64)
            memcpy(wide, given->data, count * sizeof *wide);
        DPT_PUSH(w->arena, attrs, DPT_INTS("values", wide, count));
    }
    written_op *fill = add(w, op->type, (dpt_strings){0}, STRINGS(on_device(w, op->writes[0], 0)), attrs);
    if (given->type == DPT_FLOAT)
        fill->floats = (dpt_bytes){given->data, count * sizeof(float)};
    copy_from_first(w, op->writes[0]);
}

static void add_on_device(writer *w, const dpt_stock_op *op, int64_t device)
{
    dpt_strings inputs = {0}, outputs = {0};
    dpt_attrs attrs = {0};
    for (size_t i = 0; i < op->inputs.count; i++)
        DPT_PUSH(w->arena, inputs, on_device(w, op->reads[i], device));
    for (size_t i = 0; i < op->outputs.count; i++)
        DPT_PUSH(w->arena, outputs, on_device(w, op->writes[i], device));
    if (op->outside) {
        if (dpt_equal(op->outside, on_device(w, op->writes[0], device)))
            return;
        DPT_PUSH(w->arena, inputs, op->outside);
    }
    if (op->device_attrs) {
        DPT_FOR (attr, op->attrs)
            DPT_PUSH(w->arena, attrs, attr);
        DPT_FOR (attr, op->device_attrs[device])
            DPT_PUSH(w->arena, attrs, attr);
    }
    add(w, op->type, inputs, outputs, op->device_attrs ? attrs : op->attrs);
}

static void add_op(writer *w, const dpt_stock_op *op)
{
    if (op->is_collective)
        add_collective(w, op);
    else if (op->values)
        add_given(w, op);
    else
        for (int64_t device = 0; device < (op->is_shared ? 1 : w->e->model->options.devices); device++)
            add_on_device(w, op, device);
}

static void add_rendezvous(writer *w)
{
    const dpt_caffe2_job *job = w->e->job;
    dpt_attr prefix = DPT_TEXT("prefix", job->run_id ? job->run_id : "dpt");
    if (job->redis_host)
        add(w, "RedisStoreHandlerCreate", (dpt_strings){0}, STRINGS(STORE),
            DPT_ATTRS(DPT_TEXT("host", job->redis_host), DPT_INT("port", job->redis_port), prefix));
    else
        add(w, "FileStoreHandlerCreate", (dpt_strings){0}, STRINGS(STORE),
            DPT_ATTRS(DPT_TEXT("path", job->file_store_path), prefix));
    add(w, "CreateCommonWorld", STRINGS(STORE), STRINGS(WORLD),
        DPT_ATTRS(DPT_INT("size", w->e->model->options.shards), DPT_INT("rank", job->shard_id),
                  DPT_TEXT("transport", job->transport), DPT_TEXT("interface", job->interface ? job->interface : ""),
                  DPT_INT("timeout_ms", (int64_t)ceil(job->timeout_seconds * 1000))));
}

static Caffe2__ExecutionStep *new_step(writer *w, const char *name, int64_t iterations)
{
    Caffe2__ExecutionStep *step = dpt_message_new(w->arena, &caffe2__execution_step__descriptor);
    step->name = (char *)name;
    step->has_num_iter = true;
    step->num_iter = iterations;
    return step;
}

static Caffe2__ExecutionStep *run_net(writer *w, dpt_stock_net net, int64_t iterations)
{
    Caffe2__ExecutionStep *step = new_step(w, w->nets[net].name, iterations);
    step->n_network = 1;
    step->network = &step->name;
    return step;
}

/* All of the plan but its nets. */
static dpt_bytes pack_steps(writer *w)
{
    const dpt_model *model = w->e->model;
    int64_t updates = model->schedule.updates ? model->schedule.updates : 1;
    Caffe2__ExecutionStep *steps[] = {run_net(w, DPT_NET_INIT, 1), run_net(w, DPT_NET_BATCH, updates)};
    Caffe2__ExecutionStep *parts[] = {run_net(w, DPT_NET_CLEAR, 1), run_net(w, DPT_NET_BATCH, model->accumulate),
                                      run_net(w, DPT_NET_UPDATE, 1)};
    if (model->accumulate > 1) {
        steps[1] = new_step(w, "updates", updates);
        steps[1]->n_substep = DPT_COUNT(parts);
        steps[1]->substep = parts;
    }
    Caffe2__PlanDef plan = CAFFE2__PLAN_DEF__INIT;
    plan.name = dpt_arena_format(w->arena, "shard_%" PRId64, w->e->job->shard_id);
    plan.n_execution_step = DPT_COUNT(steps);
    plan.execution_step = steps;
    return dpt_message_pack(w->arena, &plan);
}

/* These give a size, and also write if there is a STREAM. */
static size_t put(FILE *stream, dpt_bytes bytes)
{
    if (stream)
        fwrite(bytes.data, 1, bytes.size, stream);
    return bytes.size;
}

static size_t put_head(FILE *stream, uint32_t number, size_t payload_bytes)
{
    uint8_t head[DPT_WIRE_HEAD_BYTES];
    return put(stream, (dpt_bytes){head, dpt_wire_head(number, DPT_WIRE_BYTES, payload_bytes, head)});
}

/* An Argument and a NetDef both start with their name, as field 1. */
static size_t put_name(FILE *stream, const char *name)
{
    size_t size = put_head(stream, 1, strlen(name));
    return size + put(stream, (dpt_bytes){(const uint8_t *)name, strlen(name)});
}

static size_t put_op(FILE *stream, written_op op)
{
    size_t size = put(stream, op.packed);
    if (op.floats.data) {
        size += put_head(stream, OP_ARG, put_name(NULL, "values") + dpt_wire_size(ARG_FLOATS, op.floats.size));
        size += put_name(stream, "values");
        size += put_head(stream, ARG_FLOATS, op.floats.size);
        size += put(stream, op.floats);
    }
    return size;
}

static size_t put_net(FILE *stream, const writer *w, dpt_stock_net net)
{
    size_t size = put_name(stream, w->nets[net].name);
    DPT_FOR (op, w->nets[net].ops) {
        size += put_head(stream, NET_OP, put_op(NULL, op));
        size += put_op(stream, op);
    }
    return size;
}

static size_t put_plan(FILE *stream, const writer *w, dpt_bytes steps)
{
    size_t size = put(stream, steps);
    for (dpt_stock_net net = 0; net < DPT_NET_COUNT; net++) {
        if (net == DPT_NET_INIT || net == DPT_NET_BATCH || w->e->model->accumulate > 1) {
            size += put_head(stream, PLAN_NETWORK, put_net(NULL, w, net));
            size += put_net(stream, w, net);
        }
    }
    return size;
}

dpt_status dpt_stock_write(const dpt_exporter *e, const char *path)
{
    writer w = {e, e->arena, {{"init"}, {"clear"}, {e->model->options.forward_only ? "predict" : "train"}, {"update"}}};
    if (e->model->options.shards > 1)
        add_rendezvous(&w);
    for (; w.net < DPT_NET_COUNT; w.net++)
        DPT_FOR (op, e->nets[w.net])
            add_op(&w, op);
    dpt_bytes steps = pack_steps(&w);
    size_t size = put_plan(NULL, &w, steps);
    if (size > INT32_MAX)
        return DPT_AT(
            dpt_error("it would take %s, and Caffe2 reads at most 2 GB; compile without the weights, and load "
                      "them in Caffe2",
                      dpt_bytes_text((double)size).text),
            "%s", path);
    dpt_writer file;
    DPT_TRY(dpt_writer_open(path, &file));
    put_plan(file.stream, &w, steps);
    return dpt_writer_close(&file, DPT_OK);
}
