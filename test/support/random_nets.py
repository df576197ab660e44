"""Random Caffe2 nets, as a forward net or with gradient and update ops in the manner of Caffe2's own."""

import math
from dataclasses import dataclass, field

import numpy as np
from netdefs import op

ACTIVATIONS = ["Relu", "Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh"]
# The gradient op, what it reads (i: an input, o: an output, g: an output's gradient), and whose gradients it writes.
GRADIENTS = {
    **{kind: (kind + "Gradient", "o0 g0", [0]) for kind in ACTIVATIONS},
    **{kind: (kind + "Gradient", "i0 i1 g0", [1, 2, 0]) for kind in ["FC", "Conv"]},
    **{kind: (kind + "Gradient", "i0 o0 g0", [0]) for kind in ["MaxPool", "AveragePool"]},
    **{kind: (kind + "Gradient", "g0 i0 i1", [0, 1]) for kind in ["Add", "Sub", "Mul"]},
    **{kind: (kind + "Gradient", "i0 g0", [0]) for kind in ["AveragedLoss", "SumElements", "LpNorm"]},
    "SpatialBN": ("SpatialBNGradient", "i0 i1 g0 o3 o4", [0, 1, 2]),
    "PRelu": ("PReluGradient", "o0 g0 i0 i1", [0, 1]),
    "Div": ("DivGradient", "g0 i0 i1 o0", [0, 1]),
    "Dropout": ("DropoutGrad", "g0 o1", [0]),
    "Scale": ("Scale", "g0", [0]),
    "Flatten": ("ResizeLike", "g0 i0", [0]),
    "NCHW2NHWC": ("NHWC2NCHW", "g0", [0]),
    "NHWC2NCHW": ("NCHW2NHWC", "g0", [0]),
    "SoftmaxWithLoss": ("SoftmaxWithLossGradient", "i0 i1 i2 o0 g1", [0]),
    "SquaredL2Distance": ("SquaredL2DistanceGradient", "i0 i1 g0", [0, 1]),
}


@dataclass(eq=False)
class Blob:
    name: str
    shape: tuple
    writer: str = ""
    readers: int = 0
    gradients: list = field(default_factory=list)


class Net:
    def __init__(self, rng, batch):
        self.rng, self.batch = rng, batch
        self.init, self.ops, self.weights, self.inputs, self.losses, self.count = "", [], [], {}, [], 0
        self.blobs = [self.input("data", (rng.choice([1, 3, 16]), rng.randint(3, 6), rng.randint(3, 6)))]
        self.label = self.input("label", (), np.int32)
        self.blobs.append(self.conv(self.blobs[0]))
        steps = [self.conv, self.dense, self.activate, self.normalise, self.residual, self.broadcast, self.join]
        steps += [self.pool, self.drop, self.reshape, self.copy, self.perturb, self.divide]
        for _ in range(rng.randint(2, 10)):
            self.blobs.append(rng.choice(steps)(self.blobs[-1] if rng.random() < 0.7 else rng.choice(self.blobs[1:])))
        self.add_losses()
        self.work_in_place()

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def input(self, name, shape, dtype=np.float32):
        self.inputs[name] = (shape, dtype)
        return Blob(name, (self.batch, *shape))

    def fill(self, shape, kind="ConstantFill", **arguments):
        blob = Blob(self.name("w"), shape)
        self.init += op(kind, [], [blob.name], shape=list(shape), **arguments)
        return blob

    def weight(self, *shape, mean=0.0):
        """A new one, or one that is in use."""
        alike = [w for w in self.weights if w.shape == shape]
        if alike and self.rng.random() < 0.4:
            return self.rng.choice(alike)
        deviation = 1 / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 and not mean else 0.2
        self.weights.append(self.fill(shape, "GaussianFill", mean=mean, std=deviation))
        return self.weights[-1]

    def add(self, kind, inputs, *shapes, **arguments):
        """A shape may be a blob instead, which the op overwrites."""
        outputs = [s if isinstance(s, Blob) else Blob(self.name(kind.lower()), tuple(s), kind) for s in shapes]
        for blob in inputs:
            blob.readers += 1
        self.ops.append((kind, inputs, outputs, arguments))
        return outputs[0]

    def like(self, x):
        return self.rng.choice([blob for blob in self.blobs if blob.shape == x.shape] or [x])

    def conv(self, x, channels=None):
        if len(x.shape) != 4:
            return self.dense(x, channels)
        channels, kernel = channels or self.rng.choice([4, 16, 32, x.shape[1]]), self.rng.choice([1, 3])
        inputs = [x, self.weight(channels, x.shape[1], kernel, kernel), self.weight(channels)]
        return self.add("Conv", inputs, (self.batch, channels, *x.shape[2:]), kernel=kernel, pad=kernel // 2)

    def dense(self, x, width=None):
        width = width or self.rng.choice([1, 6, 16, self.batch])
        return self.add("FC", [x, self.weight(width, math.prod(x.shape[1:])), self.weight(width)], (self.batch, width))

    def activate(self, x):
        if self.rng.random() < 0.15:
            return self.add("PRelu", [x, self.weight(x.shape[1])], x.shape)
        return self.add(self.rng.choice(ACTIVATIONS), [x], x.shape)

    def normalise(self, x):
        channels = x.shape[1:2]
        running = [self.fill(channels, value=0.0), self.fill(channels, value=1.0)]
        inputs = [x, self.weight(*channels, mean=1.0), self.weight(*channels), *running]
        y = self.add("SpatialBN", inputs, x.shape, *running, channels, channels, is_test=0, epsilon=0.1)
        for kind in self.rng.choice([[], [], ["Mul", "Add"], ["Add", "Mul"]]):
            y = self.add(kind, [y, self.weight(*channels, mean=1.0)], x.shape, broadcast=1, axis=1)
        return y

    def residual(self, x):
        branch = self.normalise(self.conv(x, x.shape[1]))
        if branch.shape != x.shape:
            return branch
        terms = self.rng.sample([branch, self.rng.choice([x, self.like(x)])], 2)
        return self.add("Relu", [self.add(self.rng.choice(["Sum", "Add"]), terms, x.shape)], x.shape)

    def broadcast(self, x):
        kind, choice = self.rng.choice(["Add", "Sub", "Mul"]), self.rng.randrange(5)
        if choice == 0:
            return self.add(kind, [x, self.weight(x.shape[1], mean=1.0)], x.shape, broadcast=1, axis=1)
        if choice == 1:
            return self.add(kind, [x, self.input(self.name("row"), ())], x.shape, broadcast=1, axis=0)
        if choice == 2:  # a mean over the batch comes back to its rows
            return self.add(kind, [x, self.add("AveragedLoss", [self.like(x)], ())], x.shape)
        shape = [self.rng.choice([1, size]) for size in (1, *x.shape[1:])][self.rng.choice([0, 1, 1]) :]
        other = self.weight(*shape, mean=1.0) if choice == 3 else self.add("Tanh", [self.like(x)], x.shape)
        return self.add(kind, self.rng.sample([x, other], 2), x.shape)

    def join(self, x):
        others = [self.like(x) for _ in range(self.rng.randint(0, 4))]
        if self.rng.random() < 0.5:
            total = self.add("Sum", [x, *others], x.shape)
            return self.add("Scale", [total], x.shape, scale=1 / (1 + len(others)))
        width = 2 * x.shape[1]
        both = self.add("Concat", [x, self.like(x)], (self.batch, width, *x.shape[2:]), (), axis=1)
        cut = self.rng.choice([1, x.shape[1]])
        shapes = [(self.batch, size, *x.shape[2:]) for size in (width - cut, cut)]
        self.add("Split", [both], *shapes, axis=1, split=[width - cut, cut])
        self.blobs += self.ops[-1][2]
        return self.rng.choice([both, self.blobs[-2]])

    def pool(self, x):
        if len(x.shape) != 4 or min(x.shape[2:]) < 2:
            return self.activate(x)
        shape = (*x.shape[:2], x.shape[2] - 1, x.shape[3] - 1)
        kind = "MaxPool" if x.writer == "Conv" else "AveragePool"  # elsewhere, rounding might break a tie
        return self.add(kind, [x], shape, kernel=2)

    def drop(self, x):
        return self.add("Dropout", [x], x.shape, x.shape, ratio=0.25, is_test=0)

    def perturb(self, x):
        """Noise that follows the batch, or that spells out its size, so that each device takes its rows."""
        inputs, arguments = self.rng.choice([([x], {}), ([], {"shape": list(x.shape)})])
        return self.add("Add", [x, self.add("UniformFill", inputs, x.shape, **arguments)], x.shape)

    def divide(self, x):
        """By rows, or by a mean over the batch."""
        divisor = self.add("Sigmoid", [self.add("Tanh", [self.like(x)], x.shape)], x.shape)
        if self.rng.random() < 0.5:
            divisor = self.add("AveragedLoss", [divisor], ())
        return self.add("Div", [x, divisor], x.shape)

    def reshape(self, x):
        size = math.prod(x.shape[1:])
        if self.rng.random() < 0.3:
            return self.add("Flatten", [x], (self.batch, size))
        if size % 2 == 0 and self.rng.random() < 0.5:  # two rows for each sample, and back
            halves = self.add("Reshape", [x], (2 * self.batch, size // 2), (), shape=[-1, size // 2])
            return self.add("Reshape", [self.activate(halves)], x.shape, (), shape=list(x.shape))
        first = self.rng.choice([0, -1, self.batch])
        shape = (x.shape[1], 1, size // x.shape[1])
        return self.add("Reshape", [x], (self.batch, *shape), (), shape=[first, *shape])

    def copy(self, x):
        if len(x.shape) == 4 and self.rng.random() < 0.6:
            last = self.add("NCHW2NHWC", [x], (self.batch, *x.shape[2:], x.shape[1]))
            return self.add("NHWC2NCHW", [self.rng.choice([self.activate, self.drop, lambda y: y])(last)], x.shape)
        return self.add("Copy", [x], x.shape)

    def classify(self, x):
        scores = self.add("FC", [x, self.weight(3, math.prod(x.shape[1:])), self.weight(3)], (self.batch, 3))
        weights = [self.input(self.name("share"), ())] if self.rng.random() < 0.3 else []
        probabilities = self.add("SoftmaxWithLoss", [scores, self.label, *weights], scores.shape, ())
        loss = self.ops[-1][2][1]
        if self.rng.random() < 0.5:
            self.add("Accuracy", [probabilities, self.label], ())
        return loss

    def regress(self, x):
        y = self.dense(x, 2)
        distances = self.add("SquaredL2Distance", [y, self.input(self.name("target"), (2,))], (self.batch,))
        total = self.add(self.rng.choice(["AveragedLoss", "SumElements"]), [distances], ())
        return self.add("Scale", [total], (), scale=0.02)

    def penalise(self, _):
        x = self.rng.choice(self.weights + self.blobs[-1:])
        return self.add("AveragedLoss", [self.add("LpNorm", [x], (1,), p=2, average=1)], ())

    def add_losses(self):
        makers = [self.classify, self.regress, self.penalise]
        self.losses = [self.rng.choice(makers)(self.rng.choice(self.blobs[1:])) for _ in range(self.rng.randint(0, 2))]
        self.losses.append(self.classify(self.blobs[-1]))
        if len(self.losses) > 1 and self.rng.random() < 0.6:
            kind = self.rng.choice(["Sum", "Add", "Mul"])
            count = len(self.losses) if kind == "Sum" else 2
            self.losses[-count:] = [self.add(kind, self.losses[-count:], ())]
        if self.rng.random() < 0.25:
            self.losses[-1] = self.add("Scale", [self.add("Mul", [self.losses[-1]] * 2, ())], (), scale=0.2)

    def work_in_place(self):
        """Only where Caffe2 allows it: no gradient op may need the value that is lost."""
        for kind, inputs, outputs, _ in self.ops:
            is_spare = (
                inputs and inputs[0].readers == 1 and inputs[0].writer in ("FC", "Conv", "SpatialBN", "Sum", "Scale")
            )
            if kind in [*ACTIVATIONS, "Dropout", "Scale", "Sum"] and is_spare and self.rng.random() < 0.6:
                outputs[0].name = inputs[0].name

    def forward(self):
        return "".join(op(kind, names(ins), names(outs), **arguments) for kind, ins, outs, arguments in self.ops)

    def total(self, blob):
        if len(blob.gradients) > 1:
            parts, blob.gradients = blob.gradients, [self.name(blob.name + "_grad")]
            self.text += op("Sum", parts, blob.gradients)
        return blob.gradients[0] if blob.gradients else None

    def differentiate(self, kind, inputs, outputs, arguments):
        dy, dx = [self.total(blob) for blob in outputs], [self.name(blob.name + "_grad") for blob in inputs]
        if not any(dy) or kind == "UniformFill":
            return
        written = range(len(inputs))
        if kind in ("Sum", "Copy"):
            dx = dy * len(inputs)
        elif kind == "Concat":
            self.text += op("Split", [dy[0], outputs[1].name], dx, axis=1)
        elif kind == "Reshape":
            self.text += op("Reshape", [dy[0], outputs[1].name], [*dx, self.name("shape")])
        elif kind == "Split":
            for i in (i for i, name in enumerate(dy) if not name):
                dy[i] = self.name("zeros")
                self.text += op("ConstantFill", [outputs[i].name], [dy[i]], value=0.0)
            self.text += op("Concat", dy, [*dx, self.name("sizes")], axis=1)
        else:
            gradient, reads, written = GRADIENTS[kind]
            lists = {"i": names(inputs), "o": names(outputs), "g": dy}
            operands = [name for a, n in reads.split() for name in lists[a][int(n) : int(n) + 1]]
            self.text += op(gradient, operands, [dx[i] for i in written], **arguments)
        for i in written:
            inputs[i].gradients.append(dx[i])

    def training(self, optimizer, clips):
        self.text = self.forward()
        for loss in self.losses:
            loss.gradients.append(self.name("seed"))
            self.text += op("ConstantFill", [loss.name], loss.gradients[-1:], value=1.0)
        for step in reversed(self.ops):
            self.differentiate(*step)
        gradients = {}
        for w in (w for w in self.weights if w.gradients):
            gradients[w] = w.name + "_grad"
            self.text += op("Copy" if len(w.gradients) == 1 else "Sum", w.gradients, [gradients[w]])
        one, decay, limit = (self.fill((1,), value=value).name for value in (1.0, 0.01, 0.5))
        if clips:
            self.text += "".join(op("SumSqrElements", [g], [g + "_square"]) for g in gradients.values())
            self.text += op("Sum", [g + "_square" for g in gradients.values()], ["norm"])
            self.text += op("Pow", ["norm"], ["norm"], exponent=0.5) + op("Max", ["norm", limit], ["most"])
            self.text += op("Div", [limit, "most"], ["ratio"])
            self.text += "".join(op("Mul", [g, "ratio"], [g], broadcast=1) for g in gradients.values())
        i = self.fill((1,), value=0, dtype=10).name
        rate = 0.02 if optimizer in ("sgd", "nesterov", "rmsprop", "lars") else -0.02
        self.text += op("Iter", [i], [i]) + op("LearningRate", [i], ["lr"], base_lr=rate, policy="exp", gamma=0.9)
        for weight, g in gradients.items():
            w, m, v = weight.name, self.fill(weight.shape, value=0.0).name, self.fill(weight.shape, value=0.0).name
            if self.rng.random() < 0.5:
                self.text += op("WeightedSum", [g, one, w, decay], [g])
            self.text += {
                "plain": op("WeightedSum", [w, one, g, "lr"], [w]),
                "sgd": op("MomentumSGDUpdate", [g, m, "lr", w], [g, m, w], momentum=0.9),
                "nesterov": op("MomentumSGDUpdate", [g, m, "lr", w], [g, m, w], momentum=0.9, nesterov=1),
                "adam": op("Adam", [w, m, v, g, "lr", i], [w, m, v], epsilon=0.01),
                "adagrad": op("Adagrad", [w, m, g, "lr"], [w, m], epsilon=0.01),
                "rmsprop": op("RmsProp", [g, v, m, one], [g, v, m], epsilon=0.01)
                + op("MomentumSGDUpdate", [g, m, "lr", w], [g, m, w]),
                "lars": op("Lars", [w, g, decay, one, one], ["trust"], lr_min=0.5)
                + op("Mul", ["lr", "trust"], ["rate"])
                + op("MomentumSGDUpdate", [g, m, "rate", w], [g, m, w], momentum=0.9),
            }[optimizer]
            if self.rng.random() < 0.2:  # a running sum of the new weight, which the next step logs
                total = self.fill(weight.shape, value=0.0).name
                self.text = (
                    op("SumElements", [total], [w + "_sum"], average=1) + f'external_output: "{w}_sum" ' + self.text
                )
                self.text += op("Add", [total, w], [total])
        return self.text


def names(blobs):
    return [blob.name for blob in blobs]
