/* Errors as values. A status is NULL on success; otherwise whoever holds it owns it, and must return, report or free
 * it. It reads "PLACE: error: MESSAGE", and gains places, outermost first, as it rises. */
#ifndef DPT_SUPPORT_STATUS_H
#define DPT_SUPPORT_STATUS_H

#include <stdbool.h>
#include <stddef.h>

#define DPT_MUST_USE __attribute__((warn_unused_result))
#define DPT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define DPT_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct dpt_failure {
    char *place; /* NULL until a caller adds one */
    char *message;
    int exit_code; /* 1, or 2 for bad usage */
} dpt_failure;
typedef dpt_failure *dpt_status;

#define DPT_OK ((dpt_status)NULL)
#define DPT_TRY(call)                                                                                                  \
    do {                                                                                                               \
        dpt_status tried_ = (call);                                                                                    \
        if (tried_)                                                                                                    \
            return tried_;                                                                                             \
    } while (0)

DPT_MUST_USE DPT_PRINTF(1) __attribute__((returns_nonnull)) dpt_status dpt_error(const char *format, ...);
DPT_MUST_USE DPT_PRINTF(1) __attribute__((returns_nonnull)) dpt_status dpt_usage_error(const char *format, ...);
/* "PATH: error: cannot ACTION: " and the text of errno. */
DPT_MUST_USE __attribute__((returns_nonnull)) dpt_status dpt_system_error(const char *path, const char *action);

DPT_PRINTF(2) void dpt_status_add_place(dpt_status failure, const char *format, ...);
/* Yields STATUS, with a printf-style place put before any that it has. DPT_OK passes through. */
#define DPT_AT(status, ...)                                                                                            \
    __extension__({                                                                                                    \
        dpt_status placed_ = (status);                                                                                 \
        if (placed_)                                                                                                   \
            dpt_status_add_place(placed_, __VA_ARGS__);                                                                \
        placed_;                                                                                                       \
    })

/* Keeps FIRST if it is an error and frees SECOND; otherwise gives SECOND. For clean-up that may fail too. */
DPT_MUST_USE static inline dpt_status dpt_status_first(dpt_status first, dpt_status second);
/* The whole text, which the caller frees. PROGRAM stands in for a missing place. */
char *dpt_status_text(const dpt_failure *failure, const char *program);
/* Prints an error to stderr and frees it. Gives the exit code: 0 for DPT_OK. */
int dpt_status_report(dpt_status status, const char *program);
void dpt_status_free(dpt_status status);

static inline dpt_status dpt_status_first(dpt_status first, dpt_status second)
{
    if (!first)
        return second;
    dpt_status_free(second);
    return first;
}

#ifdef __clang_analyzer__ /* which does not read returns_nonnull, and would follow errors as if they were DPT_OK */
#define DPT_FAILED(status) ((status) ?: (__builtin_unreachable(), DPT_OK))
#define dpt_error(...) DPT_FAILED(dpt_error(__VA_ARGS__))
#define dpt_usage_error(...) DPT_FAILED(dpt_usage_error(__VA_ARGS__))
#define dpt_system_error(...) DPT_FAILED(dpt_system_error(__VA_ARGS__))
#endif

#endif
