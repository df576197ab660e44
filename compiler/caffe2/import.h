/* Caffe2 nets into a model: the init net, the step, and any test net. */
#ifndef DPT_COMPILER_CAFFE2_IMPORT_H
#define DPT_COMPILER_CAFFE2_IMPORT_H

#include "compiler/ir/model.h"

/* FILE holds a NetDef or a PlanDef. */
DPT_MUST_USE dpt_status dpt_import_caffe2(dpt_model *model, const dpt_net_file *file);

#endif
