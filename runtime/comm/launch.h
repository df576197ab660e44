/* Starts all the shards of a job on this machine. */
#ifndef DPT_RUNTIME_COMM_LAUNCH_H
#define DPT_RUNTIME_COMM_LAUNCH_H

#include "runtime/comm/world.h"

/* What each shard runs, in its own process. OPTIONS has its id and the rendezvous. Gives the exit code. */
typedef int dpt_shard_main(void *context, const dpt_world_options *options);

/* Forks the shards, joined over loopback, and waits for them. Call it before any thread exists. SIGINT and SIGTERM are
 * passed on, once each. No shard and no file is left behind, however the shards or this process end. */
DPT_MUST_USE dpt_status dpt_launch_shards(const dpt_world_options *options, int64_t shards, dpt_shard_main *run,
                                          void *context, int *out_exit_code);

#endif
