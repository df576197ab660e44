"""Tests the CUDA back end on this machine's GPUs, and times it beside PyTorch if this Python has that."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import machine
from checks import Check, Part, parts
from report import Report, Result, line

PART_SECONDS = 540


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda text: Path(text).resolve(), help="the build's folder, or the bundle's")
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts(Path(), False))}")
    parser.add_argument("--no-speed", action="store_true", help="leave out the parts that are timed")
    parser.add_argument("--report", type=Path, default="gpu-check.md", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=PART_SECONDS, help="for each part (default %(default)s)")
    parser.add_argument("--small", action="store_true", help="few checks of tiny nets, to try this script")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    for name in set(args.parts) - set(parts(args.build, args.small)):
        parser.error(f"there is no part '{name}'; see --help")
    return args


class Worker:
    """One check, in a folder and a group of processes of its own, so that a crash or a hang ends no other."""

    def __init__(self, args: argparse.Namespace, part: str, title: str, check: Check) -> None:
        self.title, self.check, self.folder = title, check, tempfile.TemporaryDirectory()
        self.output = Path(self.folder.name, "output")
        command = [sys.executable, "-B", Path(__file__).resolve(), args.build, part, f"--only={title}"]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command + ["--small"] * args.small,
                cwd=self.folder.name,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def end(self) -> Result:
        code = self.process.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        with self.folder:
            if code == 0:
                return {"status": "ok", **json.loads(self.output.with_name("result.json").read_text())}
            said = self.output.read_text(errors="replace").strip().splitlines()
        return failure(
            self.check, "the part's time ran out" if code is None else "\n".join(said[-20:]) or f"exit {code}"
        )


def failure(check: Check, text: str) -> Result:
    return {"status": "untimed" if check.is_peer else "FAILED", "text": text}


def work(check: Check) -> int:
    try:
        Path("result.json").write_text(json.dumps(check.run()))
    except (RuntimeError, ImportError, subprocess.TimeoutExpired) as error:
        print(error)
        return 1
    return 0


def run_part(args: argparse.Namespace, name: str, part: Part) -> Iterator[tuple[str, Result]]:
    deadline, waiting = time.monotonic() + args.seconds, list(part.checks.items())
    at_once = min(part.at_once, len(os.sched_getaffinity(0)))
    workers: list[Worker] = []
    try:
        while (waiting or workers) and time.monotonic() < deadline:
            while waiting and len(workers) < at_once:
                workers.append(Worker(args, name, *waiting.pop(0)))
            time.sleep(0.05)
            for worker in [worker for worker in workers if worker.process.poll() is not None]:
                workers.remove(worker)
                yield worker.title, worker.end()
    finally:
        unfinished = [(worker.title, worker.end()) for worker in workers]
    yield from unfinished
    yield from ((title, failure(check, "the part's time ran out first")) for title, check in waiting)


def run_parts(args: argparse.Namespace, description: list[str]) -> int:
    every = parts(args.build, args.small)
    report = Report(args.report, description, {name: list(part.checks) for name, part in every.items()})
    os.environ["LD_LIBRARY_PATH"] = ":".join(map(os.path.abspath, machine.library_folders(args.build)))
    os.environ["PYTHONPATH"] = ":".join(map(os.path.abspath, [sys.path[0], *os.getenv("PYTHONPATH", "").split(":")]))
    statuses = []
    for name in args.parts or every:
        if args.no_speed and every[name].is_timed:
            continue
        if not every[name].checks:
            raise machine.Unfit(f"{args.build} lacks the programs of the part '{name}'")
        print(f"== {name}", flush=True)
        report.forget(name)
        for title, result in run_part(args, name, every[name]):
            print(line(title, result), flush=True)
            report.add(title, result)
            statuses.append(result["status"])
    if not statuses:
        raise machine.Unfit("--no-speed leaves no part to run")
    print("", *report.speeds()[1:], sep="\n")
    print(f"gpu-check: {statuses.count('ok')} passed, {statuses.count('FAILED')} failed; the report is {args.report}")
    return int("FAILED" in statuses)


def main() -> int:
    args = parse()
    if args.only:
        return work(parts(args.build, args.small)[args.parts[0]].checks[args.only])
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which ends the workers too
    try:
        gpus = machine.gpus()
        if gpus:
            return run_parts(args, machine.describe(args.build, gpus))
    except machine.Unfit as error:
        print(f"gpu-check: FAILED: there is a GPU, but {error}")
        return 1
    print("gpu-check: SKIPPED: there is no GPU, and nothing was tested")
    return 0


if __name__ == "__main__":
    sys.exit(main())
