"""resnet20 on two devices and on two shards, against twice one device. Each device has one core and the same batch."""

from __future__ import annotations

import argparse

from runs import Bench, median_ratio, medians


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch-per-device", type=int, default=64, help="default 64")


def main(bench: Bench, args: argparse.Namespace) -> None:
    rows = args.batch_per_device
    plans = {
        "one device": bench.compile("resnet20", batch=rows),
        "two devices": bench.compile("resnet20", "--devices", 2, batch=2 * rows),
        "two shards": bench.compile("resnet20", "--shards", 2, batch=2 * rows),
    }
    rounds = [
        {name: bench.samples_per_second(plan, "--synthetic") for name, plan in plans.items()}
        for _ in range(bench.rounds)
    ]
    rates = medians(rounds)
    print(f"resnet20, {rows} samples a device\none device: {rates.pop('one device'):.1f} samples/s")
    for name, rate in rates.items():
        share = median_ratio(rounds, name, "one device") / 2
        print(f"{name}: {rate:.1f} samples/s, {share:.0%} of twice one device")
