# RUN: %python %s %t
"""Element-wise ops become one Chain, as far as nothing else reads what lies between them."""

from datasets import run_cases
from fusions import Net


def test_chain():
    n = Net(3, 6)
    x = n.linear(n.x, 6, 6)
    y = n.Abs(n.Sub(n.Mul(n.Add(x, n.x), 0.5), n.weight(3, 1)))
    step = n.expect(y, (3, 6), {"Add": 0})
    assert "functions=add scale sub" in step, step
    assert "Chain" not in n.step("-O0")


def test_long_chains_and_many_operands_are_cut():
    n = Net(6)
    y = n.Abs(n.linear(n.x, 6, 6))
    for _ in range(11):
        y = n.Add(y, n.weight(6))
    step = n.expect(y, (6,), {"Add": 0})
    assert step.count("= Chain(") == 4, step


run_cases(globals())
