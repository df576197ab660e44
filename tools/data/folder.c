#include "tools/data/data.h"

#include <errno.h>
#include <fts.h>

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static dpt_status visit(dpt_inputs *inputs, FTS *tree, FTSENT *entry)
{
    dpt_arena *arena = &inputs->arena;
    int kind = entry->fts_info;
    if (entry->fts_level > 0 && (entry->fts_name[0] == '.' || dpt_equal(entry->fts_name, "__MACOSX"))) {
        fts_set(tree, entry, FTS_SKIP);
    } else if (kind == FTS_DNR || kind == FTS_ERR) {
        errno = entry->fts_errno;
        return dpt_system_error(entry->fts_path, "list");
    } else if (kind == FTS_D && entry->fts_level == 1) {
        DPT_PUSH(arena, inputs->classes, dpt_arena_format(arena, "%s", entry->fts_name));
    } else if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC) {
        return DPT_OK;
    } else if (entry->fts_level > 1) {
        dpt_listed_image image = {dpt_arena_format(arena, "%s", entry->fts_path), (int32_t)inputs->classes.count - 1};
        DPT_PUSH(arena, inputs->files, image);
    } else {
        entry->fts_parent->fts_number++;
    }
    return DPT_OK;
}

dpt_status dpt_inputs_list_folder(dpt_inputs *inputs, const char *path)
{
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL, by_name);
    if (!tree)
        return dpt_system_error(path, "list");
    dpt_status status = DPT_OK;
    long loose = 0;
    for (FTSENT *entry; !status && (entry = fts_read(tree));) {
        status = visit(inputs, tree, entry);
        loose = entry->fts_number; /* the root comes last */
    }
    fts_close(tree);
    DPT_TRY(status);
    if (!inputs->files.count)
        return DPT_AT(dpt_error("expected a subfolder of images for each class, found none"), "%s", path);
    if (loose)
        dpt_say("%s: warning: left out %ld file%s in no class's subfolder", path, loose, dpt_plural(loose));
    return DPT_OK;
}
