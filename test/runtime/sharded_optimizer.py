# A sharded optimiser trains as a whole one does, and its state is whole again in all that a run writes.
# RUN: %python %s %t
import os
from pathlib import Path

import numpy as np
from datasets import run, run_cases
from resumable import NO_SNAPSHOTS, floats, make_plan, same_bytes, train

ADAM = f'{NO_SNAPSHOTS} type: "Adam"'
CLASSES = 11  # then slices end inside the last layer's weights


def sharded(path, devices, shards, *flags, **options):
    make_plan(path, devices, shards, "--shard-optimizer", *flags, classes=CLASSES, **options)
    assert "Allgather" in run("dpt-inspect", path, "--ops")


def assert_close(a, b):
    np.testing.assert_allclose(floats(a), floats(b), rtol=1e-3, atol=1e-5)


def test_two_shards_write_the_same_bytes():
    """A sum of two terms has only one order. The init net and the checkpoint hold both of Adam's histories."""
    make_plan("whole", 2, 2, solver=ADAM, classes=CLASSES)
    sharded("sliced", 2, 2, solver=ADAM)
    for plan in ("whole", "sliced"):
        flags = "--checkpoint-dir", f"{plan}.d", "--checkpoint-every", 3
        train(plan, "--iters", 5, "--save", f"{plan}.pb", *flags)
    same_bytes("whole.pb", "sliced.pb")
    assert len(os.listdir("whole.d")) == 2
    for path in Path("whole.d").iterdir():
        same_bytes(path, Path("sliced.d", path.name))


def test_other_topologies_match_one_device():
    flags = "--batch-size", 12, "--accumulate", 2, "--bucket-size", 0.0001
    make_plan("plan", 1, 1, *flags, classes=CLASSES)
    train("plan", "--iters", 4, "--save", "one.safetensors")
    for devices, shards in (1, 3), (3, 1):
        sharded("plan", devices, shards, *flags)
        train("plan", "--iters", 4, "--save", "many.safetensors", "--check")
        assert_close("many.safetensors", "one.safetensors")


def test_resume():
    sharded("plan", 1, 4)
    train("plan", "--iters", 6, "--save", "unbroken.safetensors")
    sharded("other", 2, 2)
    for plan in ("plan", "other"):
        train("plan", "--iters", 3, "--checkpoint-dir", f"{plan}.d")
        train(plan, "--iters", 6, "--checkpoint-dir", f"{plan}.d", "--resume", "--save", f"{plan}.safetensors")
    same_bytes("plan.safetensors", "unbroken.safetensors")
    assert_close("other.safetensors", "unbroken.safetensors")


run_cases(globals())
