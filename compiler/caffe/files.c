#include "compiler/caffe/files.h"

#include "support/file.h"

#include <libgen.h>
#include <stdlib.h>

const char *dpt_caffe_find(dpt_arena *arena, const char *named_in, const char *path)
{
    if (dpt_file_exists(path))
        return "";
    if (path[0] == '/')
        return NULL;
    char *folder = realpath(dirname(dpt_arena_format(arena, "%s", named_in)), NULL);
    const char *found = NULL;
    for (char *end = folder ? strchr(folder, 0) : NULL; end && !found; end = strrchr(folder, '/')) {
        *end = 0;
        if (dpt_file_exists(dpt_arena_format(arena, "%s/%s", folder, path)))
            found = dpt_arena_format(arena, "%s/", folder);
    }
    free(folder);
    return found;
}

const char *dpt_caffe_layer_name(const Caffe__LayerParameter *layer)
{
    if (layer->name && layer->name[0])
        return layer->name;
    return layer->n_top ? layer->top[0] : "unnamed";
}
