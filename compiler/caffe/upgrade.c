/* Caffe's V1 `layers`, rewritten as today's `layer`s. */
#include "compiler/caffe/files.h"
#include "formats/protobuf/message.h"

#define V1(name) [CAFFE__V1_LAYER_PARAMETER__LAYER_TYPE__##name]
/* clang-format off */
static char *const type_names[] = {
    V1(NONE) = "", V1(ABSVAL) = "AbsVal", V1(ACCURACY) = "Accuracy", V1(ARGMAX) = "ArgMax", V1(BNLL) = "BNLL",
    V1(CONCAT) = "Concat", V1(CONTRASTIVE_LOSS) = "ContrastiveLoss", V1(CONVOLUTION) = "Convolution",
    V1(DATA) = "Data", V1(DECONVOLUTION) = "Deconvolution", V1(DROPOUT) = "Dropout", V1(DUMMY_DATA) = "DummyData",
    V1(ELTWISE) = "Eltwise", V1(EUCLIDEAN_LOSS) = "EuclideanLoss", V1(EXP) = "Exp", V1(FLATTEN) = "Flatten",
    V1(HDF5_DATA) = "HDF5Data", V1(HDF5_OUTPUT) = "HDF5Output", V1(HINGE_LOSS) = "HingeLoss", V1(IM2COL) = "Im2col",
    V1(IMAGE_DATA) = "ImageData", V1(INFOGAIN_LOSS) = "InfogainLoss", V1(INNER_PRODUCT) = "InnerProduct",
    V1(LRN) = "LRN", V1(MEMORY_DATA) = "MemoryData", V1(MULTINOMIAL_LOGISTIC_LOSS) = "MultinomialLogisticLoss",
    V1(MVN) = "MVN", V1(POOLING) = "Pooling", V1(POWER) = "Power", V1(RELU) = "ReLU", V1(SIGMOID) = "Sigmoid",
    V1(SIGMOID_CROSS_ENTROPY_LOSS) = "SigmoidCrossEntropyLoss", V1(SILENCE) = "Silence", V1(SLICE) = "Slice",
    V1(SOFTMAX) = "Softmax", V1(SOFTMAX_LOSS) = "SoftmaxWithLoss", V1(SPLIT) = "Split", V1(TANH) = "TanH",
    V1(THRESHOLD) = "Threshold", V1(WINDOW_DATA) = "WindowData",
};
/* clang-format on */

/* Most fields kept their names and types. Each of those is a pointer, with a count if it is repeated. */
static void copy_namesakes(const Caffe__V1LayerParameter *old, Caffe__LayerParameter *layer)
{
    for (unsigned f = 0; f < old->base.descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *from = &old->base.descriptor->fields[f];
        const ProtobufCFieldDescriptor *to =
            protobuf_c_message_descriptor_get_field_by_name(layer->base.descriptor, from->name);
        if (!to || to->type != from->type)
            continue;
        memcpy((char *)layer + to->offset, (const char *)old + from->offset, sizeof(void *));
        if (from->label == PROTOBUF_C_LABEL_REPEATED)
            memcpy((char *)layer + to->quantifier_offset, (const char *)old + from->quantifier_offset, sizeof(size_t));
    }
}

static void gather_params(dpt_arena *arena, const Caffe__V1LayerParameter *old, Caffe__LayerParameter *layer)
{
    DPT_VEC(Caffe__ParamSpec *) specs = {0};
    for (size_t i = 0; i < old->n_param || i < old->n_blob_share_mode || i < old->n_blobs_lr || i < old->n_weight_decay;
         i++) {
        Caffe__ParamSpec *spec = dpt_message_new(arena, &caffe__param_spec__descriptor);
        spec->name = i < old->n_param ? old->param[i] : NULL;
        if (i < old->n_blob_share_mode)
            spec->share_mode = (Caffe__ParamSpec__DimCheckMode)old->blob_share_mode[i];
        spec->has_lr_mult = i < old->n_blobs_lr;
        spec->lr_mult = spec->has_lr_mult ? old->blobs_lr[i] : 1;
        spec->has_decay_mult = i < old->n_weight_decay;
        spec->decay_mult = spec->has_decay_mult ? old->weight_decay[i] : 1;
        DPT_PUSH(arena, specs, spec);
    }
    layer->param = specs.items;
    layer->n_param = specs.count;
}

/* FROM is a copy of a data layer's own message, of either type. */
#define MOVE_TRANSFORM(from, to)                                                                                       \
    do {                                                                                                               \
        (to)->scale = (from)->has_scale ? (from)->scale : (to)->scale;                                                 \
        (to)->mean_file = (from)->mean_file ? (from)->mean_file : (to)->mean_file;                                     \
        (to)->crop_size = (from)->has_crop_size ? (from)->crop_size : (to)->crop_size;                                 \
        (to)->mirror = (from)->has_mirror ? (from)->mirror : (to)->mirror;                                             \
        (from)->has_scale = (from)->has_crop_size = (from)->has_mirror = false;                                        \
        (from)->mean_file = NULL;                                                                                      \
    } while (0)

static void move_transform(dpt_arena *arena, Caffe__LayerParameter *layer)
{
    if (!layer->data_param && !layer->image_data_param)
        return;
    layer->transform_param = layer->transform_param
                                 ? dpt_arena_copy(arena, layer->transform_param, sizeof *layer->transform_param)
                                 : dpt_message_new(arena, &caffe__transformation_parameter__descriptor);
    if (layer->data_param) {
        layer->data_param = dpt_arena_copy(arena, layer->data_param, sizeof *layer->data_param);
        MOVE_TRANSFORM(layer->data_param, layer->transform_param);
    } else {
        layer->image_data_param = dpt_arena_copy(arena, layer->image_data_param, sizeof *layer->image_data_param);
        MOVE_TRANSFORM(layer->image_data_param, layer->transform_param);
    }
}

dpt_status dpt_caffe_upgrade(dpt_arena *arena, const Caffe__NetParameter *net, dpt_caffe_layers *out_layers)
{
    *out_layers = (dpt_caffe_layers){net->layer, net->n_layer, net->n_layer};
    if (net->n_layer && net->n_layers)
        return dpt_error("found both 'layer' and the older 'layers'; write them all as 'layer'");
    for (size_t i = 0; i < net->n_layers; i++) {
        const Caffe__V1LayerParameter *old = net->layers[i];
        Caffe__LayerParameter *layer = dpt_message_new(arena, &caffe__layer_parameter__descriptor);
        copy_namesakes(old, layer);
        layer->type = (size_t)old->type < DPT_COUNT(type_names) ? type_names[old->type]
                                                                : dpt_arena_format(arena, "%d", (int)old->type);
        Caffe__V1LayerParameter rates = *old;
        if (old->layer) {
            DPT_TRY(dpt_caffe_upgrade_v0(arena, net, i, layer));
            rates.blobs_lr = old->layer->blobs_lr;
            rates.n_blobs_lr = old->layer->n_blobs_lr;
            rates.weight_decay = old->layer->weight_decay;
            rates.n_weight_decay = old->layer->n_weight_decay;
        }
        gather_params(arena, &rates, layer);
        move_transform(arena, layer);
        DPT_PUSH(arena, *out_layers, layer);
    }
    return DPT_OK;
}
