"""The share of the communication that overlap hides, between two network namespaces on a slow link. Needs root."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from runs import Bench, Plan, medians, run, words

LINK = "veth0"


@contextmanager
def linked_namespaces() -> Iterator[list[str]]:
    names = [f"dpt-bench-{os.getpid()}-{shard}" for shard in range(2)]
    with ExitStack() as undo:
        for name in names:
            run("ip", "netns", "add", name)
            undo.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", names[0], "link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", names[1])
        for shard, name in enumerate(names):
            run("ip", "-n", name, "address", "add", f"10.77.0.{shard + 1}/24", "dev", LINK)
            run("ip", "-n", name, "link", "set", LINK, "up")
            run("ip", "-n", name, "link", "set", "lo", "up")
        yield names


@contextmanager
def rate_limit(namespaces: list[str], megabits: int) -> Iterator[None]:
    """What the link saves up while idle would favour many small buckets, so the burst is only a few packets."""
    shaper = "tbf", "rate", f"{megabits}mbit", "burst", "4kb", "limit", "16mb"
    for name in namespaces:
        run("tc", "-n", name, "qdisc", "add", "dev", LINK, "root", *shaper)
    yield
    for name in namespaces:
        run("tc", "-n", name, "qdisc", "delete", "dev", LINK, "root")


def step_seconds(bench: Bench, plan: Plan, namespaces: list[str]) -> float:
    joining = "--interface", LINK, "--file-store-path", tempfile.mkdtemp(dir=bench.scratch)
    with ExitStack() as running:
        shards = []
        for shard, name in enumerate(namespaces):
            command = words("ip", "netns", "exec", name, *bench.command(plan, "--synthetic", *joining))
            process = subprocess.Popen(
                [*command, f"--shard-id={shard}"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
            shards.append(running.enter_context(process))
            running.callback(process.kill)
        for process in shards:
            errors = process.communicate()[1]
            if process.returncode:
                sys.exit(f"bench: error: a shard failed:\n{errors.strip()}")
    return bench.logged_seconds(plan)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--megabits", type=int, default=100, help="a second, each way (default 100)")
    parser.add_argument("--bucket-size", type=float, metavar="MB", help="default: dpt-compile's")
    parser.add_argument("--batch", type=int, default=256, help="over both shards (default 256)")


def main(bench: Bench, args: argparse.Namespace) -> None:
    flags = "--shards", 2, *(() if args.bucket_size is None else ("--bucket-size", args.bucket_size))
    overlapped = bench.compile("resnet20", *flags, batch=args.batch)
    serial = bench.compile("resnet20", *flags, "--no-overlap", batch=args.batch)
    rounds = []
    with linked_namespaces() as namespaces:
        for _ in range(bench.rounds):
            free = step_seconds(bench, serial, namespaces)
            with rate_limit(namespaces, args.megabits):
                slow = step_seconds(bench, serial, namespaces), step_seconds(bench, overlapped, namespaces)
            rounds.append({"free": free, "serial": slow[0], "overlapped": slow[1]})
    ms = {name: 1000 * seconds for name, seconds in medians(rounds).items()}
    print(f"resnet20, batch {args.batch}, two shards")
    print(f"  no limit, --no-overlap: {ms['free']:.1f} ms a step")
    print(f"  {args.megabits} Mbit/s, --no-overlap: {ms['serial']:.1f} ms")
    print(f"  {args.megabits} Mbit/s, overlapped: {ms['overlapped']:.1f} ms")
    cost = ms["serial"] - ms["free"]
    if cost <= 0:
        sys.exit("bench: error: the slow link cost no time; lower --megabits, or wait until the machine is idle")
    print(f"overlap hides {(ms['serial'] - ms['overlapped']) / cost:.0%} of the link's {cost:.1f} ms")
