/* Questions to the operator table, and the checks that every op's signature implies. */
#include "compiler/ops/rules.h"

#include <ctype.h>

const dpt_op_info *dpt_op_lookup(const char *type)
{
    for (size_t kind = DPT_OP_UNKNOWN + 1; kind < DPT_OP_COUNT; kind++)
        if (dpt_equal(dpt_ops[kind].name, type) || (dpt_ops[kind].aliases && dpt_has_word(dpt_ops[kind].aliases, type)))
            return &dpt_ops[kind];
    return &dpt_ops[DPT_OP_UNKNOWN];
}

static size_t slot_count(const char *signature)
{
    return strcspn(signature, "*");
}

static unsigned char slot(const char *signature, size_t index)
{
    size_t count = slot_count(signature);
    return (unsigned char)(index < count ? signature[index] : signature[count] ? signature[count - 1] : 0);
}

char dpt_signature_letter(const char *signature, size_t index)
{
    return (char)tolower(slot(signature, index));
}

bool dpt_signature_requires(const char *signature, size_t index)
{
    return islower(slot(signature, index));
}

char dpt_op_attr_kind(const dpt_op_info *info, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = info->attrs; length && (at = strstr(at, name)); at++)
        if ((at == info->attrs || at[-1] == ' ') && at[length] == ':')
            return at[length + 1];
    if (info->forward)
        return dpt_op_attr_kind(&dpt_ops[info->forward], name);
    return 0;
}

dpt_op *dpt_op_create(dpt_arena *arena, dpt_op_kind kind, size_t input_count, size_t output_count)
{
    const dpt_op_info *info = &dpt_ops[kind];
    dpt_op *op = DPT_NEW(arena, dpt_op, 1);
    *op = (dpt_op){info, info->name, .device = DPT_NO_DEVICE};
    op->input_count = input_count > slot_count(info->inputs) ? input_count : slot_count(info->inputs);
    op->output_count = output_count > slot_count(info->outputs) ? output_count : slot_count(info->outputs);
    op->inputs = DPT_NEW(arena, dpt_value *, op->input_count);
    op->outputs = DPT_NEW(arena, dpt_value *, op->output_count);
    return op;
}

static dpt_status check_count(const char *what, const char *signature, dpt_value *const *values, size_t count)
{
    if (count && !slot(signature, count - 1))
        return dpt_error("expected at most %zu %s%s, found %zu", slot_count(signature), what,
                         dpt_plural((int64_t)slot_count(signature)), count);
    for (size_t i = 0; i < count; i++)
        if (!values[i] && dpt_signature_requires(signature, i))
            return dpt_error("expected at least %zu %s%s", i + 1, what, dpt_plural((int64_t)i + 1));
    return DPT_OK;
}

static dpt_status check_type(char letter, const dpt_value *value)
{
    dpt_type wanted = letter == 'i' ? DPT_INT32 : letter == 'c' ? DPT_INT64 : letter == 'd' ? DPT_DOUBLE : DPT_FLOAT;
    if (strchr("sh", letter) || (strchr("an", letter) && value->type != DPT_HANDLE))
        return DPT_OK;
    return dpt_expect_type(value, wanted);
}

bool dpt_op_reads_label(const dpt_op *op, size_t index)
{
    return dpt_signature_letter(op->info->inputs, index) == 'i' ||
           (index == 1 && dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS));
}

static dpt_status infer(dpt_arena *arena, dpt_op *op)
{
    const dpt_op_info *info = op->info;
    DPT_TRY(check_count("input", info->inputs, op->inputs, op->input_count));
    DPT_TRY(check_count("output", info->outputs, op->outputs, op->output_count));
    for (size_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i] && dpt_signature_letter(info->outputs, i) == 'h') {
            op->outputs[i]->type = DPT_HANDLE;
            op->outputs[i]->shape = DPT_SCALAR;
        }
    }
    if (!info->infer)
        return DPT_OK;
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_value *input = op->inputs[i];
        if (input && dpt_shape_known(&input->shape))
            DPT_TRY(check_type(dpt_signature_letter(info->inputs, i), input));
        else if (input && !(i > 0 && input->input && dpt_op_reads_label(op, i))) /* a label takes its shape here */
            return DPT_OK;
    }
    DPT_TRY(info->infer(arena, op));
    for (size_t i = 0; i < op->output_count; i++) {
        dpt_value *output = op->outputs[i];
        if (output && dpt_shape_known(&output->shape))
            DPT_TRY(dpt_shape_make(output->shape.dims, (size_t)output->shape.rank, &output->shape));
    }
    return DPT_OK;
}

dpt_status dpt_op_infer(dpt_arena *arena, dpt_op *op)
{
    dpt_status status = infer(arena, op);
    return op->origin ? DPT_AT(status, "%s", op->origin) : status;
}
