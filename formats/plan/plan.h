/* Plan files, and help in reading a plan. */
#ifndef DPT_FORMATS_PLAN_PLAN_H
#define DPT_FORMATS_PLAN_PLAN_H

#include "formats/plan/container.h"
#include "proto/plan.pb-c.h"
#include "support/shape.h"

enum { DPT_MAX_DEVICES = 256, DPT_MAX_SHARDS = 65536 };

extern const dpt_container_format dpt_plan_format;

/* An open plan. Every index in it is in range, every shape is valid, and `schedule`, `init` and `step` are set. */
typedef struct dpt_plan {
    const char *path;
    const Dpt__Plan *message;
    const dpt_bytes *tensors;
    size_t tensor_count;
    uint64_t checksum;
    dpt_arena arena;
    dpt_bytes mapped;
} dpt_plan;

/* Close the plan whether or not this succeeds. */
DPT_MUST_USE dpt_status dpt_plan_open(const char *path, dpt_plan *out_plan);
/* The same for bytes that outlive the plan; the caller names the file. */
DPT_MUST_USE dpt_status dpt_plan_parse(dpt_bytes bytes, dpt_plan *plan);
void dpt_plan_close(dpt_plan *plan);
/* Fails, in the words of the compiler's warning, for a plan that was made without shapes or kernels. */
DPT_MUST_USE dpt_status dpt_plan_check_runnable(const dpt_plan *plan);

/* Unknown if SHAPE is NULL. */
dpt_shape dpt_plan_shape(const Dpt__Shape *shape);
/* The reverse: NULL for an unknown shape. */
Dpt__Shape *dpt_plan_shape_message(dpt_arena *arena, const dpt_shape *shape);
/* 0 if its shape is unknown. */
size_t dpt_plan_value_bytes(const Dpt__Value *value);
/* NULL if OP has no such attribute. */
const Dpt__Attr *dpt_plan_attr(const Dpt__Op *op, const char *name);
int64_t dpt_plan_int(const Dpt__Op *op, const char *name, int64_t fallback);
float dpt_plan_float(const Dpt__Op *op, const char *name, float fallback);
const char *dpt_plan_text(const Dpt__Op *op, const char *name, const char *fallback);

static inline int64_t dpt_plan_replicas(const Dpt__Plan *plan)
{
    return (int64_t)plan->devices * plan->shards;
}

/* Samples in one run of the step, over all devices and shards. */
static inline int64_t dpt_plan_batch(const Dpt__Plan *plan)
{
    return plan->step->rows * dpt_plan_replicas(plan);
}

#endif
