#include "support/map.h"

#include <string.h>
#include <xxhash.h>

struct dpt_map_entry {
    const char *key;
    void *value;
};

static struct dpt_map_entry *slot(const dpt_map *map, const char *key)
{
    size_t at = XXH3_64bits(key, strlen(key)) & (map->capacity - 1);
    while (map->entries[at].key && strcmp(map->entries[at].key, key) != 0)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

void *dpt_map_get(const dpt_map *map, const char *key)
{
    return map->count ? slot(map, key)->value : NULL;
}

void dpt_map_set(dpt_arena *arena, dpt_map *map, const char *key, void *value)
{
    if (2 * map->count >= map->capacity) {
        dpt_map old = *map;
        map->capacity = old.capacity ? 2 * old.capacity : 16;
        map->entries = DPT_NEW(arena, struct dpt_map_entry, map->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.entries[i].key)
                *slot(map, old.entries[i].key) = old.entries[i];
    }
    struct dpt_map_entry *entry = slot(map, key);
    map->count += !entry->key;
    *entry = (struct dpt_map_entry){key, value};
}
