/* Arrays on disk, mapped and not loaded: one file, or a folder with a NAME.npy for each input of a net. */
#ifndef DPT_FORMATS_DATA_ARRAYS_H
#define DPT_FORMATS_DATA_ARRAYS_H

#include "formats/data/npy.h"
#include "support/memory.h"

typedef struct dpt_array_file {
    const char *path;
    dpt_bytes bytes; /* unmap them, whether or not the file could be opened */
    dpt_npy array;
} dpt_array_file;

/* PATH must outlive the file. Its rows must serve as samples of the input NAME, unless SAMPLE is unknown. */
DPT_MUST_USE dpt_status dpt_array_file_open(const char *path, const char *name, const dpt_shape *sample,
                                            dpt_array_file *out_file);

/* Whether PATH is a folder that holds .npy files, and is no database. Accepts NULL. */
bool dpt_is_array_folder(const char *path);
/* The file of the input NAME, which must exist. A slash in the name stands for a subfolder. */
DPT_MUST_USE dpt_status dpt_array_folder_find(dpt_arena *arena, const char *folder, const char *name,
                                              const char **out_path);

/* The number of samples in files that are read side by side. Zeroed, it has seen none. */
typedef struct dpt_sample_count {
    int64_t samples;
    const char *path;
} dpt_sample_count;
DPT_MUST_USE dpt_status dpt_sample_count_agree(dpt_sample_count *count, const char *path, int64_t samples);

#endif
