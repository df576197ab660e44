/* A walk over the elements of a shape, in order, through tensors that each have their own strides. */
#ifndef DPT_RUNTIME_KERNELS_STRIDES_H
#define DPT_RUNTIME_KERNELS_STRIDES_H

#include "runtime/kernels/formulas.h"

enum { DPT_WALK_RANK = 9 /* the most axes, and a block of channels */, DPT_WALKERS = 4 };

/* The last axis comes first. It is the columns of the grid, and the others are its rows. Zeroed, it has no axes. */
typedef struct dpt_walk {
    int rank;
    int64_t dims[DPT_WALK_RANK], strides[DPT_WALKERS][DPT_WALK_RANK];
} dpt_walk;

/* Where ROW starts in each tensor. */
DPT_PORTABLE void dpt_walk_starts(const dpt_walk *walk, int64_t row, int64_t out_starts[DPT_WALKERS])
{
    for (int walker = 0; walker < DPT_WALKERS; walker++)
        out_starts[walker] = 0;
    for (int axis = 1; axis < walk->rank; axis++) {
        int64_t rest = axis + 1 < walk->rank ? row / walk->dims[axis] : 0;
        for (int walker = 0; walker < DPT_WALKERS; walker++)
            out_starts[walker] += (row - rest * walk->dims[axis]) * walk->strides[walker][axis];
        row = rest;
    }
}

/* Puts an axis before those that it has, or merges it with the first if every tensor runs straight on. */
static inline void dpt_walk_add(dpt_walk *walk, int64_t size, const int64_t strides[DPT_WALKERS])
{
    if (size == 1)
        return;
    int last = walk->rank - 1;
    bool merges = last >= 0;
    for (int walker = 0; merges && walker < DPT_WALKERS; walker++)
        merges = strides[walker] == walk->strides[walker][last] * walk->dims[last];
    if (merges) {
        walk->dims[last] *= size;
        return;
    }
    for (int walker = 0; walker < DPT_WALKERS; walker++)
        walk->strides[walker][walk->rank] = strides[walker];
    walk->dims[walk->rank++] = size;
}

static inline dpt_args dpt_walk_grid(const dpt_walk *walk)
{
    dpt_args args = {1};
    args.columns = walk->dims[0];
    for (int axis = 1; axis < walk->rank; axis++)
        args.rows *= walk->dims[axis];
    return args;
}

#endif
