/* LevelDB has no read-only mode: it locks its folder and rewrites files as it opens. So it is given a private folder,
 * with links to the tables, which it never changes, and copies of the rest. */
#include "formats/data/records_index.h"

#include "support/text.h"

#include <dirent.h>
#include <leveldb/c.h>
#include <unistd.h>

enum { FEWEST_OPEN_FILES = 74 }; /* that the library allows; it keeps 64 tables mapped */

struct dpt_leveldb {
    char *folder;
    leveldb_t *db;
    leveldb_readoptions_t *reading;
    char *keys;
    size_t keys_bytes;
};

static dpt_status check(const dpt_leveldb *store, char *error)
{
    if (!error)
        return DPT_OK;
    /* The private folder means nothing to the user. */
    size_t length = strlen(store->folder) + 1;
    for (char *at; (at = strstr(error, store->folder)) && at[length - 1];)
        memmove(at, at + length, strlen(at + length) + 1);
    dpt_status status = dpt_error("cannot read the LevelDB: %s; copy or build it again", error);
    leveldb_free(error);
    return status;
}

/* The library takes a log that ends inside an entry for a crash of the writer, and drops the rest in silence. A log is
 * made of blocks, and a block of fragments: a checksum, a length, a type, and the data. */
static bool log_is_whole(dpt_bytes log)
{
    enum { BLOCK_BYTES = 32768, HEAD_BYTES = 7, FIRST = 2, MIDDLE = 3 };
    size_t at = log.size ? (log.size - 1) / BLOCK_BYTES * BLOCK_BYTES : 0;
    int type = 0;
    while (at + HEAD_BYTES <= log.size) {
        type = log.data[at + 6];
        at += HEAD_BYTES + log.data[at + 4] + 256U * log.data[at + 5];
    }
    return at == log.size && type != FIRST && type != MIDDLE;
}

static dpt_status copy_file(const char *from, const char *to, bool is_log)
{
    dpt_bytes bytes;
    dpt_writer writer = {0};
    DPT_TRY(dpt_file_map(from, &bytes));
    dpt_status status = is_log && !log_is_whole(bytes)
                            ? dpt_error("the LevelDB is cut short, in %s; copy or build it again", basename(from))
                            : dpt_writer_open(to, &writer);
    if (!status) {
        fwrite(bytes.data, 1, bytes.size, writer.stream);
        status = dpt_writer_close(&writer, DPT_OK);
    }
    dpt_file_unmap(&bytes);
    return status;
}

static dpt_status mirror_file(const char *original, const char *folder, const char *name)
{
    char *from = dpt_format("%s/%s", original, name), *to = dpt_format("%s/%s", folder, name);
    dpt_status status = DPT_OK;
    if (dpt_ends_with(name, ".ldb") || dpt_ends_with(name, ".sst"))
        status = symlink(from, to) == 0 ? DPT_OK : dpt_system_error(to, "create a link");
    else if (dpt_ends_with(name, ".log") || dpt_starts_with(name, "MANIFEST-") || dpt_equal(name, "CURRENT"))
        status = copy_file(from, to, !dpt_equal(name, "CURRENT"));
    free(from);
    free(to);
    return status;
}

static dpt_status mirror_folder(dpt_leveldb *store, const char *path)
{
    const char *temporary = getenv("TMPDIR");
    char *folder = dpt_format("%s/dpt-leveldb-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) {
        dpt_status status = dpt_system_error(folder, "create a private folder (TMPDIR says where)");
        free(folder);
        return status;
    }
    store->folder = folder;
    char *original = realpath(path, NULL);
    DIR *listing = original ? opendir(original) : NULL;
    dpt_status status = listing ? DPT_OK : dpt_system_error(path, "list");
    for (struct dirent *entry; listing && !status && (entry = readdir(listing));)
        status = mirror_file(original, folder, entry->d_name);
    if (listing)
        closedir(listing);
    free(original);
    return status;
}

static dpt_status list_keys(dpt_records *records, size_t limit)
{
    dpt_leveldb *store = records->leveldb;
    FILE *keys = open_memstream(&store->keys, &store->keys_bytes);
    if (!keys)
        return dpt_error("out of memory");
    leveldb_iterator_t *at = leveldb_create_iterator(store->db, store->reading);
    for (leveldb_iter_seek_to_first(at); leveldb_iter_valid(at) && records->count < limit; leveldb_iter_next(at)) {
        size_t size;
        const char *key = leveldb_iter_key(at, &size);
        dpt_records_add(records, (dpt_record_place){.key_offset = (uint64_t)ftell(keys), .key_bytes = (uint32_t)size});
        fwrite(key, 1, size, keys);
    }
    char *error = NULL;
    leveldb_iter_get_error(at, &error);
    leveldb_iter_destroy(at);
    bool lost = ferror(keys);
    return dpt_status_first(check(store, error), fclose(keys) != 0 || lost ? dpt_error("out of memory") : DPT_OK);
}

dpt_status dpt_leveldb_index(dpt_records *records, const char *path, size_t limit)
{
    dpt_leveldb *store = records->leveldb = dpt_alloc(1, sizeof *store);
    DPT_TRY(mirror_folder(store, path));
    store->reading = leveldb_readoptions_create();
    leveldb_readoptions_set_verify_checksums(store->reading, true);
    leveldb_readoptions_set_fill_cache(store->reading, false);
    leveldb_options_t *options = leveldb_options_create();
    leveldb_options_set_paranoid_checks(options, true);
    leveldb_options_set_max_open_files(options, FEWEST_OPEN_FILES);
    char *error = NULL;
    store->db = leveldb_open(options, store->folder, &error);
    leveldb_options_destroy(options);
    DPT_TRY(check(store, error));
    return list_keys(records, limit);
}

dpt_bytes dpt_leveldb_key(const dpt_leveldb *store, const dpt_record_place *place)
{
    return (dpt_bytes){(const uint8_t *)store->keys + place->key_offset, place->key_bytes};
}

dpt_status dpt_leveldb_read(const dpt_leveldb *store, const dpt_record_place *place, dpt_buffer *buffer,
                            dpt_bytes *out_value)
{
    char *error = NULL;
    size_t size = 0;
    char *value =
        leveldb_get(store->db, store->reading, store->keys + place->key_offset, place->key_bytes, &size, &error);
    free(buffer->data);
    *buffer = (dpt_buffer){value, size};
    *out_value = (dpt_bytes){buffer->data, size};
    return check(store, error);
}

void dpt_leveldb_close(dpt_leveldb *store)
{
    if (!store)
        return;
    if (store->db)
        leveldb_close(store->db);
    if (store->reading)
        leveldb_readoptions_destroy(store->reading);
    if (store->folder)
        dpt_file_remove_folder(store->folder);
    free(store->folder);
    free(store->keys);
    free(store);
}
