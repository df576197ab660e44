#include "formats/data/records_index.h"

#include "formats/data/read_at.h"
#include "support/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MINIDB_HEAD_BYTES = 8, MAX_KEY_BYTES = 65535, KEY_BYTES_SHOWN = 200, RECORDS_BETWEEN_RELEASES = 128 };

static bool minidb_head(dpt_bytes bytes, size_t *out_key_bytes, size_t *out_value_bytes)
{
    int32_t sizes[2];
    if (bytes.size < MINIDB_HEAD_BYTES)
        return false;
    memcpy(sizes, bytes.data, sizeof sizes);
    *out_key_bytes = (size_t)sizes[0];
    *out_value_bytes = (size_t)sizes[1];
    return sizes[0] > 0 && sizes[0] <= MAX_KEY_BYTES && sizes[1] >= 0;
}

bool dpt_minidb_matches(dpt_bytes bytes)
{
    size_t key_bytes, value_bytes;
    return minidb_head(bytes, &key_bytes, &value_bytes);
}

dpt_status dpt_minidb_next(dpt_bytes *rest, dpt_bytes *out_key, dpt_bytes *out_value)
{
    size_t key_bytes = 0, value_bytes = 0;
    if (!minidb_head(*rest, &key_bytes, &value_bytes) && rest->size >= MINIDB_HEAD_BYTES)
        return dpt_error("the minidb is damaged: a record has impossible lengths; copy or build it again");
    size_t size = MINIDB_HEAD_BYTES + key_bytes + value_bytes;
    if (size > rest->size)
        return dpt_error("the minidb is cut short, inside a record; copy or build it again");
    *out_key = (dpt_bytes){rest->data + MINIDB_HEAD_BYTES, key_bytes};
    *out_value = (dpt_bytes){out_key->data + key_bytes, value_bytes};
    *rest = (dpt_bytes){rest->data + size, rest->size - size};
    return DPT_OK;
}

void dpt_records_add(dpt_records *records, dpt_record_place place)
{
    if (records->count == records->capacity) {
        records->capacity = 2 * records->capacity + 64;
        dpt_record_place *grown = dpt_alloc(records->capacity, sizeof place);
        if (records->count)
            memcpy(grown, records->places, records->count * sizeof place);
        free(records->places);
        records->places = grown;
    }
    records->places[records->count++] = place;
}

dpt_status dpt_records_add_mapped(dpt_records *records, dpt_bytes file, dpt_bytes key, dpt_bytes value)
{
    dpt_record_place place = {(uintptr_t)key.data - (uintptr_t)file.data, (uintptr_t)value.data - (uintptr_t)file.data,
                              (uint32_t)key.size, (uint32_t)value.size};
    if (place.value_offset > file.size || value.size > file.size - place.value_offset)
        return dpt_error("record %zu lies outside the file, which is damaged; copy or build it again", records->count);
    dpt_records_add(records, place);
    if (records->count % RECORDS_BETWEEN_RELEASES == 0)
        dpt_file_forget(file);
    return DPT_OK;
}

static dpt_status index_minidb(dpt_records *records, dpt_bytes file, size_t limit)
{
    for (dpt_bytes rest = file, key = {0}, value = {0}; rest.size && records->count < limit;) {
        DPT_TRY(DPT_AT(dpt_minidb_next(&rest, &key, &value), "record %zu", records->count));
        DPT_TRY(dpt_records_add_mapped(records, file, key, value));
    }
    return DPT_OK;
}

/* A store as found on disk. Release it with `forget`. */
typedef struct store {
    const char *kind;
    char *file; /* that holds the records; for LevelDB, the folder */
    dpt_bytes mapped;
} store;

static void forget(store *found)
{
    free(found->file);
    dpt_file_unmap(&found->mapped);
}

static bool folder_has(const char *folder, const char *name)
{
    char *path = dpt_format("%s/%s", folder, name);
    bool found = dpt_file_exists(path) || errno != ENOENT;
    free(path);
    return found;
}

static dpt_status identify(const char *path, store *out_store)
{
    struct stat info;
    *out_store = (store){0};
    if (stat(path, &info) != 0)
        return dpt_system_error(path, "open the database");
    bool folder = S_ISDIR(info.st_mode);
    bool has_data = folder && folder_has(path, "data.mdb");
    out_store->file = dpt_format(has_data ? "%s/data.mdb" : "%s", path);
    if (folder && !has_data && folder_has(path, "CURRENT")) {
        out_store->kind = "leveldb";
        return DPT_OK;
    }
    if (folder && !has_data)
        return DPT_AT(dpt_error("expected a database, found a folder with no data.mdb (LMDB) or CURRENT (LevelDB), "
                                "and no .npy files; dpt-data builds one from images"),
                      "%s", path);
    DPT_TRY(dpt_file_map(out_store->file, &out_store->mapped));
    if (dpt_lmdb_matches(out_store->mapped))
        out_store->kind = "lmdb";
    else if (!folder && dpt_minidb_matches(out_store->mapped))
        out_store->kind = "minidb";
    else if (!out_store->mapped.size)
        return DPT_AT(dpt_error("the file is empty; copy or build the database again"), "%s", out_store->file);
    else
        return DPT_AT(dpt_error("expected an LMDB, a LevelDB or a minidb; dpt-data builds one from images or arrays"),
                      "%s", out_store->file);
    return DPT_OK;
}

const char *dpt_records_kind(const char *path)
{
    store found;
    dpt_status_free(identify(path, &found));
    forget(&found);
    return found.kind;
}

static dpt_status index_store(dpt_records *records, const store *found, const char *kind, size_t limit)
{
    if (*kind && strcasecmp(kind, found->kind) != 0)
        return dpt_error("expected a database of type %s, found %s; correct the net, or compile with --db-type %s",
                         kind, found->kind, found->kind);
    if (dpt_equal(found->kind, "leveldb"))
        return dpt_leveldb_index(records, found->file, limit);
    if ((records->fd = open(found->file, O_RDONLY | O_CLOEXEC)) < 0)
        return dpt_error("cannot open: %s", strerror(errno));
    return dpt_equal(found->kind, "lmdb") ? dpt_lmdb_index(records, found->mapped, limit)
                                          : index_minidb(records, found->mapped, limit);
}

dpt_status dpt_records_open(const char *path, const char *kind, size_t limit, dpt_records **out_records)
{
    dpt_records *records = dpt_alloc(1, sizeof *records);
    records->fd = -1;
    store found;
    dpt_status status = identify(path, &found);
    if (found.kind)
        status = DPT_AT(index_store(records, &found, kind, limit), "%s", path);
    if (!status && !records->count)
        status = DPT_AT(dpt_error("the database has no records"), "%s", path);
    forget(&found);
    if (status)
        dpt_records_close(records);
    *out_records = status ? NULL : records;
    return status;
}

void dpt_records_close(dpt_records *records)
{
    if (!records)
        return;
    if (records->fd >= 0)
        close(records->fd);
    dpt_leveldb_close(records->leveldb);
    free(records->places);
    free(records);
}

size_t dpt_records_count(const dpt_records *records)
{
    return records->count;
}

dpt_status dpt_records_read(const dpt_records *records, size_t index, dpt_buffer *buffer, dpt_bytes *out_value)
{
    const dpt_record_place *place = &records->places[index];
    if (records->leveldb)
        return dpt_leveldb_read(records->leveldb, place, buffer, out_value);
    uint8_t *data = dpt_buffer_reserve(buffer, place->value_bytes);
    *out_value = (dpt_bytes){data, place->value_bytes};
    return dpt_read_at(records->fd, place->value_offset, place->value_bytes, data);
}

char *dpt_records_key(const dpt_records *records, size_t index)
{
    const dpt_record_place *place = &records->places[index];
    size_t size = place->key_bytes < KEY_BYTES_SHOWN ? place->key_bytes : KEY_BYTES_SHOWN;
    uint8_t key[KEY_BYTES_SHOWN + 1] = {0};
    dpt_status status = DPT_OK;
    if (records->leveldb)
        memcpy(key, dpt_leveldb_key(records->leveldb, place).data, size);
    else
        status = dpt_read_at(records->fd, place->key_offset, size, key);
    if (status) {
        dpt_status_free(status);
        return dpt_format("number %zu", index);
    }
    if (!memchr(key, 0, size))
        return dpt_format("%s", (const char *)key);
    char digits[2 * KEY_BYTES_SHOWN + 1];
    for (size_t i = 0; i < size; i++)
        sprintf(digits + 2 * i, "%02x", key[i]);
    return dpt_format("0x%s", digits);
}
