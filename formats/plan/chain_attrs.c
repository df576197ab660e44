#include "formats/plan/chain_attrs.h"

#include <stdio.h>

dpt_function dpt_function_of_op(dpt_op_kind kind)
{
    switch (kind) {
#define ELEMENTWISE(op, ...)                                                                                           \
    case DPT_OP_##op:                                                                                                  \
        return DPT_FUNCTION_##op;                                                                                      \
    case DPT_OP_##op##_GRADIENT:                                                                                       \
        return DPT_FUNCTION_##op##_GRADIENT;
#include "formats/plan/elementwise.def"
#undef ELEMENTWISE
    case DPT_OP_SCALE:
    case DPT_OP_NEGATIVE:
        return DPT_FUNCTION_scale;
    case DPT_OP_POW:
    case DPT_OP_SQR:
        return DPT_FUNCTION_pow;
    default:
        return DPT_FUNCTION_COUNT;
    }
}

dpt_chain_step dpt_step_of_op(const dpt_signature *signature, float (*number)(const void *op, const char *attr),
                              const void *op)
{
    dpt_chain_step step = {dpt_function_of_op(signature->kind), {DPT_FROM(0)}};
    dpt_attr_specs attrs = (signature->forward ? &dpt_signatures[signature->forward] : signature)->attrs;
    for (size_t i = 0; i < attrs.count && i < 2; i++) {
        step.from[1 + i] = DPT_FROM_CONSTANT;
        step.constants[1 + i] = number(op, attrs.items[i].name);
    }
    if (signature->forward)
        step.from[DPT_FUNCTION_ARGUMENTS - 1] = DPT_FROM(1);
    if (step.function == DPT_FUNCTION_pow && step.constants[1] == 2)
        return (dpt_chain_step){DPT_FUNCTION_mul, {DPT_FROM(0), DPT_FROM(0)}};
    if (step.function == DPT_FUNCTION_pow && step.constants[1] == 0.5F)
        return (dpt_chain_step){DPT_FUNCTION_sqrt, {DPT_FROM(0)}};
    return step;
}

dpt_status dpt_chain_read(dpt_chain_attrs attrs, size_t operand_count, dpt_chain *out_chain)
{
    *out_chain = (dpt_chain){0};
    size_t at = 0;
    for (const char *rest = attrs.functions; *rest; rest += strspn(rest, " ")) {
        dpt_text name;
        int length = (int)strcspn(rest, " ");
        snprintf(name.text, sizeof name.text, "%.*s", length, rest);
        rest += length;
        if (dpt_function_find(name.text) == DPT_FUNCTION_COUNT)
            return dpt_error("there is no function '%s'; upgrade dpt", name.text);
        if (out_chain->count == DPT_CHAIN_STEPS || operand_count > DPT_CHAIN_OPERANDS)
            return dpt_error("a chain has at most %d functions and %d operands", DPT_CHAIN_STEPS, DPT_CHAIN_OPERANDS);
        dpt_chain_step *step = &out_chain->steps[out_chain->count++];
        step->function = dpt_function_find(name.text);
        for (size_t k = 0; k < DPT_FUNCTION_ARGUMENTS; k++, at++) {
            int64_t from = at < attrs.source_count ? attrs.sources[at] : at ? DPT_FROM_LAST_STEP : DPT_FROM(0);
            if (from < 0 || from >= DPT_FROM((int64_t)operand_count))
                return dpt_error("the function '%s' reads an operand that is absent", name.text);
            step->from[k] = (uint8_t)from;
            step->constants[k] = at < attrs.constant_count ? attrs.constants[at] : 0;
        }
    }
    return out_chain->count ? DPT_OK : dpt_error("expected a function");
}
