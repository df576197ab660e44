# RUN: %python %s %t %build/double/bin
"""dpt-run says what would make a run on GPUs much faster, and nothing where nothing would."""

import os
import sys
from pathlib import Path

from datasets import run, run_cases, says


def notes(compile_flags="", run_flags="", batch=8, **double):
    Path("net").write_text(f"""
        layer {{ name: "in" type: "Input" top: "data" input_param {{ shape {{ dim: [{batch}, 1500] }} }} }}
        layer {{ name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param {{ num_output: 1500 }} }}
        layer {{ name: "prob" type: "Softmax" bottom: "fc" top: "prob" }}""")
    run("dpt-compile", "net", "-o", "plan", *compile_flags.split())
    env = {**os.environ, **{f"DPT_DOUBLE_{name.upper()}": str(value) for name, value in double.items()}}
    said = run(Path(sys.argv[2], "dpt-run"), "plan", "--synthetic", "--iters=0", *run_flags.split(), env=env)
    return "".join(line for line in said.splitlines() if line.startswith("note:"))


def test_idle_gpus():
    says(notes(), "7 of the 8 GPUs stand idle")
    says(notes("--devices=2 --shards=2", gpus=5), "1 of the 5 GPUs stands idle")
    assert not notes("--shards=2", gpus=2)
    assert not notes("", "--gpus=3")
    assert not notes("", "--backend=cpu")


def test_idle_tensor_cores():
    large = {"batch": 2400, "gpus": 1}
    says(notes(**large), "--tf32", "--dtype bf16")
    says(notes("", "--tf32", **large), "twice as fast in bf16")
    says(notes(**large, major=7), "--dtype float16")
    assert not notes("--dtype=bf16", **large)
    assert not notes(gpus=1)


run_cases(globals())
