/* A session's state as a file of weights; or as a checkpoint, and back. Only shard 0 calls these. */
#ifndef DPT_RUNTIME_SNAPSHOT_H
#define DPT_RUNTIME_SNAPSHOT_H

#include "formats/plan/checkpoint.h"
#include "runtime/session.h"

/* In the format that the path's extension names. Both fail if any state is not finite. */
DPT_MUST_USE dpt_status dpt_snapshot_save_weights(dpt_session *session, const char *path);
DPT_MUST_USE dpt_status dpt_snapshot_write(dpt_session *session, const char *path);
/* Changes nothing if the checkpoint is of another net or, for training, of other settings. The caller then broadcasts
 * the state, and seeks. */
DPT_MUST_USE dpt_status dpt_snapshot_load(dpt_session *session, const dpt_checkpoint *checkpoint);

#endif
