/* Placement: the dataflow analysis that all parallelising rests on. It follows from each op's signature and axis rule.
 */
#ifndef DPT_COMPILER_IR_PLACEMENT_H
#define DPT_COMPILER_IR_PLACEMENT_H

#include "compiler/ir/op.h"

/* What an op needs of one input before the replicas can each run it alone. */
typedef struct dpt_need {
    enum {
        DPT_AS_IS,
        DPT_NEEDS_WHOLE, /* a partial must be reduced first */
        DPT_NEEDS_ROWS,  /* a whole value that runs along the batch must be cut to this device's rows */
    } kind;
    dpt_split split; /* where those lie */
} dpt_need;

typedef struct dpt_spread {
    dpt_placement placement;
    dpt_split split;
} dpt_spread;

typedef struct dpt_placing {
    dpt_need *needs;     /* by input */
    dpt_spread *outputs; /* once those are met */
    /* If not NULL, how the op mixes the samples, so that it cannot be divided. The rest is then as if it could: that
     * serves a graph which runs whole on one device. */
    const char *mixes;
} dpt_placing;

/* REDUCED, if not NULL, says by value id which partials arrive whole. */
dpt_placing dpt_op_place(dpt_arena *arena, const dpt_graph *graph, const dpt_op *op, const bool *reduced);
/* Gives OP's outputs their placements. */
void dpt_placing_apply(const dpt_placing *placing, const dpt_op *op);

typedef struct dpt_placements {
    bool *reduced;       /* by value id: a partial that something needs whole, so that every reader gets it whole */
    dpt_placing *ops;    /* by op index */
    const dpt_op *mixer; /* the first op that mixes the samples, or NULL */
    const char *mixes;   /* how */
    const dpt_op *takes_rows; /* an op that needs rows of a whole value, or NULL. Either ties the graph to its batch */
} dpt_placements;

/* Sets the placement of every value that an op writes, assuming that each need is met. */
dpt_placements dpt_graph_place(dpt_graph *graph);
/* Where the Sum OP has terms of both kinds, appends a Sum of its partials for it to read, so one reduce serves. */
DPT_MUST_USE dpt_status dpt_group_partials(dpt_graph *graph, dpt_op *op);
/* The error for the `mixer`. CONSEQUENCE goes on from "so". */
DPT_MUST_USE dpt_status dpt_placements_refuse(const dpt_placements *placements, const char *consequence);

#endif
