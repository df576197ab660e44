/* CreateDB with TensorProtosDBInput or ImageInput becomes a source, and the reader's outputs become inputs. */
#include "compiler/caffe2/importer.h"
#include "compiler/sources.h"
#include "formats/plan/notation.h"
#include "formats/protobuf/message.h"

static const dpt_signature create_db = {
    .name = "CreateDB", ATTRS(TEXT("db", ""), TEXT("db_type", ""), INT("num_shards", 1, FIXED), SOME_INT("shard_id"))};
static const dpt_signature tensor_input = {.name = "TensorProtosDBInput", ATTRS(INT("batch_size", 0))};
static const dpt_signature image_input = {
    .name = "ImageInput",
    ATTRS(SOME_INT("decode_threads"), INT("use_gpu_transform", 0), SOME_INT("use_caffe_datum"), INT("batch_size", 0),
          INT("scale", -1), INT("minsize", -1), INT("crop", 0), INT("color", 1), INT("warp", 0), INT("mirror", 0),
          INT("is_test", 0), FLOAT("mean", 0), FLOAT("std", 1), SOME_FLOATS("mean_per_channel"),
          SOME_FLOATS("std_per_channel"), {"output_type", DPT_ATTR_ANY, 1, "float"}, INT("color_jitter", 0, FIXED),
          INT("color_lighting", 0, FIXED), INT("scale_jitter_type", 0, FIXED), INT("label_type", 0, FIXED))};
const dpt_signature *const dpt_caffe2_data_ops[] = {&create_db, &image_input, &tensor_input, NULL};

bool dpt_caffe2_is_reader(const Caffe2__OperatorDef *def)
{
    return dpt_has_word("TensorProtosDBInput ImageInput", def->type);
}

/* The list NAME_per_channel, or else the one number NAME. */
static float *per_channel(dpt_arena *arena, const dpt_op *op, const char *name, size_t *out_count)
{
    const dpt_attr *list = dpt_op_attr(op, dpt_arena_format(arena, "%s_per_channel", name));
    float one = dpt_op_float(op, name);
    *out_count = list ? list->count : 1;
    return dpt_arena_copy(arena, list ? list->floats : &one, *out_count * sizeof one);
}

static dpt_status read_transform(dpt_arena *arena, const dpt_op *op, Dpt__Transform *t)
{
    DPT_TRY(dpt_op_check_fixed(op));
    if (!dpt_equal(dpt_op_text(op, "output_type"), "float") || dpt_op_int(op, "output_type") != 1)
        return dpt_error("argument 'output_type' is implemented only as float");
    int64_t scale = dpt_op_int(op, "scale"), minsize = dpt_op_int(op, "minsize");
    int64_t crop = dpt_op_int(op, "crop"), side = scale > 0 ? scale : minsize;
    if ((scale > 0) == (minsize > 0) || crop < 1 || crop > side || side > UINT16_MAX)
        return dpt_error("expected either 'scale' or 'minsize', and a 'crop' no larger than it");
    bool is_test = dpt_op_int(op, "is_test");
    if (scale > 0 && dpt_op_int(op, "warp"))
        t->height = t->width = (uint32_t)scale;
    else if (dpt_op_int(op, "warp"))
        return dpt_error("argument 'warp' is implemented only with 'scale'");
    else
        *(scale > 0 ? &t->shorter_side : &t->min_side) = (uint32_t)side;
    t->channels = dpt_op_int(op, "color") ? 3 : 1;
    t->crop = (uint32_t)crop;
    t->random_crop = !is_test;
    t->mirror = !is_test && dpt_op_int(op, "mirror");
    t->channels_last = !dpt_op_int(op, "use_gpu_transform");
    t->mean = per_channel(arena, op, "mean", &t->n_mean);
    t->scale = per_channel(arena, op, "std", &t->n_scale);
    for (size_t i = 0; i < t->n_scale; i++)
        t->scale[i] = 1 / t->scale[i];
    return DPT_OK;
}

dpt_status dpt_caffe2_add_reader(dpt_model *model, dpt_graph *graph, const Caffe2__OperatorDef *def,
                                 const Caffe2__OperatorDef *create, dpt_value **out_values)
{
    dpt_arena *arena = &model->arena;
    bool images = dpt_equal(def->type, "ImageInput");
    dpt_op db = {&create_db}, op = {images ? &image_input : &tensor_input};
    DPT_TRY(dpt_caffe2_arguments(arena, create, db.signature, &db.attrs));
    DPT_TRY(dpt_caffe2_arguments(arena, def, op.signature, &op.attrs));
    if (dpt_op_int(&db, "num_shards") != 1)
        return dpt_error("its CreateDB reads one shard of the data; remove num_shards and shard_id, and use --shards");
    if (def->n_output < 1 || (images && def->n_output > 2))
        return dpt_error("expected %s, found %zu", images ? "an image and a label as outputs" : "outputs",
                         def->n_output);
    Dpt__Source *source = dpt_message_new(arena, &dpt__source__descriptor);
    source->path = (char *)dpt_op_text(&db, "db");
    source->db_type = (char *)dpt_op_text(&db, "db_type");
    dpt_reader reader = {
        source, dpt_op_int(&op, "batch_size"), {(const char *const *)def->output, def->n_output}, graph != model->step};
    dpt_shape sample;
    if (images) {
        Dpt__Transform *t = source->transform = dpt_message_new(arena, &dpt__transform__descriptor);
        source->kind = DPT__SOURCE__KIND__IMAGES;
        DPT_TRY(read_transform(arena, &op, t));
        sample = t->channels_last ? DPT_SHAPE(t->crop, t->crop, t->channels) : DPT_SHAPE(t->channels, t->crop, t->crop);
        reader.sample = &sample;
    }
    return dpt_reader_attach(model, graph, &reader, out_values);
}
