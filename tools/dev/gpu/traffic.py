"""Counts the launches of one step of a plan, and the bytes of GPU memory that they move, on the test double.

usage: traffic.py BUILD_FOLDER PLAN [FLAG OF dpt-run]...
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

BYTES_A_SECOND = 2.7e12  # what an H100 is taken to reach
TYPES = {"1": "float", "6": "bf16", "7": "float16"}  # of dpt_type
HOST_COPIES = ("copy to the GPU", "copy to the host")


class Traffic(NamedTuple):
    """Each is by the name of a kernel or a library call."""

    calls: Counter[str]
    moved_bytes: Counter[str]

    @property
    def launches(self) -> int:
        return sum(count for name, count in self.calls.items() if name not in HOST_COPIES)

    @property
    def gigabytes(self) -> float:
        return sum(self.moved_bytes.values()) / 1e9


def kernel_name(symbol: str) -> str:
    """From a demangled signature."""
    symbol = re.sub(r"\(dpt_type\)(\d)", lambda found: TYPES[found[1]], symbol.replace("(anonymous namespace)::", ""))
    return re.sub(r"^void |\(.*| (?=>)", "", symbol)


def kernel_names(library: Path) -> dict[str, str]:
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", library], text=True)
    symbols = (line.split(maxsplit=2) for line in listing.splitlines())
    return {hex(int(address, 16)): kernel_name(symbol) for address, _, symbol in symbols}


def of_run(build: Path, arguments: list[str], names: dict[str, str]) -> Traffic:
    command = [str(build / "double/bin/dpt-run"), *arguments, "--backend=cuda", "--synthetic"]
    settings = {"DPT_DOUBLE_MEMORY_MB": "81920", **os.environ, "DPT_DOUBLE_COUNT": "1"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    line = re.compile(r"^count (\d+) (.*)\n", re.MULTILINE)
    if done.returncode:
        raise SystemExit(f"dpt-run failed:\n{line.sub('', done.stderr)}")
    traffic = Traffic(Counter(), Counter())
    for moved_bytes, name in line.findall(done.stderr):
        traffic.calls[names.get(name, name)] += 1
        traffic.moved_bytes[names.get(name, name)] += int(moved_bytes)
    return traffic


def of_step(build: Path, plan: str, *flags: str) -> Traffic:
    """What a second step adds to a run of one, over all devices."""
    names = kernel_names(build / "double/lib/libdpt-cuda.so")
    one, two = (of_run(build, [plan, *flags, f"--iters={steps}"], names) for steps in (1, 2))
    return Traffic(two.calls - one.calls, two.moved_bytes - one.moved_bytes)


def table(traffic: Traffic) -> str:
    names = sorted(traffic.calls, key=lambda name: -traffic.moved_bytes[name])
    rows = [(traffic.calls[name], traffic.moved_bytes[name] / 1e9, name) for name in names]
    rows.append((traffic.launches, traffic.gigabytes, "in all; copies with the host are not launches"))
    lines = [f"{calls:8} {size:9.3f} {size * 1e12 / BYTES_A_SECOND:12.2f}  {name}" for calls, size, name in rows]
    return "\n".join(
        [f"launches        GB  modelled ms  (at {BYTES_A_SECOND / 1e12} TB/s, with no arithmetic)", *lines]
    )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    print(table(of_step(Path(sys.argv[1]), *sys.argv[2:])))
