# RUN: %python %s %t
"""An ONNX model's accumulated batches train as one large batch does, however unevenly their labels count."""

from pathlib import Path

import numpy as np
from caffe_nets import read_safetensors, run_plan
from datasets import run, run_cases, same
from onnx_models import Array, graph, node, save

rng = np.random.default_rng(2)
X, W = rng.normal(size=(48, 3, 4)).astype(np.float32), rng.normal(size=(4, 5)).astype(np.float32)
LABELS = np.where(rng.random((48, 3)) < 0.4, -100, rng.integers(0, 5, (48, 3)))
LABELS[:8] = -100


def trained(flags: str, labels: Array = LABELS) -> Array:
    """Gives the logged losses and accuracies, and then the weights."""
    save("m.onnx", graph([node("MatMul", "x w", "y")], {"x": ["batch", 3, 4]}, {"y": None}, {"w": W}))
    run("dpt-compile", "m.onnx", "--lr=0.5", "-o", "plan", *flags.split())
    log = run_plan("--iters", 2, "--interface", "lo", "--check", "--save", "w.safetensors", x=X, label=labels)
    logged = [[line["loss"], line["outputs"]["accuracy"]] for line in log]
    return np.concatenate([np.ravel(logged), read_safetensors(Path("w.safetensors"))["w"].ravel()])


def test_as_one_batch() -> None:
    for more, topology in (
        ("", "--devices 2 --shards 2 --shard-optimizer"),
        ("--clip-gradients 0.1", "--devices 4 -O0"),
        ("--clip-gradients 100", "--devices 1"),
    ):
        expected = trained(f"--batch-size 24 {more}")
        same(trained(f"--batch-size 8 --accumulate 3 {more} {topology}"), expected, within=1e-5)


def test_no_label_counts() -> None:
    for more in "", "--clip-gradients 1":
        found = trained(f"--batch-size 8 --accumulate 3 --weight-decay 0 {more}", np.full_like(LABELS, -100))
        same(found, np.concatenate([np.zeros(4), W.ravel()]))


run_cases(globals())
