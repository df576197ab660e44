/* Convolutions by cuDNN. Its float kernels are written for NCHW and its tensor-core kernels for NHWC, so --tf32 and
 * --dtype decide the layout. It wants the weights in the same layout, and all three tensors in one type. */
#include "runtime/cuda/fusion.h"
#include "runtime/kernels/kernels.h"

enum { X, W, Y, OPERANDS };

/* Given fewer narrow channels, cuDNN's tensor-core engines first make a padded copy, in each pass. */
enum { LEAST_CHANNELS = 8 };

static bool is_channels_last(const dpt_node *node, const dpt_conv *conv)
{
    return node->device->shard->options.tf32 || conv->precision != DPT_FLOAT;
}

static int64_t block_for(const dpt_node *node, const dpt_conv *conv, const dpt_shape *shape)
{
    return dpt_image_of(shape, is_channels_last(node, conv) ? shape->dims[1] : 1).block;
}

static bool pads_channels(const dpt_conv *conv)
{
    return conv->precision != DPT_FLOAT && conv->groups == 1 && conv->x_shape.dims[1] < LEAST_CHANNELS;
}

/* An input that has to be copied anyway is taken as it lies, and reordered in the same pass. */
void dpt_cuda_conv_layouts(const dpt_node *node, const dpt_conv *conv, int64_t *out_x_block, int64_t *out_y_block)
{
    bool reads_x = node->signature->kind == DPT_OP_CONV || node->signature->kind == DPT_OP_CONV_GRADIENT;
    bool is_copied = reads_x && (pads_channels(conv) || dpt_input_type((dpt_node *)node, "x") != conv->precision);
    *out_x_block = is_copied && dpt_input_block(node, "x") == 1 ? 1 : block_for(node, conv, &conv->x_shape);
    *out_y_block = block_for(node, conv, &conv->y_shape);
}

static dpt_shape padded(dpt_shape shape)
{
    shape.dims[1] = LEAST_CHANNELS;
    return shape;
}

/* X is plain or channels-last. Like dpt_input_as, this makes one copy for all its readers, and lists it with X's. */
static dpt_tensor *padded_input(dpt_node *node, dpt_tensor *x, dpt_type type)
{
    dpt_shape shape = padded(x->shape);
    for (const dpt_tensor *copy = x->other_layout; copy; copy = copy->other_layout)
        if (copy->block == LEAST_CHANNELS && copy->type == type)
            return dpt_view(node, copy, shape, LEAST_CHANNELS);
    dpt_tensor *copy = dpt_scratch(node, type, shape, LEAST_CHANNELS);
    dpt_image_args image = dpt_image_of(&x->shape, x->block);
    DPT_CUDA_LAUNCH(node, pad_channels,
                    ((dpt_args){shape.dims[0], .columns = image.pixels * LEAST_CHANNELS, .reorder.to = image}), copy,
                    x);
    copy->block = LEAST_CHANNELS; /* even with one pixel, so that it is never taken for a plain copy */
    copy->other_layout = x->other_layout;
    x->other_layout = copy;
    return copy;
}

static dpt_strided layout_of(dpt_shape shape, bool channels_last)
{
    dpt_strided layout = dpt_packed(shape);
    if (channels_last) {
        layout.strides[1] = 1;
        layout.strides[2] *= shape.dims[1];
        layout.strides[3] *= shape.dims[1];
    }
    return layout;
}

/* More engines serve padding that is the same at both ends, and that is the same convolution if it gives as many
 * outputs. */
static dpt_window window_of(const dpt_conv *conv)
{
    dpt_window window = conv->window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t span = (conv->w_shape.dims[2 + axis] - 1) * window.dilation[axis] + 1;
        int64_t room = conv->x_shape.dims[2 + axis] + 2 * window.pad[axis] - span;
        if (room >= 0 && room / window.stride[axis] + 1 == conv->y_shape.dims[2 + axis])
            window.pad[2 + axis] = window.pad[axis];
    }
    return window;
}

/* A pass, with its tensors as cuDNN takes them. */
typedef struct {
    dpt_node *node;
    const dpt_conv *conv;
    int written;
    dpt_shape shapes[OPERANDS];
    dpt_tensor *tensors[OPERANDS];
} pass;

/* BIAS and RELU follow a forward pass. */
static dpt_status try_pass(const pass *p, dpt_tensor *bias, bool relu)
{
    const bool last = is_channels_last(p->node, p->conv);
    dpt_fusion f = {.graph = {.precision = p->conv->precision, .window = window_of(p->conv)}};
    dpt_fused ids[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        ids[i] = dpt_fusion_stored(&f, p->tensors[i], layout_of(p->shapes[i], last));
    dpt_fused sum = bias || relu ? dpt_fusion_virtual(&f, DPT_FLOAT, layout_of(p->shapes[Y], last)) : ids[p->written];
    dpt_fusion_step(&f, (dpt_step_kind)p->conv->pass, 0, sum, ids[p->written == X ? W : X],
                    ids[p->written == Y ? W : Y]);
    if (bias) {
        dpt_fused biases = dpt_fusion_stored(&f, bias, layout_of(DPT_SHAPE(1, p->shapes[Y].dims[1], 1, 1), last));
        sum = dpt_fusion_pointwise(&f, CUDNN_POINTWISE_ADD, relu ? 0 : ids[Y], sum, biases);
    }
    if (relu)
        dpt_fusion_pointwise(&f, CUDNN_POINTWISE_RELU_FWD, ids[Y], sum, 0);
    const dpt_fusion_plan *plan;
    DPT_TRY(dpt_fusion_find(p->node, &f, &plan));
    dpt_add_fusion(p->node, &f, plan);
    return DPT_OK;
}

/* cuDNN's fast engines for a bias take it in the images' type, so a Y of floats has it added afterwards, unrounded.
 * With groups, only its slowest engines take one. */
static void add_forward(const pass *p)
{
    const dpt_conv *conv = p->conv;
    dpt_tensor *y = conv->y, *sum = p->tensors[Y];
    if ((conv->bias || conv->relu) && sum == y && conv->groups == 1) {
        dpt_status status = try_pass(p, conv->bias ? dpt_input_as(p->node, conv->bias, y->type, 1) : NULL, conv->relu);
        if (!status)
            return;
        dpt_status_free(status);
    }
    dpt_node_check(p->node, try_pass(p, NULL, false));
    if (conv->bias)
        dpt_add_binary(p->node, DPT_FUNCTION_add, y, (dpt_operand){sum}, dpt_by_channel(p->node, conv->bias));
    else
        dpt_add_copy(p->node, y, sum);
    if (conv->relu)
        dpt_add_relu(p->node, y);
}

static void add_gradient(const pass *p, dpt_tensor *result)
{
    dpt_tensor *found = p->tensors[p->written];
    dpt_image_args image = dpt_image_of(&result->shape, 1);
    dpt_node_check(p->node, try_pass(p, NULL, false));
    if (dpt_count(found) == dpt_count(result))
        dpt_add_copy(p->node, result, found);
    else
        DPT_CUDA_LAUNCH(p->node, unpad_channels,
                        ((dpt_args){dpt_count(result) / image.pixels, .columns = image.pixels, .reorder.to = image}),
                        result, found);
    if (p->written == W && p->conv->bias)
        dpt_add_sum_to(p->node, dpt_by_channel(p->node, p->conv->bias), p->conv->y, NULL, 1);
}

void dpt_cuda_add_conv(dpt_node *node, const dpt_conv *conv)
{
    dpt_tensor *given[] = {conv->x, conv->w, conv->y};
    const dpt_type type = conv->precision;
    pass p = {node,
              conv,
              conv->pass == DPT_CONV_Y   ? Y
              : conv->pass == DPT_CONV_X ? X
                                         : W,
              {conv->x_shape, conv->w_shape, conv->y_shape}};
    for (int i = 0; i < OPERANDS; i++) {
        bool is_padded = pads_channels(conv) && p.written != X && i != Y;
        p.shapes[i] = is_padded ? padded(p.shapes[i]) : p.shapes[i];
        int64_t block = block_for(node, conv, &p.shapes[i]);
        if (i != p.written)
            p.tensors[i] = is_padded ? padded_input(node, given[i], type) : dpt_input_as(node, given[i], type, block);
        else if (is_padded || given[i]->type != type || given[i]->block != block)
            p.tensors[i] = dpt_scratch(node, type, p.shapes[i], block);
        else
            p.tensors[i] = given[i];
    }
    if (p.written == Y)
        add_forward(&p);
    else
        add_gradient(&p, given[p.written]);
}
