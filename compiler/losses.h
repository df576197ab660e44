/* The losses that --loss names, for a net that has none. */
#ifndef DPT_COMPILER_LOSSES_H
#define DPT_COMPILER_LOSSES_H

#include "compiler/ir/model.h"

/* Gives GRAPH the loss that CHOICE, KIND[:OUTPUT], names, with any input and metric that go with it. Of the graph's own
 * outputs, the scalars stay, and those that --output names. */
DPT_MUST_USE dpt_status dpt_loss_attach(dpt_model *model, dpt_graph *graph, const char *choice);
/* The input `label`, or NULL. */
dpt_value *dpt_loss_find_label(const dpt_graph *graph);

#endif
