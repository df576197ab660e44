#include "formats/data/arrays.h"

#include "formats/data/records.h"

#include <fts.h>
#include <inttypes.h>

/* A folder that was given by mistake is not searched to its end. */
enum { MAX_ENTRIES_SEARCHED = 20000 };

dpt_status dpt_array_file_open(const char *path, const char *name, const dpt_shape *sample, dpt_array_file *out_file)
{
    *out_file = (dpt_array_file){path};
    DPT_TRY(dpt_file_map(path, &out_file->bytes));
    DPT_TRY(DPT_AT(dpt_npy_parse(out_file->bytes, &out_file->array), "%s", path));
    if (!dpt_shape_known(sample))
        return DPT_OK;
    return DPT_AT(dpt_sample_check_shape(&out_file->array.row_shape, sample), "%s: input '%s'", path, name);
}

static int arrays_first(const FTSENT **a, const FTSENT **b)
{
    return dpt_ends_with((*b)->fts_name, ".npy") - dpt_ends_with((*a)->fts_name, ".npy");
}

bool dpt_is_array_folder(const char *path)
{
    if (!path || !*path || dpt_records_kind(path))
        return false;
    char *roots[] = {(char *)path, NULL};
    FTS *tree = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR | FTS_NOSTAT, arrays_first);
    if (!tree)
        return false;
    bool found = false;
    const FTSENT *entry;
    for (int seen = 0; !found && seen < MAX_ENTRIES_SEARCHED && (entry = fts_read(tree)); seen++)
        found = entry->fts_level > 0 && dpt_ends_with(entry->fts_name, ".npy");
    fts_close(tree);
    return found;
}

dpt_status dpt_array_folder_find(dpt_arena *arena, const char *folder, const char *name, const char **out_path)
{
    *out_path = dpt_arena_format(arena, "%s%s%s.npy", folder, dpt_ends_with(folder, "/") ? "" : "/", name);
    if (dpt_starts_with(name, "../") || strstr(name, "/../"))
        return DPT_AT(
            dpt_error("the name of the input '%s' leads out of the folder; feed it with dpt-run --feed", name), "%s",
            folder);
    if (!dpt_file_exists(*out_path))
        return DPT_AT(dpt_error("there is no array for the input '%s'; save its samples as %s", name, *out_path), "%s",
                      folder);
    return DPT_OK;
}

dpt_status dpt_sample_count_agree(dpt_sample_count *count, const char *path, int64_t samples)
{
    if (count->path && samples != count->samples)
        return dpt_error("%s has %" PRId64 " sample%s, but %s has %" PRId64
                         "; they are read side by side, so give each the same samples",
                         path, samples, dpt_plural(samples), count->path, count->samples);
    *count = (dpt_sample_count){samples, path};
    return DPT_OK;
}
