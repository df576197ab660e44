/* Randomness as a function: the same key and index give the same bits on any device, in any order. A key is built up
 * from the seed and whatever tells one use from another (the op, the iteration). GPU code includes this too. */
#ifndef DPT_SUPPORT_RANDOM_H
#define DPT_SUPPORT_RANDOM_H

#include "support/portable.h"

/* SplitMix64's output at position INDEX of the sequence that KEY starts. Also derives one key from another. */
DPT_PORTABLE uint64_t dpt_random_bits(uint64_t key, uint64_t index)
{
    uint64_t z = key + (index + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* In [0, 1). */
DPT_PORTABLE float dpt_random_uniform(uint64_t key, uint64_t index)
{
    return (float)(int32_t)(dpt_random_bits(key, index) >> 40) * (1.0F / 16777216.0F);
}

/* Mean 0, deviation 1, by Box and Muller's method. */
DPT_PORTABLE float dpt_random_normal(uint64_t key, uint64_t index)
{
    float radius = sqrtf(-2 * logf(1 - dpt_random_uniform(key, 2 * index)));
    return radius * cosf(6.28318530718F * dpt_random_uniform(key, 2 * index + 1));
}

/* Where INDEX goes in a shuffle of [0, SIZE). A Feistel network permutes the numbers below a power of 4, and is applied
 * again while the result is out of range. */
DPT_PORTABLE uint64_t dpt_random_permute(uint64_t key, uint64_t index, uint64_t size)
{
    unsigned half_bits = 2;
    while (half_bits < 31 && size > (uint64_t)1 << 2 * half_bits)
        half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    do {
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t low = index & mask;
            index = low << half_bits | (((index >> half_bits) + dpt_random_bits(key, low << 3 | round)) & mask);
        }
    } while (index >= size);
    return index;
}

#endif
