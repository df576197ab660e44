/* A fuzz target is a file in test/fuzz that defines `fuzz`. Its seeds come from seeds.py, in a folder of its name. */
#ifndef DPT_TEST_FUZZ_SUPPORT_FUZZ_H
#define DPT_TEST_FUZZ_SUPPORT_FUZZ_H

#include "support/file.h"
#include "support/memory.h"

/* It may refuse INPUT, but must not crash, leak or hang. ARENA is freed after it. */
DPT_MUST_USE dpt_status fuzz(dpt_arena *arena, dpt_bytes input);

/* The path of a file that holds BYTES, until the next call with that SLOT, which is 0 or 1. */
const char *fuzz_file(int slot, dpt_bytes bytes);
/* A copy of a plan or checkpoint with its checksum made right, so that its body is read. */
dpt_bytes fuzz_seal(dpt_bytes bytes);
/* Reads every byte, so that ASan sees a range that is not all there. */
void fuzz_touch(const void *data, size_t size_bytes);
/* INPUT is a message. Field 1: a bit for each of some flags; 2: the net; 3: the init net; 4: the value of an --input.
 */
DPT_MUST_USE dpt_status fuzz_compile(dpt_arena *arena, dpt_bytes input);

#endif
