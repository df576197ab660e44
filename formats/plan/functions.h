/* The functions of the op Map, which functions.def lists. This is C for the host and CUDA C++ for a GPU. */
#ifndef DPT_FORMATS_PLAN_FUNCTIONS_H
#define DPT_FORMATS_PLAN_FUNCTIONS_H

#include "support/curves.h"

#include <ctype.h>

typedef enum {
#define FUNCTION(name, ...) DPT_FUNCTION_##name,
#include "formats/plan/functions.def"
#undef FUNCTION
    DPT_FUNCTION_COUNT
} dpt_function;

DPT_PORTABLE double dpt_function_apply(dpt_function function, double a, double b, double c, double dy)
{
    switch (function) {
#define FUNCTION(name, ...)                                                                                            \
    case DPT_FUNCTION_##name:                                                                                          \
        return __VA_ARGS__;
#include "formats/plan/functions.def"
#undef FUNCTION
    default:
        return 0;
    }
}

static inline bool dpt_function_is_common(dpt_function function)
{
    enum {
#define DPT_COMMON_FUNCTIONS_ONLY
#define FUNCTION(name, ...) COMMON_##name,
#include "formats/plan/functions.def"
#undef FUNCTION
#undef DPT_COMMON_FUNCTIONS_ONLY
        COMMON_COUNT
    };
    return (int)function < COMMON_COUNT;
}

static inline const char *dpt_function_name(dpt_function function)
{
    static const char *const names[] = {
#define FUNCTION(name, ...) #name,
#include "formats/plan/functions.def"
#undef FUNCTION
    };
    return names[function];
}

/* Whether the formula names OPERAND: a, b, c or dy. */
static inline bool dpt_function_reads(dpt_function function, const char *operand)
{
    static const char *const formulas[] = {
#define FUNCTION(name, ...) " " #__VA_ARGS__,
#include "formats/plan/functions.def"
#undef FUNCTION
    };
    for (const char *at = strstr(formulas[function], operand); at; at = strstr(at + 1, operand))
        if (!isalnum(at[-1]) && !isalnum(at[strlen(operand)]))
            return true;
    return false;
}

/* DPT_FUNCTION_COUNT if there is none. */
static inline dpt_function dpt_function_find(const char *name)
{
    int function = 0;
    while (function < DPT_FUNCTION_COUNT && strcmp(dpt_function_name((dpt_function)function), name) != 0)
        function++;
    return (dpt_function)function;
}

#endif
