/* A hash map from strings to pointers, in an arena. Zeroed, it is empty. Keys are borrowed, not copied. */
#ifndef DPT_SUPPORT_MAP_H
#define DPT_SUPPORT_MAP_H

#include "support/memory.h"

typedef struct dpt_map {
    struct dpt_map_entry *entries;
    size_t count, capacity;
} dpt_map;

/* NULL if KEY is absent. */
void *dpt_map_get(const dpt_map *map, const char *key);
void dpt_map_set(dpt_arena *arena, dpt_map *map, const char *key, void *value);

#endif
