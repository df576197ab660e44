/* Assertions for the C tests. A failure prints its place and ends the program with exit 1. */
#ifndef DPT_TEST_SUPPORT_CHECK_H
#define DPT_TEST_SUPPORT_CHECK_H

#include "support/status.h"

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))
#define CHECK_OK(call) check_ok(__FILE__, __LINE__, (call))
/* The call must fail, with WORDS in its message. */
#define CHECK_FAILS(call, words) check_fails(__FILE__, __LINE__, (call), (words))

DPT_PRINTF(3) _Noreturn void check_failed(const char *file, int line, const char *format, ...);
void check_ok(const char *file, int line, dpt_status status);
void check_fails(const char *file, int line, dpt_status status, const char *words);

#endif
