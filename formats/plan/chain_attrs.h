/* How ops say which chain they are, for the compiler and the runtime alike. */
#ifndef DPT_FORMATS_PLAN_CHAIN_ATTRS_H
#define DPT_FORMATS_PLAN_CHAIN_ATTRS_H

#include "formats/plan/chain.h"
#include "formats/plan/signatures.h"

/* For an op that is one function of its first input and, if it is a gradient op, of dy; otherwise DPT_FUNCTION_COUNT.
 */
dpt_function dpt_function_of_op(dpt_op_kind kind);
/* Such an op as a step, whose operands are its inputs. NUMBER gives the value of one of OP's attributes. */
dpt_chain_step dpt_step_of_op(const dpt_signature *signature, float (*number)(const void *op, const char *attr),
                              const void *op);

/* Those of the op Chain. */
typedef struct dpt_chain_attrs {
    const char *functions;
    const int64_t *sources;
    const float *constants;
    size_t source_count, constant_count;
} dpt_chain_attrs;

DPT_MUST_USE dpt_status dpt_chain_read(dpt_chain_attrs attrs, size_t operand_count, dpt_chain *out_chain);

#endif
