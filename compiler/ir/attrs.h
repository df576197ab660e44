/* An op's attributes, which Caffe2 calls arguments. */
#ifndef DPT_COMPILER_IR_ATTRS_H
#define DPT_COMPILER_IR_ATTRS_H

#include "formats/plan/signatures.h"
#include "support/memory.h"

/* It owns nothing that it points to. */
typedef struct dpt_attr {
    const char *name;
    dpt_attr_kind kind;
    int64_t integer;
    float number;
    const char *text;
    const int64_t *ints;
    const float *floats;
    size_t count;
} dpt_attr;

typedef DPT_VEC(dpt_attr) dpt_attrs;

#define DPT_INT(key, value) ((dpt_attr){key, DPT_ATTR_INT, .integer = (value)})
#define DPT_NUMBER(key, value) ((dpt_attr){key, DPT_ATTR_FLOAT, .number = (float)(value)})
#define DPT_TEXT(key, value) ((dpt_attr){key, DPT_ATTR_TEXT, .text = (value)})
#define DPT_INTS(key, values, n) ((dpt_attr){key, DPT_ATTR_INTS, .ints = (values), .count = (size_t)(n)})
#define DPT_FLOATS(key, values, n) ((dpt_attr){key, DPT_ATTR_FLOATS, .floats = (values), .count = (size_t)(n)})

/* NULL if it is absent. */
const dpt_attr *dpt_attr_find(const dpt_attrs *attrs, const char *name);
/* Adds or replaces. A list of integers is copied; floats, which may be many, and texts are not. */
void dpt_attr_set(dpt_arena *arena, dpt_attrs *attrs, dpt_attr attr);
void dpt_attr_remove(dpt_attrs *attrs, const char *name);

#endif
