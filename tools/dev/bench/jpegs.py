"""ResNet-50 on two devices, from a database of JPEGs and on --synthetic data."""

from __future__ import annotations

import argparse
import ctypes
import os
import random
import statistics
import sys
from pathlib import Path

from runs import Bench, medians, run

WIDTH, HEIGHT, QUALITY = 341, 256, 90
RGB, SUBSAMPLE_420 = 0, 2  # TurboJPEG's numbers for them


def write_noise(folder: Path, count: int) -> None:
    """JPEGs in two classes. Noise leaves the decoder no empty blocks to skip."""
    jpeg = ctypes.CDLL("libturbojpeg.so.0")
    jpeg.tjInitCompress.restype = ctypes.c_void_p
    encoder, source = ctypes.c_void_p(jpeg.tjInitCompress()), random.Random(1)
    soften = bytes(96 + value // 4 for value in range(256))
    for index in range(count):
        pixels = source.randbytes(3 * WIDTH * HEIGHT).translate(soften)
        data, size = ctypes.c_void_p(), ctypes.c_ulong()
        output = ctypes.byref(data), ctypes.byref(size)
        if jpeg.tjCompress2(encoder, pixels, WIDTH, 0, HEIGHT, RGB, *output, SUBSAMPLE_420, QUALITY, 0):
            sys.exit("bench: error: TurboJPEG could not compress an image")
        path = folder / f"class{index % 2}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ctypes.string_at(data, size.value))
        jpeg.tjFree(data)
    jpeg.tjDestroy(encoder)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=Path, help="a subfolder of JPEGs for each class (default: generated noise)")
    parser.add_argument("--batch", type=int, default=16, help="over both devices (default 16)")


def main(bench: Bench, args: argparse.Namespace) -> None:
    images, database = args.images or bench.scratch / "images", bench.scratch / "lmdb"
    if not args.images:
        write_noise(images, 128)
    run(bench.programs / "dpt-data", images, "-o", database)
    reading = "--train-data", database, "--resize", 256, "--crop", 224, "--mirror", "--mean", 128, "--std", 128
    plan = bench.compile("resnet50", "--devices", 2, *reading, batch=args.batch)
    # The readers run a few batches ahead and rest at the end, so most steps must lie before those.
    rounds = [
        {flag: bench.samples_per_second(plan, flag, iters=12) for flag in ("--synthetic", "--shuffle")}
        for _ in range(bench.rounds)
    ]
    synthetic, real = medians(rounds).values()
    kilobytes = statistics.mean(map(os.path.getsize, images.glob("*/*"))) / 1000
    print(f"resnet50, batch {args.batch}, two devices, JPEGs of {kilobytes:.0f} kB")
    print(f"{real:.1f} images/s from JPEGs, {synthetic:.1f} with --synthetic: {real / synthetic:.0%}")
