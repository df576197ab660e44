#include "support/memory.h"

#include "support/text.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16 };

struct dpt_arena_block {
    struct dpt_arena_block *next;
    void (*release)(void *object);
    void *object;
    max_align_t data[];
};

static _Noreturn void out_of_memory(size_t count, size_t size_bytes)
{
    fprintf(stderr, "dpt: error: out of memory, asking for %zu x %zu bytes\n", count, size_bytes);
    _Exit(1);
}

void *dpt_alloc(size_t count, size_t size_bytes)
{
    void *memory = calloc(count ? count : 1, size_bytes ? size_bytes : 1);
    if (!memory)
        out_of_memory(count, size_bytes);
    return memory;
}

static char *add_block(dpt_arena *arena, size_t size_bytes)
{
    struct dpt_arena_block *block = dpt_alloc(1, sizeof *block + size_bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

void *dpt_arena_alloc(dpt_arena *arena, size_t count, size_t size_bytes)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size_bytes, &bytes) || bytes > (size_t)1 << 62)
        out_of_memory(count, size_bytes);
    bytes = (bytes / alignof(max_align_t) + 1) * alignof(max_align_t);
    if (bytes > BLOCK_BYTES / 4)
        return add_block(arena, bytes);
    if (bytes > arena->left_bytes) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->left_bytes = BLOCK_BYTES;
    }
    char *memory = arena->next;
    arena->next += bytes;
    arena->left_bytes -= bytes;
    return memory;
}

void *dpt_arena_copy(dpt_arena *arena, const void *data, size_t size_bytes)
{
    void *copy = dpt_arena_alloc(arena, 1, size_bytes);
    return size_bytes ? memcpy(copy, data, size_bytes) : copy;
}

char *dpt_arena_format(dpt_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = dpt_vformat(format, args);
    va_end(args);
    char *copy = dpt_arena_copy(arena, text, strlen(text) + 1);
    free(text);
    return copy;
}

void dpt_arena_defer(dpt_arena *arena, void (*release)(void *object), void *object)
{
    add_block(arena, 0);
    arena->blocks->release = release;
    arena->blocks->object = object;
}

void dpt_arena_free(dpt_arena *arena)
{
    while (arena->blocks) {
        struct dpt_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        if (block->release)
            block->release(block->object);
        free(block);
    }
    *arena = (dpt_arena){0};
}

void *dpt_vec_grow(dpt_arena *arena, void *items, size_t count, size_t *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 4;
    void *larger = dpt_arena_alloc(arena, *capacity, item_bytes);
    return count ? memcpy(larger, items, count * item_bytes) : larger;
}
