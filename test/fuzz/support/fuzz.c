#include "test/fuzz/support/fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

/* Not from the arena, where ASan would not see a read past its end. */
static uint8_t *sealed;

const char *fuzz_file(int slot, dpt_bytes bytes)
{
    static int fds[2];
    static char paths[2][32];
    int fd = fds[slot] = fds[slot] ? fds[slot] : memfd_create("input", 0);
    if (ftruncate(fd, 0) != 0 || pwrite(fd, bytes.data, bytes.size, 0) != (ssize_t)bytes.size)
        abort();
    snprintf(paths[slot], sizeof paths[slot], "/proc/self/fd/%d", fd);
    return paths[slot];
}

dpt_bytes fuzz_seal(dpt_bytes bytes)
{
    enum { CHECKSUM_KEY = 15 << 3 | 1, CHECKSUM_FIELD_BYTES = 9 };
    if (bytes.size < CHECKSUM_FIELD_BYTES)
        return bytes;
    size_t size = bytes.size - CHECKSUM_FIELD_BYTES;
    uint64_t checksum = XXH3_64bits(bytes.data, size);
    free(sealed);
    sealed = memcpy(dpt_alloc(bytes.size, 1), bytes.data, size);
    sealed[size] = CHECKSUM_KEY;
    memcpy(sealed + size + 1, &checksum, sizeof checksum);
    return (dpt_bytes){sealed, bytes.size};
}

void fuzz_touch(const void *data, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        (void)((const volatile uint8_t *)data)[i];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dpt_arena arena = {0};
    dpt_status_report(fuzz(&arena, (dpt_bytes){data, size}), "fuzz");
    dpt_arena_free(&arena);
    return 0;
}
