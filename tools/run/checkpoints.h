/* When a run writes checkpoints, and how it resumes from one. Only shard 0 reads and writes the files. */
#ifndef DPT_TOOLS_RUN_CHECKPOINTS_H
#define DPT_TOOLS_RUN_CHECKPOINTS_H

#include "tools/run/checkpoint_folder.h"
#include "tools/run/log.h"
#include "tools/run/run.h"

typedef struct dpt_checkpoints {
    dpt_run *run;
    dpt_checkpoint_folder folder; /* with no path, nothing is written */
    int64_t resumed;              /* the iteration that the run went on from, or -1 */
    int64_t saved;                /* that of the newest checkpoint, or -1 */
    double saved_at;
    bool has_folder; /* shard 0 has one; all shards know this */
} dpt_checkpoints;

/* Before anything starts: do the flags fit the plan, and can the folder be used? */
DPT_MUST_USE dpt_status dpt_checkpoints_check(const dpt_run_options *options, const dpt_plan *plan);
/* Collective. With --resume, gives every shard the state in the newest whole checkpoint. */
DPT_MUST_USE dpt_status dpt_checkpoints_start(dpt_run *run, dpt_checkpoints *out_checkpoints);

typedef enum { DPT_GOING_ON, DPT_STOPPED, DPT_FINISHED } dpt_moment;

/* Collective. Writes a checkpoint of the session's iteration if one is due, once LOG is on the disk. */
DPT_MUST_USE dpt_status dpt_checkpoints_offer(dpt_checkpoints *checkpoints, dpt_moment moment, dpt_log *log);
/* If FAILURE is one, tries to write a checkpoint of the last whole update, with no help from other shards. Gives
 * FAILURE. */
DPT_MUST_USE dpt_status dpt_checkpoints_rescue(dpt_checkpoints *checkpoints, dpt_status failure, dpt_log *log);

#endif
