/* A compiled model as a PlanDef that stock Caffe2 runs. docs/caffe2.md describes that plan. */
#ifndef DPT_COMPILER_CAFFE2_EXPORT_EXPORT_H
#define DPT_COMPILER_CAFFE2_EXPORT_EXPORT_H

#include "compiler/ir/model.h"

/* One shard's place in the job. Caffe2 takes it as arguments of ops, so each shard has a plan of its own. */
typedef struct dpt_caffe2_job {
    int64_t shard_id, redis_port;
    const char *run_id, *file_store_path, *redis_host, *interface, *transport;
    double timeout_seconds;
} dpt_caffe2_job;

/* Adds to MODEL's notes what the user must do to run the plan, and to its differences what Caffe2 does otherwise. */
DPT_MUST_USE dpt_status dpt_export_caffe2(dpt_model *model, const dpt_caffe2_job *job, const char *path);

#endif
