/* A chain is a few functions of functions.def, of which each may read the result of the one before. The op Chain is
 * one, and so is any op that works element by element. This is C for the host and CUDA C++ for a GPU. */
#ifndef DPT_FORMATS_PLAN_CHAIN_H
#define DPT_FORMATS_PLAN_CHAIN_H

#include "formats/plan/functions.h"

enum { DPT_CHAIN_STEPS = 8, DPT_CHAIN_OPERANDS = 4, DPT_FUNCTION_ARGUMENTS = 4 };
/* Where an argument comes from. Plans store these numbers; the n-th operand, from 0, is DPT_FROM_OPERAND + n. */
enum { DPT_FROM_NOWHERE, DPT_FROM_CONSTANT, DPT_FROM_LAST_STEP, DPT_FROM_OPERAND };
#define DPT_FROM(operand) (DPT_FROM_OPERAND + (operand))

/* The arguments are a, b, c and dy. */
typedef struct dpt_chain_step {
    dpt_function function;
    uint8_t from[DPT_FUNCTION_ARGUMENTS];
    float constants[DPT_FUNCTION_ARGUMENTS];
} dpt_chain_step;

typedef struct dpt_chain {
    int count;
    dpt_chain_step steps[DPT_CHAIN_STEPS];
} dpt_chain;

#endif
