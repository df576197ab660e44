/* CreateDB with TensorProtosDBInput or ImageInput becomes a source, and the reader's outputs become inputs. */
#include "compiler/caffe2/importer.h"
#include "compiler/ops/rules.h"
#include "compiler/sources.h"
#include "formats/protobuf/message.h"

#define TUNING "decode_threads:i use_gpu_transform:i use_caffe_datum:i "

static const dpt_op_info create_db = {"CreateDB", .attrs = "db:s db_type:s num_shards:i shard_id:i"};
static const dpt_op_info tensor_input = {"TensorProtosDBInput", .attrs = "batch_size:i"};
static const dpt_op_info image_input = {
    "ImageInput", .attrs =
                      TUNING "batch_size:i scale:i minsize:i crop:i color:i warp:i mirror:i is_test:i mean:f std:f "
                             "mean_per_channel:F std_per_channel:F output_type:? color_jitter:i color_lighting:i "
                             "scale_jitter_type:i label_type:i"};
const dpt_op_info *const dpt_caffe2_data_ops[] = {&create_db, &image_input, &tensor_input, NULL};

bool dpt_caffe2_is_reader(const Caffe2__OperatorDef *def)
{
    return dpt_has_word("TensorProtosDBInput ImageInput", def->type);
}

/* The list NAME_per_channel, or else the one number NAME. */
static float *per_channel(dpt_arena *arena, const dpt_attrs *attrs, const char *name, float fallback, size_t *out_count)
{
    const dpt_attr *list = dpt_attr_find(attrs, dpt_arena_format(arena, "%s_per_channel", name));
    float one = dpt_attr_float(attrs, name, fallback);
    *out_count = list ? list->count : 1;
    return dpt_arena_copy(arena, list ? list->floats : &one, *out_count * sizeof one);
}

static dpt_status read_transform(dpt_arena *arena, const dpt_attrs *attrs, Dpt__Transform *t)
{
    static const char *const must_be_off[] = {"color_jitter", "color_lighting", "scale_jitter_type", "label_type"};
    for (size_t i = 0; i < DPT_COUNT(must_be_off); i++)
        DPT_TRY(dpt_expect_default(&(dpt_op){.attrs = *attrs}, must_be_off[i], 0));
    if (!dpt_equal(dpt_attr_text(attrs, "output_type", "float"), "float") || dpt_attr_int(attrs, "output_type", 1) != 1)
        return dpt_error("argument 'output_type' is implemented only as float");
    int64_t scale = dpt_attr_int(attrs, "scale", -1), minsize = dpt_attr_int(attrs, "minsize", -1);
    int64_t crop = dpt_attr_int(attrs, "crop", 0), side = scale > 0 ? scale : minsize;
    if ((scale > 0) == (minsize > 0) || crop < 1 || crop > side || side > UINT16_MAX)
        return dpt_error("expected either 'scale' or 'minsize', and a 'crop' no larger than it");
    bool is_test = dpt_attr_int(attrs, "is_test", 0);
    if (scale > 0 && dpt_attr_int(attrs, "warp", 0))
        t->height = t->width = (uint32_t)scale;
    else if (dpt_attr_int(attrs, "warp", 0))
        return dpt_error("argument 'warp' is implemented only with 'scale'");
    else
        *(scale > 0 ? &t->shorter_side : &t->min_side) = (uint32_t)side;
    t->channels = dpt_attr_int(attrs, "color", 1) ? 3 : 1;
    t->crop = (uint32_t)crop;
    t->random_crop = !is_test;
    t->mirror = !is_test && dpt_attr_int(attrs, "mirror", 0);
    t->channels_last = !dpt_attr_int(attrs, "use_gpu_transform", 0);
    t->mean = per_channel(arena, attrs, "mean", 0, &t->n_mean);
    t->scale = per_channel(arena, attrs, "std", 1, &t->n_scale);
    for (size_t i = 0; i < t->n_scale; i++)
        t->scale[i] = 1 / t->scale[i];
    return DPT_OK;
}

dpt_status dpt_caffe2_add_reader(dpt_model *model, dpt_graph *graph, const Caffe2__OperatorDef *def,
                                 const Caffe2__OperatorDef *create, dpt_value **out_values)
{
    dpt_arena *arena = &model->arena;
    bool images = dpt_equal(def->type, "ImageInput");
    dpt_attrs db = {0}, attrs = {0};
    DPT_TRY(dpt_caffe2_arguments(arena, create, &create_db, &db));
    DPT_TRY(dpt_caffe2_arguments(arena, def, images ? &image_input : &tensor_input, &attrs));
    if (dpt_attr_int(&db, "num_shards", 1) != 1)
        return dpt_error("its CreateDB reads one shard of the data; remove num_shards and shard_id, and use --shards");
    if (def->n_output < 1 || (images && def->n_output > 2))
        return dpt_error("expected %s, found %zu", images ? "an image and a label as outputs" : "outputs",
                         def->n_output);
    Dpt__Source *source = dpt_message_new(arena, &dpt__source__descriptor);
    source->path = (char *)dpt_attr_text(&db, "db", "");
    source->db_type = (char *)dpt_attr_text(&db, "db_type", "");
    dpt_reader reader = {source,
                         dpt_attr_int(&attrs, "batch_size", 0),
                         {(const char *const *)def->output, def->n_output},
                         graph != model->step};
    dpt_shape sample;
    if (images) {
        Dpt__Transform *t = source->transform = dpt_message_new(arena, &dpt__transform__descriptor);
        source->kind = DPT__SOURCE__KIND__IMAGES;
        DPT_TRY(read_transform(arena, &attrs, t));
        sample = t->channels_last ? DPT_SHAPE(t->crop, t->crop, t->channels) : DPT_SHAPE(t->channels, t->crop, t->crop);
        reader.sample = &sample;
    }
    return dpt_reader_attach(model, graph, &reader, out_values);
}
