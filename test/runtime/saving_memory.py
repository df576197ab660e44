# RUN: %python %s %t
# UNSUPPORTED: sanitize
"""A save or a checkpoint holds one tensor at a time, and no second copy of the weights."""

import sys
from pathlib import Path

import numpy as np
from caffe_nets import compile_net, inputs, layer, product
from datasets import run, run_cases
from onnx_models import graph, node, save

LAYERS, WIDTH = 16, 1024
TENSOR_KB = WIDTH * WIDTH * 4 // 1024


def peak_kb(*flags):
    """A child's peak starts at its parent's, so a small process comes between."""
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    code += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    said = run(sys.executable, "-c", code, "dpt-run", "plan", "--synthetic", "--iters=1", "--threads=1", *flags)
    return int(said.split()[0])


def check(*suffixes):
    plain = peak_kb()
    ways = [[f"--save=out.{suffix}"] for suffix in suffixes] + [["--checkpoint-dir=saved", "--checkpoint-every=1"]]
    for flags in ways:
        more = peak_kb(*flags) - plain
        assert more < 4 * TENSOR_KB, f"{flags[0]} takes {more} kB more"
    for path in *Path().glob("out.*"), *Path("saved").glob("*.checkpoint"):
        assert path.stat().st_size > LAYERS * TENSOR_KB * 1024
        path.unlink()


def test_caffe():
    layers = "".join(product(f"x{i + 1}", f"x{i}", WIDTH) for i in range(LAYERS))
    compile_net(inputs(x0=(2, WIDTH)) + layers + layer("prob", "Softmax", f"x{LAYERS}"))
    check("caffemodel", "pb", "safetensors")


def test_onnx():
    nodes = [node("MatMul", f"x{i} w{i}", f"x{i + 1}") for i in range(LAYERS)]
    weights = {f"w{i}": np.full((WIDTH, WIDTH), 1 / (WIDTH + i), "f4") for i in range(LAYERS)}
    save("m.onnx", graph(nodes, {"x0": [2, WIDTH]}, {f"x{LAYERS}": None}, weights))
    run("dpt-compile", "m.onnx", "-o", "plan")
    check("onnx", "safetensors")


run_cases(globals())
