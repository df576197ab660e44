# Shards that are started one by one find each other, or all say why not.
# RUN: %python %s %build/test/runtime/shard %t
import os
import signal
import socket
import sys

import psutil
from processes import Process, expect_all, fresh_folder, run_cases, wait_until

SHARD, ROOT = sys.argv[1], fresh_folder(sys.argv[2])


def start(folder, rank, *flags, shards=2):
    place = ["--file-store-path", f"{ROOT}/{folder}", "--interface", "lo"]
    return Process(SHARD, "--shards", shards, "--shard-id", rank, *place, *flags)


def posted(folder):
    return os.path.isdir(f"{ROOT}/{folder}") and any("." not in name for name in os.listdir(f"{ROOT}/{folder}"))


def leaves_nothing_behind():
    expect_all([start("new/folder", rank, "--run-id", "../a b", shards=4) for rank in (3, 1, 0, 2)], 0)
    assert os.listdir(f"{ROOT}/new") == ["folder"] and not os.listdir(f"{ROOT}/new/folder")


def ignores_what_an_earlier_run_left():
    for spoil in (None, b"", b"\xff" * 160):
        leader = start("stale", 0)
        wait_until(lambda: posted("stale"))
        leader.signal(signal.SIGKILL)
        leader.expect(-9)
        for name in os.listdir(f"{ROOT}/stale") if spoil is not None else []:
            with open(f"{ROOT}/stale/{name}", "wb") as file:
                file.write(spoil)
        start("stale", 1, "--timeout", 0.2).expect(1, "shard 0 did not join")
        expect_all([start("stale", 1), start("stale", 0)], 0)


def jobs_share_a_folder():
    expect_all([start("shared", rank, "--run-id", run, "--seed", run) for rank in (0, 1) for run in "ab"], 0)


def one_never_comes():
    shards = [start("absent", rank, "--timeout", 2, shards=4) for rank in (0, 1, 3)]
    expect_all(shards, 1, "error: shard 2 did not join run 'default' at .*absent within 2 s")


def another_run_id():
    leader, other = (start("ids", rank, "--run-id", run, "--timeout", 0.5) for rank, run in enumerate("ab"))
    leader.expect(1, "shard 1 did not join run 'a'.*same --run-id")
    other.expect(1, "shard 0 did not join run 'b'.*same --run-id")


def one_id_twice():
    expect_all([start("twice1", rank, shards=3) for rank in (0, 1, 1)], 1, "two processes claim to be shard 1")
    expect_all([start("twice0", 0), start("twice0", 0)], 1, "two processes claim to be shard 0")


def a_latecomer_does_not_disturb_the_job():
    job = [start("late", rank, "--steps", 500) for rank in (0, 1)]
    job[1].line()
    start("late", 1, "--timeout", 0.2).expect(1, "no other process has joined as shard 1")
    expect_all(job, 0)


def takes_callers(port):
    with socket.socket() as caller:
        caller.settimeout(0.5)
        return caller.connect_ex(("127.0.0.1", port)) == 0


def only_the_heartbeat_port_stays_open():
    job = [start("ports", rank, "--steps", 10**9, shards=3) for rank in range(3)]
    for shard in job:
        shard.line()
        ports = [each.laddr.port for each in psutil.Process(shard.pid).connections() if each.status == "LISTEN"]
        assert sum(map(takes_callers, ports)) == 1, ports
    job.pop().signal(signal.SIGKILL)
    expect_all(job, 1, "shard 2 on .* is gone")


def only_gloos_thread_is_a_batch_thread():
    job = Process("chrt", "--other", 0, SHARD, "--steps", 10**9)
    pid = int(job.line().split()[2])
    policies = [os.sched_getscheduler(thread.id) for thread in psutil.Process(pid).threads()]
    assert policies.count(os.SCHED_BATCH) == 1 and os.sched_getscheduler(pid) == os.SCHED_OTHER, policies
    job.signal(signal.SIGKILL)


def settings_differ():
    shards = [start("facts", rank, "--seed", seed, shards=3) for rank, seed in enumerate((1, 1, 5))]
    expect_all(shards, 1, "differ in --seed: shard 0 has 1, and shard 2 on .* has 5")
    expect_all([start("sizes", 0), start("sizes", 1, shards=3)], 1, "number of shards: shard 0 has 2, .* has 3")
    expect_all([start("range", 0), start("range", 2, shards=3)], 1, "came as shard 2 to a job of 2 shards")


def bad_flags():
    start("flags", 2).expect(1, "there is no shard 2: the plan has 2 shards")
    start("flags", 0, "--interface", "eth99").expect(1, "no interface 'eth99' with an address; .* one of: .*lo")
    start("flags", 0, "--redis-host", "127.0.0.1").expect(2, "not both")
    start("flags", 0, "--timeout", 0).expect(2, "for --timeout")
    Process(SHARD, "--shard-id", 0).expect(2, "need a place to meet")
    open(f"{ROOT}/file", "w").close()
    start("file", 1).expect(1, "file: error: cannot open the rendezvous folder: Not a directory")
    if not os.path.exists("/sys/class/infiniband"):
        expect_all([start("verbs", rank, "--transport", "ibverbs") for rank in (0, 1)], 1, "no InfiniBand device")


def launchers():
    for rank_name, size_name, local_name, job_name in (
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID"),
        ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"),
    ):
        outer = {"SLURM_PROCID": "0", "SLURM_NTASKS": "7", "TMPDIR": f"{ROOT}/tmp", size_name: "2", local_name: "2"}
        tasks = [
            Process(SHARD, "--seed", job, env={**outer, rank_name: rank, job_name: job})
            for rank in "01"
            for job in "56"
        ]
        expect_all(tasks, 0)
        assert [task.output.split()[1] for task in tasks] == list("0011")
        env = {**outer, rank_name: "1"}
        Process(SHARD, "--shards", 3, env=env).expect(1, f"started 2 tasks \\({size_name}\\), but the plan has 3")
        Process(SHARD, "--shards", 1, env=env).expect(1, "compile with --shards 2")
        Process(SHARD, env={**env, local_name: "1"}).expect(2, "need a place to meet")
        Process(SHARD, env={**env, rank_name: "x"}).expect(1, f"whole number in the variable {rank_name}")


def launchers_that_name_no_job():
    place = ["--file-store-path", f"{ROOT}/nameless", "--interface", "lo"]
    torchrun = {"TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    mpich = {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
    jobs = [("RANK", {**torchrun, "MASTER_ADDR": host}) for host in ("127.0.0.1", "127.0.0.2")] + [("PMI_RANK", mpich)]
    tasks = [
        Process(SHARD, *place, "--seed", seed, env={**env, rank_name: rank})
        for rank in "01"
        for seed, (rank_name, env) in enumerate(jobs)
    ]
    expect_all(tasks, 0)
    assert [task.output.split()[1] for task in tasks] == list("000111")


def batch_script():
    env = {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "8"}
    Process(SHARD, env=env).expect(0, "no srun, so all shards start on this machine")
    Process(SHARD, "--shards", 1, env=env).expect(0, "^$")
    place = ["--file-store-path", f"{ROOT}/batch", "--interface", "lo", "--timeout", 0.2]
    Process(SHARD, *place, env=env).expect(1, "no srun, so the other shards may never come")


run_cases(
    [
        one_never_comes,
        leaves_nothing_behind,
        ignores_what_an_earlier_run_left,
        jobs_share_a_folder,
        another_run_id,
        one_id_twice,
        a_latecomer_does_not_disturb_the_job,
        only_the_heartbeat_port_stays_open,
        only_gloos_thread_is_a_batch_thread,
        settings_differ,
        bad_flags,
        launchers,
        launchers_that_name_no_job,
        batch_script,
    ]
)
