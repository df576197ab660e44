#include "formats/plan/notation.h"

#include <stdlib.h>

/* clang-format off */
#define OP(kind, ...) [DPT_OP_##kind] = {DPT_OP_##kind, __VA_ARGS__},
#define GRADIENT_OP(kind, ...) OP(kind##_GRADIENT, __VA_ARGS__, .forward = DPT_OP_##kind)
#define ELEMENTWISE(kind, name, function, read, slope, ...)                                                            \
    OP(kind, name, .flags = DPT_IS_ELEMENTWISE | DPT_IS_LIGHT, INPUTS({"x"}), OUTPUTS({"y", OVER("x")}), __VA_ARGS__)                 \
    GRADIENT_OP(kind, name "Gradient", .flags = DPT_IS_ELEMENTWISE | DPT_IS_LIGHT, INPUTS({#read}, {"dy", LINEAR}),                   \
                OUTPUTS({"dx", OVER("dy")}))

const dpt_signature dpt_signatures[DPT_OP_COUNT] = {
#include "formats/plan/ops.def"
};
/* clang-format on */

const dpt_signature *dpt_signature_find(const char *name)
{
    for (size_t kind = 0; kind < DPT_OP_COUNT; kind++)
        if (dpt_equal(dpt_signatures[kind].name, name))
            return &dpt_signatures[kind];
    return &dpt_signatures[DPT_OP_UNKNOWN];
}

static _Noreturn void lacks(const char *name)
{
    dpt_say("a bug in dpt: it asks an op for '%s', which its signature lacks", name);
    abort();
}

/* How many slots at the end repeat. */
static size_t period_of(dpt_slots slots)
{
    size_t period = 0;
    while (period < slots.count && slots.items[slots.count - 1 - period].flags & DPT_REPEATS)
        period++;
    return period;
}

const dpt_slot *dpt_slot_at(dpt_slots slots, size_t index)
{
    static const dpt_slot none = {NULL, DPT_OPTIONAL};
    if (index < slots.count)
        return &slots.items[index];
    size_t period = period_of(slots);
    return period ? &slots.items[slots.count - period + (index - slots.count) % period] : &none;
}

const dpt_slot *dpt_slot_find(dpt_slots slots, const char *name)
{
    for (size_t i = 0; i < slots.count; i++)
        if (dpt_equal(slots.items[i].name, name))
            return &slots.items[i];
    return NULL;
}

size_t dpt_slot_index(dpt_slots slots, const char *name, size_t nth)
{
    const dpt_slot *slot = dpt_slot_find(slots, name);
    if (!slot || (nth && !(slot->flags & DPT_REPEATS)))
        lacks(name);
    return (size_t)(slot - slots.items) + nth * period_of(slots);
}

size_t dpt_slot_count(dpt_slots slots, const char *name, size_t count)
{
    size_t first = dpt_slot_index(slots, name, 0), period = period_of(slots);
    return first >= count ? 0 : period && slots.items[first].flags & DPT_REPEATS ? (count - first - 1) / period + 1 : 1;
}

const dpt_attr_spec *dpt_signature_takes(const dpt_signature *signature, const char *attr)
{
    for (size_t i = 0; i < signature->attrs.count; i++)
        if (dpt_equal(signature->attrs.items[i].name, attr))
            return &signature->attrs.items[i];
    return signature->forward ? dpt_signature_takes(&dpt_signatures[signature->forward], attr) : NULL;
}

const dpt_attr_spec *dpt_signature_default(const dpt_signature *signature, const char *attr)
{
    const dpt_attr_spec *spec = dpt_signature_takes(signature, attr);
    if (!spec)
        lacks(attr);
    return spec;
}
