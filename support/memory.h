/* Host memory: checked allocation, arenas and growable arrays. Running out is fatal here, and only here; code that
 * takes a size from a file bounds it first. */
#ifndef DPT_SUPPORT_MEMORY_H
#define DPT_SUPPORT_MEMORY_H

#include "support/status.h"

#include <stddef.h>

/* Zeroed; release with free(). */
__attribute__((returns_nonnull)) void *dpt_alloc(size_t count, size_t size_bytes);

/* Owns all that is allocated from it, until dpt_arena_free. A zeroed arena is empty. Not thread-safe. */
typedef struct dpt_arena {
    struct dpt_arena_block *blocks;
    char *next;
    size_t left_bytes;
} dpt_arena;

/* Zeroed, and aligned for any type. */
__attribute__((returns_nonnull)) void *dpt_arena_alloc(dpt_arena *arena, size_t count, size_t size_bytes);
__attribute__((returns_nonnull)) void *dpt_arena_copy(dpt_arena *arena, const void *data, size_t size_bytes);
DPT_PRINTF(2) __attribute__((returns_nonnull)) char *dpt_arena_format(dpt_arena *arena, const char *format, ...);
/* Has dpt_arena_free call RELEASE on OBJECT, which may live in the arena. */
void dpt_arena_defer(dpt_arena *arena, void (*release)(void *object), void *object);
void dpt_arena_free(dpt_arena *arena);

#define DPT_NEW(arena, type, count) ((type *)dpt_arena_alloc(arena, count, sizeof(type)))

/* An array that grows in an arena. Zeroed, it is empty. Growth moves the items. */
#define DPT_VEC(type)                                                                                                  \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }
#define DPT_PUSH(arena, vec, ...)                                                                                      \
    ((vec).items = dpt_vec_grow(arena, (vec).items, (vec).count, &(vec).capacity, sizeof *(vec).items),                \
     (vec).items[(vec).count++] = (__VA_ARGS__))
/* Declares ITEM as a copy of each element in turn, and ITEM_at as its index. `break` and `continue` work. */
#define DPT_FOR(item, vec)                                                                                             \
    for (size_t item##_at = 0, item##_go = 1; item##_go && item##_at < (vec).count; item##_at++)                       \
        for (__typeof__(*(vec).items) item = (item##_go = 0, (vec).items[item##_at]); !item##_go; item##_go = 1)

__attribute__((returns_nonnull)) void *dpt_vec_grow(dpt_arena *arena, void *items, size_t count, size_t *capacity,
                                                    size_t item_bytes);

#endif
