/* liblmdb walks the tree once, to learn where each record lies in the file. */
#include "formats/records_index.h"

#include <inttypes.h>
#include <lmdb.h>
#include <setjmp.h>
#include <string.h>
#include <sys/stat.h>

#define REMEDY "; copy or build it again"

bool dpt_lmdb_matches(dpt_bytes head)
{
    enum { PAGE_HEADER_BYTES = 16 };
    return head.size >= PAGE_HEADER_BYTES + 4 && memcmp(head.data + PAGE_HEADER_BYTES, "\xde\xc0\xef\xbe", 4) == 0;
}

static dpt_status check(int code)
{
    return code ? dpt_error("cannot read the LMDB: %s" REMEDY, mdb_strerror(code)) : DPT_OK;
}

/* The library has no call that tells where it mapped the file. */
static dpt_status find_mapping(const void *inside, const uint8_t **out_start)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return dpt_system_error("/proc/self/maps", "open");
    uintptr_t address = (uintptr_t)inside, begin, end, offset;
    while (!*out_start && fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNxPTR "%*[^\n]", &begin, &end, &offset) == 3)
        if (begin <= address && address < end)
            *out_start = (const uint8_t *)inside - (address - begin + offset);
    fclose(maps);
    return *out_start ? DPT_OK : check(MDB_CORRUPTED);
}

typedef struct scan {
    MDB_env *env;
    MDB_txn *transaction;
    MDB_cursor *cursor;
    jmp_buf damaged;
} scan;

/* The library meets a damaged page with an assertion, and aborts if this returns. */
static void on_assertion(MDB_env *env, const char *message)
{
    longjmp(((scan *)mdb_env_get_userctx(env))->damaged, 1);
}

static dpt_status open_environment(scan *s, const char *file)
{
    DPT_TRY(check(mdb_env_create(&s->env)));
    mdb_env_set_userctx(s->env, s);
    mdb_env_set_assert(s->env, on_assertion);
    /* It then maps only what is in use, and not the writer's reserve, which is often a terabyte. */
    mdb_env_set_mapsize(s->env, 1);
    return check(mdb_env_open(s->env, file, MDB_RDONLY | MDB_NOLOCK | MDB_NOTLS | MDB_NOSUBDIR, 0));
}

/* Reading past the end of the file would raise a signal. */
static dpt_status check_size(size_t size_bytes, MDB_env *env, size_t *out_entries)
{
    MDB_envinfo info;
    MDB_stat tree;
    mdb_env_info(env, &info);
    mdb_env_stat(env, &tree);
    *out_entries = tree.ms_entries;
    if (info.me_last_pgno >= size_bytes / tree.ms_psize)
        return dpt_error("the LMDB is cut short: expected %zu bytes, found %zu" REMEDY,
                         (info.me_last_pgno + 1) * tree.ms_psize, size_bytes);
    return DPT_OK;
}

static dpt_status walk(scan *s, dpt_records *records, const char *path, size_t limit)
{
    struct stat info;
    if (fstat(records->fd, &info) != 0)
        return dpt_system_error(path, "read");
    dpt_bytes file = {NULL, (size_t)info.st_size};
    size_t entries;
    MDB_dbi tree;
    DPT_TRY(open_environment(s, path));
    DPT_TRY(check_size(file.size, s->env, &entries));
    DPT_TRY(check(mdb_txn_begin(s->env, NULL, MDB_RDONLY, &s->transaction)));
    DPT_TRY(check(mdb_dbi_open(s->transaction, NULL, 0, &tree)));
    DPT_TRY(check(mdb_cursor_open(s->transaction, tree, &s->cursor)));
    while (records->count < limit && records->count < entries) {
        MDB_val key, value;
        int code = mdb_cursor_get(s->cursor, &key, &value, MDB_NEXT);
        DPT_TRY(check(code == MDB_NOTFOUND ? MDB_CORRUPTED : code));
        if (!file.data)
            DPT_TRY(find_mapping(key.mv_data, &file.data));
        DPT_TRY(dpt_records_add_mapped(records, file, (dpt_bytes){key.mv_data, key.mv_size},
                                       (dpt_bytes){value.mv_data, value.mv_size}));
    }
    return DPT_OK;
}

static dpt_status walk_guarded(scan *s, dpt_records *records, const char *file, size_t limit)
{
    if (setjmp(s->damaged))
        return check(MDB_CORRUPTED);
    return walk(s, records, file, limit);
}

dpt_status dpt_lmdb_index(dpt_records *records, const char *file, size_t limit)
{
    scan s = {0};
    dpt_status status = walk_guarded(&s, records, file, limit);
    mdb_cursor_close(s.cursor);
    mdb_txn_abort(s.transaction);
    mdb_env_close(s.env);
    return status;
}
