/* Stores of keyed records: minidb, LMDB and LevelDB, told apart by content. They are only read: no lock is taken and
 * no file of theirs is touched, so any number of processes may share one, in a read-only folder too. */
#ifndef DPT_FORMATS_DATA_RECORDS_H
#define DPT_FORMATS_DATA_RECORDS_H

#include "formats/data/buffer.h"
#include "support/file.h"

typedef struct dpt_records dpt_records;

/* "lmdb", "leveldb" or "minidb"; NULL if PATH is none of them. */
const char *dpt_records_kind(const char *path);
/* Indexes the first LIMIT records, in the store's order; memory holds nothing else. KIND is what the store must be, or
 * "". A store with no records is an error. */
DPT_MUST_USE dpt_status dpt_records_open(const char *path, const char *kind, size_t limit, dpt_records **out_records);
void dpt_records_close(dpt_records *records); /* accepts NULL */
size_t dpt_records_count(const dpt_records *records);
/* Thread-safe. The value lies in BUFFER. The caller names the store and the record. */
DPT_MUST_USE dpt_status dpt_records_read(const dpt_records *records, size_t index, dpt_buffer *buffer,
                                         dpt_bytes *out_value);
/* For messages: a binary key is given in hexadecimal. The caller frees it. */
char *dpt_records_key(const dpt_records *records, size_t index);

/* A minidb that is already in memory. It has no signature, so this asks whether it starts with a plausible record. */
bool dpt_minidb_matches(dpt_bytes bytes);
/* Takes the first record off REST; call it while REST is not empty. The results point into REST. */
DPT_MUST_USE dpt_status dpt_minidb_next(dpt_bytes *rest, dpt_bytes *out_key, dpt_bytes *out_value);

#endif
