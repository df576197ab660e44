#include "compiler/ops/rules.h"

static dpt_rules find(dpt_op_kind kind)
{
    static const dpt_rules *const tables[] = {dpt_arithmetic_rules, dpt_attention_rules, dpt_fill_rules,
                                              dpt_indexing_rules,   dpt_line_rules,      dpt_layer_rules,
                                              dpt_loss_rules,       dpt_norm_rules,      dpt_parallel_rules,
                                              dpt_tensor_rules,     dpt_update_rules};
    for (size_t i = 0; i < DPT_COUNT(tables); i++)
        for (const dpt_rules *row = tables[i]; row->kind != DPT_OP_COUNT; row++)
            if (row->kind == kind)
                return *row;
    return (dpt_rules){kind};
}

dpt_rules dpt_rules_of(dpt_op_kind kind)
{
    const dpt_signature *signature = &dpt_signatures[kind];
    if (signature->flags & DPT_IS_ELEMENTWISE)
        return (dpt_rules){kind, dpt_infer_same, dpt_follow_order};
    dpt_rules rules = find(kind);
    if (signature->forward)
        rules.follow = find(signature->forward).follow;
    return rules;
}

bool dpt_op_is_linear(const dpt_op *op)
{
    const char *shift = dpt_rules_of(op->signature->kind).shift;
    return !shift || dpt_op_float(op, shift) == 0;
}
