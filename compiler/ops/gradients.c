/* Gradient rules: the one that a row's `reads` and `writes` spell out, and those that take more than one op. */
#include "compiler/ops/rules.h"

/* A rule may read an output that the net left out, such as Dropout's mask. */
static dpt_value *output_of(dpt_builder *builder, const dpt_op *op, size_t index)
{
    if (!op->outputs[index]) {
        dpt_graph *graph = builder->graph;
        dpt_op *producer = op->outputs[0]->producer;
        op->outputs[index] =
            dpt_graph_value(graph, dpt_arena_format(graph->arena, "%s_%zu", op->outputs[0]->name, index));
        op->outputs[index]->producer = producer;
        builder->status = dpt_status_first(builder->status, dpt_op_infer(graph->arena, producer));
    }
    return op->outputs[index];
}

static void follow_row(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    const char *reads = op->info->gradient.reads, *writes = op->info->gradient.writes;
    dpt_value *inputs[8];
    const char *names[4];
    size_t input_count = (strlen(reads) + 1) / 3, output_count = (strlen(writes) + 1) / 2;
    bool any_wanted = false;
    for (size_t i = 0; i < output_count; i++)
        any_wanted |= (names[i] = b->wanted[writes[2 * i] - '0']) != NULL;
    for (size_t i = 0; i < input_count; i++) {
        char kind = reads[3 * i];
        size_t index = (size_t)(reads[3 * i + 1] - '0');
        if (!any_wanted || (kind == 'g' && !b->dy[index]))
            return;
        inputs[i] = kind == 'i' ? op->inputs[index] : kind == 'g' ? b->dy[index] : output_of(b->builder, op, index);
    }
    dpt_op *gradient = dpt_build_op(b->builder, op->info->gradient.op, (dpt_values){inputs, input_count},
                                    (dpt_names){names, output_count}, op->attrs);
    for (size_t i = 0; i < output_count; i++)
        b->dx[writes[2 * i] - '0'] = gradient->outputs[i];
}

bool dpt_op_differentiate(const dpt_backward *backward)
{
    const dpt_op_info *info = backward->op->info;
    if (info->gradient.rule)
        info->gradient.rule(backward);
    else if (info->gradient.op)
        follow_row(backward);
    return info->gradient.rule || info->gradient.op;
}

void dpt_gradient_sum(const dpt_backward *b)
{
    for (size_t i = 0; i < b->op->input_count; i++)
        b->dx[i] = b->wanted[i] ? b->dy[0] : NULL;
}

void dpt_gradient_scale(const dpt_backward *b)
{
    float scale = dpt_attr_float(&b->op->attrs, "scale", 1);
    b->dx[0] =
        dpt_build(b->builder, DPT_OP_SCALE, DPT_IN(b->dy[0]), b->wanted[0], DPT_ATTRS(DPT_NUMBER("scale", scale)));
}

void dpt_gradient_pow(const dpt_backward *b)
{
    float exponent = dpt_attr_float(&b->op->attrs, "exponent", 2);
    const char *name = b->wanted[0];
    dpt_value *slope = b->op->inputs[0];
    if (exponent != 2 && exponent != 0)
        slope = dpt_build(b->builder, DPT_OP_POW, DPT_IN(slope), name, DPT_ATTRS(DPT_NUMBER("exponent", exponent - 1)));
    slope = dpt_build(b->builder, DPT_OP_SCALE, DPT_IN(slope), name, DPT_ATTRS(DPT_NUMBER("scale", exponent)));
    b->dx[0] = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(b->dy[0], slope), name, DPT_NO_ATTRS);
}

/* Y = A / B, so dA = dY / B and dB = -Y dA, each summed over the axes that it was broadcast along. */
void dpt_gradient_div(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    const char *name = b->wanted[0] ? b->wanted[0] : b->wanted[1];
    dpt_value *quotient = dpt_build(b->builder, DPT_OP_DIV, DPT_IN(b->dy[0], op->inputs[1]), name, op->attrs);
    if (b->wanted[0])
        b->dx[0] = dpt_build(b->builder, DPT_OP_SUM_REDUCE_LIKE, DPT_IN(quotient, op->inputs[0]), name, DPT_NO_ATTRS);
    if (!(name = b->wanted[1]))
        return;
    dpt_value *product = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(quotient, op->outputs[0]), name, DPT_NO_ATTRS);
    dpt_value *sum = dpt_build(b->builder, DPT_OP_SUM_REDUCE_LIKE, DPT_IN(product, op->inputs[1]), name,
                               DPT_ATTRS(DPT_INT("axis", dpt_attr_int(&op->attrs, "axis", -1))));
    b->dx[1] = dpt_build(b->builder, DPT_OP_NEGATIVE, DPT_IN(sum), name, DPT_NO_ATTRS);
}

/* As in Caffe2, the weights learn only with grad_on_w. */
void dpt_gradient_weighted_sum(const dpt_backward *b)
{
    dpt_value *const *inputs = b->op->inputs;
    for (size_t i = 0; i < b->op->input_count; i++) {
        const char *name = b->wanted[i];
        if (name && i % 2 == 0) {
            b->dx[i] = dpt_build(b->builder, DPT_OP_WEIGHTED_SUM, DPT_IN(b->dy[0], inputs[i + 1]), name, DPT_NO_ATTRS);
        } else if (name && dpt_attr_int(&b->op->attrs, "grad_on_w", 0)) {
            dpt_value *product = dpt_build(b->builder, DPT_OP_MUL, DPT_IN(b->dy[0], inputs[i - 1]), name, DPT_NO_ATTRS);
            b->dx[i] = dpt_build(b->builder, DPT_OP_SUM_REDUCE_LIKE, DPT_IN(product, inputs[i]), name, DPT_NO_ATTRS);
        }
    }
}

void dpt_gradient_max(const dpt_backward *b)
{
    size_t count = b->op->input_count;
    dpt_value **inputs = DPT_NEW(b->builder->graph->arena, dpt_value *, count + 2);
    inputs[0] = b->op->outputs[0];
    inputs[1] = b->dy[0];
    memcpy(inputs + 2, b->op->inputs, count * sizeof *inputs);
    dpt_op *gradient = dpt_build_op(b->builder, DPT_OP_MAX_GRADIENT, (dpt_values){inputs, count + 2},
                                    (dpt_names){b->wanted, count}, b->op->attrs);
    memcpy(b->dx, gradient->outputs, count * sizeof *b->dx);
}

void dpt_gradient_concat(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    dpt_arena *arena = b->builder->graph->arena;
    int64_t axis = dpt_attr_int(&op->attrs, "axis", 1), *sizes = DPT_NEW(arena, int64_t, op->input_count);
    const char **names = DPT_NEW(arena, const char *, op->input_count);
    for (size_t i = 0; i < op->input_count; i++) {
        sizes[i] = op->inputs[i]->shape.dims[axis];
        names[i] = b->wanted[i] ? b->wanted[i] : dpt_build_name(b->builder, op->inputs[i]->name, "_grad_unused");
    }
    dpt_op *split = dpt_build_op(b->builder, DPT_OP_SPLIT, DPT_IN(b->dy[0]), (dpt_names){names, op->input_count},
                                 DPT_ATTRS(DPT_INT("axis", axis), DPT_INTS("split", sizes, op->input_count)));
    for (size_t i = 0; i < op->input_count; i++)
        b->dx[i] = b->wanted[i] ? split->outputs[i] : NULL;
}

void dpt_gradient_split(const dpt_backward *b)
{
    const dpt_op *op = b->op;
    dpt_value **parts = DPT_NEW(b->builder->graph->arena, dpt_value *, op->output_count);
    for (size_t i = 0; i < op->output_count; i++)
        parts[i] = b->dy[i] ? b->dy[i]
                            : dpt_build(b->builder, DPT_OP_CONSTANT_FILL, DPT_IN(op->outputs[i]),
                                        dpt_build_name(b->builder, op->outputs[i]->name, "_grad"), DPT_NO_ATTRS);
    b->dx[0] = dpt_build(b->builder, DPT_OP_CONCAT, (dpt_values){parts, op->output_count}, b->wanted[0],
                         DPT_ATTRS(DPT_INT("axis", dpt_attr_int(&op->attrs, "axis", 1))));
}

void dpt_gradient_reshape(const dpt_backward *b)
{
    if (b->wanted[0])
        b->dx[0] =
            dpt_build(b->builder, DPT_OP_RESIZE_LIKE, DPT_IN(b->dy[0], b->op->inputs[0]), b->wanted[0], DPT_NO_ATTRS);
}
