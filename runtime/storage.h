/* The device memory that outlasts a run of a routine: the state, and the buckets of the reduces. */
#ifndef DPT_RUNTIME_STORAGE_H
#define DPT_RUNTIME_STORAGE_H

#include "runtime/routine.h"

typedef struct dpt_allocation {
    dpt_device *device;
    void *memory;
    size_t size_bytes;
} dpt_allocation;

/* The elements of an optimiser's history that DEVICE keeps up to date. */
typedef struct dpt_history_slice {
    size_t state, first, count;
    int device;
    struct dpt_history_slice *next;
} dpt_history_slice;

/* Each device has one block of state. The first device's holds all; the others' hold just the part that is not shared.
 */
typedef struct dpt_storage {
    const Dpt__Plan *plan;
    dpt_shard *shard;
    dpt_device *devices;
    char **blocks;
    size_t *offsets; /* by state */
    size_t private_bytes, state_bytes;
    dpt_history_slice **history_slices; /* by state: this shard's, as a list; NULL for a state that is kept whole */
    bool has_slices, is_scattered;      /* any such list; and a step has run since they were last gathered */
    DPT_VEC(dpt_allocation) allocations;
    dpt_arena arena;
} dpt_storage;

/* STEP decides which states can be shared. Destroy the storage whether or not this succeeds. */
DPT_MUST_USE dpt_status dpt_storage_create(const Dpt__Plan *plan, const Dpt__Program *step, dpt_device *devices,
                                           dpt_storage *out_storage);
void dpt_storage_destroy(dpt_storage *storage);
/* Memory that lasts until then. */
DPT_MUST_USE dpt_status dpt_storage_alloc(dpt_storage *storage, int device, size_t size_bytes, void **out_memory);
size_t dpt_storage_bytes(const dpt_storage *storage);

/* Finds PROGRAM's states, and makes its buckets and reduces. */
DPT_MUST_USE dpt_status dpt_storage_bind(dpt_storage *storage, const Dpt__Program *program, dpt_bindings *out_bindings);

/* These four are for when no device is running. */
DPT_MUST_USE dpt_status dpt_storage_read(dpt_storage *storage, size_t state, void *out_data);
DPT_MUST_USE dpt_status dpt_storage_write(dpt_storage *storage, size_t state, const void *data);
/* Gives every device of every shard the state of the first device of shard 0. All shards must call it. */
DPT_MUST_USE dpt_status dpt_storage_broadcast(dpt_storage *storage);
/* Makes each sliced history whole on every device. All shards must call it. */
DPT_MUST_USE dpt_status dpt_storage_gather(dpt_storage *storage);

size_t dpt_state_bytes(const Dpt__State *state);

#endif
