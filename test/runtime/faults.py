# When a shard is lost, every other names it. One that is slow is waited for. The local launcher leaves no process.
# RUN: %python %s %build/test/runtime/shard %t
import signal
import sys
import time

import psutil
from processes import Process, expect_all, fresh_folder, run_cases, wait_until

SHARD, ROOT = sys.argv[1], fresh_folder(sys.argv[2])
ENDLESS = ["--steps", 10**9]


def start_job(name, *flags):
    place = ["--file-store-path", ROOT, "--run-id", name, "--interface", "lo"]
    job = [Process(SHARD, "--shards", 4, "--shard-id", rank, *place, *flags) for rank in range(4)]
    for shard in job:
        shard.line()
    return job


def killed():
    # The large count catches it in mid-transfer. The timeout is past the test's patience, so it plays no part.
    for victim, count in ((0, 10), (2, 10), (1, 4_000_000), (3, 4_000_000)):
        job = start_job("killed", *ENDLESS, "--count", count, "--timeout", 1000)
        time.sleep(0.05)
        job.pop(victim).signal(signal.SIGKILL)
        expect_all(job, 1, f"^shard: error: shard {victim} on .* is gone")


def stopped(victim):
    job = start_job(f"stopped{victim}", *ENDLESS, "--count", 100_000, "--timeout", 2)
    frozen = job.pop(victim)
    frozen.signal(signal.SIGSTOP)
    expect_all(job, 1, f"^shard: error: shard {victim} on .* has been silent for 2 s")
    frozen.signal(signal.SIGCONT)
    frozen.expect(1, f"shard {victim} on .* has been silent")


def failed():
    job = start_job("failed", *ENDLESS, "--culprit", 2, "--act", "fail")
    job.pop(2).expect(1, "^data.npy: error: a bad record")
    expect_all(job, 1, "^shard 2 on .*: data.npy: error: a bad record")


def slow():
    expect_all(start_job("slow", "--culprit", 1, "--act", "dawdle", "--timeout", 1.5), 0)


def timeouts_differ():
    place = ["--file-store-path", ROOT, "--run-id", "uneven", "--interface", "lo", "--steps", 700]
    patient = Process(SHARD, "--shard-id", 0, *place)
    expect_all([patient, Process(SHARD, "--shard-id", 1, *place, "--timeout", 1)], 0)


def suspended_as_a_whole():
    job = start_job("suspended", "--steps", 300, "--timeout", 2)
    for number, pause in ((signal.SIGSTOP, 2.5), (signal.SIGCONT, 0)):
        for shard in job:
            shard.signal(number)
        time.sleep(pause)
    expect_all(job, 0)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def launcher_is_signalled():
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, -1), (signal.SIGKILL, -9)):
        launcher = Process("env", "--default-signal", SHARD, "--shards", 3, *ENDLESS)
        pids = [int(launcher.line().split()[2]) for _ in range(3)]
        launcher.signal(number)
        launcher.expect(code)
        wait_until(lambda pids=pids: not any(map(is_running, pids)))


def hangup_is_ignored_under_nohup():
    launcher = Process("env", "--ignore-signal=HUP", SHARD, "--steps", 200)
    launcher.line()
    launcher.signal(signal.SIGHUP)
    launcher.expect(0, "^$")
    assert "UCX" not in launcher.output


run_cases(
    [
        slow,
        timeouts_differ,
        suspended_as_a_whole,
        lambda: stopped(0),
        lambda: stopped(2),
        killed,
        failed,
        launcher_is_signalled,
        hangup_is_ignored_under_nohup,
    ]
)
