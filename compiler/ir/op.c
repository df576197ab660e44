#include "compiler/ir/op.h"

dpt_op *dpt_op_create(dpt_arena *arena, dpt_op_kind kind, size_t input_count, size_t output_count)
{
    const dpt_signature *signature = &dpt_signatures[kind];
    dpt_op *op = DPT_NEW(arena, dpt_op, 1);
    *op = (dpt_op){signature, signature->name, .device = DPT_NO_DEVICE};
    op->input_count = input_count > signature->inputs.count ? input_count : signature->inputs.count;
    op->output_count = output_count > signature->outputs.count ? output_count : signature->outputs.count;
    op->inputs = DPT_NEW(arena, dpt_value *, op->input_count);
    op->outputs = DPT_NEW(arena, dpt_value *, op->output_count);
    return op;
}

size_t dpt_op_input_count(const dpt_op *op, const char *name)
{
    return dpt_slot_count(op->signature->inputs, name, op->input_count);
}

dpt_value *dpt_op_find_input(const dpt_op *op, const char *name)
{
    return dpt_slot_find(op->signature->inputs, name) ? DPT_INPUT(op, name) : NULL;
}

dpt_value *dpt_op_find_output(const dpt_op *op, const char *name)
{
    return dpt_slot_find(op->signature->outputs, name) ? DPT_OUTPUT(op, name) : NULL;
}

static bool is_among(const dpt_slot *slot, const char *names)
{
    return slot->name && dpt_has_word(names, slot->name);
}

bool dpt_op_input_is(const dpt_op *op, size_t index, const char *names)
{
    return is_among(dpt_slot_at(op->signature->inputs, index), names);
}

bool dpt_op_output_is(const dpt_op *op, size_t index, const char *names)
{
    return is_among(dpt_slot_at(op->signature->outputs, index), names);
}

dpt_value **dpt_op_overwritten(const dpt_op *op, size_t index)
{
    const char *name = *dpt_slot_at(op->signature->outputs, index)->overwrites;
    return name ? &DPT_INPUT(op, name) : NULL;
}

int64_t dpt_op_int(const dpt_op *op, const char *name)
{
    const dpt_attr *attr = dpt_op_attr(op, name);
    return attr && attr->kind == DPT_ATTR_INT ? attr->integer
                                              : (int64_t)dpt_signature_default(op->signature, name)->number;
}

float dpt_op_float(const dpt_op *op, const char *name)
{
    const dpt_attr *attr = dpt_op_attr(op, name);
    if (attr && attr->kind == DPT_ATTR_INT)
        return (float)attr->integer;
    return attr && attr->kind == DPT_ATTR_FLOAT ? attr->number
                                                : (float)dpt_signature_default(op->signature, name)->number;
}

const char *dpt_op_text(const dpt_op *op, const char *name)
{
    const dpt_attr *attr = dpt_op_attr(op, name);
    return attr && attr->kind == DPT_ATTR_TEXT ? attr->text : dpt_signature_default(op->signature, name)->text;
}

dpt_status dpt_op_check_fixed(const dpt_op *op)
{
    DPT_FOR (attr, op->attrs) {
        const dpt_attr_spec *spec = dpt_signature_takes(op->signature, attr.name);
        if (spec && spec->flags & DPT_ATTR_FIXED && dpt_op_float(op, attr.name) != (float)spec->number)
            return dpt_error("argument '%s' is implemented only as %g, found %g", attr.name, spec->number,
                             dpt_op_float(op, attr.name));
    }
    return DPT_OK;
}
