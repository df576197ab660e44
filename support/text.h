/* Strings for people. */
#ifndef DPT_SUPPORT_TEXT_H
#define DPT_SUPPORT_TEXT_H

#include "support/status.h"

#include <stdarg.h>
#include <stdint.h>
#include <string.h>

/* Short text returned by value, for use within one expression: printf("%s", dpt_bytes_text(n).text). */
typedef struct dpt_text {
    char text[176];
} dpt_text;

/* The caller frees these. */
DPT_PRINTF(1) __attribute__((returns_nonnull)) char *dpt_format(const char *format, ...);
__attribute__((format(printf, 1, 0), returns_nonnull)) char *dpt_vformat(const char *format, va_list args);
/* TEXT as valid UTF-8 on one line: control characters and stray bytes become \xNN. */
__attribute__((returns_nonnull)) char *dpt_printable(const char *text);

/* Prints one line to stderr, made printable, so that users' names cannot drive the terminal. */
DPT_PRINTF(1) void dpt_say(const char *format, ...);

dpt_text dpt_amount_text(double amount, const char *unit); /* "196.3 GFLOP" */
dpt_text dpt_bytes_text(double bytes);                     /* "1.7 MB" */
dpt_text dpt_number_text(int64_t number);                  /* "431,080" */
dpt_text dpt_seconds_text(double seconds);                 /* "2m05s" */

static inline bool dpt_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline const char *dpt_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

bool dpt_starts_with(const char *text, const char *prefix);
bool dpt_ends_with(const char *text, const char *suffix);
/* Whether WORD is one of the space-separated WORDS. */
bool dpt_has_word(const char *words, const char *word);

/* Finds the candidate that TYPED is most likely a slip for: offer each in turn, then read `best` (NULL if none). */
typedef struct dpt_guess {
    const char *typed, *best;
    size_t distance;
} dpt_guess;
void dpt_guess_offer(dpt_guess *guess, const char *candidate);

#endif
