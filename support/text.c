#include "support/text.h"

#include "support/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

char *dpt_vformat(const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t size = length < 0 ? 1 : (size_t)length + 1;
    char *text = dpt_alloc(size, 1);
    vsnprintf(text, size, format, args);
    return text;
}

char *dpt_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = dpt_vformat(format, args);
    va_end(args);
    return text;
}

char *dpt_printable(const char *text)
{
    size_t left = strlen(text);
    char *safe = dpt_alloc(left + 1, 4), *out = safe;
    while (left) {
        ucs4_t code;
        int length = u8_mbtoucr(&code, (const uint8_t *)text, left);
        if (length < 0 || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
            out += snprintf(out, 5, "\\x%02x", (unsigned char)*text);
            length = 1;
        } else {
            out = mempcpy(out, text, (size_t)length);
        }
        text += length;
        left -= (size_t)length;
    }
    return safe;
}

void dpt_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = dpt_vformat(format, args);
    va_end(args);
    char *safe = dpt_printable(text);
    fprintf(stderr, "%s\n", safe);
    free(safe);
    free(text);
}

dpt_text dpt_amount_text(double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    size_t power = 0;
    for (; amount >= 1000 && power + 1 < DPT_COUNT(prefixes); power++)
        amount /= 1000;
    dpt_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s%s", power ? 1 + (amount < 10) : 0, amount, prefixes[power], unit);
    return out;
}

dpt_text dpt_bytes_text(double bytes)
{
    return dpt_amount_text(bytes, "B");
}

dpt_text dpt_number_text(int64_t number)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, number);
    dpt_text out = {{0}};
    for (int i = 0, at = 0; i < length; i++) {
        if (i > (number < 0) && (length - i) % 3 == 0)
            out.text[at++] = ',';
        out.text[at++] = digits[i];
    }
    return out;
}

dpt_text dpt_seconds_text(double seconds)
{
    dpt_text out;
    long whole = seconds < 1e9 ? (long)seconds : 1000000000L;
    if (seconds < 60)
        snprintf(out.text, sizeof out.text, "%.1fs", seconds);
    else if (seconds < 3600)
        snprintf(out.text, sizeof out.text, "%ldm%02lds", whole / 60, whole % 60);
    else
        snprintf(out.text, sizeof out.text, "%ldh%02ldm", whole / 3600, whole / 60 % 60);
    return out;
}

bool dpt_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool dpt_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && dpt_equal(text + length - tail, suffix);
}

bool dpt_has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

enum { LONGEST_GUESS = 63 };

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[LONGEST_GUESS + 1], length = strlen(b);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t best = diagonal + (*a != b[j - 1]), gap = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = best < gap ? best : gap;
        }
    }
    return row[length];
}

void dpt_guess_offer(dpt_guess *guess, const char *candidate)
{
    size_t length = strlen(guess->typed);
    if (length > LONGEST_GUESS || strlen(candidate) > LONGEST_GUESS)
        return;
    size_t distance = edit_distance(guess->typed, candidate);
    if (distance <= (length > 4 ? 2 : 1) && (!guess->best || distance < guess->distance)) {
        guess->best = candidate;
        guess->distance = distance;
    }
}
