/* A whole compile: import, then each pass in turn. */
#ifndef DPT_PASSES_PIPELINE_H
#define DPT_PASSES_PIPELINE_H

#include "compiler/ir/model.h"

typedef void dpt_pass_observer(dpt_model *model, const char *pass);

/* Reads options.net, and stops early at options.stop_after. AFTER_EACH may be NULL. */
DPT_MUST_USE dpt_status dpt_compile(dpt_model *model, dpt_pass_observer *after_each);

#endif
