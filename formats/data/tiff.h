/* The tags of a TIFF's first image. EXIF has the same form. */
#ifndef DPT_FORMATS_DATA_TIFF_H
#define DPT_FORMATS_DATA_TIFF_H

#include "support/file.h"

bool dpt_tiff_matches(dpt_bytes file);
/* The integer INDEX of TAG, or OTHERWISE if FILE does not hold it. */
int64_t dpt_tiff_tag(dpt_bytes file, int tag, uint64_t index, int64_t otherwise);

#endif
