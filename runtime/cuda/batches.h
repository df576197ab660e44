/* Launches of one formula that run as one: what batching.c gives batches.cu. This header is also CUDA C++. */
#ifndef DPT_RUNTIME_CUDA_BATCHES_H
#define DPT_RUNTIME_CUDA_BATCHES_H

#include "runtime/cuda/launch.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/updates.c" // NOLINT(bugprone-suspicious-include)
#undef DPT_FORMULAS_ONLY

enum { DPT_BATCH_MEMBERS = 54, /* fill a kernel's 4 KB of parameters */ DPT_BATCH_BLOCK = 4096 /* elements */ };

/* The formula's first operands are a member's own, and the rest are the batch's. */
enum { DPT_OWN_OF_UPDATE = 4, DPT_OWN_OF_MOMENTS = 7 };

typedef struct dpt_batch_member {
    void *p[DPT_OWN_OF_MOMENTS];
    uint32_t count, end_block;
    float alpha, beta; /* of an update: lr_mult and decay */
} dpt_batch_member;

/* A launch's settings are a pointer to one of these, on the host. */
typedef struct dpt_batch {
    dpt_batch_member members[DPT_BATCH_MEMBERS];
    void *common[DPT_MAX_OPERANDS - DPT_OWN_OF_UPDATE];
    update_settings update;
    update_correction *correction; /* room for Adam's */
    double scale;
    uint32_t count;
} dpt_batch;

#endif
