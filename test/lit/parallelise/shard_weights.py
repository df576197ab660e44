# RUN: %python %s %t
"""Weights are gathered one use ahead, forward and backward, and in the tests."""

import re

from datasets import run_cases, says
from embedding_nets import compile_model, step_of, write_model


def events(flags):
    """A gather by its weight's name, and an op that reads a large weight by its type."""
    found = []
    for line in step_of(flags):
        kind, operands = re.search(r"= (\w+)\((.*?)\)", line).groups()
        if kind == "Allgather":
            found.append(operands)
        elif kind not in ("Update", "TakeSlice") and {"table", "wide", "w1", "w2", "w3"} & set(operands.split(", ")):
            found.append(kind)
    return " ".join(found)


def test_order():
    """The last layer is kept across the loss, and the part of `wide` is cut again. The ScatterAdd reads only a shape."""
    write_model()
    forward = "table wide Gather w1 Slice w2 FC w3 FC table FC FCLoss"
    backward = "w2 FCGradient w1 FCGradient wide FCGradient Slice ScatterAdd"
    found = events("--shards=2 --shard-weights")
    assert found == f"{forward} {backward}", found


def test_updates_work_on_the_state():
    write_model()
    step = step_of("--shards=2 --shard-weights")
    assert not any("TakeSlice" in line for line in step)
    (update,) = (line for line in step if "Update(table," in line)
    says(update, "84 sliced; 84 sliced")
    says(compile_model("-o plan --shards=2 --shard-weights"), "keeps 5 of 9 weights in slices")


def test_frozen_weights():
    write_model()
    assert "Allgather(w1)" in " ".join(step_of("--shards=2 --shard-weights --freeze=w1"))


def test_what_is_left_alone():
    write_model()
    assert events("--shards=2 --shard-optimizer").startswith("Gather Slice FC FC FC FCLoss FCGradient")
    says(compile_model("-o plan --shard-weights"), "--shard-weights does nothing on one device")


run_cases(globals())
