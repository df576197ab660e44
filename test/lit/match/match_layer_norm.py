# RUN: %python %s %t
"""A normalisation that is spelt out is one LayerNorm, which takes in its weights and the residual Add."""

import re

from datasets import run_cases
from fusions import Net

SHAPE = (3, 6)


def start():
    net = Net(*SHAPE)
    return net, net.linear(net.x, 6, 6)


def root(n, x, axis=-1):
    return n.Sqrt(n.Add(n.ReduceMean(n.Pow(x, 2.0), axes=[axis]), 1e-3))


def test_spelt_out():
    n, x = start()
    centred = n.Sub(x, n.ReduceMean(x, axes=[-1]))
    y = n.Add(n.Mul(n.Div(centred, root(n, centred)), n.weight(6)), n.weight(6))
    step = n.expect(y, SHAPE, {"LayerNorm": 1, "LayerNormGradient": 1, "Reduce": 0})
    assert re.search(r"= LayerNorm\(\w+, w2, w3\) epsilon=0.001 rms=0", step), step
    assert "LayerNorm" not in n.step("-O0")


def test_root_mean_square():
    n, x = start()
    y = n.Mul(n.weight(6), n.Mul(x, n.Div(1.0, root(n, x))))
    assert "rms=1" in n.expect(y, SHAPE, {"LayerNorm": 1, "Reduce": 0})


def test_another_axis_or_root_stays():
    n, x = start()
    n.expect(n.Add(n.Div(x, root(n, x, axis=1)), n.Div(x, root(n, n.Tanh(x)))), SHAPE, {"LayerNorm": 0})


def test_residual_that_is_read_again():
    n, x = start()
    total = n.Add(x, n.linear(x, 6, 6))
    early = n.Tanh(total)
    y = n.LayerNormalization(n.Reshape(total, [-1, 6]), n.weight(6), n.weight(6))
    step = n.expect(n.Mul(n.Reshape(y, [-1, *SHAPE]), early), SHAPE, {"LayerNorm": 1, "Add": 0})
    assert re.search(r"= LayerNormGradient\((\w+, ){4}\w+\)", step), step


def test_two_norms_of_one_sum():
    n, x = start()
    total = n.Add(x, n.Tanh(x))
    y = n.Mul(n.LayerNormalization(total, n.weight(6)), n.LayerNormalization(total, n.weight(6), n.weight(6)))
    n.expect(y, SHAPE, {"LayerNorm": 2})


def test_stretched_term_stays():
    n, x = start()
    n.expect(n.LayerNormalization(n.Add(x, n.weight(*SHAPE)), n.weight(6)), SHAPE, {"LayerNorm": 1, "Add": 1})


run_cases(globals())
