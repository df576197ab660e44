/* Caffe's first format, `layers { layer { ... } }`, which has the settings of every type in one message. */
#include "compiler/caffe/files.h"
#include "formats/protobuf/message.h"

typedef Caffe__V0LayerParameter v0_layer;

#define NEW_PARAM(kind) dpt_message_new(arena, &caffe__##kind##_parameter__descriptor)
#define TAKE(to, field, old_field) ((to)->field = old->old_field, (to)->has_##field = old->has_##old_field)
#define TAKE_AS_LIST(to, field, old_field) ((to)->field = &old->old_field, (to)->n_##field = !!old->has_##old_field)
#define TAKE_WEIGHTS(to)                                                                                               \
    (TAKE(to, num_output, num_output), TAKE(to, bias_term, biasterm), (to)->weight_filler = old->weight_filler,        \
     (to)->bias_filler = old->bias_filler)

static char *type_of(const v0_layer *old)
{
    /* clang-format off */
    static char *const names[][2] = {
        {"accuracy", "Accuracy"}, {"bnll", "BNLL"}, {"concat", "Concat"}, {"conv", "Convolution"}, {"data", "Data"},
        {"dropout", "Dropout"}, {"euclidean_loss", "EuclideanLoss"}, {"flatten", "Flatten"}, {"hdf5_data", "HDF5Data"},
        {"hdf5_output", "HDF5Output"}, {"im2col", "Im2col"}, {"images", "ImageData"}, {"infogain_loss", "InfogainLoss"},
        {"innerproduct", "InnerProduct"}, {"lrn", "LRN"}, {"multinomial_logistic_loss", "MultinomialLogisticLoss"},
        {"pool", "Pooling"}, {"relu", "ReLU"}, {"sigmoid", "Sigmoid"}, {"softmax", "Softmax"},
        {"softmax_loss", "SoftmaxWithLoss"}, {"split", "Split"}, {"tanh", "TanH"}, {"window_data", "WindowData"},
    };
    /* clang-format on */
    for (size_t i = 0; old->type && i < DPT_COUNT(names); i++)
        if (dpt_equal(old->type, names[i][0]))
            return names[i][1];
    return old->type ? old->type : "";
}

static void take_source(dpt_arena *arena, const v0_layer *old, Caffe__LayerParameter *layer)
{
    if (dpt_equal(layer->type, "Data")) {
        Caffe__DataParameter *p = layer->data_param = NEW_PARAM(data);
        p->source = old->source;
        TAKE(p, batch_size, batchsize), TAKE(p, rand_skip, rand_skip);
    } else {
        Caffe__ImageDataParameter *p = layer->image_data_param = NEW_PARAM(image_data);
        p->source = old->source;
        TAKE(p, batch_size, batchsize), TAKE(p, rand_skip, rand_skip), TAKE(p, shuffle, shuffle_images);
        TAKE(p, new_height, new_height), TAKE(p, new_width, new_width);
    }
    Caffe__TransformationParameter *t = layer->transform_param = NEW_PARAM(transformation);
    t->mean_file = old->meanfile;
    TAKE(t, scale, scale), TAKE(t, crop_size, cropsize), TAKE(t, mirror, mirror);
}

static void take_settings(dpt_arena *arena, v0_layer *old, Caffe__LayerParameter *layer)
{
    if (dpt_equal(layer->type, "Convolution")) {
        Caffe__ConvolutionParameter *p = layer->convolution_param = NEW_PARAM(convolution);
        TAKE_WEIGHTS(p), TAKE(p, group, group);
        TAKE_AS_LIST(p, pad, pad), TAKE_AS_LIST(p, kernel_size, kernelsize), TAKE_AS_LIST(p, stride, stride);
    } else if (dpt_equal(layer->type, "InnerProduct")) {
        layer->inner_product_param = NEW_PARAM(inner_product);
        TAKE_WEIGHTS(layer->inner_product_param);
    } else if (dpt_equal(layer->type, "Pooling")) {
        Caffe__PoolingParameter *p = layer->pooling_param = NEW_PARAM(pooling);
        p->pool = (Caffe__PoolingParameter__PoolMethod)old->pool;
        TAKE(p, pad, pad), TAKE(p, kernel_size, kernelsize), TAKE(p, stride, stride);
    } else if (dpt_equal(layer->type, "LRN")) {
        Caffe__LRNParameter *p = layer->lrn_param = dpt_message_new(arena, &caffe__lrnparameter__descriptor);
        TAKE(p, local_size, local_size), TAKE(p, alpha, alpha), TAKE(p, beta, beta), TAKE(p, k, k);
    } else if (dpt_equal(layer->type, "Dropout")) {
        layer->dropout_param = NEW_PARAM(dropout);
        TAKE(layer->dropout_param, dropout_ratio, dropout_ratio);
    } else if (dpt_equal(layer->type, "Concat")) {
        layer->concat_param = NEW_PARAM(concat);
        TAKE(layer->concat_param, concat_dim, concat_dim);
    } else if (dpt_has_word("Data ImageData", layer->type)) {
        take_source(arena, old, layer);
    }
}

/* The padding layer that last wrote BLOB before the layer at INDEX, or NULL. */
static const Caffe__V1LayerParameter *padding_behind(const Caffe__NetParameter *net, size_t index, const char *blob)
{
    while (index--) {
        const Caffe__V1LayerParameter *writer = net->layers[index];
        for (size_t i = 0; i < writer->n_top; i++)
            if (dpt_equal(writer->top[i], blob))
                return writer->layer && dpt_equal(type_of(writer->layer), "padding") ? writer : NULL;
    }
    return NULL;
}

dpt_status dpt_caffe_upgrade_v0(dpt_arena *arena, const Caffe__NetParameter *net, size_t index,
                                Caffe__LayerParameter *layer)
{
    v0_layer *old = dpt_arena_copy(arena, net->layers[index]->layer, sizeof *old);
    layer->name = old->name;
    layer->type = type_of(old);
    layer->blobs = old->blobs;
    layer->n_blobs = old->n_blobs;
    for (size_t i = 0; i < layer->n_bottom; i++) {
        const Caffe__V1LayerParameter *padding = padding_behind(net, index, layer->bottom[i]);
        if (!padding)
            continue;
        if (!dpt_has_word("Convolution Pooling", layer->type) || layer->n_bottom != 1 || padding->n_bottom != 1)
            return dpt_error("layer '%s' reads a padding layer, which may only stand between one blob and a conv or a "
                             "pool",
                             dpt_caffe_layer_name(layer));
        old->has_pad = true;
        old->pad = padding->layer->pad;
        layer->bottom = padding->bottom;
    }
    if (dpt_equal(layer->type, "padding")) { /* its readers pad; an empty rule excludes it from every state */
        Caffe__NetStateRule *always = dpt_message_new(arena, &caffe__net_state_rule__descriptor);
        layer->exclude = dpt_arena_copy(arena, &always, sizeof(void *));
        layer->n_exclude = 1;
    }
    take_settings(arena, old, layer);
    return DPT_OK;
}
