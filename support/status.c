#include "support/status.h"

#include "support/memory.h"
#include "support/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static dpt_status make(int exit_code, char *message)
{
    dpt_status status = dpt_alloc(1, sizeof *status);
    status->message = message;
    status->exit_code = exit_code;
    return status;
}

dpt_status(dpt_error)(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dpt_status status = make(1, dpt_vformat(format, args));
    va_end(args);
    return status;
}

dpt_status(dpt_usage_error)(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dpt_status status = make(2, dpt_vformat(format, args));
    va_end(args);
    return status;
}

dpt_status(dpt_system_error)(const char *path, const char *action)
{
    dpt_status status = dpt_error("cannot %s: %s", action, strerror(errno));
    dpt_status_add_place(status, "%s", path);
    return status;
}

void dpt_status_add_place(dpt_status failure, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *outer = dpt_vformat(format, args);
    va_end(args);
    char *inner = failure->place;
    failure->place = inner ? dpt_format("%s: %s", outer, inner) : dpt_format("%s", outer);
    free(outer);
    free(inner);
}

char *dpt_status_text(const dpt_failure *failure, const char *program)
{
    return dpt_format("%s: error: %s", failure->place ? failure->place : program, failure->message);
}

int dpt_status_report(dpt_status status, const char *program)
{
    if (!status)
        return 0;
    char *text = dpt_status_text(status, program);
    char *safe = dpt_printable(text);
    fprintf(stderr, "%s\n", safe);
    int exit_code = status->exit_code;
    free(safe);
    free(text);
    dpt_status_free(status);
    return exit_code;
}

void dpt_status_free(dpt_status status)
{
    if (!status)
        return;
    free(status->place);
    free(status->message);
    free(status);
}
