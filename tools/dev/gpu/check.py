"""Tests the CUDA back end on this machine's GPUs, and times it beside PyTorch if this Python has that.

usage: check.py BUILD_OR_BUNDLE_FOLDER [--no-speed]
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import agreement
import speed

# Flags for dpt-compile and for dpt-run, and the distance allowed from the CPU's result, as a share of what was learnt.
# TF32 keeps 10 bits, and a ReLU that then falls the other way changes a gradient by far more.
TRAININGS = [
    ("", "", 0.002),
    ("--accumulate=2", "--deterministic", 0.002),
    ("", "--tf32", 0.1),
    ("--dtype=float16", "", 0.1),
    ("--devices=4 --sync-bn", "", 0.002),
    ("--devices=3", "--gpus=0", 0.002),
    ("--shards=2", "", 0.002),
    ("--devices=2 --shards=2 --shard-optimizer", "", 0.002),
]


def has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def kernels(program: Path) -> str:
    agreement.execute(program, "cuda")
    return "as the plain loops"


def training(programs: Path, compile_flags: str, run_flags: str, allowed: float) -> str:
    agreement.write_job()
    distance, said = agreement.compare(programs, compile_flags.split(), ["--backend=cuda", *run_flags.split()])
    report = f"{distance:.1e} from the CPU; {said.splitlines()[0]}"
    if not distance <= allowed:
        raise RuntimeError(report)
    return report


def rates(programs: Path, name: str, tf32: bool) -> str:
    ours, theirs = speed.dpt_rate(programs, name, tf32), speed.torch_rate(name, tf32)
    beside = f"PyTorch {theirs:,.0f}, {ours / theirs:.2f}x" if theirs else "this Python has no PyTorch for GPUs"
    return f"{ours:,.0f} samples/s; {beside}"


def main() -> int:
    if not has_gpu():
        print("gpu-check: SKIPPED: there is no GPU, and nothing was tested")
        return 0
    build = Path(sys.argv[1]).resolve()
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(build / "lib/dpt")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    checks: dict[str, Callable[[], str]] = {}
    for kind in ("arithmetic", "layers", "losses", "norm", "precision", "tensors", "updates"):
        checks[f"kernels, {kind}"] = partial(kernels, build / f"test/runtime/kernels_{kind}")
    for flags in TRAININGS:
        checks[" ".join(filter(None, ["training", *flags[:2]]))] = partial(training, build / "bin", *flags)
    for name in () if "--no-speed" in sys.argv else speed.BATCHES:
        for tf32 in (False, True):
            checks[f"{name}, {'TF32' if tf32 else 'float'}"] = partial(rates, build / "bin", name, tf32)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for title, check in checks.items():
            try:
                print(f"ok      {title}: {check()}", flush=True)
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                print(f"FAILED  {title}: {error}", flush=True)
                failures += 1
    print(f"gpu-check: {failures} of {len(checks)} FAILED" if failures else f"gpu-check: all {len(checks)} passed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
