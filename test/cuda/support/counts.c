/* The double's counting mode. As each piece of work runs, it prints "count BYTES NAME" on stderr, which
 * tools/dev/gpu/traffic.py adds up. A kernel's name is its address within its library. */
#include "test/cuda/support/double.h"

#include <dlfcn.h>

typedef struct {
    size_t moved_bytes;
    char name[64];
} count;

static _Thread_local struct expected {
    size_t moved_bytes, unread_result_bytes;
    const void *result;
} expected;
static _Thread_local const void *last_result;

bool double_only_counts(void)
{
    return double_setting("DPT_DOUBLE_COUNT", 0);
}

bool double_print_count(void *state)
{
    const count *c = state;
    fprintf(stderr, "count %zu %s\n", c->moved_bytes, c->name);
    return true;
}

bool double_count(cudaStream_t stream, const char *name, size_t moved_bytes, const void *result)
{
    if (!double_only_counts())
        return false;
    count c = {moved_bytes};
    snprintf(c.name, sizeof c.name, "%s", name);
    double_submit(stream, double_print_count, &c, sizeof c);
    last_result = result;
    return true;
}

void double_expect_kernel(size_t moved_bytes, const void *result, size_t unread_result_bytes)
{
    expected = (struct expected){moved_bytes, unread_result_bytes, result};
}

/* A kernel whose result the launch before it has just written, as with a bias, must be reading that too. */
bool double_count_kernel(cudaStream_t stream, const void *function)
{
    if (!double_only_counts())
        return false;
    Dl_info library;
    char name[32];
    REQUIRE(dladdr(function, &library));
    snprintf(name, sizeof name, "%#tx", (const char *)function - (const char *)library.dli_fbase);
    size_t moved_bytes = expected.moved_bytes + (expected.result == last_result ? expected.unread_result_bytes : 0);
    expected.moved_bytes = expected.unread_result_bytes = 0;
    return double_count(stream, name, moved_bytes, expected.result);
}
