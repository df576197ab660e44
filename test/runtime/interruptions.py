# Signals stop every shard at one step and save; kill -9, whenever it comes, loses nothing but time.
# RUN: %python %s %t
import os
import random
import re
import signal
import time
from pathlib import Path

import psutil
from datasets import run_cases
from processes import Process, expect_all, wait_until
from resumable import command, log_lines, make_plan, names, same_bytes, train

RESUME = ["--checkpoint-dir", "saved", "--resume", "--log", "log"]
ENDLESS = ["--iters", 10**9]


def log_size():
    return Path("log").read_bytes().count(b"\n") if os.path.exists("log") else 0


def start(*flags):
    return Process(*command("plan", *RESUME, *flags), start_new_session=True)


def wait_for_steps():
    size = log_size()
    wait_until(lambda: log_size() > size)


def check_matches_an_unbroken_run(iters):
    train("plan", *RESUME, "--iters", iters, "--save", "parts.pb")
    train("plan", "--iters", iters, "--save", "whole.pb", "--log", "whole.log")
    same_bytes("whole.pb", "parts.pb")
    assert log_lines("log") == log_lines("whole.log")


def check_stopped(process, code):
    done = int(re.search(r"after update (\d+); --resume", process.expect(code, "stopped by a signal"))[1])
    assert f"net_iter_{done}.checkpoint" in names("saved") and log_lines("log")[-1]["iter"] == done
    return done


def test_a_signal_stops_and_saves():
    make_plan("plan", 2, 2)
    for send, code in (
        (lambda job: job.signal(signal.SIGTERM), 143),
        (lambda job: os.killpg(job.pid, signal.SIGINT), 130),  # as Ctrl-C does
        (lambda job: (job.signal(signal.SIGTERM), os.killpg(job.pid, signal.SIGTERM)), 143),  # as timeout(1) does
        (lambda job: max(psutil.Process(job.pid).children(), key=lambda child: child.pid).terminate(), 143),
    ):
        job = start(*ENDLESS)
        wait_for_steps()
        send(job)
        check_stopped(job, code)
    shards = [start(*ENDLESS, "--shard-id", rank, "--file-store-path", "meet", "--interface", "lo") for rank in (0, 1)]
    wait_for_steps()
    shards[1].signal(signal.SIGINT)
    shards[1].expect(130)
    check_matches_an_unbroken_run(check_stopped(shards[0], 130) + 7)


def test_one_shard_stops_and_saves():
    make_plan()
    job = start(*ENDLESS)
    wait_for_steps()
    job.signal(signal.SIGINT)
    check_matches_an_unbroken_run(check_stopped(job, 130) + 7)


def test_a_second_signal_ends_it_at_once():
    # A frozen peer keeps the first signal from having its effect, and the timeout is past the test's patience.
    make_plan("plan", 1, 2)
    flags = [*ENDLESS, "--timeout", 1000]
    shards = [start(*flags, "--shard-id", rank, "--file-store-path", "meet", "--interface", "lo") for rank in (0, 1)]
    wait_for_steps()
    shards[1].signal(signal.SIGSTOP)
    signal_until_it_ends(shards[0])
    shards[1].signal(signal.SIGCONT)
    expect_all(shards[1:], 1, "shard 0 on .* is gone")

    os.remove("log")
    job = start(*flags)
    wait_for_steps()
    children = psutil.Process(job.pid).children()
    children[-1].suspend()
    signal_until_it_ends(job)
    assert not any(child.is_running() for child in children)


def signal_until_it_ends(job):
    def has_ended():
        time.sleep(0.1)
        job.signal(signal.SIGINT)
        return job.process.poll() is not None

    wait_until(has_ended)
    job.expect(130)


def test_kill_9_at_50_random_moments():
    # A checkpoint after each step takes most of the time, so many kills come in mid-write. One in five comes while
    # the job is starting or resuming. Every other one hits a single shard, and not the launcher.
    make_plan("plan", 2, 2)
    chance = random.Random(5)
    for kill in range(50):
        size = log_size()
        job = start(*ENDLESS, "--checkpoint-every", 1)
        if kill % 5:
            wait_until(lambda size=size: log_size() > size)
        time.sleep(chance.uniform(0, 0.03))
        children = psutil.Process(job.pid).children()
        os.kill(chance.choice(children).pid if children and kill % 2 else job.pid, signal.SIGKILL)
        said = job.process.communicate(timeout=60)[1]
        assert job.process.returncode in (1, -9) and "skipped" not in said, said
    done = log_lines("log")[-1]["iter"]
    assert done >= 20
    check_matches_an_unbroken_run(done + 7)
    assert len(names("saved")) == 3


run_cases(globals())
