/* Ops that move data about, or make it. Most are views, which cost nothing. */
#include "runtime/kernels/kernels.h"

#include <math.h>

static void nothing(dpt_node *node)
{
}

static void copy(dpt_node *node)
{
    int64_t block = dpt_input_block(node, 0);
    dpt_output_view(node, 0, dpt_input(node, 0, block), block);
}

static void reshape(dpt_node *node)
{
    dpt_output_view(node, 0, dpt_input(node, 0, 1), 1);
}

/* NHWC is the layout of NCHW whose block is all the channels. */
static void to_channels_first(dpt_node *node)
{
    dpt_output_view(node, 0, dpt_input(node, 0, 1), dpt_output_shape(node, 0).dims[1]);
}

static void to_channels_last(dpt_node *node)
{
    dpt_output_view(node, 0, dpt_input(node, 0, dpt_input_shape(node, 0).dims[1]), 1);
}

static void cast(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1);
    dpt_add_copy(node, dpt_output(node, 0, 1, NULL), x);
}

static void take_rows(dpt_node *node)
{
    dpt_tensor *x = dpt_input(node, 0, 1), *y = dpt_output(node, 0, 1, NULL);
    dpt_add_copy(node, y, dpt_part(node, x, dpt_output_origin(node, 0), dpt_count(y)));
}

/* The variant says whether the parts are the inputs. Blocks of channels can be joined as they are, if none is cut. */
static void concat_or_split(dpt_node *node)
{
    bool joins = node->variant;
    size_t count = joins ? node->op->n_inputs : node->op->n_outputs;
    dpt_shape (*shape_of)(dpt_node *, size_t) = joins ? dpt_input_shape : dpt_output_shape;
    int axis = (int)dpt_plan_int(node->op, "axis", 1);
    int64_t block = axis <= 1 ? dpt_any_block(node, 0) : 1;
    for (size_t i = 0; block > 1 && i < count; i++)
        if (shape_of(node, i).dims[1] % block)
            block = 1;
    dpt_tensor *whole = joins ? dpt_output(node, 0, block, NULL) : dpt_input(node, 0, block);
    int64_t rows = dpt_shape_span(&whole->shape, 0, axis), width = dpt_count(whole) / rows, at = 0;
    for (size_t i = 0; i < count; i++) {
        dpt_tensor *part = joins ? dpt_input(node, i, block) : dpt_output(node, i, block, NULL);
        dpt_tensor *place = dpt_part(node, whole, at, 1);
        int64_t columns = dpt_count(part) / rows;
        if (joins)
            DPT_LAUNCH(node, copy, ((dpt_args){rows, .columns = columns, .stride = {width, columns}}), place, part);
        else
            DPT_LAUNCH(node, copy, ((dpt_args){rows, .columns = columns, .stride = {columns, width}}), part, place);
        at += columns;
    }
}

static void fill_with(dpt_node *node, dpt_tensor *y, double value)
{
    DPT_LAUNCH(node, fill_constant, DPT_FLAT(y, .scale = value, .cast.to = y->type), y);
}

static dpt_args random_args(dpt_node *node, const dpt_tensor *y, float keep)
{
    return DPT_FLAT(y, .random = {dpt_plan_int(node->op, "stream", 0), dpt_output_origin(node, 0), keep, y->type});
}

/* The mask follows the plain order of the elements, so that it is the same on every back end. */
static void dropout(dpt_node *node)
{
    bool is_gradient = node->variant;
    dpt_tensor *mask = is_gradient ? dpt_optional_input(node, 1, 1) : dpt_optional_output(node, 1, 1, NULL);
    if (dpt_plan_int(node->op, "is_test", 0)) {
        if (mask && !is_gradient)
            fill_with(node, mask, 1);
        copy(node);
        return;
    }
    dpt_tensor *x = dpt_input(node, 0, 1), *y = dpt_output(node, 0, 1, x);
    DPT_LAUNCH_ID(node, is_gradient ? DPT_F_dropout_gradient : DPT_F_dropout,
                  random_args(node, y, 1 - dpt_plan_float(node->op, "ratio", 0.5F)), y, x, mask);
}

static void constant_fill(dpt_node *node)
{
    const Dpt__Attr *value = dpt_plan_attr(node->op, "value");
    fill_with(node, dpt_output(node, 0, 1, NULL),
              value && value->n_ints ? (double)value->ints[0] : dpt_plan_float(node->op, "value", 0));
}

typedef struct {
    dpt_tensor *to;
    dpt_bytes from;
} upload;

static dpt_status run_upload(void *state, dpt_device *device)
{
    const upload *u = state;
    return device->shard->backend->device.upload(device, dpt_data(u->to), u->from.data, u->from.size);
}

static void given_fill(dpt_node *node)
{
    upload *u = DPT_NEW(node->arena, upload, 1);
    u->to = dpt_output(node, 0, 1, NULL);
    uint64_t index = (uint64_t)dpt_plan_int(node->op, "tensor", -1);
    if (index < node->plan->tensor_count)
        u->from = node->plan->tensors[index];
    if (u->from.size != dpt_size_bytes(u->to->type, &u->to->shape))
        dpt_node_check(node, dpt_error("the plan does not hold this op's values; compile it again"));
    dpt_add_task(node, (dpt_task){run_upload, .state = u});
}

enum { XAVIER, MSRA, GAUSSIAN, UNIFORM };

static void random_fill(dpt_node *node)
{
    const Dpt__Op *op = node->op;
    dpt_tensor *y = dpt_output(node, 0, 1, NULL);
    dpt_args args = random_args(node, y, dpt_plan_float(op, "keep", 1));
    int64_t rows = y->shape.rank ? y->shape.dims[0] : 1;
    float bound = sqrtf(3 * (float)rows / (float)dpt_count(y));
    args.random.normal = node->variant == MSRA || node->variant == GAUSSIAN;
    args.random.low = dpt_plan_int(op, "min", 0);
    args.random.high = dpt_plan_int(op, "max", 1);
    args.beta = node->variant == XAVIER ? -bound : dpt_plan_float(op, node->variant == UNIFORM ? "min" : "mean", 0);
    args.alpha = node->variant == XAVIER     ? 2 * bound
                 : node->variant == MSRA     ? sqrtf(2 * (float)y->shape.dims[1] / (float)dpt_count(y))
                 : node->variant == GAUSSIAN ? dpt_plan_float(op, "std", 1)
                                             : dpt_plan_float(op, "max", 1) - args.beta;
    DPT_LAUNCH(node, fill_random, args, y);
    if (dpt_plan_int(op, "unit_rows", 0)) {
        dpt_operand sums = {dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(rows), 1)};
        dpt_add_sum_to(node, sums, y, NULL, 1);
        dpt_add_binary(node, DPT_DIV, y, (dpt_operand){y}, sums);
    }
}

const dpt_kernel dpt_tensor_kernels[] = {
    {"Copy", copy},
    {"StopGradient", copy},
    {"Reshape", reshape},
    {"Flatten", reshape},
    {"ResizeLike", reshape},
    {"NHWC2NCHW", to_channels_first},
    {"NCHW2NHWC", to_channels_last},
    {"Cast", cast},
    {"TakeRows", take_rows},
    {"Concat", concat_or_split, true},
    {"Split", concat_or_split, false},
    {"Dropout", dropout, false},
    {"DropoutGrad", dropout, true},
    {"CreateMutex", nothing},
    {"ConstantFill", constant_fill},
    {"GivenTensorFill", given_fill},
    {"XavierFill", random_fill, XAVIER},
    {"MSRAFill", random_fill, MSRA},
    {"GaussianFill", random_fill, GAUSSIAN},
    {"UniformFill", random_fill, UNIFORM},
    {"UniformIntFill", random_fill, UNIFORM},
    {NULL},
};
