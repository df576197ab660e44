/* The --log file: a line of JSON for each update and each test pass. */
#ifndef DPT_TOOLS_RUN_LOG_H
#define DPT_TOOLS_RUN_LOG_H

#include "runtime/session.h"

/* Zeroed, it writes nothing. With a path, the file is made at the first line, so a run that fails before has left it.
 */
typedef struct dpt_log {
    const char *path;
    FILE *stream;
    bool appends;
    int64_t resumed, tests_kept; /* the file already has this many test lines for that iteration */
} dpt_log;

/* Goes on in the same file. If CUTS, the lines past ITERATION go first, since the run will write them again. */
DPT_MUST_USE dpt_status dpt_log_resume(dpt_log *log, int64_t iteration, bool cuts);
/* Makes the file, if no line has. */
DPT_MUST_USE dpt_status dpt_log_open(dpt_log *log);
/* Puts the lines on the disk, where the file allows it. */
void dpt_log_sync(dpt_log *log);
/* NET names the test net, where there are several; or it is NULL. */
DPT_MUST_USE dpt_status dpt_log_write(dpt_log *log, const char *phase, const char *net, int64_t iteration,
                                      double seconds, const dpt_result *result);
DPT_MUST_USE dpt_status dpt_log_close(dpt_log *log);

#endif
