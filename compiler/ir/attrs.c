#include "compiler/ir/attrs.h"

#include "support/text.h"

const dpt_attr *dpt_attr_find(const dpt_attrs *attrs, const char *name)
{
    for (size_t i = 0; i < attrs->count; i++)
        if (dpt_equal(attrs->items[i].name, name))
            return &attrs->items[i];
    return NULL;
}

void dpt_attr_set(dpt_arena *arena, dpt_attrs *attrs, dpt_attr attr)
{
    if (attr.kind == DPT_ATTR_INTS)
        attr.ints = dpt_arena_copy(arena, attr.ints, attr.count * sizeof *attr.ints);
    const dpt_attr *old = dpt_attr_find(attrs, attr.name);
    if (old)
        attrs->items[old - attrs->items] = attr;
    else
        DPT_PUSH(arena, *attrs, attr);
}

void dpt_attr_remove(dpt_attrs *attrs, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < attrs->count; i++)
        if (!dpt_equal(attrs->items[i].name, name))
            attrs->items[kept++] = attrs->items[i];
    attrs->count = kept;
}
