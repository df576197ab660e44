/* Command lines, from a table. Every long flag takes "--flag value" and "--flag=value", and "_" for "-". */
#ifndef DPT_SUPPORT_FLAGS_H
#define DPT_SUPPORT_FLAGS_H

#include "support/memory.h"

#include <stdint.h>

typedef DPT_VEC(const char *) dpt_strings;

/* Set one target. A flag that is not given leaves its target as it is. */
typedef struct dpt_flag {
    const char *names; /* "--devices --num-gpus": the first is shown, the rest are aliases. NULL: a heading */
    const char *value; /* what the help calls the value; for `text`, "a|b|c" also lists all that it may be */
    const char *help;
    bool *on;
    int64_t *integer;
    double *number;
    const char **text;
    dpt_strings *list; /* may be given many times */
    int64_t at_least;  /* for `integer` and `number` */
} dpt_flag;

typedef struct dpt_flags {
    const dpt_flag *items;
    size_t count;
    bool is_unlisted; /* --help leaves them to another command's */
} dpt_flags;

typedef struct dpt_command {
    const char *name;
    const char *usage;    /* what follows the name */
    const char *about;    /* a paragraph */
    const char *examples; /* indented lines */
    dpt_flags tables[4];
    bool is_quiet; /* it gives no warning of a flag that is repeated */
} dpt_command;

/* Parses the COUNT words that follow the program's name; those that are no flags go to OUT_OPERANDS. Texts point into
 * WORDS. After --help or --version it has printed the answer, and sets OUT_DONE. */
DPT_MUST_USE dpt_status dpt_flags_parse(dpt_arena *arena, const dpt_command *command, size_t count,
                                        const char *const *words, dpt_strings *out_operands, bool *out_done);
/* Splits the value of FLAG at its last "=" (its first, if FIRST), as "NAME=REST". FORM shows the right form. */
DPT_MUST_USE dpt_status dpt_flags_split(dpt_arena *arena, const char *flag, const char *form, const char *value,
                                        bool first, const char **out_name, const char **out_rest);

#endif
