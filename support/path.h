/* The names of files. */
#ifndef DPT_SUPPORT_PATH_H
#define DPT_SUPPORT_PATH_H

#include <stdbool.h>

/* Whether both name one regular file that exists. Either may be NULL. */
bool dpt_file_is_same(const char *a, const char *b);
/* As rename(2), and it lasts through a power cut. */
int dpt_file_rename(const char *from, const char *to);

#endif
