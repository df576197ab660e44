/* Protobuf's text format, through libprotobuf, for any message of proto/. */
#ifndef DPT_FORMATS_PROTOBUF_TEXT_FORMAT_H
#define DPT_FORMATS_PROTOBUF_TEXT_FORMAT_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Lines and columns count from 1; 0 means unknown. */
typedef struct dpt_text_place {
    int line, column;
} dpt_text_place;

/* The caller frees both pointers, whatever the outcome. */
typedef struct dpt_text_result {
    char *data; /* the other encoding; on failure, the reason */
    size_t size;
    dpt_text_place error_at;
    dpt_text_place *places; /* of each element of the repeated fields named */
    size_t place_count;
} dpt_text_result;

/* Text to binary. TYPE is a full name, such as "caffe2.NetDef". LOCATE lists repeated fields, and ends with NULL. */
bool dpt_text_parse(const char *type, const char *text, size_t size, int max_nesting, const char *const *locate,
                    dpt_text_result *out_result);
/* Binary to text. */
bool dpt_text_print(const char *type, const void *binary, size_t size, dpt_text_result *out_result);

#ifdef __cplusplus
}
#endif

#endif
