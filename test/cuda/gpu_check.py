# UNSUPPORTED: sanitize
# RUN: %python %s %t %build %root
"""gpu-check, from the bundle, on a machine whose GPU is the double and whose NCCL came in a wheel."""

import os
import re
import sys
from pathlib import Path

from datasets import run, run_cases, says

BUILD, BUNDLE = Path(sys.argv[2]), Path(sys.argv[1], "bundle")


def link(folder, *names):
    os.makedirs(folder, exist_ok=True)
    for name in names:
        Path(folder, name).symlink_to(BUILD / "double/lib" / name)


def check(*arguments, status=0, build=BUNDLE, **double):
    settings = {f"DPT_DOUBLE_{name.upper()}": str(value) for name, value in {"gpus": 1, **double}.items()}
    env = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": "driver", "PYTHONPATH": "site", **settings}
    return run(sys.executable, BUNDLE / "gpu-check/check.py", build, "--small", *arguments, status=status, env=env)


def test_parts_make_one_report():
    link("driver", "libcuda.so.1", "libdpt-cuda.so")
    link("site/nvidia/nccl/lib", "libnccl.so.2")
    says(check("training", "nccl", "kernels", "random-nets"), "with NCCL", "7 passed, 0 failed")
    check("distilgpt2", "vit", "resnet50-tf32")
    report = Path("gpu-check.md").read_text()
    says(report, "1 x test double", "| nccl | 2 ok |", "| small-nets | 2 not run |", "in TF32;")
    assert re.search(r"\| tiny-gpt in bf16 at batch 2 \| \d", report), report

    says(check("nccl", status=1, nccl_fails=1), "FAILED  NCCL --shards=2", "remote process exited")
    says(Path("gpu-check.md").read_text(), "| nccl | 2 FAILED |", "| training | 3 ok |")
    says(check("nccl", "--seconds=1", status=1, nccl_hangs=1), "time ran out")


def test_only_a_machine_with_no_gpu_may_go_untested():
    link("driver", "libcuda.so.1")
    says(check(gpus=0), "SKIPPED")
    says(check(status=1, build="."), "FAILED: there is a GPU, but", "has no CUDA back end")
    link("driver", "libdpt-cuda.so")
    says(check("vit", "--no-speed", status=1), "FAILED: there is a GPU, but")


def test_the_hosts_libraries_come_first():
    assert not [*BUNDLE.glob("lib/libstdc++*"), *BUNDLE.glob("lib/libgcc_s*"), *BUNDLE.glob("lib/libibverbs*")]
    assert "nccl" not in run("readelf", "--dynamic", BUNDLE / "lib/dpt/libdpt-cuda.so").partition("RUNPATH")[0]
    for listing, uses_fallback in (("", True), ("libibverbs.so.1 (libc6,x86-64)", False)):
        Path("ldconfig").write_text(f"#!/bin/sh\necho '{listing}'\n")
        os.chmod("ldconfig", 0o755)
        said = run(BUNDLE / "bin/dpt-run", "--version", env={"PATH": ".:/usr/bin:/bin", "LD_DEBUG": "libs"})
        assert ("lib/fallback" in said) == uses_fallback


run("tools/dev/gpu/bundle", BUILD, BUNDLE, cwd=sys.argv[3])
run_cases(globals())
