/* What dpt reads of a JPEG's markers for itself. */
#ifndef DPT_FORMATS_DATA_JPEG_SEGMENTS_H
#define DPT_FORMATS_DATA_JPEG_SEGMENTS_H

#include "support/file.h"

/* EXIF's number for it, from 1 (upright, or not stated) to 8. */
int dpt_jpeg_orientation(dpt_bytes file);
/* Copies FILE without the flaws that lose no pixels, or its application segments. OUT has room for all of FILE. */
dpt_bytes dpt_jpeg_tidy(dpt_bytes file, uint8_t *out);

#endif
