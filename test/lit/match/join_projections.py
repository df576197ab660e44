# RUN: %python %s %t
"""q, k and v come from one product, where there are enough tokens and the three are alike."""

from attention_nets import SHAPE, attend, projections
from datasets import run_cases
from fusions import Net


def test_joined():
    n = Net(*SHAPE)
    n.expect(attend(n, *projections(n)), SHAPE, {"FC": 1, "FCGradient": 1, "Concat": 2, "Attention": 1})
    assert n.step("--devices", 4).count("= FC(") == 3, "five tokens are too few"
    assert n.step("--freeze", "w0").count("= FC(") == 3, "a frozen weight needs no gradient"


run_cases(globals())
