/* What node.c and lower.c share while a routine is built. A back end that merges launches looks here too. */
#ifndef DPT_RUNTIME_LOAD_LOWERING_H
#define DPT_RUNTIME_LOAD_LOWERING_H

#include "runtime/routine.h"

typedef struct dpt_lowering {
    dpt_routine *routine;
    const dpt_bindings *bindings;
    dpt_tensor **tensors; /* by value index, once it is written */
    size_t *last_read;    /* by value index: the index of the last op that names it as an input */
} dpt_lowering;

/* The state of a task that dpt_add_launch added. */
typedef struct dpt_launch {
    dpt_formula formula;
    dpt_args args;
    dpt_tensor *operands[DPT_MAX_OPERANDS];
} dpt_launch;

/* The value at that index of the program, in the layout BLOCK. */
dpt_tensor *dpt_node_value(dpt_node *node, int32_t index, int64_t block);
/* Copies into place any output that was written in another type, or in another layout than its own memory has. */
void dpt_node_finish(dpt_node *node);

/* Gives each buffer an offset, so that those that are in use at the same time do not overlap. They must be in the order
 * of their `first`. Returns the bytes needed. */
size_t dpt_pack_buffers(dpt_buffer *const *buffers, size_t count);

/* slices.c. The first starts NODE's ReduceScatter or Allgather, and gives the tensor that it works in. The second
 * follows the wait, with NODE's index that of the op which waits. */
dpt_tensor *dpt_slices_start(dpt_node *node);
void dpt_slices_finish(dpt_node *node, dpt_tensor *whole);
/* Follows an op of the init program: gives each device its slice of any sliced state that the op has filled. */
void dpt_slices_deal(dpt_node *node);

/* traffic.c */
dpt_traffic dpt_traffic_of(const dpt_node *node, dpt_tensor *const operands[DPT_MAX_OPERANDS]);

#endif
