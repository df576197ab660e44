#!/usr/bin/env python3
"""Trains a Caffe solver on several devices, as Caffe's python/train.py does, with the time of each layer."""

import argparse
import collections
import functools
import re
import tempfile
import time
from pathlib import Path

import dpt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--solver", required=True)
parser.add_argument("--snapshot", help="a checkpoint to go on from")
parser.add_argument("--devices", type=int, default=2)
parser.add_argument("--iters", type=int, help="default: the solver's max_iter")
parser.add_argument("--timing", action="store_true")
args = parser.parse_args()

# The plan has the solver's optimiser and rates. When to test, snapshot and stop is the caller's part.
solver = re.sub("#.*", "", Path(args.solver).read_text())


def setting(name: str) -> list[int]:
    return [int(value) for value in re.findall(rf"\b{name}\s*:\s*(\d+)", solver)]


def is_due(name: str, iteration: int) -> bool:
    return any(interval and iteration % interval == 0 for interval in setting(name))


last = max(setting("max_iter"), default=0) if args.iters is None else args.iters
seconds: dict[tuple[str, str], float] = collections.defaultdict(float)


def clock(phase: str, sign: int, layer: str) -> None:
    seconds[phase, layer] += sign * time.perf_counter()


with tempfile.TemporaryDirectory() as folder:
    dpt.compile(args.solver, f"{folder}/plan", devices=args.devices)
    with dpt.Runner(f"{folder}/plan") as runner:
        if args.snapshot:
            runner.restore(args.snapshot)
        if args.timing:
            runner.on(dpt.Event.BEFORE_FORWARD, functools.partial(clock, "forward", -1))
            runner.on(dpt.Event.AFTER_FORWARD, functools.partial(clock, "forward", 1))
            runner.on(dpt.Event.BEFORE_BACKWARD, functools.partial(clock, "backward", -1))
            runner.on(dpt.Event.AFTER_BACKWARD, functools.partial(clock, "backward", 1))
        steps = range(runner.iteration, last)
        for _ in steps:
            loss = runner.step().loss
            if runner.iteration % 100 == 0 or runner.iteration == last:
                print(f"update {runner.iteration}: loss {loss:.4f}")
            if is_due("test_interval", runner.iteration):
                for index in range(len(setting("test_iter"))):
                    print(f"update {runner.iteration}: test {runner.test(index).outputs}")
            if is_due("snapshot", runner.iteration) and runner.iteration < last:
                runner.snapshot(f"iter_{runner.iteration}.checkpoint")
        runner.snapshot(f"iter_{runner.iteration}.checkpoint")

for (phase, layer), total in seconds.items():
    print(f"{phase:8} {layer:16} {1000 * total / len(steps):7.3f} ms")
