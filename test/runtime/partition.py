# Three "machines", each a network namespace, on a bridge. The rendezvous folder stays in reach when the network fails.
# The script has network and mount namespaces of its own, so all that it makes goes with it.
# REQUIRES: namespaces
# RUN: unshare --net --mount %python %s %build/test/runtime/shard %t
import subprocess
import sys

from processes import Process, expect_all, fresh_folder

SHARD, ROOT = sys.argv[1], fresh_folder(sys.argv[2])


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def start(rank, *flags):
    machine = ["ip", "netns", "exec", f"node{rank}", "unshare", "--uts"]
    named = ["sh", "-c", f'hostname node{rank} && exec "$@"', "sh"]
    return Process(*machine, *named, SHARD, "--shards", 3, "--shard-id", rank, "--file-store-path", ROOT, *flags)


def start_job():
    job = [
        start(rank, "--interface", "eth0", "--timeout", 2, "--steps", 10**9, "--count", 300_000) for rank in range(3)
    ]
    for shard in job:
        shard.line()
    return job


def name_hosts(prefix):
    with open(f"{ROOT}/hosts", "w") as file:
        file.writelines(f"{prefix}.{rank + 1} node{rank}\n" for rank in range(3))


name_hosts("10.77.0")
shell(f"mount --bind '{ROOT}/hosts' /etc/hosts; mount -t tmpfs none /run")
shell("ip link add switch type bridge; ip link set switch up")
for n in range(3):
    shell(f"""ip netns add node{n}
              ip link add port{n} type veth peer name eth0 netns node{n}
              ip link set port{n} master switch up
              ip -n node{n} address add 10.77.0.{n + 1}/24 dev eth0
              ip -n node{n} link set eth0 up
              ip -n node{n} link set lo up""")

# With no --interface, the host name gives the address. Debian maps it to loopback.
expect_all([start(rank) for rank in range(3)], 0)
name_hosts("127.0.1")
expect_all([start(rank) for rank in (0, 1)], 1, "shard 0 on node0 listens on the loopback address .* --interface")
expect_all([start(0, "--interface", "eth0"), start(2)], 1, "shard 2 on node2 listens on the loopback address")

# One machine is cut off.
job = start_job()
shell("ip link set port1 nomaster")
job.pop(1).expect(1, "error: shard 1 on node1 is cut off")
expect_all(job, 1, "error: shard 1 on node1 has been silent for 2 s")
shell("ip link set port1 master switch")

# Two cannot reach each other, though shard 0 hears both: first in mid-run, then from the start.
job = start_job()
shell("bridge link set dev port1 isolated on; bridge link set dev port2 isolated on")
expect_all(job, 1, "error: shard [12] on node[12] has been silent")
job = [start(rank, "--interface", "eth0", "--timeout", 2) for rank in range(3)]
expect_all(job, 1, "error: shard 2 cannot reach shard 1 on node1, at 10.77.0.2")
