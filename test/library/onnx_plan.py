# UNSUPPORTED: sanitize
# RUN: env PYTHONPATH=%build/python:%root/test/support %python %s %t
"""The Python module on an ONNX model, with integer and boolean inputs."""

import dpt
import numpy as np
from datasets import rng, run_cases, same
from onnx_models import graph, initializers, node, save

TABLE = rng.normal(size=(5, 3)).astype("f4")
IDS, MASK = np.array([4, 0, 2, 4]), np.array([[True], [False], [True], [True]])


def start(**options):
    nodes = [node("Gather", "table ids", "rows"), node("Cast", "mask", "kept", to=1), node("Mul", "rows kept", "y")]
    inputs = {"ids": ("int64", ["batch"]), "mask": ("bool", ["batch", 1])}
    save("model.onnx", graph(nodes, inputs, {"y": ["batch", 3]}, {"table": TABLE}))
    dpt.compile("model.onnx", "plan", batch_size=4, devices=2, **options)
    runner = dpt.Runner("plan")
    runner.feed("ids", IDS)
    runner.feed("mask", MASK)
    return runner


def test_inference():
    with start(forward_only=True) as runner:
        runner.step()
        same(np.asarray(runner.read("y")), TABLE[IDS] * MASK)


def test_training():
    with start(weight_decay=0) as runner:
        runner.feed("label", np.array([0, 1, 2, 0]))
        assert runner.step().loss > runner.step().loss
        runner.save("tuned.onnx")
    assert list((initializers("tuned.onnx")["table"] != TABLE).any(axis=1)) == [False, False, True, False, True]


run_cases(globals())
