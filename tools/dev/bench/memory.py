"""The peak resident memory of ResNet-50 on two devices, beside dpt-compile's estimate."""

from __future__ import annotations

import argparse
import re
import resource
import sys

from runs import Bench, run

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch", type=int, default=32, help="over both devices (default 32)")


def main(bench: Bench, args: argparse.Namespace) -> None:
    plan = bench.compile("resnet50", "--devices", 2, batch=args.batch)
    found = re.search(r"([\d.]+) ([kMG]B) a shard", plan.summary)
    if not found:
        sys.exit(f"bench: error: the summary has no estimate for a shard:\n{plan.summary}")
    estimate = float(found[1]) * UNITS[found[2]]
    run(*bench.command(plan, "--synthetic"))
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # of the largest child, which is dpt-run
    print(f"resnet50, batch {args.batch}, two devices")
    print(f"peak resident {peak / 1e9:.2f} GB; estimated {estimate / 1e9:.2f} GB ({estimate / peak - 1:+.0%})")
