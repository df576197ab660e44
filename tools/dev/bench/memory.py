"""The peak resident memory of a workload's largest process, beside dpt-compile's estimate."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys

from runs import Bench, data_flags
from workloads import ALL

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workload", choices=ALL, default="resnet50")
    parser.add_argument("--batch", type=int, help="over all devices and shards")
    parser.add_argument("--compile-flags", type=shlex.split, default="--devices 2", help="default: --devices 2")


def main(bench: Bench, args: argparse.Namespace) -> None:
    plan = bench.compile(args.workload, *args.compile_flags, batch=args.batch)
    figures = re.findall(r"([\d.]+) ([kMG]B) (?:a device|a shard|for dpt-run)", plan.summary.partition("memory  ")[2])
    if not figures:
        sys.exit(f"bench: error: the summary has no estimate:\n{plan.summary}")
    estimate = sum(float(number) * UNITS[unit] for number, unit in figures[-2:])
    command = bench.command(plan, *data_flags(args.workload))
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bench: error: {' '.join(command)} failed")
    peak = 1024 * usage.ru_maxrss
    print(f"{args.workload}, batch {plan.batch}, {' '.join(args.compile_flags)}")
    print(f"peak resident {peak / 1e9:.2f} GB; estimated {estimate / 1e9:.2f} GB ({estimate / peak - 1:+.0%})")
    print(f"{plan.batch / bench.logged_seconds(plan):.2f} samples/s")
