/* Questions to an op, which its signature answers. Operands and attributes go by name. */
#ifndef DPT_COMPILER_IR_OP_H
#define DPT_COMPILER_IR_OP_H

#include "compiler/ir/graph.h"

typedef struct dpt_values {
    dpt_value *const *items;
    size_t count;
} dpt_values;

/* An op with that many empty slots, or as many as its signature has. It is in no graph yet. */
dpt_op *dpt_op_create(dpt_arena *arena, dpt_op_kind kind, size_t input_count, size_t output_count);

/* These two take NULL. */
static inline bool dpt_op_is(const dpt_op *op, dpt_op_kind kind)
{
    return op && op->signature->kind == kind;
}

static inline bool dpt_op_has(const dpt_op *op, unsigned flags)
{
    return op && (op->signature->flags & flags);
}

static inline bool dpt_op_is_gradient(const dpt_op *op)
{
    return op->signature->forward;
}

/* The operand NAME, to read or to assign; NULL if it is absent. Of one that repeats, the first or the NTH. These
 * evaluate OP twice. */
#define DPT_INPUT(op, name) DPT_NTH_INPUT(op, name, 0)
#define DPT_OUTPUT(op, name) ((op)->outputs[dpt_slot_index((op)->signature->outputs, name, 0)])
#define DPT_NTH_INPUT(op, name, nth) ((op)->inputs[dpt_slot_index((op)->signature->inputs, name, nth)])
size_t dpt_op_input_count(const dpt_op *op, const char *name);
/* For code that serves ops with different signatures: NULL also if this one has no such operand. */
dpt_value *dpt_op_find_input(const dpt_op *op, const char *name);
dpt_value *dpt_op_find_output(const dpt_op *op, const char *name);

/* For code that serves any op: what it chiefly works on, and what it chiefly gives. These come first. */
static inline dpt_value *dpt_op_subject(const dpt_op *op)
{
    return op->input_count ? *op->inputs : NULL;
}

static inline dpt_value *dpt_op_result(const dpt_op *op)
{
    return op->output_count ? *op->outputs : NULL;
}

/* For loops over the operands. NAMES are separated by spaces. */
bool dpt_op_input_is(const dpt_op *op, size_t index, const char *names);
bool dpt_op_output_is(const dpt_op *op, size_t index, const char *names);

static inline bool dpt_op_input_has(const dpt_op *op, size_t index, unsigned flags)
{
    return dpt_slot_has(op->signature->inputs, index, flags);
}

static inline bool dpt_op_reads_shape(const dpt_op *op, size_t index)
{
    return dpt_op_input_has(op, index, DPT_SHAPE_ONLY);
}

/* Where OP keeps the input that output INDEX would first overwrite, such as a state that it renews; or NULL. */
dpt_value **dpt_op_overwritten(const dpt_op *op, size_t index);

static inline bool dpt_op_takes(const dpt_op *op, const char *attr)
{
    return dpt_signature_takes(op->signature, attr);
}

/* NULL if OP does not give it. */
static inline const dpt_attr *dpt_op_attr(const dpt_op *op, const char *name)
{
    return dpt_attr_find(&op->attrs, name);
}

/* What OP gives, or else its signature's default. */
int64_t dpt_op_int(const dpt_op *op, const char *name);
float dpt_op_float(const dpt_op *op, const char *name);
const char *dpt_op_text(const dpt_op *op, const char *name);
/* Refuses an attribute that is set to anything but the one value that we implement. */
DPT_MUST_USE dpt_status dpt_op_check_fixed(const dpt_op *op);

#endif
