/* A session's state as a checkpoint, and back. Only shard 0 calls these. */
#ifndef DPT_RUNTIME_SNAPSHOT_H
#define DPT_RUNTIME_SNAPSHOT_H

#include "formats/plan/checkpoint.h"
#include "runtime/session.h"

/* STATES are from dpt_session_copy_states. */
DPT_MUST_USE dpt_status dpt_snapshot_write(const dpt_session *session, const void *const *states, const char *path);
/* Changes nothing if the checkpoint is of another net or, for training, of other settings. The caller then broadcasts
 * the state, and seeks. */
DPT_MUST_USE dpt_status dpt_snapshot_load(dpt_session *session, const dpt_checkpoint *checkpoint);

#endif
