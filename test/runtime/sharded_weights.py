# RUN: %python %s %t
"""Slices of gradients, histories and weights give one device's result with each feature that touches them."""

import re
import shutil

import numpy as np
from caffe_nets import compile_net, inputs, layer, product
from datasets import run, run_cases, says
from embedding_nets import assert_alike, train, write_model

FLAGS = "--shard-optimizer", "--shard-weights"


def test_features():
    """The test set is no multiple of the replicas, so some only assist in its last round."""
    write_model()
    for solver, topology in [
        ("--optimizer=adamw", "--devices=2 --shards=2"),
        ("--clip-gradients=0.1 --accumulate=2", "--shards=3"),
        ("--clip-gradients=0.1 --recompute", "--devices=3"),
        ("--lora=2 --optimizer=adam", "--shards=2 --no-overlap"),
        ("--momentum=0 -O0 --accumulate=2", "--devices=2"),
    ]:
        solver += " --test-data=test"
        expected = train(solver)
        assert len(expected["losses"]) > 4
        for flag in FLAGS:
            assert_alike(train(f"{solver} {topology} {flag}", "--check"), expected)
            says(run("dpt-inspect", "plan", "--ops"), "ReduceScatter")


def test_a_checkpoint_resumes_with_any_slices():
    write_model()
    expected = train("--optimizer=adamw")
    del expected["losses"]
    for first, second in ("--shards=3 --shard-weights", ""), ("", "--devices=2 --shards=2 --shard-weights"):
        shutil.rmtree("kept", ignore_errors=True)
        train(f"--optimizer=adamw {first}", "--checkpoint-dir=kept", "--iters=2")
        found = train(f"--optimizer=adamw {second}", "--checkpoint-dir=kept", "--resume")
        assert len(found.pop("losses")) == 2
        assert_alike(found, expected)


def test_memory():
    """In units of the weights: they, two histories and the gradients. Each slice is a quarter, and some are in use."""
    layers = "".join(product(f"x{i + 1}", f"x{i}", 256) for i in range(32))
    net, weights = inputs(x0=(4, 256)) + layers + layer("prob", "Softmax", "x32"), 32 * 256 * 256 * 4e-6
    for flags, least in ([], 4), (FLAGS[:1], 1.75), (FLAGS[1:], 1):
        for batches in 1, 2:
            summary = compile_net(net, "--shards=4", "--optimizer=adam", f"--accumulate={batches}", *flags)
            said = run("dpt-run", "plan", "--synthetic", "--iters=1", "--threads=1")
            real = float(re.search(r"([\d.]+) MB of memory", said)[1])
            assert least <= real / weights < least + 0.2, (flags, batches, real / weights)
            np.testing.assert_allclose(float(re.search(r"about ([\d.]+) MB", summary)[1]), real, rtol=0.1)


run_cases(globals())
