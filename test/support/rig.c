#include "test/support/rig.h"

#include "compiler/export_plan.h"
#include "passes/passes.h"
#include "runtime/kernels/elements.h"
#include "runtime/kernels/kernels.h"

#include <inttypes.h>

static dpt_arena arena;
static const char *backend_name = "cpu";
static uint64_t draws;
static bool was_run[DPT_OP_COUNT];

static tensor *zeros_in(dpt_arena *owner, dpt_shape shape)
{
    tensor *t = DPT_NEW(owner, tensor, 1);
    int64_t count = dpt_shape_count(&shape);
    *t = (tensor){DPT_FLOAT, shape, count, DPT_NEW(owner, double, (size_t)count), 1e-5};
    return t;
}

tensor *zeros(dpt_shape shape)
{
    return zeros_in(&arena, shape);
}

tensor *typed(dpt_type type, tensor *t)
{
    t->type = type;
    return t;
}

tensor *copy_of(const tensor *t)
{
    tensor *copy = dpt_arena_copy(&arena, t, sizeof *t);
    copy->at = dpt_arena_copy(&arena, t->at, (size_t)t->count * sizeof *t->at);
    return copy;
}

tensor *scalar(double value)
{
    tensor *t = zeros(DPT_SCALAR);
    t->at[0] = value;
    return t;
}

tensor *between(dpt_shape shape, double low, double high)
{
    tensor *t = zeros(shape);
    EACH (i, t)
        t->at[i] = (float)(low + (high - low) * dpt_random_uniform(1, draws++));
    return t;
}

tensor *noise(dpt_shape shape)
{
    return between(shape, -1, 1);
}

tensor *labels(dpt_shape shape, int64_t classes)
{
    tensor *t = typed(DPT_INT32, zeros(shape));
    EACH (i, t)
        t->at[i] = (double)(dpt_random_bits(1, draws++) % (uint64_t)classes);
    return t;
}

double stretched(const tensor *t, const dpt_shape *shape, int64_t at)
{
    int64_t from = 0, stride = 1;
    for (int back = 1; back <= t->shape.rank; back++) {
        int64_t size = t->shape.dims[t->shape.rank - back];
        from += at % size * stride;
        stride *= size;
        at /= shape->dims[shape->rank - back];
    }
    return t->at[from];
}

static void *bytes_in(dpt_arena *owner, const tensor *t)
{
    void *bytes = dpt_arena_alloc(owner, (size_t)t->count, dpt_type_size(t->type));
    EACH (i, t) {
        if (t->type == DPT_FLOAT)
            ((float *)bytes)[i] = (float)t->at[i];
        else if (t->type == DPT_INT32)
            ((int32_t *)bytes)[i] = (int32_t)t->at[i];
        else if (t->type == DPT_INT64)
            ((int64_t *)bytes)[i] = (int64_t)t->at[i];
        else if (t->type == DPT_UINT8)
            ((uint8_t *)bytes)[i] = (uint8_t)t->at[i];
        else
            ((double *)bytes)[i] = t->at[i];
    }
    return bytes;
}

void *bytes_of(const tensor *t)
{
    return bytes_in(&arena, t);
}

void set_bytes(tensor *t, const void *bytes)
{
    EACH (i, t)
        t->at[i] = t->type == DPT_FLOAT   ? ((const float *)bytes)[i]
                   : t->type == DPT_INT32 ? ((const int32_t *)bytes)[i]
                   : t->type == DPT_INT64 ? (double)((const int64_t *)bytes)[i]
                   : t->type == DPT_UINT8 ? ((const uint8_t *)bytes)[i]
                                          : ((const double *)bytes)[i];
}

void rig_begin(int argc, char **argv)
{
    CHECK(argc <= 2);
    backend_name = argc == 2 ? argv[1] : backend_name;
}

bool rig_is_lowered(dpt_op_kind kind)
{
    return kind == DPT_OP_SPATIAL_BN || kind == DPT_OP_SPATIAL_BN_GRADIENT;
}

void rig_check_rows(dpt_op_kind first, dpt_op_kind end)
{
    for (dpt_op_kind kind = first; kind < end; kind++) {
        const dpt_signature *row = &dpt_signatures[kind];
        if (rig_is_lowered(kind) || row->flags & DPT_IS_COLLECTIVE)
            continue;
        if (!dpt_kernel_find(NULL, kind).prepare || !was_run[kind])
            check_failed(__FILE__, __LINE__, "%s has no kernel, or no test of it", row->name);
    }
}

int rig_end(void)
{
    dpt_arena_free(&arena);
    return 0;
}

void rig_open(rig *out_rig)
{
    dpt_options options = dpt_options_default();
    dpt_model *model = dpt_model_create(&options);
    model->step->batch = 1;
    *out_rig = (rig){model, {model->step, "layer", "the test"}, .backend = {backend_name, 1}};
}

dpt_value *rig_state(rig *r, const tensor *t)
{
    DPT_PUSH(&r->model->arena, r->states, t);
    return dpt_graph_state(r->model->step, dpt_model_state(r->model, "state", t->type, t->shape));
}

dpt_op *rig_op(rig *r, dpt_op_kind kind, dpt_values inputs, dpt_names outputs, dpt_attrs attrs)
{
    was_run[kind] = true;
    return dpt_build_op(&r->builder, kind, inputs, outputs, attrs);
}

size_t rig_output(rig *r, dpt_value *value)
{
    dpt_graph_output(r->model->step, value->name, DPT_OUTPUT_BLOB, value);
    return r->model->step->outputs.count - 1;
}

static void load(rig *r)
{
    dpt_model *model = r->model;
    CHECK_OK(r->builder.status);
    CHECK_OK(dpt_pass_keep_reference(model));
    CHECK_OK(dpt_pass_clone(model));
    dpt_bytes *given = DPT_NEW(&model->arena, dpt_bytes, model->tensors.count);
    DPT_FOR (array, model->tensors)
        given[array_at] = (dpt_bytes){array.data, dpt_size_bytes(array.type, &array.shape)};
    r->plan = (dpt_plan){"the test", dpt_export_plan(&model->arena, model), given, model->tensors.count};
    dpt_session_options options = {.backend = r->backend, .world.timeout_seconds = 60};
    CHECK_OK(dpt_session_create(&r->plan, &options, &r->session));
}

dpt_status rig_try(rig *r, bool wants_stop)
{
    if (!r->session)
        load(r);
    dpt_arena scratch = {0};
    DPT_FOR (t, r->states)
        CHECK_OK(dpt_session_write_state(r->session, t_at, bytes_in(&scratch, t)));
    dpt_result result;
    dpt_session_seek(r->session, 0, 1);
    dpt_status status = dpt_session_step(r->session, wants_stop, &result);
    dpt_arena_free(&scratch);
    return status;
}

void rig_run(rig *r, bool wants_stop)
{
    CHECK_OK(rig_try(r, wants_stop));
}

tensor *rig_fetch(rig *r, size_t index)
{
    const dpt_value *value = r->model->step->outputs.items[index]->value;
    dpt_shape shape = value->shape;
    shape.dims[value->split.axis] *= value->placement == DPT_SPLIT ? r->model->options.devices : 1;
    tensor *t = typed(value->type, zeros_in(&r->model->arena, shape));
    void *bytes = dpt_arena_alloc(&r->model->arena, (size_t)t->count, dpt_type_size(t->type));
    CHECK_OK(dpt_session_fetch(r->session, index, bytes));
    set_bytes(t, bytes);
    return t;
}

void rig_close(rig *r)
{
    dpt_session_destroy(r->session, NULL);
    dpt_model_destroy(r->model);
}

void rig_compare(const char *what, const tensor *found, const tensor *expected)
{
    if (found->type != expected->type || !dpt_shape_equal(&found->shape, &expected->shape))
        check_failed(__FILE__, __LINE__, "%s: expected %s %s, found %s %s", what, dpt_type_name(expected->type),
                     dpt_shape_text(&expected->shape).text, dpt_type_name(found->type),
                     dpt_shape_text(&found->shape).text);
    double largest = 1;
    EACH (i, expected)
        largest = isfinite(expected->at[i]) ? fmax(largest, fabs(expected->at[i])) : largest;
    EACH (i, expected)
        if (isfinite(expected->at[i])
                ? !(fabs(found->at[i] - expected->at[i]) <= expected->tolerance * largest)
                : fpclassify(found->at[i]) != fpclassify(expected->at[i]) || found->at[i] * expected->at[i] < 0)
            check_failed(__FILE__, __LINE__, "%s: expected %.9g at %" PRId64 ", found %.9g", what, expected->at[i], i,
                         found->at[i]);
}

/* MIXED gives neighbouring inputs different ones. */
typedef enum { PLAIN, BLOCKED, CHANNELS_LAST, MIXED, LAYOUT_COUNT } layout;

typedef struct {
    layout layout;
    int64_t threads;
    bool portable_only, keeps_inputs;
    dpt_type narrow;
    unsigned narrowed; /* a bit for each input, and then for each output, that has that type if it may */
} setting;

static bool is_image(const tensor *t)
{
    return t && t->type == DPT_FLOAT && t->shape.rank == 4;
}

/* A back end chooses its layouts by the writer of a value, so each layout comes from an op that changes nothing. */
static dpt_value *laid_out(rig *r, const tensor *t, layout wanted)
{
    dpt_builder *b = &r->builder;
    dpt_value *value = dpt_build(b, DPT_OP_COPY, DPT_IN(rig_state(r, t)), "x", DPT_NO_ATTRS);
    int64_t channels = t->shape.dims[1];
    if (!is_image(t) || wanted == PLAIN || (wanted == BLOCKED && channels % 16))
        return value;
    if (wanted == CHANNELS_LAST)
        return dpt_build(b, DPT_OP_NHWC2NCHW, DPT_IN(dpt_build(b, DPT_OP_NCHW2NHWC, DPT_IN(value), "x", DPT_NO_ATTRS)),
                         "x", DPT_NO_ATTRS);
    tensor *identity = zeros(DPT_SHAPE(channels, channels, 1, 1));
    for (int64_t c = 0; c < channels; c++)
        identity->at[c * channels + c] = 1;
    return dpt_build(b, DPT_OP_CONV, DPT_IN(value, rig_state(r, identity)), "x", DPT_NO_ATTRS);
}

const char *rig_describe(dpt_op_kind kind, tensors inputs, dpt_attrs attrs)
{
    const char *text = dpt_signatures[kind].name;
    DPT_FOR (input, inputs)
        text = dpt_arena_format(&arena, "%s %s", text, input ? dpt_shape_text(&input->shape).text : "-");
    DPT_FOR (attr, attrs)
        text = attr.kind == DPT_ATTR_INT    ? dpt_arena_format(&arena, "%s %s=%" PRId64, text, attr.name, attr.integer)
               : attr.kind == DPT_ATTR_TEXT ? dpt_arena_format(&arena, "%s %s=%s", text, attr.name, attr.text)
                                            : dpt_arena_format(&arena, "%s %s", text, attr.name);
    return text;
}

static bool may_be_narrow(const dpt_op *op, bool is_output, size_t index)
{
    dpt_port port = dpt_port_of(op, is_output, index);
    const dpt_value *value = (is_output ? op->outputs : op->inputs)[index];
    return value && value->type == DPT_FLOAT && !(port.slot->flags & (DPT_WHOLE | DPT_SUMMED | DPT_STAYS_FLOAT)) &&
           !dpt_has_word("saved_mean saved_inv_std moments weights", port.slot->name);
}

/* Shape rules know only floats, so the types are given afterwards, and a Copy converts each way. */
static void narrow_operands(rig *r, dpt_op *op, setting s, dpt_value **out_results)
{
    dpt_value_list narrowed = {0};
    for (size_t i = 0; i < op->input_count; i++)
        if (s.narrowed >> i & 1 && may_be_narrow(op, false, i))
            DPT_PUSH(&arena, narrowed, op->inputs[i]);
    for (size_t i = 0; i < op->output_count; i++) {
        out_results[i] = op->outputs[i];
        if (s.narrowed >> (op->input_count + i) & 1 && may_be_narrow(op, true, i)) {
            out_results[i] = dpt_build(&r->builder, DPT_OP_COPY, DPT_IN(op->outputs[i]), "y", DPT_NO_ATTRS);
            DPT_PUSH(&arena, narrowed, op->outputs[i]);
        }
    }
    DPT_FOR (value, narrowed)
        value->type = s.narrow;
}

/* An expected tensor of no elements is not known yet, and becomes what is found. */
static void run_once(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, tensors expected, setting s)
{
    rig r;
    rig_open(&r);
    r.backend.threads = s.threads;
    r.backend.portable_only = s.portable_only;
    dpt_value **values = DPT_NEW(&arena, dpt_value *, inputs.count);
    const char **names = DPT_NEW(&arena, const char *, expected.count);
    DPT_FOR (input, inputs)
        values[input_at] = input ? laid_out(&r, input, s.layout == MIXED ? (input_at + 1) % MIXED : s.layout) : NULL;
    for (size_t i = 0; s.narrowed && i < inputs.count; i++)
        values[i] = values[i] ? dpt_build(&r.builder, DPT_OP_COPY, DPT_IN(values[i]), "x", DPT_NO_ATTRS) : NULL;
    DPT_FOR (output, expected)
        names[output_at] = output ? "y" : NULL;
    dpt_op *op = rig_op(&r, kind, (dpt_values){values, inputs.count}, (dpt_names){names, expected.count}, attrs);
    dpt_value **results = DPT_NEW(&arena, dpt_value *, op->output_count);
    narrow_operands(&r, op, s, results);
    DPT_VEC(tensor *) checked = {0};
    for (size_t i = 0; i < expected.count + (s.keeps_inputs ? inputs.count : 0); i++) {
        dpt_value *value = i < expected.count ? results[i] : values[i - expected.count];
        if (value && value->type != DPT_HANDLE) {
            rig_output(&r, value);
            DPT_PUSH(&arena, checked, i < expected.count ? expected.items[i] : inputs.items[i - expected.count]);
        }
    }
    const char *what = dpt_arena_format(&arena, "%s, in layout %d on %" PRId64 " threads%s, narrowed %#x",
                                        rig_describe(kind, inputs, attrs), s.layout, s.threads,
                                        s.portable_only ? ", portable" : "", s.narrowed);
    r.builder.status = DPT_AT(r.builder.status, "%s", what);
    rig_run(&r, false);
    DPT_FOR (t, checked) {
        if (t->count)
            rig_compare(dpt_arena_format(&arena, "%s, result %zu", what, t_at), rig_fetch(&r, t_at), t);
        else
            *t = *copy_of(rig_fetch(&r, t_at));
    }
    rig_close(&r);
}

void expect_op(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, tensors expected)
{
    bool has_images = false;
    DPT_FOR (input, inputs)
        has_images |= is_image(input);
    for (layout l = PLAIN; l < (has_images ? LAYOUT_COUNT : PLAIN + 1); l++) {
        run_once(kind, inputs, attrs, expected, (setting){l, 1, false, l % 2 == 0});
        run_once(kind, inputs, attrs, expected, (setting){l, 3, false, l % 2 == 1});
        run_once(kind, inputs, attrs, expected, (setting){l, 1 + l % 2, true, l == MIXED});
    }
}

tensors run_op(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, size_t output_count)
{
    tensor **outputs = DPT_NEW(&arena, tensor *, output_count);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = DPT_NEW(&arena, tensor, 1);
    expect_op(kind, inputs, attrs, (tensors){outputs, output_count});
    return (tensors){outputs, output_count};
}

void expect_narrow(dpt_type type, dpt_op_kind kind, tensors inputs, dpt_attrs attrs, dpt_names outputs)
{
    tensor **rounded = DPT_NEW(&arena, tensor *, inputs.count), **expected = DPT_NEW(&arena, tensor *, outputs.count);
    DPT_FOR (input, inputs) {
        tensor *t = rounded[input_at] = input ? copy_of(input) : NULL;
        for (int64_t i = 0; t && t->type == DPT_FLOAT && i < t->count; i++)
            t->at[i] = dpt_widen(type, dpt_narrow(type, (float)t->at[i]));
    }
    DPT_FOR (name, outputs)
        expected[name_at] = name ? DPT_NEW(&arena, tensor, 1) : NULL;
    tensors given = {rounded, inputs.count}, results = {expected, outputs.count};
    run_once(kind, given, attrs, results, (setting){PLAIN, 1});
    DPT_FOR (t, results)
        if (t)
            t->tolerance = type == DPT_BF16 ? 0x1p-6 : 0x1p-9;
    dpt_attrs own = {0};
    DPT_FOR (attr, attrs)
        dpt_attr_set(&arena, &own, attr);
    if (dpt_signature_takes(&dpt_signatures[kind], "compute"))
        dpt_attr_set(&arena, &own, DPT_TEXT("compute", dpt_type_name(type)));
    const unsigned patterns[LAYOUT_COUNT] = {~0U, ~0U, ~0U, 0x55555555U};
    for (layout l = PLAIN; l < LAYOUT_COUNT; l++)
        run_once(kind, given, own, results, (setting){l, 1 + l % 2, false, false, type, patterns[l]});
    run_once(kind, given, own, results, (setting){PLAIN, 1, true, false, type, 0xaaaaaaaaU});
}

void expect_refusal(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, const char *words)
{
    rig r;
    rig_open(&r);
    dpt_value **values = DPT_NEW(&arena, dpt_value *, inputs.count);
    DPT_FOR (input, inputs)
        values[input_at] = input ? rig_state(&r, input) : NULL;
    dpt_build(&r.builder, kind, (dpt_values){values, inputs.count}, "y", attrs);
    CHECK_FAILS(r.builder.status, words);
    rig_close(&r);
}
