/* The sizes of a model's inputs, from the file and the flags. Axis 0 of each is the batch. */
#include "compiler/onnx/import.h"

#include <inttypes.h>

enum { DEFAULT_BATCH = 32, OPEN = 0 };

typedef struct {
    const char *name;
    int type;
    const Onnx__TensorShape *declared; /* NULL if the file does not say */
    const dpt_input_option *given;
} input;

typedef DPT_VEC(input) input_list;

static int64_t declared_size(const input *in, size_t axis)
{
    return in->declared && in->declared->dim[axis]->dim_value > 0 ? in->declared->dim[axis]->dim_value : OPEN;
}

static const char *axis_name(const input *in, size_t axis)
{
    const char *name = in->declared ? in->declared->dim[axis]->dim_param : NULL;
    return name && *name ? name : NULL;
}

static size_t rank_of(const input *in)
{
    return in->declared ? in->declared->n_dim : in->given ? (size_t)in->given->shape.rank : 0;
}

/* A decoder that Optimum has merged asks whether there is a cache. There is none. */
static bool asks_for_cache(const input *in)
{
    return dpt_equal(in->name, "use_cache_branch") && in->type == DPT_ONNX_BOOL;
}

static dpt_type fed_type(int type)
{
    if (dpt_onnx_is_real(type))
        return DPT_FLOAT;
    if (type == DPT_ONNX_UINT8 || type == DPT_ONNX_BOOL)
        return DPT_UINT8;
    return dpt_onnx_type_size(type) < sizeof(int32_t) || type == DPT_ONNX_INT32 ? DPT_INT32 : DPT_INT64;
}

static void check_input(dpt_algebra *algebra, const input *in)
{
    const dpt_input_option *given = in->given;
    if (!in->declared && !given)
        dpt_fail(algebra, "the file gives no shape for the input '%s'; give it as --input %s=32x3x224x224, batch first",
                 in->name, in->name);
    if (!rank_of(in) || rank_of(in) > DPT_MAX_RANK)
        dpt_fail(algebra,
                 "the input '%s' has %zu axes, and needs from 1 to %d, of which the first is the batch; export "
                 "the model with a constant in its place",
                 in->name, rank_of(in), DPT_MAX_RANK);
    if (given && (size_t)given->shape.rank != rank_of(in))
        dpt_fail(algebra, "--input gives '%s' %d axes, and the file %zu; give all of them, batch first", in->name,
                 given->shape.rank, rank_of(in));
    if (given && given->has_type && given->type != fed_type(in->type))
        dpt_fail(algebra, "--input gives '%s' the type %s, and the file %s; leave the type out", in->name,
                 dpt_type_name(given->type), dpt_onnx_type_name(in->type));
    for (size_t axis = 1; given && axis < rank_of(in); axis++)
        if (declared_size(in, axis) && declared_size(in, axis) != given->shape.dims[axis])
            dpt_fail(algebra,
                     "the file fixes axis %zu of '%s' at %" PRId64 ", and --input gives %" PRId64
                     "; export the model with that axis open",
                     axis, in->name, declared_size(in, axis), given->shape.dims[axis]);
}

static input_list list_inputs(dpt_algebra *algebra, const Onnx__GraphProto *graph, dpt_map *terms)
{
    dpt_arena *arena = &algebra->model->arena;
    dpt_map stored = {0};
    input_list inputs = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        dpt_map_set(arena, &stored, graph->initializer[i]->name, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_input; i++) {
        const Onnx__ValueInfoProto *info = graph->input[i];
        if (dpt_map_get(&stored, info->name))
            continue;
        dpt_map_set(arena, &stored, info->name, graph->input[i]);
        if (!info->type || !info->type->tensor_type)
            dpt_fail(algebra, "the input '%s' is not a tensor; export a model that takes only tensors", info->name);
        input in = {info->name, info->type->tensor_type->elem_type, info->type->tensor_type->shape};
        if (asks_for_cache(&in)) {
            dpt_map_set(arena, terms, in.name,
                        dpt_constant(algebra, DPT_TRUTH, DPT_SHAPE(1), DPT_NEW(arena, double, 1)));
            continue;
        }
        in.given = dpt_options_take_input(&algebra->model->options, in.name);
        check_input(algebra, &in);
        DPT_PUSH(arena, inputs, in);
    }
    if (!inputs.count)
        dpt_fail(algebra, "the model has no input, so it has no batch to divide");
    return inputs;
}

/* The batch that all inputs have, where they have any: as the file says, or as --input does. */
static int64_t common_batch(dpt_algebra *algebra, input_list inputs, bool is_given)
{
    const char *first = NULL;
    int64_t batch = OPEN;
    DPT_FOR (in, inputs) {
        int64_t own = !is_given ? declared_size(&in, 0) : in.given ? in.given->shape.dims[0] : OPEN;
        if (own && batch && own != batch)
            dpt_fail(algebra,
                     "axis 0 of each input is the batch, but %s gives '%s' %" PRId64 " and '%s' %" PRId64 "; %s",
                     is_given ? "--input" : "the file", first, batch, in.name, own,
                     is_given ? "give both the same" : "export a model whose inputs all have the batch first");
        first = own ? in.name : first;
        batch = own ? own : batch;
    }
    return batch;
}

static int64_t global_batch(dpt_algebra *algebra, int64_t fixed, int64_t given)
{
    dpt_model *model = algebra->model;
    const dpt_options *o = &model->options;
    int64_t replicas = dpt_model_replicas(model), batch = given ? given : fixed;
    if (o->batch_size > INT32_MAX || o->batch_per_device > INT32_MAX / replicas || batch > INT32_MAX ||
        fixed > INT32_MAX)
        dpt_fail(algebra, "the global batch may hold at most %" PRId32 " samples", INT32_MAX);
    if (o->batch_size || o->batch_per_device)
        return o->batch_size ? o->batch_size : o->batch_per_device * replicas;
    if (batch == OPEN || (!given && fixed == 1 && !o->forward_only)) {
        batch = (DEFAULT_BATCH + replicas - 1) / replicas * replicas;
        dpt_model_tell(model, &model->notes, "the file's batch is %s, so it is %" PRId64 "; --batch-size sets another",
                       fixed ? "1, for inference" : "open", batch);
    }
    int64_t unit = fixed ? fixed * replicas : replicas;
    return o->forward_only && batch % replicas ? (batch + unit - 1) / unit * unit : batch;
}

/* An open axis has the size that --input gives to any of its name. In a cache of past keys or values it is 0. */
static dpt_shape shape_of(dpt_algebra *algebra, input_list inputs, const input *in)
{
    int64_t dims[DPT_MAX_RANK] = {algebra->batch};
    for (size_t axis = 1; axis < rank_of(in); axis++) {
        const char *name = axis_name(in, axis);
        dims[axis] = in->given ? in->given->shape.dims[axis] : declared_size(in, axis);
        if (dims[axis] || dpt_starts_with(in->name, "past"))
            continue;
        DPT_FOR (other, inputs)
            for (size_t at = 0; name && at < rank_of(&other); at++)
                if (axis_name(&other, at) && dpt_equal(axis_name(&other, at), name) && (!at || other.given))
                    dims[axis] = at ? other.given->shape.dims[at] : algebra->batch;
        if (dims[axis])
            continue;
        const char *example = dpt_arena_format(&algebra->model->arena, "%" PRId64, algebra->batch * algebra->groups);
        for (size_t at = 1; at < rank_of(in); at++)
            example = dpt_arena_format(&algebra->model->arena, "%sx%" PRId64, example,
                                       declared_size(in, at) ? declared_size(in, at) : 128);
        dpt_fail(algebra, "axis %zu (%s) of the input '%s' has no size; give the whole shape, such as --input %s=%s",
                 axis, name ? name : "unnamed", in->name, in->name, example);
    }
    return dpt_checked_shape(algebra, dims, rank_of(in));
}

void dpt_onnx_add_inputs(dpt_algebra *algebra, const Onnx__GraphProto *graph, dpt_map *terms)
{
    dpt_model *model = algebra->model;
    input_list inputs = list_inputs(algebra, graph, terms);
    int64_t fixed = common_batch(algebra, inputs, false),
            batch = global_batch(algebra, fixed, common_batch(algebra, inputs, true));
    if (fixed && batch % fixed)
        dpt_fail(algebra,
                 "the file fixes the batch at %" PRId64
                 ", and runs on so many rows at a time; give a multiple of that, "
                 "not %" PRId64 ", or export the model with an open batch",
                 fixed, batch);
    algebra->is_batch_open = !fixed;
    algebra->batch = fixed ? fixed : batch;
    algebra->groups = batch / algebra->batch;
    model->step->batch = batch;
    DPT_FOR (in, inputs) {
        algebra->name = algebra->builder.layer = in.name;
        algebra->builder.origin = dpt_arena_format(&model->arena, "%s: input '%s'", model->file.path, in.name);
        dpt_domain domain = dpt_onnx_domain(algebra, in.type);
        dpt_shape shape = shape_of(algebra, inputs, &in), all = shape;
        all.dims[0] = batch;
        all = dpt_checked_shape(algebra, all.dims, (size_t)all.rank);
        dpt_value *fed = dpt_shape_count(&shape) ? dpt_graph_input(model->step, in.name, fed_type(in.type), all) : NULL;
        if (fed && domain == DPT_TRUTH)
            fed->input->classes = 2;
        dpt_map_set(&model->arena, terms, in.name,
                    fed ? dpt_term_of(algebra, fed, domain)
                        : dpt_constant(algebra, domain, shape, dpt_new_numbers(algebra, shape)));
    }
}
