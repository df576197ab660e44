/* Where a shard can be reached. */
#ifndef DPT_RUNTIME_COMM_ADDRESS_H
#define DPT_RUNTIME_COMM_ADDRESS_H

#include "support/status.h"

#include <stdint.h>

/* Travels between shards as it is: it has no padding and no pointers. */
typedef struct dpt_address {
    uint64_t machine; /* equal for processes that share a loopback interface */
    uint64_t cores;   /* equal for processes that may run on the same cores */
    char host[72], ip[48], port[8];
} dpt_address;

/* Listens on a free port of INTERFACE or, if that is NULL, of the address that the host name resolves to. */
DPT_MUST_USE dpt_status dpt_address_listen(const char *interface, dpt_address *out_address, int *out_socket);
/* A socket that does not block and may still be connecting, or -1 with errno set. */
int dpt_address_connect(const dpt_address *address);
/* Ends the strings of an address that came from outside. */
void dpt_address_terminate(dpt_address *address);
/* Fails if the two shards are on different machines and either listens on loopback. */
DPT_MUST_USE dpt_status dpt_address_check_pair(const dpt_address *a, int64_t rank_a, const dpt_address *b,
                                               int64_t rank_b);

#endif
