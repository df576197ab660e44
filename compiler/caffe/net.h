/* One Caffe net in one state, on its way to a graph. net.c walks its layers, layers.c has the table that says how each
 * is built, and params.c turns their blobs into states. */
#ifndef DPT_COMPILER_CAFFE_NET_H
#define DPT_COMPILER_CAFFE_NET_H

#include "compiler/caffe/files.h"

/* What the nets of one compile share. */
typedef struct dpt_caffe_import {
    dpt_model *model;
    const char *solver_path;      /* NULL if there is none */
    dpt_map layers;               /* by name: the states of each layer, which test nets take (params.c) */
    const dpt_shape *data_sample; /* the shape of a row that --input gave a data layer */
} dpt_caffe_import;

typedef struct dpt_caffe_net {
    dpt_caffe_import *import;
    const dpt_net_file *file;
    dpt_graph *graph;
    Caffe__Phase phase;
    int32_t level;
    dpt_strings stages;
    bool trains; /* it is the one net that writes states */

    /* Zeroed by the caller. */
    bool has_loss;
    dpt_map blobs, shared_params, layer_counts, written_states;
    DPT_VEC(struct dpt_caffe_blob *) blob_list;
} dpt_caffe_net;

/* Adds the layers that the net's state includes to its graph, with their losses and outputs. */
DPT_MUST_USE dpt_status dpt_caffe_net_build(dpt_caffe_net *net);

typedef struct dpt_caffe_layer {
    dpt_caffe_net *net;
    dpt_model *model;
    const Caffe__LayerParameter *def;
    dpt_builder builder;
    const char *name;
    bool is_test;
    dpt_value **bottoms, **tops; /* the rule sets the tops, but for any that dpt does not compute */
    const char *const *top_names;
    size_t bottom_count, top_count;
    size_t param_count;
    struct dpt_caffe_states *states;
} dpt_caffe_layer;

/* Its caller places a rule's error, and checks the builder. */
typedef dpt_status dpt_caffe_rule(dpt_caffe_layer *layer);

enum { DPT_CAFFE_ANY = 1 << 20, DPT_CAFFE_MAX_PARAMS = 3 };

typedef struct dpt_caffe_type {
    const char *name;
    dpt_caffe_rule *build;
    size_t least_bottoms, most_bottoms, least_tops, most_tops;
    unsigned as_is; /* a bit for each bottom that is not made float first: a label, or one that is only moved */
    bool is_loss;   /* its first top weighs 1, and needs no name */
} dpt_caffe_type;

/* NULL past the end of the table. */
const dpt_caffe_type *dpt_caffe_type_at(size_t index);
DPT_MUST_USE dpt_status dpt_caffe_type_find(const Caffe__LayerParameter *def, const dpt_caffe_type **out_type);

dpt_caffe_rule dpt_caffe_input, dpt_caffe_data, dpt_caffe_image_data;
dpt_caffe_rule dpt_caffe_convolution, dpt_caffe_deconvolution, dpt_caffe_pooling, dpt_caffe_lrn;
dpt_caffe_rule dpt_caffe_inner_product, dpt_caffe_batch_norm, dpt_caffe_scale, dpt_caffe_bias, dpt_caffe_prelu;
dpt_caffe_rule dpt_caffe_concat, dpt_caffe_slice, dpt_caffe_split, dpt_caffe_reshape, dpt_caffe_flatten;
dpt_caffe_rule dpt_caffe_softmax, dpt_caffe_softmax_loss, dpt_caffe_sigmoid_loss, dpt_caffe_euclidean_loss,
    dpt_caffe_hinge_loss, dpt_caffe_contrastive_loss, dpt_caffe_accuracy;

/* The layer's FIELD, such as pooling_param, or that message's defaults if it has none. */
#define DPT_CAFFE_PARAM(layer, field)                                                                                  \
    ((layer)->def->field ? (layer)->def->field : (__typeof__((layer)->def->field))dpt_caffe_defaults(layer, #field))
__attribute__((returns_nonnull)) void *dpt_caffe_defaults(const dpt_caffe_layer *layer, const char *field);

/* Adds an op with one output, which is named as the layer's first top, and then SUFFIX. */
dpt_value *dpt_caffe_add(dpt_caffe_layer *layer, dpt_op_kind kind, dpt_values inputs, const char *suffix,
                         dpt_attrs attrs);
/* VALUE, cast if it is of another type. */
dpt_value *dpt_caffe_cast(dpt_caffe_layer *layer, dpt_value *value, dpt_type type);
/* AXIS, which may count from the end, as an index into VALUE's shape. */
DPT_MUST_USE dpt_status dpt_caffe_axis(const dpt_value *value, int64_t axis, int *out_axis);

/* The next blob of a layer. */
typedef struct dpt_caffe_param {
    const char *suffix; /* of its state's name */
    dpt_shape shape;
    const Caffe__FillerParameter *filler; /* NULL: the constant `otherwise` */
    float otherwise;
    bool is_statistic;
} dpt_caffe_param;

/* Gives that blob's value: a new state's, or that of the one which it shares. */
DPT_MUST_USE dpt_status dpt_caffe_param_add(dpt_caffe_layer *layer, const dpt_caffe_param *param,
                                            dpt_value **out_value);
/* Makes VALUE the state that OLD was, for later layers and the next step. */
void dpt_caffe_param_write(dpt_caffe_layer *layer, dpt_value *old, dpt_value *value);
DPT_MUST_USE dpt_status dpt_caffe_fill(dpt_model *model, dpt_state *state, const Caffe__FillerParameter *filler);

#endif
