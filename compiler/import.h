/* Reads the user's net, whatever its format. */
#ifndef DPT_COMPILER_IMPORT_H
#define DPT_COMPILER_IMPORT_H

#include "compiler/ir/model.h"

/* From options.net. */
DPT_MUST_USE dpt_status dpt_import(dpt_model *model);

#endif
