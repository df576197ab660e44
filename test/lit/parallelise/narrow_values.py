# RUN: %python %s %t
"""Under --dtype, activations and their gradients are narrow; the residual stream, weights and results are not."""

import re

import numpy as np
from attention_nets import SHAPE, WIDTH, attend, padding, projections
from datasets import run, run_cases
from fusions import Net


def types(step, op):
    """Of each output of the first such op."""
    results = re.search(rf"= {op}\(.*# \w+; (.*)", step)[1].split("; ")
    return [(re.search(r":(\w+)", result) or [0, "float"])[1] for result in results]


def transformer():
    n = Net(*SHAPE)
    stream = n.x = n.Add(n.x, n.weight(*SHAPE))
    n.x = n.LayerNormalization(stream, n.weight(WIDTH))
    mixed = n.Tanh(n.linear(attend(n, *projections(n), padding(n, -1e9)), WIDTH, WIDTH))
    n.save(
        n.Exp(n.linear(n.LayerNormalization(n.Add(stream, mixed), n.weight(WIDTH)), WIDTH, 1)), np.ones((4, 5, 1), "f")
    )
    return n


def test_types():
    n = transformer()
    assert "bf16" not in n.step()
    for dtype in "bf16", "float16":
        step = n.step("--dtype", dtype)
        assert types(step, "LayerNorm") == [dtype, "float"]
        assert types(step, "FC") == types(step, "Attention") == types(step, "Tanh") == [dtype]
        assert types(step, "FCGradient") == ["float", "float", dtype]
        assert types(step, "LayerNormGradient") == ["float", "float"]
        assert types(step, "Chain") == ["float"] and "functions=exp" in step, step


def test_trains_as_float_does():
    n = transformer()
    exact = n.trained()
    for flags in [], ["-O0"], ["--devices", 2]:
        rounded = n.trained("--dtype", "bf16", *flags)
        moved = sum(np.square(exact[name] - n.stored[name]).sum() for name in exact)
        apart = sum(np.square(exact[name] - rounded[name]).sum() for name in exact)
        assert 0 < apart < 0.05**2 * moved, (apart, moved)
    run(
        "dpt-run",
        "plan",
        "--backend",
        "cpu",
        "--check",
        *(f"--feed={name}={name}.npy" for name in ("x", "mask", "label")),
    )


run_cases(globals())
