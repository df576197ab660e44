/* What each kind of store gives records.c. */
#ifndef DPT_FORMATS_RECORDS_INDEX_H
#define DPT_FORMATS_RECORDS_INDEX_H

#include "formats/records.h"

/* Offsets are into the file; for LevelDB, which compresses its files, the key's is into `keys`. */
typedef struct dpt_record_place {
    uint64_t key_offset, value_offset;
    uint32_t key_bytes, value_bytes;
} dpt_record_place;

/* Values are fetched with pread and not through a mapping, so that the process does not grow with what it has read, and
 * a file that shrinks gives an error and no signal. */
struct dpt_records {
    dpt_record_place *places;
    size_t count, capacity;
    int fd; /* or -1 */
};

void dpt_records_add(dpt_records *records, dpt_record_place place);
/* Adds a record that lies in FILE, a mapping of `fd`, and now and then gives back the pages that the scan touched. */
DPT_MUST_USE dpt_status dpt_records_add_mapped(dpt_records *records, dpt_bytes file, dpt_bytes key, dpt_bytes value);

/* The caller of these names the store. */
bool dpt_lmdb_matches(dpt_bytes head);
DPT_MUST_USE dpt_status dpt_lmdb_index(dpt_records *records, const char *file, size_t limit);

#endif
