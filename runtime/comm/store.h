/* The rendezvous: small values under keys, in a shared folder or in Redis. Keys are safe as file names. */
#ifndef DPT_RUNTIME_COMM_STORE_H
#define DPT_RUNTIME_COMM_STORE_H

#include "runtime/comm/world.h"

typedef struct dpt_store {
    const char *folder;
    struct redisContext *redis;
    char *name; /* for messages */
} dpt_store;

/* Close the store whether or not this succeeds. It points into OPTIONS. */
DPT_MUST_USE dpt_status dpt_store_open(const dpt_world_options *options, dpt_store *out_store);
void dpt_store_close(dpt_store *store);

/* A reader sees the old value or all of the new. */
DPT_MUST_USE dpt_status dpt_store_set(dpt_store *store, const char *key, const void *value, size_t size_bytes);
/* Gives zeros if the key is absent or its value has another size. */
DPT_MUST_USE dpt_status dpt_store_get(dpt_store *store, const char *key, void *out_value, size_t size_bytes);
/* Does its best: what stays behind does no harm. */
void dpt_store_remove(dpt_store *store, const char *key);

#endif
