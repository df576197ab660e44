#include "test/support/check.h"

#include "support/text.h"

#include <stdio.h>
#include <stdlib.h>

void check_failed(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, dpt_vformat(format, args));
    va_end(args);
    _Exit(1);
}

void check_ok(const char *file, int line, dpt_status status)
{
    if (status)
        check_failed(file, line, "%s", dpt_status_text(status, "dpt"));
}

void check_fails(const char *file, int line, dpt_status status, const char *words)
{
    if (!status)
        check_failed(file, line, "expected an error with '%s', found none", words);
    char *text = dpt_status_text(status, "dpt");
    if (!strstr(text, words))
        check_failed(file, line, "expected an error with '%s', found: %s", words, text);
    free(text);
    dpt_status_free(status);
}
