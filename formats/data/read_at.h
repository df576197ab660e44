/* Reading data that a run depends on. Unlike a mapping, it gives an error and no signal if the file has shrunk. */
#ifndef DPT_FORMATS_DATA_READ_AT_H
#define DPT_FORMATS_DATA_READ_AT_H

#include "support/file.h"

/* Thread-safe. The caller names the file. */
DPT_MUST_USE dpt_status dpt_read_at(int fd, uint64_t offset, size_t size_bytes, uint8_t *out);

#endif
