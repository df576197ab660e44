/* The command line of dpt-compile. */
#ifndef DPT_TOOLS_COMPILE_FLAGS_H
#define DPT_TOOLS_COMPILE_FLAGS_H

#include "compiler/caffe2/export/export.h"

typedef struct dpt_compile_command {
    dpt_options options;
    const char *output;
    dpt_caffe2_job job;
    bool print_after_all;
    bool done;                      /* it asked only for help */
    dpt_strings inputs, stepvalues; /* as typed */
} dpt_compile_command;

/* The flags that shape a plan, which dpt-inspect takes too. Parse them, set options.net and any output, and finish. */
dpt_flags dpt_compile_flags(dpt_arena *arena, dpt_compile_command *out_command);
DPT_MUST_USE dpt_status dpt_compile_flags_finish(dpt_arena *arena, dpt_compile_command *command);

DPT_MUST_USE dpt_status dpt_compile_flags_parse(dpt_arena *arena, size_t count, const char *const *words,
                                                dpt_compile_command *out_command);
/* Fails if an output would replace the file SOURCE, which may be NULL. */
DPT_MUST_USE dpt_status dpt_compile_flags_protect(const dpt_compile_command *command, const char *source);

#endif
