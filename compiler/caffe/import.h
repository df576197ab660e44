/* The Caffe importer. It builds forward graphs only, at the net's own batch, and never writes that batch into a
 * divisor, so later passes may change it. docs/caffe.md says how Caffe's files map to dpt. */
#ifndef DPT_COMPILER_CAFFE_IMPORT_H
#define DPT_COMPILER_CAFFE_IMPORT_H

#include "compiler/ir/model.h"

/* FILE is a net or a solver. Fills the model's file, step, tests and states, and all that a solver gives. */
DPT_MUST_USE dpt_status dpt_import_caffe(dpt_model *model, const dpt_net_file *file);
/* Fills only the solver, the schedule and `accumulate`, for a net of another format. */
DPT_MUST_USE dpt_status dpt_import_caffe_solver(dpt_model *model, const char *path);

#endif
