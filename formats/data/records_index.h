/* What each kind of store gives records.c. */
#ifndef DPT_FORMATS_DATA_RECORDS_INDEX_H
#define DPT_FORMATS_DATA_RECORDS_INDEX_H

#include "formats/data/records.h"

/* Offsets are into the file; for LevelDB, which compresses its files, the key's is into its list of keys. */
typedef struct dpt_record_place {
    uint64_t key_offset, value_offset;
    uint32_t key_bytes, value_bytes;
} dpt_record_place;

typedef struct dpt_leveldb dpt_leveldb;

/* Values are fetched with pread and not through a mapping, so that the process does not grow with what it has read, and
 * a file that shrinks gives an error and no signal. */
struct dpt_records {
    dpt_record_place *places;
    size_t count, capacity;
    int fd;               /* or -1 */
    dpt_leveldb *leveldb; /* or NULL */
};

void dpt_records_add(dpt_records *records, dpt_record_place place);
/* Adds a record that lies in FILE, a mapping of `fd`, and now and then gives back the pages that the scan touched. */
DPT_MUST_USE dpt_status dpt_records_add_mapped(dpt_records *records, dpt_bytes file, dpt_bytes key, dpt_bytes value);

/* The caller of these names the store. */
bool dpt_lmdb_matches(dpt_bytes file);
DPT_MUST_USE dpt_status dpt_lmdb_index(dpt_records *records, dpt_bytes file, size_t limit);
DPT_MUST_USE dpt_status dpt_leveldb_index(dpt_records *records, const char *path, size_t limit);
DPT_MUST_USE dpt_status dpt_leveldb_read(const dpt_leveldb *store, const dpt_record_place *place, dpt_buffer *buffer,
                                         dpt_bytes *out_value);
dpt_bytes dpt_leveldb_key(const dpt_leveldb *store, const dpt_record_place *place);
void dpt_leveldb_close(dpt_leveldb *store); /* accepts NULL */

#endif
