# Shards meet at a Redis server, or say what is wrong with it.
# REQUIRES: redis
# RUN: %python %s %build/test/runtime/shard %t
import re
import shutil
import signal
import socket
import subprocess
import sys

from processes import Process, expect_all, fresh_folder, wait_until

SHARD, ROOT = sys.argv[1], fresh_folder(sys.argv[2])
PASSWORD = "two words %s"

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    PORT = probe.getsockname()[1]


def start(rank, *flags, user="", password=PASSWORD):
    place = ["--redis-host", "127.0.0.1", "--redis-port", PORT, "--interface", "lo"]
    login = {"DPT_REDIS_USER": user, "DPT_REDIS_PASSWORD": password}
    return Process(SHARD, "--shard-id", rank, *place, *flags, env=login)


def ask(*words):
    command = ["redis-cli", "--no-auth-warning", "-h", "127.0.0.1", "-p", str(PORT), "-a", PASSWORD, *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


# Redis's checker is the server, under another name.
program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
settings = ["--bind", "127.0.0.1", "--port", PORT, "--requirepass", PASSWORD, "--dir", ROOT]
server = Process("redis-server", *settings, executable=program)
while "Ready to accept" not in server.line():
    pass

expect_all([start(rank, "--run-id", "a\r\nFLUSHALL %s") for rank in (1, 0)], 0)
assert ask("dbsize") == "0"

# What a killed run left.
leader = start(0)
wait_until(lambda: ask("dbsize") == "1")
leader.signal(signal.SIGKILL)
expect_all([start(1), start(0)], 0)
expect_all([start(0), start(0)], 1, "two processes claim to be shard 0")

start(0, password="").expect(1, f"Redis at 127.0.0.1:{PORT} refuses: NOAUTH.*DPT_REDIS_PASSWORD")
assert "guess" not in start(1, password="guess").expect(1, "refuses: WRONGPASS.*DPT_REDIS_PASSWORD")
ask("config", "set", "maxmemory", "1")
start(0).expect(1, "refuses: OOM")
ask("config", "set", "maxmemory", "0")

# Users of an ACL, with no more rights than the manual asks for.
rights = ["on", "~dpt-*", "+get", "+set", "+del"]
ask("acl", "setuser", "trainer", ">own word", *rights)
ask("acl", "setuser", "guest", "nopass", *rights)
ask("acl", "setuser", "reader", "nopass", *rights, "-set")
ask("flushall")
expect_all([start(rank, user="trainer", password="own word") for rank in (0, 1)], 0)
expect_all([start(rank, user="guest", password="") for rank in (0, 1)], 0)
assert ask("dbsize") == "0"
start(0, user="trainer").expect(1, "refuses: WRONGPASS.*DPT_REDIS_USER")
start(0, user="reader").expect(1, "refuses: NOPERM.*needs GET, SET and DEL")

# The server hangs up, on a shard 0 and on a shard that waits for one.
for rank in (0, 1):
    waiting = start(rank, user="guest")
    wait_until(lambda: re.search("cmd=[gs]et user=guest", ask("client", "list")))
    ask("client", "kill", "user", "guest")
    waiting.expect(1, f"lost the connection to Redis at 127.0.0.1:{PORT}")

server.signal(signal.SIGSTOP)
start(0, "--timeout", 0.3).expect(1, "Redis at .* does not answer: timed out")
server.signal(signal.SIGCONT)

# The server goes down. A job that has joined no longer needs it.
job = [start(rank, "--steps", 200) for rank in (0, 1)]
job[0].line()
ask("flushall")
waiting = start(0, "--run-id", "other")
wait_until(lambda: ask("dbsize") == "1")
server.signal(signal.SIGKILL)
server.expect(-9)
waiting.expect(1, "lost the connection to Redis at")
expect_all(job, 0)
start(0).expect(1, "cannot reach Redis at .*: Connection refused")
