#include "compiler/caffe/files.h"

#include "support/file.h"

#include <inttypes.h>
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

dpt_status dpt_caffe_blob_read(dpt_arena *arena, const Caffe__BlobProto *blob, dpt_array *out_array)
{
    *out_array = (dpt_array){.type = DPT_FLOAT, .shape = DPT_SCALAR, .data = blob->data};
    if (blob->has_num || blob->has_channels || blob->has_height || blob->has_width)
        DPT_TRY(
            dpt_shape_make((int64_t[]){blob->num, blob->channels, blob->height, blob->width}, 4, &out_array->shape));
    else if (blob->shape)
        DPT_TRY(dpt_shape_make(blob->shape->dim, blob->shape->n_dim, &out_array->shape));
    size_t count = blob->n_double_data ? blob->n_double_data : blob->n_data;
    if ((int64_t)count != dpt_shape_count(&out_array->shape))
        return dpt_error("expected %" PRId64 " values in a blob of shape %s, found %zu",
                         dpt_shape_count(&out_array->shape), dpt_shape_text(&out_array->shape).text, count);
    if (blob->n_double_data) {
        float *floats = DPT_NEW(arena, float, count);
        for (size_t i = 0; i < count; i++)
            floats[i] = (float)blob->double_data[i];
        out_array->data = floats;
    }
    return DPT_OK;
}

bool dpt_caffe_shape_fits(const dpt_shape *stored, const dpt_shape *wanted)
{
    int padding = stored->rank - wanted->rank;
    if (padding < 0 || dpt_shape_span(stored, 0, padding) != 1)
        return false;
    return memcmp(stored->dims + padding, wanted->dims, (size_t)wanted->rank * sizeof *wanted->dims) == 0;
}
