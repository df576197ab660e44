/* Whole files of other kinds, which people give in the place of a net. */
#ifndef DPT_FORMATS_NETS_OTHER_FILES_H
#define DPT_FORMATS_NETS_OTHER_FILES_H

#include "support/file.h"

/* What a file that is no net is, and what to do with it; or NULL. */
const char *dpt_other_file_kind(dpt_bytes bytes);

#endif
