/* --save-net: the user's net, to go with the weights that dpt-run saves. */
#ifndef DPT_COMPILER_SAVE_NET_H
#define DPT_COMPILER_SAVE_NET_H

#include "compiler/ir/model.h"

/* Writes the model's file in its own format, text or binary, as --num-labels left it. Atomic. */
DPT_MUST_USE dpt_status dpt_save_net(dpt_model *model, const char *path);

#endif
