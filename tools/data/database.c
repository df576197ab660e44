#include "tools/data/data.h"

#include "support/path.h"

#include <dirent.h>
#include <errno.h>
#include <lmdb.h>
#include <unistd.h>

enum { TRANSACTION_BYTES = 16 << 20, RECORD_OVERHEAD_BYTES = 64 };

struct dpt_database {
    char *path, *partial;
    bool into_folder;
    MDB_env *env;
    MDB_txn *transaction;
    MDB_dbi tree;
    size_t total_bytes, pending_bytes;
    dpt_arena arena;
};

static dpt_status check(const dpt_database *database, int code)
{
    /* The library reports a short write as EIO. */
    return code ? DPT_AT(dpt_error("cannot write: %s%s", mdb_strerror(code), code == EIO ? "; is the disk full?" : ""),
                         "%s", database->path)
                : DPT_OK;
}

static char *inside(dpt_database *database, const char *folder, const char *name)
{
    return dpt_arena_format(&database->arena, "%s/%s", folder, name);
}

static bool is_empty_folder(const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    const struct dirent *entry;
    while ((entry = readdir(listing)) && entry->d_name[0] == '.')
        continue;
    closedir(listing);
    return !entry;
}

static dpt_status check_destination(dpt_database *database, bool overwrite)
{
    const char *path = database->path;
    if (!dpt_file_exists(path) || is_empty_folder(path))
        return DPT_OK;
    if (!dpt_file_exists(inside(database, path, "data.mdb")))
        return DPT_AT(dpt_error("this exists and is no LMDB, so it will not be replaced; choose another name"), "%s",
                      path);
    return overwrite ? DPT_OK : DPT_AT(dpt_error("this database exists; give --overwrite to replace it"), "%s", path);
}

dpt_status dpt_database_create(const char *path, bool overwrite, dpt_database **out_database)
{
    dpt_database *database = *out_database = dpt_alloc(1, sizeof *database);
    database->path = dpt_arena_format(&database->arena, "%s", path);
    for (char *end = database->path + strlen(path); end > database->path + 1 && end[-1] == '/';)
        *--end = '\0';
    DPT_TRY(check_destination(database, overwrite));
    /* A folder that is there may be a link or a mount, so the files are built inside it. */
    database->into_folder = dpt_file_exists(database->path);
    char *partial = dpt_arena_format(&database->arena, "%s%s.%ld.partial", database->path,
                                     database->into_folder ? "/" : "", (long)getpid());
    if (dpt_file_exists(partial))
        return dpt_error("%s is in use, by another output or an earlier run; choose another name, or remove it",
                         partial);
    DPT_TRY(dpt_file_make_folder(partial));
    database->partial = partial;
    DPT_TRY(check(database, mdb_env_create(&database->env)));
    return check(database, mdb_env_open(database->env, partial, MDB_NOLOCK | MDB_NOSYNC, 0666));
}

static dpt_status commit(dpt_database *database)
{
    int code = database->transaction ? mdb_txn_commit(database->transaction) : 0;
    database->transaction = NULL;
    database->pending_bytes = 0;
    return check(database, code);
}

dpt_status dpt_database_append(dpt_database *database, const char *key, dpt_bytes record)
{
    size_t size = strlen(key) + record.size + RECORD_OVERHEAD_BYTES;
    if (database->pending_bytes + size > TRANSACTION_BYTES)
        DPT_TRY(commit(database));
    database->pending_bytes += size;
    database->total_bytes += size;
    if (!database->transaction) {
        /* The map can only grow between transactions. At worst a record takes three times its size in pages. */
        DPT_TRY(check(database, mdb_env_set_mapsize(database->env, 4 * (database->total_bytes + TRANSACTION_BYTES))));
        DPT_TRY(check(database, mdb_txn_begin(database->env, NULL, 0, &database->transaction)));
        DPT_TRY(check(database, mdb_dbi_open(database->transaction, NULL, 0, &database->tree)));
    }
    return check(database, mdb_put(database->transaction, database->tree, &(MDB_val){strlen(key), (void *)key},
                                   &(MDB_val){record.size, (void *)record.data}, MDB_APPEND));
}

dpt_status dpt_database_finish(dpt_database *database, dpt_strings classes)
{
    DPT_TRY(commit(database));
    DPT_TRY(check(database, mdb_env_sync(database->env, true)));
    if (!classes.count)
        return DPT_OK;
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(inside(database, database->partial, "classes.txt"), &writer));
    DPT_FOR (name, classes) {
        char *line = dpt_printable(name);
        fprintf(writer.stream, "%s\n", line);
        free(line);
    }
    return dpt_writer_close(&writer, DPT_OK);
}

dpt_status dpt_database_publish(dpt_database *database)
{
    const char *from = database->partial, *to = database->path;
    if (!database->into_folder)
        return dpt_file_rename(from, to) == 0 ? DPT_OK : dpt_system_error(to, "create");
    if (dpt_file_rename(inside(database, from, "data.mdb"), inside(database, to, "data.mdb")) != 0)
        return dpt_system_error(to, "replace");
    /* The old class names do not belong to the new records. */
    const char *old_names = inside(database, to, "classes.txt"), *names = inside(database, from, "classes.txt");
    if ((dpt_file_exists(names) ? dpt_file_rename(names, old_names) : unlink(old_names)) != 0 && errno != ENOENT)
        return dpt_system_error(old_names, "replace");
    return DPT_OK;
}

void dpt_database_destroy(dpt_database *database)
{
    if (!database)
        return;
    mdb_txn_abort(database->transaction);
    mdb_env_close(database->env);
    if (database->partial)
        dpt_file_remove_folder(database->partial);
    dpt_arena_free(&database->arena);
    free(database);
}
