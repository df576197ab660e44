/* Buffers that are in use together do not overlap, and packing is quick even when all of them are. */
// RUN: %build/test/runtime/packing
#include "runtime/load/lowering.h"
#include "support/random.h"
#include "test/support/check.h"

#include <time.h>

enum { FEW = 2000, MANY = 200000, MOST_SECONDS = 5 };

static dpt_buffer buffers[MANY], *list[MANY];

static void test_no_overlap(void)
{
    for (size_t i = 0; i < FEW; i++)
        buffers[i] = (dpt_buffer){
            .size_bytes = dpt_random_bits(1, i) % 16 * 50, .first = i / 2, .last = i / 2 + dpt_random_bits(2, i) % 40};
    size_t total = dpt_pack_buffers(list, FEW);
    for (const dpt_buffer *a = buffers; a < buffers + FEW; a++) {
        CHECK(a->offset + a->size_bytes <= total);
        for (const dpt_buffer *b = a + 1; b < buffers + FEW && b->first <= a->last; b++)
            CHECK(!a->size_bytes || !b->size_bytes || a->offset + a->size_bytes <= b->offset ||
                  b->offset + b->size_bytes <= a->offset);
    }
    CHECK(total < (size_t)FEW * DPT_ALIGNMENT);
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
    test_no_overlap();
    test_growth();
    return 0;
}
