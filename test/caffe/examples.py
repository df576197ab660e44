# RUN: %python %s %t %root
"""The Caffe examples learn and pass --check, on a few images of their own size."""

import sys

import numpy as np
from caffe_nets import read_caffemodel, run_plan
from datasets import datum, lmdb, pixels, run, run_cases, same

EXAMPLES = f"{sys.argv[2]}/examples"
PATTERNS = pixels(10, 1, 28, 28) // 128 * 200


def make_data():
    for name in "fashion_train", "fashion_test":
        lmdb(name, [datum(PATTERNS[i % 10] + pixels(1, 28, 28) // 8, i % 10) for i in range(100)])


def test_solver():
    make_data()
    flags = "--devices=2", "--shards=2", "--test-interval=15", "--test-iters=1"
    run("dpt-compile", f"{EXAMPLES}/caffe/solver.prototxt", *flags, "-o", "plan")
    assert run_plan("--iters=15", "--save=out.caffemodel")[-1]["outputs"]["accuracy"] > 0.9
    assert list(read_caffemodel("out.caffemodel")) == ["conv1", "conv2", "score"]
    run("dpt-run", "plan", "--check")


def test_shared_weights():
    make_data()
    run("dpt-compile", f"{EXAMPLES}/shared-weights/solver.prototxt", "--devices=4", "-o", "plan")
    losses = np.array([line["loss"] for line in run_plan("--iters=30", "--save=out.caffemodel")])
    assert losses[-1] < 0.8 * losses[0], losses
    saved = read_caffemodel("out.caffemodel")
    same(saved["decode1"][0], saved["encode1"][0])
    run("dpt-run", "plan", "--check")


run_cases(globals())
