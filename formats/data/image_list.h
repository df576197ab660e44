/* Caffe's lists of images: a path and a label on each line, cut at the last space or tab. */
#ifndef DPT_FORMATS_DATA_IMAGE_LIST_H
#define DPT_FORMATS_DATA_IMAGE_LIST_H

#include "support/memory.h"

#include <stdint.h>

typedef struct dpt_listed_image {
    const char *path;
    int32_t label;
    uint32_t line;    /* from 1; 0 if it came from no list */
    bool lacks_label; /* as do all the lines of its list; it is then 0 */
} dpt_listed_image;
typedef DPT_VEC(dpt_listed_image) dpt_image_list;

/* PREFIX is put before each path. A byte order mark, CRLF and blank lines are allowed; an empty list is an error. */
DPT_MUST_USE dpt_status dpt_image_list_read(dpt_arena *arena, const char *path, const char *prefix,
                                            dpt_image_list *out_list);
/* Says so if the list at PATH has no labels. */
void dpt_image_list_warn(const dpt_image_list *list, const char *path);

#endif
