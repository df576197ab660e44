/* dpt-data and dpt.text name the classes that they number in a classes.txt beside the data. */
#include "tools/run/run.h"

#include <string.h>

/* NULL if the data at PATH has no such file. */
static char *read_classes(dpt_arena *arena, const char *path)
{
    dpt_bytes file;
    dpt_status status = dpt_file_map_in(arena, dpt_arena_format(arena, "%s/classes.txt", path), &file);
    char *text = status ? NULL : memcpy(DPT_NEW(arena, char, file.size + 1), file.data, file.size);
    dpt_status_free(status);
    return text;
}

/* Empty after the last. */
static const char *next_class(char **rest)
{
    char *line = *rest ? strsep(rest, "\n") : NULL;
    return line ? strsep(&line, "\r") : "";
}

static void compare(dpt_arena *arena, const char *train_path, const char *test_path)
{
    char *train = read_classes(arena, train_path), *test = read_classes(arena, test_path);
    for (size_t number = 0; train && test; number++) {
        const char *taught = next_class(&train), *tested = next_class(&test);
        if (*tested && !dpt_equal(taught, tested)) {
            dpt_say("warning: class %zu is '%s' in '%s', but %s in '%s', so the tests are wrong; build both from the "
                    "same classes, with an empty subfolder for one that has no images",
                    number, tested, test_path, *taught ? dpt_arena_format(arena, "'%s'", taught) : "absent",
                    train_path);
            return;
        }
    }
}

static const char *data_path(const Dpt__Program *program, const char *other_path)
{
    return other_path ? other_path : program->n_sources ? program->sources[0]->path : "";
}

void dpt_run_compare_classes(const dpt_run_options *options, const Dpt__Plan *plan)
{
    dpt_arena arena = {0};
    const char *train = data_path(plan->step, options->session.data.path);
    for (size_t i = 0; *train && i < plan->n_tests; i++) {
        const char *test = data_path(plan->tests[i]->batch, options->session.test_data);
        if (*test)
            compare(&arena, train, test);
    }
    dpt_arena_free(&arena);
}
