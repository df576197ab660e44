/* A model as a plan. */
#ifndef DPT_COMPILER_EXPORT_PLAN_H
#define DPT_COMPILER_EXPORT_PLAN_H

#include "compiler/ir/model.h"

/* The message lives in ARENA and points into the model. The model may be at any stage. */
Dpt__Plan *dpt_export_plan(dpt_arena *arena, dpt_model *model);
/* Writes PLAN, which dpt_export_plan made of MODEL, with the given tensors that it still uses. */
DPT_MUST_USE dpt_status dpt_export_plan_file(dpt_model *model, const Dpt__Plan *plan, const char *path);

#endif
