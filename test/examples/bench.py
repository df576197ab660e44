# The benchmarks' nets have their well-known sizes, and the driver turns real runs into a table and a chart.
# RUN: %python %s %t %root %build
import os
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

from datasets import run, run_cases, says

SCRIPTS = Path(sys.argv[2], "tools/dev/bench")
BENCH = sys.executable, "-B", SCRIPTS / "bench.py"


def test_nets():
    sizes = {"resnet50": ("3x224x224", "25,557,032"), "resnet20": ("3x32x32", "272,474")}
    sizes |= {"lenet": ("1x28x28", "431,080"), "mlp": ("1024", "21,020,682")}
    for name, (sample, values) in sizes.items():
        run(sys.executable, "-B", SCRIPTS / "nets.py", name, name)
        said = run("dpt-compile", f"{name}/predict_net.pbtxt", "--input", f"data=2x{sample}", "-o", "plan")
        says(said, f"{values} values")


def test_compare():
    flags = "compare", "--bin", Path(sys.argv[3], "bin"), "--workloads", "lenet", "--iters", 1, "--chart", "chart.svg"
    env = {**os.environ, "DPT_PEERS": os.path.abspath("peers")}
    says(run(*BENCH, *flags, env=env, status=1), "there is no peer in")
    for peer, rate in ("torch", 2), ("caffe2", 4):
        python = Path("peers", peer, "bin/python")
        python.parent.mkdir(parents=True)
        python.write_text(f"#!/bin/sh\necho {rate}\n")
        python.chmod(0o755)
    table = run(*BENCH, *flags, env=env)
    rate, ratio = re.search(r"lenet, float \| ([\d.]+) \| PyTorch DDP 2.0.*Caffe2 4.0 \| ([\d.]+)x", table).groups()
    assert abs(float(rate) / 4 - float(ratio)) < 0.02
    says("".join(ElementTree.parse("chart.svg").getroot().itertext()), f"dpt, {ratio}x", "Caffe2")


run_cases(globals())
