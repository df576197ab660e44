/* What each op of a plan reads, writes and takes as attributes. The order of operands and the defaults of attributes
 * belong to the plan format, so the compiler, the runtime and the reports all read this one table: ops.def and
 * elementwise.def. They ask for operands and attributes by name. To ask for a name that a signature lacks is a bug, and
 * aborts. */
#ifndef DPT_FORMATS_PLAN_SIGNATURES_H
#define DPT_FORMATS_PLAN_SIGNATURES_H

#include "support/shape.h"

/* A plan stores an op's name, so these numbers may change. */
typedef enum {
#define OP(kind, ...) DPT_OP_##kind,
#define GRADIENT_OP(kind, ...) DPT_OP_##kind##_GRADIENT,
#define ELEMENTWISE(kind, ...) OP(kind) GRADIENT_OP(kind)
#include "formats/plan/ops.def"
#undef OP
#undef GRADIENT_OP
#undef ELEMENTWISE
    DPT_OP_COUNT
} dpt_op_kind;

/* With none of these, an operand is a tensor of floats that must be there, and may have a row for each sample. */
enum {
    DPT_OPTIONAL = 1 << 0,
    DPT_REPEATS = 1 << 1,    /* the operands at the end that have this may come again, as a group */
    DPT_ANY_TYPE = 1 << 2,   /* but a handle */
    DPT_IS_HANDLE = 1 << 3,  /* it has no data, or none that a run reads */
    DPT_SHAPE_ONLY = 1 << 4, /* nothing else of it is read */
    DPT_IS_LABEL = 1 << 5,
    DPT_STORED = 1 << 6,       /* nets usually keep it as state */
    DPT_WHOLE = 1 << 7,        /* it has no rows: each device needs all of it, or gets all of it */
    DPT_SUMMED = 1 << 8,       /* an output that is a sum over the rows */
    DPT_LINEAR = 1 << 9,       /* the op is linear in it, so a partial can pass through */
    DPT_TERM = 1 << 10,        /* the op is linear in all such inputs together */
    DPT_MAY_BE_OWN = 1 << 11,  /* it may be a statistic of one device's rows */
    DPT_UNPLACED = 1 << 12,    /* the op gives the same however this is spread over the devices */
    DPT_LASTS = 1 << 13,       /* an output that keeps its memory from one run to the next */
    DPT_STAYS_FLOAT = 1 << 14, /* --dtype leaves it as it is */
    DPT_UNTRAINED = 1 << 15,   /* it gets no gradient, so nothing that trains may lie behind it */
    DPT_COMES_LATE = 1 << 16,  /* only a pass that follows gradients and placement gives it, so no rule covers it */
};

enum { DPT_MAX_OVERWRITES = 2 };

typedef struct dpt_slot {
    const char *name;
    unsigned flags;
    dpt_type type; /* of an input; 0 stands for float */
    /* An output's memory. If it is as large as the input `view_of`, it is that input's bytes. Otherwise it takes over
     * the first of the inputs in `overwrites` that is as large and is needed no longer. */
    const char *view_of, *overwrites[DPT_MAX_OVERWRITES];
} dpt_slot;

typedef struct dpt_slots {
    const dpt_slot *items;
    size_t count;
} dpt_slots;

/* The numbers are those of plan.proto, which has no DPT_ATTR_ANY. */
typedef enum {
    DPT_ATTR_INT,
    DPT_ATTR_FLOAT,
    DPT_ATTR_TEXT,
    DPT_ATTR_INTS,
    DPT_ATTR_FLOATS,
    DPT_ATTR_ANY
} dpt_attr_kind;

enum {
    DPT_ATTR_FIXED = 1 << 0,    /* only its default is implemented */
    DPT_ATTR_INTERNAL = 1 << 1, /* a net may not give it */
};

typedef struct dpt_attr_spec {
    const char *name;
    dpt_attr_kind kind;
    double number; /* the default: of a list, for each element */
    const char *text;
    unsigned flags;
} dpt_attr_spec;

typedef struct dpt_attr_specs {
    const dpt_attr_spec *items;
    size_t count;
} dpt_attr_specs;

enum {
    DPT_IS_INTERNAL = 1 << 0,  /* only dpt makes it: a net may not */
    DPT_IS_OPTIMIZER = 1 << 1, /* its role is always update */
    DPT_IS_FILL = 1 << 2,
    DPT_IS_COLLECTIVE = 1 << 3,
    DPT_IS_ELEMENTWISE = 1 << 4, /* it is a line of elementwise.def */
    DPT_IS_LOSS = 1 << 5,        /* an unread scalar that comes from it is a loss */
    DPT_NO_GRADIENT = 1 << 6,    /* gradients stop here, by design */
    DPT_SHARES_STATE = 1 << 7,   /* devices that share memory may keep one copy of a state that it writes */
    DPT_IS_FORMAT_2 = 1 << 8,    /* a plan of format 1 cannot hold it */
    DPT_IS_LIGHT = 1 << 9,       /* its speed is that of memory, and its results need no more bits than its operands */
};

typedef struct dpt_signature {
    dpt_op_kind kind;
    const char *name;
    dpt_slots inputs, outputs;
    dpt_attr_specs attrs;
    unsigned flags;
    /* For a gradient op, whose. It takes that op's attributes too, and names its operands after that op's: `x` is the
     * same operand, and `dx` its gradient. */
    dpt_op_kind forward;
} dpt_signature;

extern const dpt_signature dpt_signatures[DPT_OP_COUNT];

/* That of DPT_OP_UNKNOWN if no op has this name. */
const dpt_signature *dpt_signature_find(const char *name);

/* The slot of the operand at INDEX; past the last, one with no name. */
const dpt_slot *dpt_slot_at(dpt_slots slots, size_t index);
/* NULL if there is none. */
const dpt_slot *dpt_slot_find(dpt_slots slots, const char *name);
/* The index of the operand NAME; for one that repeats, of its NTH. */
size_t dpt_slot_index(dpt_slots slots, const char *name, size_t nth);
/* How many of COUNT operands are a NAME. */
size_t dpt_slot_count(dpt_slots slots, const char *name, size_t count);

static inline bool dpt_slot_has(dpt_slots slots, size_t index, unsigned flags)
{
    return dpt_slot_at(slots, index)->flags & flags;
}

/* NULL if the op does not take it. */
const dpt_attr_spec *dpt_signature_takes(const dpt_signature *signature, const char *attr);
/* The same for one that it must take. */
const dpt_attr_spec *dpt_signature_default(const dpt_signature *signature, const char *attr);

#endif
