/* --num-labels: finds the last layer behind the loss's output, and resizes its initializers. */
#include "compiler/onnx/head.h"

#include <inttypes.h>

enum { MAX_PATH = 64 }; /* the nodes that are looked through; it also ends a cycle */

/* What may stand between the last layer and the output, and read the scores as its first input. */
static const char after_head[] =
    "Identity Cast Dropout Softmax LogSoftmax Sigmoid Tanh Relu LeakyRelu Clip Softplus Flatten Reshape Squeeze "
    "Unsqueeze Transpose Slice Gather GatherND GlobalAveragePool GlobalMaxPool AveragePool MaxPool ReduceMean "
    "ReduceMax ReduceSum Resize Upsample";

/* The initializer that a node's input is, perhaps cast, transposed, or rid of leading axes of size 1. */
typedef struct {
    char **input;
    Onnx__TensorProto *tensor; /* NULL if it is none */
    bool is_transposed;
    size_t dropped; /* those axes */
} stored;

/* As in the models that were converted from Caffe2, which store a matrix as 1x1xNxK. */
static bool only_drops_axes(dpt_onnx_editor *editor, const Onnx__NodeProto *node)
{
    if (!dpt_onnx_node_among(node, "Reshape") || node->n_input != 2)
        return false;
    const Onnx__TensorProto *tensor = dpt_onnx_look_up(editor, node->input[0])->initializer;
    int64_t sizes[DPT_MAX_RANK];
    if (!tensor || tensor->n_dims < 2 || dpt_onnx_read_sizes(editor, node->input[1], sizes) != 2)
        return false;
    const int64_t *matrix = tensor->dims + tensor->n_dims - 2;
    return sizes[0] == matrix[0] && sizes[1] == matrix[1] && matrix[0] * matrix[1] == dpt_onnx_count(tensor);
}

static stored find_stored(dpt_onnx_editor *editor, const Onnx__NodeProto *node, size_t input)
{
    if (input >= node->n_input)
        return (stored){0};
    stored found = {&node->input[input]};
    const dpt_onnx_entry *entry = dpt_onnx_look_up(editor, *found.input);
    bool has_transpose = false;
    for (int i = 0; i < MAX_PATH && dpt_onnx_node_among(entry->producer, "Identity Cast Transpose"); i++) {
        const Onnx__NodeProto *link = entry->producer;
        if (!link->n_input)
            break;
        if (dpt_onnx_node_among(link, "Transpose")) {
            const Onnx__AttributeProto *perm = dpt_onnx_peek(link, "perm");
            found.is_transposed ^= !perm->n_ints || perm->ints[0] != 0;
            has_transpose = true;
        }
        entry = dpt_onnx_look_up(editor, link->input[0]);
    }
    if (only_drops_axes(editor, entry->producer)) {
        entry = dpt_onnx_look_up(editor, entry->producer->input[0]);
        found.dropped = entry->initializer->n_dims - 2;
    }
    Onnx__TensorProto *tensor = entry->initializer;
    if (tensor && dpt_onnx_is_real(tensor->data_type) && dpt_onnx_count(tensor) && tensor->n_dims <= DPT_MAX_RANK &&
        (!has_transpose || tensor->n_dims - found.dropped == 2))
        found.tensor = tensor;
    return found;
}

static bool is_number(dpt_onnx_editor *editor, const char *name)
{
    const dpt_onnx_entry *entry = dpt_onnx_look_up(editor, name);
    const Onnx__TensorProto *tensor = dpt_onnx_node_among(entry->producer, "Constant")
                                          ? dpt_onnx_peek(entry->producer, "value")->t
                                          : entry->initializer;
    return tensor && dpt_onnx_count(tensor) == 1;
}

/* Which input of NODE has the scores, if the node is no layer and can take any number of them; or -1. */
static int scores_input(dpt_onnx_editor *editor, const Onnx__NodeProto *node)
{
    if (node->n_input && dpt_onnx_node_among(node, after_head))
        return 0;
    for (int i = 0; i < 2 && node->n_input == 2; i++)
        if ((dpt_onnx_node_among(node, "Mul Div") && is_number(editor, node->input[1 - i])) ||
            (dpt_onnx_node_among(node, "Add") && find_stored(editor, node, 1 - (size_t)i).tensor))
            return i;
    return -1;
}

typedef struct {
    Onnx__NodeProto *node;
    stored weight;
    size_t axis; /* of the weight as it is stored, along which the outputs lie */
    DPT_VEC(stored) biases;
} layer;

static const char *label(const Onnx__NodeProto *node)
{
    return node->name && *node->name ? node->name : node->output[0];
}

static dpt_status check_layer(dpt_onnx_editor *editor, layer *head)
{
    const Onnx__NodeProto *node = head->node;
    bool is_conv = dpt_onnx_node_among(node, "Conv ConvTranspose");
    head->weight = find_stored(editor, node, 1);
    stored bias = find_stored(editor, node, 2);
    if (!head->weight.tensor || (bias.input && **bias.input && !bias.tensor))
        return dpt_error("--num-labels needs the weights of the last layer to be initializers, and these are computed; "
                         "change the layer before the export");
    size_t rank = head->weight.tensor->n_dims - head->weight.dropped;
    if (is_conv ? rank < 3 : rank != 2)
        return dpt_error("--num-labels cannot resize '%s', which has %zu axes; change the layer before the export",
                         head->weight.tensor->name, rank);
    if (dpt_onnx_peek(node, "group")->i > 1)
        return dpt_error("--num-labels needs the last convolution to have one group; change it before the export");
    bool outputs_lead = dpt_onnx_node_among(node, "Conv") || dpt_onnx_peek(node, "transB")->i;
    head->axis = head->weight.dropped + (outputs_lead == head->weight.is_transposed);
    if (bias.tensor)
        DPT_PUSH(editor->arena, head->biases, bias);
    return DPT_OK;
}

static dpt_status find_layer(dpt_model *model, dpt_onnx_editor *editor, const char *output, layer *out_head)
{
    Onnx__NodeProto *node = dpt_onnx_look_up(editor, output)->producer;
    model->new_head_may_shift = dpt_model_asks_for_cross_entropy(model);
    for (int i = 0, input; node && i < MAX_PATH && (input = scores_input(editor, node)) >= 0; i++) {
        model->new_head_is_cut |= dpt_onnx_node_among(node, "Relu");
        model->new_head_may_shift &= !dpt_onnx_node_among(node, "Sigmoid Tanh Clip Dropout");
        if (dpt_onnx_node_among(node, "Add"))
            DPT_PUSH(editor->arena, out_head->biases, find_stored(editor, node, 1 - (size_t)input));
        node = dpt_onnx_look_up(editor, node->input[input])->producer;
    }
    if (!node)
        return dpt_error("--num-labels finds no layer behind the output '%s'; name another with --loss KIND:OUTPUT",
                         output);
    if (!dpt_onnx_node_among(node, "Gemm MatMul Conv ConvTranspose"))
        return dpt_error(
            "--num-labels needs a last layer that is a Gemm, a MatMul or a Conv, but the output '%s' comes "
            "from node '%s' (%s); export the model with a classifier on it, or name another output with "
            "--loss KIND:OUTPUT",
            output, label(node), node->op_type);
    out_head->node = node;
    return DPT_AT(check_layer(editor, out_head), "%s: node '%s' (%s)", model->options.net, label(node), node->op_type);
}

/* The data is zeros, which a filler stands in for. */
static dpt_status resize(dpt_onnx_editor *editor, const stored *operand, size_t axis, dpt_onnx_head *head)
{
    dpt_onnx_entry *entry = dpt_onnx_own(editor, operand->input);
    while (entry->producer) {
        if (dpt_onnx_node_among(entry->producer, "Reshape"))
            dpt_onnx_write_size(editor, &entry->producer->input[1], axis > operand->dropped, head->width);
        entry = dpt_onnx_own(editor, &entry->producer->input[0]);
    }
    Onnx__TensorProto *tensor = entry->initializer;
    if (head->width > INT32_MAX / (dpt_onnx_count(tensor) / tensor->dims[axis]))
        return dpt_error("--num-labels would give '%s' more than 2^31 elements; give a smaller number", tensor->name);
    tensor->dims = dpt_arena_copy(editor->arena, tensor->dims, tensor->n_dims * sizeof *tensor->dims);
    tensor->dims[axis] = head->width;
    tensor->raw_data.len = (size_t)dpt_onnx_count(tensor) * dpt_onnx_type_size(tensor->data_type);
    tensor->raw_data.data = dpt_arena_alloc(editor->arena, 1, tensor->raw_data.len);
    DPT_PUSH(editor->arena, head->tensors, tensor);
    return DPT_OK;
}

static dpt_status resize_bias(dpt_onnx_editor *editor, const stored *bias, dpt_onnx_head *head)
{
    const Onnx__TensorProto *tensor = bias->tensor;
    int64_t count = dpt_onnx_count(tensor);
    if (!tensor->n_dims || (count == 1 && head->old_width != 1))
        return DPT_OK;
    if (count != head->old_width)
        return dpt_error("--num-labels cannot resize '%s', which is added to the last layer but is no bias; change the "
                         "layer before the export",
                         tensor->name);
    /* Only a bias of one element leaves a choice. It broadcasts from the right, over a convolution's window axes. */
    size_t window = dpt_onnx_node_among(head->layer, "Conv ConvTranspose") ? head->tensors.items[0]->n_dims - 2 : 0;
    size_t axis = tensor->n_dims > window ? tensor->n_dims - window - 1 : 0;
    for (size_t i = 0; i < tensor->n_dims; i++)
        axis = tensor->dims[i] > 1 ? i : axis;
    if (tensor->dims[axis] != count)
        return dpt_error("--num-labels cannot resize the bias '%s', which has several long axes", tensor->name);
    return resize(editor, bias, axis, head);
}

dpt_status dpt_onnx_new_head(dpt_model *model, dpt_onnx_head *out_head)
{
    dpt_onnx_editor editor = dpt_onnx_edit(&model->arena, model->file.onnx->graph);
    layer last = {0};
    model->new_head_output = dpt_onnx_loss_output(model);
    DPT_TRY(find_layer(model, &editor, model->new_head_output, &last));
    *out_head = (dpt_onnx_head){last.node, last.weight.tensor->dims[last.axis], model->options.num_labels};
    DPT_TRY(resize(&editor, &last.weight, last.axis, out_head));
    DPT_FOR (bias, last.biases)
        DPT_TRY(resize_bias(&editor, &bias, out_head));
    dpt_onnx_respell(&editor, out_head);

    dpt_strings names = {0};
    DPT_FOR (tensor, out_head->tensors)
        DPT_PUSH(&model->arena, names, tensor->name);
    dpt_model_tell(model, &model->notes, "new last layer: '%s' has %" PRId64 " outputs in place of %" PRId64 " (%s)",
                   label(last.node), out_head->width, out_head->old_width, dpt_some_of(&model->arena, &names));
    return DPT_OK;
}
