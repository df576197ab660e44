/* Finding the other shards. Shard 0 posts its address at the rendezvous and the others call it; it compares their
 * facts and sends them the roster; then they call each other. */
#ifndef DPT_RUNTIME_COMM_JOIN_H
#define DPT_RUNTIME_COMM_JOIN_H

#include "runtime/comm/peers.h"
#include "runtime/comm/world.h"

/* Connects this shard to every other. Whether or not it succeeds, the caller destroys OUT_PEERS; on failure it should
 * pass the reason on first. */
DPT_MUST_USE dpt_status dpt_join(const dpt_world_options *options, int64_t shards, const dpt_fact *facts,
                                 size_t fact_count, dpt_peers **out_peers);
/* Waits for the next letter from RANK, a shard that is connected. */
DPT_MUST_USE dpt_status dpt_join_receive(dpt_peers *peers, int64_t rank, dpt_arena *arena, dpt_bytes *out_letter);

#endif
