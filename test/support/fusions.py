"""Builds small ONNX models a node at a time, and checks that an optional pass changes their plan but not their result."""

import re

import numpy as np
from datasets import run
from onnx_models import graph, initializers, node, save

BATCH = 4


class Net:
    """`x` is its input. `net.Add(u, 2.0)` adds a node and gives its output; numbers and arrays become constants."""

    def __init__(self, *sample, batch="batch"):
        self.random = np.random.default_rng(0)
        self.nodes, self.stored, self.inputs, self.batch = [], {}, {}, batch
        self.x = self.input("x", self.random.normal(size=(BATCH, *sample)))

    def input(self, name, values):
        np.save(name, values.astype(np.float32))
        self.inputs[name] = [self.batch, *values.shape[1:]]
        return name

    def weight(self, *shape):
        name = f"w{len(self.stored)}"
        self.stored[name] = (self.random.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)
        return name

    def named(self, operand):
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand)
        return self.Constant(value=values.astype(np.float32) if values.dtype.kind == "f" else values)

    def __getattr__(self, op_type):
        def add(*operands, **attrs):
            inputs = [self.named(operand) for operand in operands]
            self.nodes.append(node(op_type, inputs, f"v{len(self.nodes)}", **attrs))
            return f"v{len(self.nodes) - 1}"

        return add

    def linear(self, x, rows, columns):
        return self.Add(self.MatMul(x, self.weight(rows, columns)), self.weight(columns))

    def save(self, y, labels):
        np.save("label", labels)
        save("m.onnx", graph(self.nodes, self.inputs, {y: None}, self.stored))

    def flags(self, *flags):
        loss = "mse" if np.load("label.npy").dtype.kind == "f" else "cross-entropy"
        return ["m.onnx", "--batch-size", BATCH, "--loss", loss, "--lr", 0.1, *flags]

    def step(self, *flags):
        """The listing of one replica's step."""
        text = run("dpt-compile", *self.flags("--emit", "text", "--stop-after", "insert-broadcast", *flags))
        return re.split(r"^program ", text, flags=re.MULTILINE)[2]

    def trained(self, *flags):
        run("dpt-compile", *self.flags("-o", "plan", *flags))
        feeds = [f"--feed={name}={name}.npy" for name in [*self.inputs, "label"]]
        run("dpt-run", "plan", "--backend", "cpu", "--threads", 1, *feeds, "--iters", 2, "--save", "tuned.onnx")
        return initializers("tuned.onnx")

    def expect(self, y, labels, counts, *flags):
        """COUNTS says how often the step has each op. LABELS are an array, or the shape of one sample's targets."""
        is_shape = isinstance(labels, tuple)
        self.save(y, self.random.normal(size=(BATCH, *labels)).astype(np.float32) if is_shape else labels)
        step = self.step(*flags)
        for op, count in counts.items():
            assert step.count(f"= {op}(") == count, f"expected {count} {op} in\n{step}"
        plain, fused = self.trained("-O0"), self.trained("--devices", 2, *flags)
        assert any(np.abs(plain[name] - start).max() > 1e-3 for name, start in self.stored.items())
        for name in self.stored:
            np.testing.assert_allclose(fused[name], plain[name], atol=2e-6, err_msg=name)
        return step
