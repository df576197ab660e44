#include "compiler/save_net.h"

#include "compiler/caffe/files.h"
#include "formats/protobuf/message.h"

#include <stdlib.h>

static dpt_status write_bytes(const char *path, const void *data, size_t size)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    fwrite(data, 1, size, writer.stream);
    return dpt_writer_close(&writer, DPT_OK);
}

/* Blobs in the net itself would be stale once it has trained. */
static void drop_blobs(Caffe__NetParameter *net)
{
    for (size_t i = 0; i < net->n_layer; i++)
        net->layer[i]->n_blobs = 0;
    for (size_t i = 0; i < net->n_layers; i++) {
        net->layers[i]->n_blobs = 0;
        if (net->layers[i]->layer)
            net->layers[i]->layer->n_blobs = 0;
    }
}

/* A Caffe2 net has its sizes only in its weights, but a Caffe layer states them. */
static dpt_status resize_new_heads(dpt_model *model)
{
    dpt_map heads = {0};
    DPT_FOR (state, model->states)
        for (size_t b = 0; state->is_new_head && b < state->blobs.count; b++)
            dpt_map_set(&model->arena, &heads, state->blobs.items[b]->layer, state);
    dpt_caffe_layers layers;
    DPT_TRY(dpt_caffe_upgrade(&model->arena, model->file.caffe_net, &layers));
    DPT_FOR (layer, layers) {
        if (!dpt_map_get(&heads, dpt_caffe_layer_name(layer)))
            continue;
        const Caffe__NetParameter *net = model->file.caffe_net;
        if (net->n_layers && net->layers[layer_at]->layer)
            net->layers[layer_at]->layer->num_output = (uint32_t)model->options.num_labels;
        if (layer->inner_product_param)
            layer->inner_product_param->num_output = (uint32_t)model->options.num_labels;
        if (layer->convolution_param)
            layer->convolution_param->num_output = (uint32_t)model->options.num_labels;
    }
    return DPT_OK;
}

dpt_status dpt_save_net(dpt_model *model, const char *path)
{
    const dpt_net_file *file = &model->file;
    if (file->onnx)
        return DPT_AT(
            dpt_error("--save-net is for Caffe and Caffe2; 'dpt-run --save FILE.onnx' writes the whole model"), "%s",
            file->path);
    if (!file->caffe_net && !file->netdef)
        return DPT_AT(dpt_error("--save-net needs a single net, and this is a PlanDef"), "%s", file->path);
    if (file->caffe_net) {
        DPT_TRY(resize_new_heads(model));
        drop_blobs(file->caffe_net);
    }
    const ProtobufCMessage *net = file->caffe_net ? &file->caffe_net->base : &file->netdef->base;
    dpt_bytes binary = dpt_message_pack(&model->arena, net);
    if (!file->is_text)
        return write_bytes(path, binary.data, binary.size);
    dpt_text_result text;
    dpt_status status = dpt_text_print(net->descriptor->name, binary.data, binary.size, &text)
                            ? write_bytes(path, text.data, text.size)
                            : DPT_AT(dpt_error("%s", text.data), "%s", path);
    free(text.data);
    free(text.places);
    return status;
}
