# RUN: %python %s %t
"""A hard-swish joins the BatchNorm before it, both ways, unless something else reads what lies between them."""

import numpy as np
from datasets import run_cases
from fusions import Net

IMAGE = (20, 3, 5)


def normalised(n, x):
    variance, bias = n.weight(20), n.weight(20)
    n.stored[variance] = np.ones(20, "f")
    n.stored[bias] *= 12  # so that values fall in all three pieces
    return n.BatchNormalization(n.Conv(x, n.weight(20, 20, 1, 1)), n.weight(20), bias, n.weight(20), variance)


def test_alone():
    n = Net(*IMAGE)
    step = n.expect(n.HardSwish(normalised(n, n.x)), IMAGE, {"Map": 0}, "--sync-bn")
    assert step.count("hard_swish=1") == 2, step
    assert "hard_swish=1" not in n.step("-O0")


def test_squeeze_and_excite():
    n = Net(*IMAGE)
    y = n.HardSwish(normalised(n, n.x))
    step = n.expect(n.Mul(y, n.Sigmoid(n.GlobalAveragePool(y))), IMAGE, {"Map": 0, "Sum": 0}, "--sync-bn")
    assert step.count("hard_swish=1") == 2, step


def test_recomputed():
    n = Net(*IMAGE)
    for _ in range(4):
        n.x = n.HardSwish(normalised(n, n.x))
    assert "BatchNormAgain" in n.expect(n.x, IMAGE, {"Map": 0}, "--sync-bn", "--recompute")


def test_another_reader():
    n = Net(*IMAGE)
    y = normalised(n, n.x)
    assert "hard_swish=1" not in n.expect(n.Mul(n.HardSwish(y), n.Sigmoid(y)), IMAGE, {}, "--sync-bn")


def test_after_an_addition():
    n = Net(*IMAGE)
    assert "hard_swish=1" not in n.expect(n.HardSwish(n.Add(normalised(n, n.x), n.x)), IMAGE, {}, "--sync-bn")


run_cases(globals())
