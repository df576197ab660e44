/* Chooses the options with which a plan fits --memory-limit. */
#ifndef DPT_TOOLS_COMPILE_FIT_H
#define DPT_TOOLS_COMPILE_FIT_H

#include "compiler/ir/options.h"

/* Changes OPTIONS, and says how in OUT_NOTE, which is in ARENA. If nothing fits, the error names the least that would.
 */
DPT_MUST_USE dpt_status dpt_fit_memory(dpt_arena *arena, dpt_options *options, const char **out_note);

#endif
