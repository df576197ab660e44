# RUN: %python %s %t
"""GELU as exporters spell it is one Map; what only resembles it is left alone."""

from datasets import run_cases
from fusions import Net


def check(function, spell):
    net = Net(6)
    step = net.expect(spell(net, net.linear(net.x, 6, 5)), (5,), {})
    assert [name for name in ("gelu", "gelu_tanh") if f"={name} " in step] == [function] * bool(function), step
    assert "gelu" not in net.step("-O0")


def gate(n, x, root=2**0.5):
    return n.Add(n.Erf(n.Div(x, root)), 1.0)


def test_erf():
    check("gelu", lambda n, x: n.Mul(n.Mul(x, gate(n, x)), 0.5))
    check("gelu", lambda n, x: n.Mul(gate(n, x), n.Mul(0.5, x)))
    check("gelu", lambda n, x: n.Mul(x, n.Mul(n.Add(1.0, n.Erf(n.Mul(x, 0.5**0.5))), 0.5)))


def test_tanh():
    def with_inner(inner):
        return lambda n, x: n.Mul(n.Mul(x, 0.5), n.Add(n.Tanh(inner(n, x)), 1.0))

    def cubed(factor):
        return with_inner(lambda n, x: n.Mul(n.Add(x, n.Mul(n.Pow(x, 3.0), factor)), 0.7978845608))

    check("gelu_tanh", cubed(0.044715))
    check("gelu_tanh", with_inner(lambda n, x: n.Mul(n.Mul(x, 0.7978845608), n.Add(n.Mul(n.Mul(x, 0.044715), x), 1.0))))
    check(None, cubed(0.045))


def test_other_numbers():
    check(None, lambda n, x: n.Mul(n.Mul(x, gate(n, x, 1.41)), 0.5))
    check(None, lambda n, x: n.Mul(x, gate(n, x)))
    check(None, lambda n, x: n.Mul(n.Mul(n.Relu(x), gate(n, x)), 0.5))


run_cases(globals())
