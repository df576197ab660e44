# RUN: %python %s %t
"""The last FC, its loss, its accuracy and their gradients are one op, unless something else reads the scores."""

import numpy as np
from datasets import run_cases
from fusions import BATCH, Net

FUSED = {"FCLoss": 1, "FC": 1, "SoftmaxWithLoss": 0, "Accuracy": 0}


def tagger(classes):
    n = Net(3, 6)
    labels = n.random.integers(classes, size=(BATCH, 3))
    labels[0, :2] = -100
    return n, n.linear(n.LayerNormalization(n.linear(n.x, 6, 4), n.weight(4)), 4, classes), labels


def test_fused():
    n, scores, labels = tagger(5)
    n.expect(scores, labels, FUSED)
    assert "FCLoss" not in n.step("-O0")
    for flags in ["--accumulate", 2], ["--label-smoothing", 0.1], ["--freeze", "w3"], ["--clip-gradients", 0.1]:
        assert "= FCLoss(" in n.step(*flags)
        plain, fused = n.trained("-O0", *flags), n.trained("--devices", 2, *flags)
        for name in plain:
            np.testing.assert_allclose(fused[name], plain[name], atol=2e-6, err_msg=f"{name} {flags}")


def test_through_a_reshape():
    n = Net(1, 6)
    scores = n.Reshape(n.linear(n.Tanh(n.linear(n.x, 6, 4)), 4, 5), [-1, 5])
    n.expect(scores, n.random.integers(5, size=BATCH), FUSED)


def test_many_classes_go_in_parts():
    n, scores, labels = tagger(1 << 19)
    assert " rows=8 " in n.expect(scores, labels, FUSED)


def test_scores_that_are_reported_stay():
    n, scores, labels = tagger(5)
    n.save(scores, labels)
    assert "FCLoss" not in n.step("--output", scores)


run_cases(globals())
