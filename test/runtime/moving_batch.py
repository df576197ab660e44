# RUN: %python %s %t
"""Nets whose batch leaves axis 0, or whose ops mix its samples, give on any topology what they give on one device."""

from pathlib import Path

import netdefs
import numpy as np
from caffe_nets import read_safetensors, run_plan
from datasets import run, run_cases, same

X = np.sin(np.arange(19 * 4) ** 2).astype(np.float32).reshape(19, 4)
TOPOLOGIES = "--devices 4", "--devices 2 --shards 2", "--shards 2 -O0", "--devices 2 --shards 2 --shard-optimizer"

TIME_FIRST = """
weights w=4x4 gains=3x1x1
step = Reshape(x) shape=[1,8,4]
first = FC(step, w) axis=2
second = Tanh(first)
steps = Concat(step, first, second) axis=0
steps = Mul(steps, gains)
tokens = Reshape(steps) shape=[24,4]
y = Dropout(tokens) ratio=0.25
"""
CONTRASTIVE = """
weights w=4x4 v=4x4 scale=8 bias=8
init mean = ConstantFill() shape=[8]
init var = ConstantFill() shape=[8] value=1.0
a = FC(x, w)
b = FC(x, v)
scores = FC(a, b)
scores = Softmax(scores) axis=0
scores = SpatialBN(scores, scale, bias, mean, var) is_test=1
own = SquaredL2Distance(a, b)
y = Mul(scores, own) broadcast=1 axis=0
"""
WEIGHTS_BY_ROW = "weights table=8x4\ny = Mul(x, table)"
LOSS = "\nsquares = Sqr(y)\nloss = AveragedLoss(squares)"


def compile_net(net, flags):
    run("dpt-compile", netdefs.write("net", net), "--input", "x=8x4", "-o", "plan", *flags.split())


def trained(net, flags):
    compile_net(net + LOSS, f"--lr 0.1 --sync-bn {flags}")
    log = run_plan("--iters", 4, "--interface", "lo", "--save", "weights.safetensors", "--check", x=X)
    return [line["loss"] for line in log], read_safetensors(Path("weights.safetensors"))


def test_training():
    for net in TIME_FIRST, CONTRASTIVE, WEIGHTS_BY_ROW:
        for more in "", "--accumulate 2":
            losses, weights = trained(net, more)
            assert losses[-1] != losses[0]
            for topology in TOPOLOGIES:
                found_losses, found = trained(net, f"{more} {topology}")
                same(found_losses, losses, within=1e-5)
                for name, expected in weights.items():
                    same(found[name], expected, within=1e-5)


def test_accumulating_a_gradient_that_has_rows():
    start = "init table = ConstantFill() shape=[8,4] value=1.0\ny = Mul(x, table)"
    compile_net(start + LOSS, "--lr 1 --momentum 0 --weight-decay 0 --accumulate 2")
    run_plan("--iters", 1, "--save", "weights.safetensors", x=X)
    same(read_safetensors(Path("weights.safetensors"))["table"], 1 - (X[:8] ** 2 + X[8:16] ** 2) / 32, within=1e-6)


def fetched(net, flags):
    compile_net(net, f"--forward-only --output y {flags}")
    np.save("x.npy", X)
    run("dpt-run", "plan", "--feed", "x=x.npy", "--fetch", "y=y.npy", "--interface", "lo")
    return np.load("y.npy")


def test_fetching():
    """The samples do not fill the last batch."""
    start = "step = Reshape(x) shape=[1,8,4]\nsquare = Sqr(step)\ny = Concat(step, square) axis=0\n"
    batches = np.exp(np.resize(X, (3, 8, 4)))
    for topology in "--devices 1", *TOPOLOGIES[:2], "--devices 2 --batch-size 6":
        same(fetched(start, topology), np.stack([X, X**2]))
        same(fetched(start + "y = Reshape(y) shape=[16,4]", topology), np.concatenate([X, X**2]))
    for topology in "--devices 1", *TOPOLOGIES[:2]:
        expected = (batches / batches.sum((1, 2), keepdims=True)).reshape(-1, 4)[: len(X)]
        same(fetched("y = Softmax(x) axis=0", topology), expected, within=1e-6)


run_cases(globals())
