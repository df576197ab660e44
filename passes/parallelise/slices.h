/* What the passes that make slices share. */
#ifndef DPT_PASSES_PARALLELISE_SLICES_H
#define DPT_PASSES_PARALLELISE_SLICES_H

#include "compiler/ir/model.h"

/* Why the plan can have no slices, to follow "does nothing"; or NULL. */
const char *dpt_slices_obstacle(const dpt_model *model);
/* By state index: whether it is a weight that is large enough for a collective of its own. */
bool *dpt_slices_find_large(dpt_model *model);
/* Gives VALUE, which has the shape of the whole, the shape and placement of a slice. */
dpt_value *dpt_value_slice(const dpt_model *model, dpt_value *value);
/* Whether OP may have a slice for its subject: it scales that or sums it, and padding of zeros stays harmless. */
bool dpt_op_takes_slice(const dpt_op *op);

#endif
