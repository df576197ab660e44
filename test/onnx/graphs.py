# RUN: %python %s %t
"""Random graphs, with an open or a fixed batch, give NumPy's result and its numerical gradient on any topology."""

import os

import numpy as np
from datasets import run, run_cases
from onnx_models import graph, initializers, node, save

ROWS = 4
SEEDS = range(*map(int, os.environ.get("DPT_SEEDS", "0 24").split()))


class Net:
    """Nodes that each read the last one's result `t`, beside the same steps as functions of `t` and the weights."""

    def __init__(self, rng, shape):
        self.rng, self.shape, self.last = rng, shape, "x"
        self.nodes, self.steps, self.weights, self.stored = [], [], {}, {}

    def constant(self, values):
        self.stored[name := f"c{len(self.stored)}"] = np.asarray(values)
        return name

    def weight(self, *shape):
        self.weights[name := f"w{len(self.weights)}"] = self.rng.normal(size=shape).astype("f4")
        return name

    def side(self, op, *inputs, **attrs):
        self.nodes.append(node(op, inputs, [name := f"t{len(self.nodes)}"], **attrs))
        return name

    def add(self, step, op, *inputs, **attrs):
        self.last = self.side(op, *inputs, **attrs)
        self.steps.append(step)
        self.shape = step(np.ones(self.shape), self.weights).shape

    def axis(self):
        return int(self.rng.integers(len(self.shape)))

    def stretched(self):
        return [size if self.rng.random() < 0.5 else 1 for size in self.shape]

    def reshape(self, shape):
        self.add(lambda t, w: t.reshape(shape), "Reshape", self.last, self.constant(shape))

    def __call__(self, x, weights):
        for step in self.steps:
            x = step(x, weights)
        return x


def transpose(n):
    order = n.rng.permutation(len(n.shape)).tolist()
    n.add(lambda t, w: t.transpose(order), "Transpose", n.last, perm=order)


def reshape(n):
    at, shape = n.axis(), list(n.shape)
    if shape[at] % 2 == 0 and len(shape) < 5 and n.rng.random() < 0.5:
        shape[at : at + 1] = [2, shape[at] // 2]
    elif len(shape) > 2:
        shape[at : at + 2] = [np.prod(shape[at : at + 2])]
    n.reshape(shape)


def cut(n):
    at, step = n.axis(), int(n.rng.choice([-1, 2]))
    ends = ([-1], [-99]) if step < 0 else ([0], [99])
    index = (slice(None),) * at + (slice(None, None, step),)
    n.add(lambda t, w: t[index], "Slice", n.last, *map(n.constant, (*ends, [at], [step])))


def join(n):
    at, shape = n.axis(), list(n.shape)
    shape[at] = 2
    token = n.weight(*(size if axis == at else 1 for axis, size in enumerate(shape)))
    tokens = n.side("Expand", token, n.constant(shape))
    n.add(lambda t, w: np.concatenate([np.broadcast_to(w[token], shape), t], at), "Concat", tokens, n.last, axis=at)


def tile(n):
    repeats = [1] * len(n.shape)
    repeats[n.axis()] = 2
    n.add(lambda t, w: np.tile(t, repeats), "Tile", n.last, n.constant(repeats))


def spread(n):
    axes, shape = tuple({n.axis(), n.axis()}), n.shape
    op, function = [("ReduceMean", np.mean), ("ReduceSum", np.sum), ("ReduceMax", np.max)][n.rng.integers(3)]
    n.add(lambda t, w: function(t, axes, keepdims=True), op, n.last, n.constant(axes))
    if n.rng.random() < 0.7:
        n.add(lambda t, w: np.broadcast_to(t, shape), "Expand", n.last, n.constant(shape))


def softmax(n):
    at = n.axis()
    n.add(lambda t, w: np.exp(t) / np.exp(t).sum(at, keepdims=True), "Softmax", n.last, axis=at)


def running_sum(n):
    at = n.axis()
    n.add(lambda t, w: t.cumsum(at), "CumSum", n.last, n.constant(at))


def take(n):
    at = n.axis()
    index = n.rng.integers(-n.shape[at], n.shape[at], 3)
    n.add(lambda t, w: t.take(index, at), "Gather", n.last, n.constant(index), axis=at)


def layer(n):
    matrix, bias = n.weight(n.shape[-1], 3), n.weight(3)
    n.add(lambda t, w: t @ w[matrix], "MatMul", n.last, matrix)
    n.add(lambda t, w: t + w[bias], "Add", n.last, bias)
    n.add(lambda t, w: np.tanh(t), "Tanh", n.last)


def attend(n):
    order = [*range(len(n.shape) - 2), len(n.shape) - 1, len(n.shape) - 2]
    n.add(lambda t, w: t @ t.transpose(order), "MatMul", n.last, n.side("Transpose", n.last, perm=order))
    n.add(lambda t, w: np.sin(t), "Sin", n.last)


def scale(n):
    gain = n.weight(*n.stretched())
    n.add(lambda t, w: t * w[gain], "Mul", n.last, gain)


def mask(n):
    kept = n.rng.random(n.stretched()) < 0.7
    kept.flat[0] = True
    n.add(lambda t, w: np.where(kept, t, 0.5), "Where", n.constant(kept), n.last, n.constant(np.float32(0.5)))


MOVES = transpose, reshape, cut, join, tile, spread, softmax, running_sum, take, layer, attend, scale, mask


def make_net(rng, batch):
    net = Net(rng, (batch, 2, 4))
    layer(net)
    for _ in range(6):
        MOVES[rng.integers(len(MOVES))](net)
    if np.prod(net.shape) % batch:
        net.reshape([1, -1])
        net.add(lambda t, w: np.tile(t, (batch, 1)), "Tile", net.last, net.constant([batch, 1]))
    net.reshape([batch, -1])
    return net


def check(seed):
    rng = np.random.default_rng(seed)
    fixed = [0, 0, 1, 2, ROWS][seed % 5]
    net = make_net(rng, fixed or ROWS)
    ends = {"x": [fixed or "batch", 2, 4]}, {net.last: None}
    save("model.onnx", graph(net.nodes, *ends, net.weights | net.stored), 18)
    np.save("x.npy", x := rng.normal(size=(ROWS, 2, 4)).astype("f4"))
    np.save("label.npy", label := rng.normal(size=(ROWS, net.shape[1])).astype("f4"))

    def loss(weights):
        y = np.concatenate([net(rows, weights) for rows in np.split(x.astype("f8"), ROWS // (fixed or ROWS))])
        return np.mean((y - label) ** 2)

    def slope(name, index):
        nudge = np.zeros(net.weights[name].shape)
        nudge[index] = 1e-6
        return np.subtract(*(loss(net.weights | {name: net.weights[name] + by}) for by in (nudge, -nudge))) / 2e-6

    slopes = {name: [slope(name, i) for i in np.ndindex(w.shape)] for name, w in net.weights.items()}
    for topology in "--devices=1", ["--devices=4", "--devices=2 -O0"][seed % 2]:
        flags = f"--batch-size={ROWS} --loss=mse --lr=1 --weight-decay=0 --train=w* {topology}"
        run("dpt-compile", "model.onnx", "-o", "plan", *flags.split())
        run("dpt-run", "plan", "--feed=x=x.npy", "--feed=label=label.npy", "--iters=1", "--save=saved.onnx")
        saved = initializers("saved.onnx")
        within = 1e-4 * max(1, *(np.abs(s).max() for s in slopes.values()))
        for name, w in net.weights.items():
            moved = (w - saved[name]).ravel()
            assert np.abs(moved - slopes[name]).max() < within, (seed, topology, name, moved, slopes[name])


def test_random_graphs():
    for seed in SEEDS:
        check(seed)


run_cases(globals())
