/* Buffers that are in use together do not overlap, and packing is quick even when all of them are. */
// RUN: %build/test/runtime/packing
#include "runtime/load/lowering.h"
#include "support/random.h"
#include "test/support/check.h"

#include <time.h>

enum { MANY = 200000, MOST_SECONDS = 5 };

static dpt_buffer buffers[MANY], *list[MANY];

static void test_no_overlap(size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffers[i] = (dpt_buffer){
            .size_bytes = dpt_random_bits(1, i) % 16 * 50, .first = i / 2, .last = i / 2 + dpt_random_bits(2, i) % 40};
    size_t total = dpt_pack_buffers(list, count);
    for (const dpt_buffer *a = buffers; a < buffers + count; a++) {
        CHECK(a->offset + a->size_bytes <= total);
        for (const dpt_buffer *b = a + 1; b < buffers + count && b->first <= a->last; b++)
            CHECK(!a->size_bytes || !b->size_bytes || a->offset + a->size_bytes <= b->offset ||
                  b->offset + b->size_bytes <= a->offset);
    }
    CHECK(total < count * DPT_ALIGNMENT);
}

/* In the order of their first use, the long-lived one would lie between two gaps that are each too small. */
static void test_no_gap(void)
{
    buffers[0] = (dpt_buffer){.size_bytes = (size_t)2 * DPT_ALIGNMENT, .first = 0, .last = 1};
    buffers[1] = (dpt_buffer){.size_bytes = DPT_ALIGNMENT, .first = 1, .last = 2};
    buffers[2] = (dpt_buffer){.size_bytes = (size_t)3 * DPT_ALIGNMENT, .first = 2, .last = 2};
    CHECK(dpt_pack_buffers(list, 3) == (size_t)4 * DPT_ALIGNMENT);
}

static void test_growth(void)
{
    for (size_t i = 0; i < MANY; i++)
        buffers[i] = (dpt_buffer){.size_bytes = 1, .first = i, .last = (size_t)2 * MANY - i};
    clock_t start = clock();
    CHECK(dpt_pack_buffers(list, MANY) == (size_t)MANY * DPT_ALIGNMENT);
    CHECK(clock() - start < MOST_SECONDS * CLOCKS_PER_SEC);
}

int main(void)
{
    for (size_t i = 0; i < MANY; i++)
        list[i] = &buffers[i];
    test_no_overlap(1000);
    test_no_overlap(5000);
    test_no_gap();
    test_growth();
    return 0;
}
