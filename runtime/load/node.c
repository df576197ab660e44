#include "runtime/load/lowering.h"

dpt_image_args dpt_image_of(const dpt_shape *shape, int64_t block)
{
    dpt_image_args image = {shape->rank > 1 ? shape->dims[1] : 1, dpt_shape_span(shape, 2, shape->rank), block};
    if (image.pixels == 1 || block < 1 || image.channels % block)
        image.block = 1;
    return image;
}

bool dpt_node_check(dpt_node *node, dpt_status status)
{
    node->status = dpt_status_first(node->status, status);
    return !node->status;
}

bool dpt_has_input(const dpt_node *node, size_t index)
{
    return index < node->op->n_inputs && node->op->inputs[index] >= 0;
}

bool dpt_has_output(const dpt_node *node, size_t index)
{
    return index < node->op->n_outputs && node->op->outputs[index] >= 0;
}

static const Dpt__Value *value_at(const dpt_node *node, int32_t index)
{
    return node->lowering->routine->program->values[index];
}

static dpt_tensor *malformed(dpt_node *node)
{
    dpt_node_check(node, dpt_error("an operand is absent or is read before it is written; compile the plan again"));
    return dpt_scratch(node, DPT_FLOAT, DPT_SHAPE(1, 1, 1, 1), 1);
}

dpt_shape dpt_input_shape(dpt_node *node, size_t index)
{
    return dpt_has_input(node, index) ? dpt_plan_shape(value_at(node, node->op->inputs[index])->shape)
                                      : malformed(node)->shape;
}

dpt_shape dpt_output_shape(dpt_node *node, size_t index)
{
    return dpt_has_output(node, index) ? dpt_plan_shape(value_at(node, node->op->outputs[index])->shape)
                                       : malformed(node)->shape;
}

static dpt_tensor *written_input(const dpt_node *node, size_t index)
{
    return dpt_has_input(node, index) ? node->lowering->tensors[node->op->inputs[index]] : NULL;
}

int64_t dpt_input_block(const dpt_node *node, size_t index)
{
    const dpt_tensor *tensor = written_input(node, index);
    return tensor ? tensor->block : 1;
}

int64_t dpt_output_origin(dpt_node *node, size_t index)
{
    dpt_shape shape = dpt_output_shape(node, index);
    bool is_split = !node->status && value_at(node, node->op->outputs[index])->placement == DPT__PLACEMENT__SPLIT;
    return is_split ? node->device->replica * dpt_shape_count(&shape) : 0;
}

static dpt_tensor *touch(const dpt_node *node, dpt_tensor *tensor)
{
    if (!tensor->buffer->is_pinned && tensor->buffer->last < (size_t)node->index)
        tensor->buffer->last = (size_t)node->index;
    return tensor;
}

static dpt_tensor *tensor_in(dpt_node *node, dpt_buffer *buffer, dpt_type type, dpt_shape shape, int64_t block)
{
    dpt_tensor *tensor = DPT_NEW(node->arena, dpt_tensor, 1);
    *tensor = (dpt_tensor){type, shape, dpt_image_of(&shape, block).block, buffer};
    return touch(node, tensor);
}

dpt_tensor *dpt_scratch(dpt_node *node, dpt_type type, dpt_shape shape, int64_t block)
{
    dpt_buffer *buffer = DPT_NEW(node->arena, dpt_buffer, 1);
    *buffer = (dpt_buffer){.size_bytes = dpt_size_bytes(type, &shape), .first = (size_t)node->index};
    DPT_PUSH(node->arena, node->lowering->routine->buffers, buffer);
    return tensor_in(node, buffer, type, shape, block);
}

dpt_tensor *dpt_narrow_scratch(dpt_node *node, const dpt_tensor *like)
{
    dpt_tensor *tensor = dpt_scratch(node, DPT_FLOAT, like->shape, like->block);
    tensor->is_narrow = true;
    tensor->buffer->size_bytes /= 2;
    return tensor;
}

dpt_tensor *dpt_view(dpt_node *node, const dpt_tensor *tensor, dpt_shape shape, int64_t block)
{
    dpt_tensor *view = tensor_in(node, tensor->buffer, tensor->type, shape, block);
    view->offset_bytes = tensor->offset_bytes;
    return view;
}

dpt_tensor *dpt_part(dpt_node *node, const dpt_tensor *tensor, int64_t first, int64_t count)
{
    if (!tensor)
        return NULL;
    dpt_tensor *part = dpt_view(node, tensor, DPT_SHAPE(count), 1);
    part->offset_bytes += (size_t)first * dpt_type_size(tensor->type);
    return part;
}

void dpt_keep(dpt_tensor *tensor)
{
    if (!tensor->buffer->is_pinned) {
        tensor->buffer->first = 0;
        tensor->buffer->last = tensor->buffer->wanted_until = SIZE_MAX;
    }
}

static dpt_tensor *hold(const dpt_node *node, dpt_tensor *tensor, int32_t value)
{
    size_t last_read = node->lowering->last_read[value];
    if (!tensor->buffer->is_pinned && tensor->buffer->wanted_until < last_read)
        tensor->buffer->wanted_until = last_read;
    return tensor;
}

dpt_tensor *dpt_node_value(dpt_node *node, int32_t index, int64_t block)
{
    dpt_tensor *written = node->lowering->tensors[index];
    if (!written)
        return malformed(node);
    written->is_read = true;
    block = dpt_image_of(&written->shape, block).block;
    for (dpt_tensor *copy = written; copy; copy = copy->other_layout)
        if (copy->block == block)
            return touch(node, copy);
    dpt_tensor *copy = hold(node, dpt_scratch(node, written->type, written->shape, block), index);
    dpt_add_copy(node, copy, touch(node, written));
    /* A copy made for an update op is not there in the batches that skip those. */
    if (!node->op || node->op->role != DPT__ROLE__UPDATE) {
        copy->other_layout = written->other_layout;
        written->other_layout = copy;
    }
    return copy;
}

dpt_tensor *dpt_input(dpt_node *node, size_t index, int64_t block)
{
    return dpt_has_input(node, index) ? dpt_node_value(node, node->op->inputs[index], block) : malformed(node);
}

dpt_tensor *dpt_optional_input(dpt_node *node, size_t index, int64_t block)
{
    return dpt_has_input(node, index) ? dpt_input(node, index, block) : NULL;
}

dpt_tensor *dpt_narrow_input(dpt_node *node, size_t index, int64_t block)
{
    const dpt_tensor *written = written_input(node, index);
    if (!written || !written->narrow || written->block != dpt_image_of(&written->shape, block).block)
        return dpt_input(node, index, block);
    written->narrow->is_read = true;
    return touch(node, written->narrow);
}

dpt_tensor *dpt_input_companion(dpt_node *node, size_t index)
{
    const dpt_tensor *tensor = written_input(node, index);
    return tensor && tensor->companion ? touch(node, tensor->companion) : NULL;
}

static bool may_overwrite(const dpt_node *node, const dpt_tensor *over, size_t size_bytes)
{
    if (!over || over->buffer->is_pinned || over->buffer->wanted_until > (size_t)node->index || over->offset_bytes ||
        over->buffer->size_bytes != size_bytes)
        return false;
    size_t users = 0;
    for (size_t i = 0; i < node->op->n_inputs; i++)
        for (const dpt_tensor *input = written_input(node, i); input; input = input->other_layout)
            users += input->buffer == over->buffer;
    for (size_t i = 0; i < node->op->n_outputs; i++) {
        const dpt_tensor *output = dpt_has_output(node, i) ? node->lowering->tensors[node->op->outputs[i]] : NULL;
        users += output && output->buffer == over->buffer ? 2 : 0;
    }
    return users <= 1;
}

dpt_tensor *dpt_output(dpt_node *node, size_t index, int64_t block, const dpt_tensor *over)
{
    if (!dpt_has_output(node, index))
        return malformed(node);
    int32_t value = node->op->outputs[index];
    dpt_type type = (dpt_type)value_at(node, value)->type;
    dpt_shape shape = dpt_output_shape(node, index);
    dpt_tensor *tensor = node->lowering->bindings->values[value];
    if (!tensor || dpt_image_of(&shape, block).block != 1)
        tensor = may_overwrite(node, over, dpt_size_bytes(type, &shape))
                     ? tensor_in(node, over->buffer, type, shape, block)
                     : dpt_scratch(node, type, shape, block);
    return node->lowering->tensors[value] = hold(node, tensor, value);
}

dpt_tensor *dpt_optional_output(dpt_node *node, size_t index, int64_t block, const dpt_tensor *over)
{
    return dpt_has_output(node, index) ? dpt_output(node, index, block, over) : NULL;
}

void dpt_offer_narrow(dpt_node *node, size_t index)
{
    if (node->status || !dpt_has_output(node, index) || node->lowering->bindings->values[node->op->outputs[index]])
        return;
    dpt_tensor *output = node->lowering->tensors[node->op->outputs[index]];
    output->narrow = dpt_narrow_scratch(node, output);
}

/* A view of state would change with it, and a view of a bucket when that is summed. */
void dpt_output_view(dpt_node *node, size_t index, dpt_tensor *source, int64_t block)
{
    dpt_tensor *view = dpt_view(node, source, dpt_output_shape(node, index), block);
    if (node->status)
        return;
    int32_t value = node->op->outputs[index];
    if (source->buffer->is_pinned || node->lowering->bindings->values[value])
        dpt_add_copy(node, dpt_output(node, index, block, NULL), view);
    else
        node->lowering->tensors[value] = hold(node, view, value);
}

void dpt_node_finish(dpt_node *node)
{
    for (size_t i = 0; i < node->op->n_outputs; i++) {
        int32_t value = node->op->outputs[i];
        dpt_tensor *home = value < 0 ? NULL : node->lowering->bindings->values[value];
        if (home && node->lowering->tensors[value] && node->lowering->tensors[value] != home) {
            dpt_add_copy(node, home, node->lowering->tensors[value]);
            node->lowering->tensors[value] = home;
        }
    }
}

void dpt_add_task(dpt_node *node, dpt_task task)
{
    task.op = node->op;
    task.op_index = node->index;
    DPT_PUSH(node->arena, node->lowering->routine->tasks, task);
}

typedef struct {
    dpt_formula formula;
    dpt_args args;
    dpt_tensor *operands[DPT_MAX_OPERANDS];
} launch;

static dpt_status run_launch(void *state, dpt_device *device)
{
    launch *l = state;
    for (size_t i = 0; i < DPT_MAX_OPERANDS; i++)
        l->args.p[i] = dpt_data(l->operands[i]);
    l->args.run = device->run;
    return device->shard->backend->compute.launch(device, l->formula, &l->args);
}

void dpt_add_launch(dpt_node *node, dpt_formula formula, dpt_args args, dpt_tensor *const operands[DPT_MAX_OPERANDS])
{
    launch *l = DPT_NEW(node->arena, launch, 1);
    *l = (launch){formula, args};
    l->args.rows += !args.rows;
    l->args.groups += !args.groups;
    l->args.columns += !args.columns;
    memcpy(l->operands, operands, sizeof l->operands);
    dpt_add_task(node, (dpt_task){run_launch, .state = l});
}

void dpt_add_copy(dpt_node *node, dpt_tensor *to, dpt_tensor *from)
{
    dpt_image_args image = dpt_image_of(&to->shape, to->block);
    int64_t count = dpt_count(to);
    if (to->block != from->block)
        DPT_LAUNCH(node, reorder,
                   ((dpt_args){count / image.pixels, .columns = image.pixels, .reorder = {image, from->block}}), to,
                   from);
    else if (to->type != DPT_FLOAT || from->type != DPT_FLOAT)
        DPT_LAUNCH(node, cast, ((dpt_args){.columns = count, .cast = {to->type, from->type}}), to, from);
    else if (to->buffer != from->buffer || to->offset_bytes != from->offset_bytes)
        DPT_LAUNCH(node, copy, ((dpt_args){.columns = count}), to, from);
}
