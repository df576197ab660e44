/* Runs Graphviz's dot. Its input and output are files in memory, so neither side can block the other. */
#include "tools/inspect/inspect.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_BOXES = 5000, MOST_SECONDS = 60 };

static dpt_status run_dot(int input, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    pid_t child;
    int outcome, error = posix_spawnp(&child, "dot", &actions, NULL, (char *[]){"dot", "-Tsvg", NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return dpt_error("cannot run 'dot', which lays out the page's graphs: %s; install Graphviz", strerror(error));
    prlimit(child, RLIMIT_CPU, &(struct rlimit){MOST_SECONDS, MOST_SECONDS}, NULL);
    if (waitpid(child, &outcome, 0) != child)
        return dpt_system_error("dot", "wait for it");
    if (WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGKILL)
        return dpt_error("Graphviz's dot was killed; it has %d s of CPU time for a graph; use --ops or --dot",
                         MOST_SECONDS);
    return outcome ? dpt_error("Graphviz's dot failed; 'dpt-inspect --dot' prints such a graph as it was given")
                   : DPT_OK;
}

static dpt_status render(dpt_arena *arena, const char *dot, int input, int output, const char **out_svg)
{
    if (input < 0 || output < 0 || pwrite(input, dot, strlen(dot), 0) != (ssize_t)strlen(dot))
        return dpt_system_error("dot", "make its input");
    DPT_TRY(run_dot(input, output));
    off_t size = lseek(output, 0, SEEK_END);
    char *text = DPT_NEW(arena, char, size < 0 ? 1 : (size_t)size + 1);
    if (size < 0 || pread(output, text, (size_t)size, 0) != size)
        return dpt_system_error("dot", "read its output");
    *out_svg = strstr(text, "<svg");
    return *out_svg ? DPT_OK : dpt_error("'dot' gave no SVG; check that it is Graphviz's");
}

dpt_status dpt_drawing_render(dpt_arena *arena, const dpt_drawing *drawing, const char **out_svg)
{
    if (drawing->box_count > MOST_BOXES)
        return dpt_error("a page may draw at most %d boxes, and this step has %zu; use --ops or --dot", MOST_BOXES,
                         drawing->box_count);
    int input = memfd_create("graph", MFD_CLOEXEC), output = memfd_create("svg", MFD_CLOEXEC);
    dpt_status status = render(arena, drawing->dot, input, output, out_svg);
    close(input);
    close(output);
    return status;
}
