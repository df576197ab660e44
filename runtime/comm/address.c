#include "runtime/comm/address.h"

#include "support/text.h"

#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Host names repeat, and containers with different ones may share a network: ask for the boot and the namespace. */
static void identify(dpt_address *address)
{
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    size_t size = file ? fread(boot, 1, sizeof boot, file) : 0;
    if (file)
        fclose(file);
    struct stat network;
    address->machine = XXH3_64bits_withSeed(boot, size, stat("/proc/self/ns/net", &network) == 0 ? network.st_ino : 0);
    cpu_set_t cores = {0};
    sched_getaffinity(0, sizeof cores, &cores);
    address->cores = XXH3_64bits_withSeed(&cores, sizeof cores, XXH3_64bits(boot, size));
}

static bool is_loopback(const char *ip)
{
    return dpt_starts_with(ip, "127.") || dpt_equal(ip, "::1");
}

static int merit(const char *ip)
{
    return !*ip || strchr(ip, '%') ? 0 : 1 + !strchr(ip, ':') + 2 * !is_loopback(ip);
}

/* Keeps the best address seen: any before loopback, then IPv4 before IPv6, and never a link-local one. */
static void offer(dpt_address *address, const struct sockaddr *candidate)
{
    char ip[sizeof address->ip] = "";
    socklen_t size = candidate->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    if (getnameinfo(candidate, size, ip, sizeof ip, NULL, 0, NI_NUMERICHOST) == 0 && merit(ip) > merit(address->ip))
        memcpy(address->ip, ip, sizeof ip);
}

static dpt_status find_by_interface(const char *interface, dpt_address *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return dpt_error("cannot list the network interfaces: %s", strerror(errno));
    char names[256] = "";
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!each->ifa_addr || (each->ifa_addr->sa_family != AF_INET && each->ifa_addr->sa_family != AF_INET6))
            continue;
        if (dpt_equal(each->ifa_name, interface))
            offer(address, each->ifa_addr);
        else if (!dpt_has_word(names, each->ifa_name))
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? " " : "", each->ifa_name);
    }
    freeifaddrs(all);
    if (!*address->ip)
        return dpt_error("%s has no interface '%s' with an address; give --interface one of: %s", address->host,
                         interface, names);
    return DPT_OK;
}

/* A name that resolves to nothing counts as loopback, which serves a job on one machine. */
static void find_by_host_name(dpt_address *address)
{
    struct addrinfo *all;
    strcpy(address->ip, "127.0.0.1");
    if (getaddrinfo(address->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all) != 0)
        return;
    for (const struct addrinfo *each = all; each; each = each->ai_next)
        offer(address, each->ai_addr);
    freeaddrinfo(all);
}

static int open_socket(const dpt_address *address, bool listening)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (getaddrinfo(address->ip, address->port, &hints, &found) != 0) {
        errno = EINVAL;
        return -1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool opened = fd >= 0 && (listening ? bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0
                                        : connect(fd, found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS);
    int error = errno;
    if (!opened && fd >= 0)
        close(fd);
    freeaddrinfo(found);
    errno = error;
    return opened ? fd : -1;
}

dpt_status dpt_address_listen(const char *interface, dpt_address *out_address, int *out_socket)
{
    *out_address = (dpt_address){.port = "0"};
    identify(out_address);
    gethostname(out_address->host, sizeof out_address->host - 1);
    if (interface)
        DPT_TRY(find_by_interface(interface, out_address));
    else
        find_by_host_name(out_address);
    *out_socket = open_socket(out_address, true);
    if (*out_socket < 0)
        return dpt_error("cannot listen on %s: %s; name the network with --interface", out_address->ip,
                         strerror(errno));
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    getsockname(*out_socket, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, NULL, 0, out_address->port, sizeof out_address->port, NI_NUMERICSERV);
    return DPT_OK;
}

int dpt_address_connect(const dpt_address *address)
{
    return open_socket(address, false);
}

void dpt_address_terminate(dpt_address *address)
{
    address->host[sizeof address->host - 1] = '\0';
    address->ip[sizeof address->ip - 1] = '\0';
    address->port[sizeof address->port - 1] = '\0';
}

static dpt_status check_reaches(const dpt_address *from, int64_t from_rank, const dpt_address *to, int64_t to_rank)
{
    if (from->machine == to->machine || !is_loopback(to->ip))
        return DPT_OK;
    return dpt_error("shard %" PRId64 " on %s listens on the loopback address %s, which shard %" PRId64
                     " on %s cannot reach; name the network with --interface, or make the host name resolve to it",
                     to_rank, to->host, to->ip, from_rank, from->host);
}

dpt_status dpt_address_check_pair(const dpt_address *a, int64_t rank_a, const dpt_address *b, int64_t rank_b)
{
    DPT_TRY(check_reaches(b, rank_b, a, rank_a));
    return check_reaches(a, rank_a, b, rank_b);
}
