#include "runtime/comm/store.h"

#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#define USER_VARIABLE "DPT_REDIS_USER"
#define PASSWORD_VARIABLE "DPT_REDIS_PASSWORD"

/* Why a command got no reply. errno speaks only for an I/O error: after a closed connection it is whatever it was. */
static dpt_status no_reply(const dpt_store *store)
{
    if (store->redis->err == REDIS_ERR_IO && errno == EAGAIN)
        return dpt_error("%s does not answer: timed out", store->name);
    if (store->redis->err == REDIS_ERR_IO || store->redis->err == REDIS_ERR_EOF)
        return dpt_error("lost the connection to %s: %s", store->name, store->redis->errstr);
    return dpt_error("%s does not answer: %s", store->name, store->redis->errstr);
}

/* Takes the REPLY to a command, and copies it to OUT_VALUE if it is a string of SIZE_BYTES. */
static dpt_status take_reply(const dpt_store *store, redisReply *reply, void *out_value, size_t size_bytes)
{
    if (!reply)
        return no_reply(store);
    dpt_status status = DPT_OK;
    if (reply->type == REDIS_REPLY_ERROR) {
        const char *hint = "";
        if (dpt_starts_with(reply->str, "NOPERM"))
            hint = " (the user in " USER_VARIABLE " needs GET, SET and DEL on the keys dpt-*)";
        else if (dpt_starts_with(reply->str, "NOAUTH") || strstr(reply->str, "password"))
            hint = " (dpt takes the user from " USER_VARIABLE " and the password from " PASSWORD_VARIABLE ")";
        status = dpt_error("%s refuses: %s%s", store->name, reply->str, hint);
    } else if (out_value && reply->type == REDIS_REPLY_STRING && (size_t)reply->len == size_bytes) {
        memcpy(out_value, reply->str, size_bytes);
    }
    freeReplyObject(reply);
    return status;
}

/* A user that has no password takes any. */
static dpt_status log_in(const dpt_store *store)
{
    const char *user = getenv(USER_VARIABLE), *password = getenv(PASSWORD_VARIABLE);
    password = password ? password : "";
    if (user && *user)
        return take_reply(store, redisCommand(store->redis, "AUTH %s %s", user, password), NULL, 0);
    return *password ? take_reply(store, redisCommand(store->redis, "AUTH %s", password), NULL, 0) : DPT_OK;
}

static dpt_status open_redis(const dpt_world_options *options, dpt_store *store)
{
    store->name = dpt_format("Redis at %s:%" PRId64, options->redis_host, options->redis_port);
    int64_t microseconds = (int64_t)(options->timeout_seconds * 1e6);
    struct timeval timeout = {microseconds / 1000000, microseconds % 1000000};
    store->redis = redisConnectWithTimeout(options->redis_host, (int)options->redis_port, timeout);
    if (!store->redis || store->redis->err || redisSetTimeout(store->redis, timeout) != REDIS_OK)
        return dpt_error("cannot reach %s: %s; check --redis-host and --redis-port, and that the server is up",
                         store->name, store->redis ? store->redis->errstr : "out of memory");
    return log_in(store);
}

dpt_status dpt_store_open(const dpt_world_options *options, dpt_store *out_store)
{
    *out_store = (dpt_store){0};
    if (options->redis_host)
        return open_redis(options, out_store);
    out_store->folder = options->file_store_path;
    out_store->name = dpt_format("%s", out_store->folder);
    return dpt_file_make_folder(out_store->folder);
}

void dpt_store_close(dpt_store *store)
{
    if (store->redis)
        redisFree(store->redis);
    free(store->name);
    *store = (dpt_store){0};
}

/* Not dpt_writer: this need not be durable, and processes on different hosts may have one process id. */
static dpt_status set_file(const dpt_store *store, const char *key, const void *value, size_t size_bytes)
{
    uint64_t unique = 0;
    bool done = getrandom(&unique, sizeof unique, 0) > 0;
    char *path = dpt_format("%s/%s", store->folder, key), *temporary = dpt_format("%s.%" PRIx64, path, unique);
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    done = done && fd >= 0 && write(fd, value, size_bytes) == (ssize_t)size_bytes;
    done = fd >= 0 && close(fd) == 0 && done && rename(temporary, path) == 0;
    dpt_status status = done ? DPT_OK : dpt_system_error(store->folder, "write to the rendezvous folder");
    if (status)
        unlink(temporary);
    free(temporary);
    free(path);
    return status;
}

static dpt_status get_file(const dpt_store *store, const char *key, void *out_value, size_t size_bytes)
{
    /* Opening the folder anew makes an NFS client look again, rather than trust its cache for half a minute. */
    int folder = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return dpt_system_error(store->folder, "open the rendezvous folder");
    int fd = openat(folder, key, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    dpt_status status = DPT_OK;
    if (fd >= 0) {
        if (read(fd, out_value, size_bytes) != (ssize_t)size_bytes)
            memset(out_value, 0, size_bytes);
        close(fd);
    } else if (errno != ENOENT && errno != ESTALE) {
        status = DPT_AT(dpt_system_error(key, "read"), "%s", store->folder);
    }
    close(folder);
    return status;
}

dpt_status dpt_store_set(dpt_store *store, const char *key, const void *value, size_t size_bytes)
{
    if (!store->redis)
        return set_file(store, key, value, size_bytes);
    return take_reply(store, redisCommand(store->redis, "SET %s %b EX 3600", key, value, size_bytes), NULL, 0);
}

dpt_status dpt_store_get(dpt_store *store, const char *key, void *out_value, size_t size_bytes)
{
    memset(out_value, 0, size_bytes);
    if (!store->redis)
        return get_file(store, key, out_value, size_bytes);
    return take_reply(store, redisCommand(store->redis, "GET %s", key), out_value, size_bytes);
}

void dpt_store_remove(dpt_store *store, const char *key)
{
    if (store->redis) {
        dpt_status_free(take_reply(store, redisCommand(store->redis, "DEL %s", key), NULL, 0));
        return;
    }
    char *path = dpt_format("%s/%s", store->folder, key);
    unlink(path);
    free(path);
}
