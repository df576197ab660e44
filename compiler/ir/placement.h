/* Placement over a whole graph: the dataflow analysis that all parallelising rests on. */
#ifndef DPT_COMPILER_IR_PLACEMENT_H
#define DPT_COMPILER_IR_PLACEMENT_H

#include "compiler/ops/ops.h"

typedef struct dpt_placements {
    bool *reduced;      /* by value id: a partial that something needs whole, so that every reader gets it whole */
    dpt_need **needs;   /* by op index, then by input */
    dpt_op *takes_rows; /* an op that needs rows of a whole value, which ties the graph to its batch; or NULL */
} dpt_placements;

/* Sets the placement of every value that an op writes, assuming that each need is met. If an op mixes rows, it still
 * sets them all, and gives the error; a graph that runs whole on one device may ignore it. */
DPT_MUST_USE dpt_status dpt_graph_place(dpt_graph *graph, dpt_placements *out_placements);

/* Whether input INDEX of OP is read only for its shape. */
static inline bool dpt_op_reads_shape(const dpt_op *op, size_t index)
{
    return dpt_signature_letter(op->info->inputs, index) == 's';
}

#endif
