#!/usr/bin/env python3
"""Writes a benchmark net as Caffe2 text: predict_net.pbtxt, and init_net.pbtxt beside it.

Its input is `data`. It ends in a Softmax, so dpt-compile adds the loss, the gradients and the optimiser.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Protocol

from workloads import WORKLOADS


class Layers(Protocol):
    """What the nets are built from. Each call takes the names of its inputs, and gives that of its output."""

    def conv(self, x: str, name: str, inputs: int, outputs: int, kernel: int) -> str: ...
    def conv_bn(self, x: str, name: str, inputs: int, outputs: int, kernel: int, stride: int) -> str: ...
    def fc(self, x: str, name: str, inputs: int, outputs: int) -> str: ...
    def op(self, kind: str, inputs: list[str], name: str, **args: int) -> str: ...


def relu(net: Layers, x: str) -> str:
    return net.op("Relu", [x], x)


def lenet(net: Layers, classes: int) -> str:
    x = net.op("MaxPool", [net.conv("data", "conv1", 1, 20, 5)], "pool1", kernel=2, stride=2)
    x = net.op("MaxPool", [net.conv(x, "conv2", 20, 50, 5)], "pool2", kernel=2, stride=2)
    return net.fc(relu(net, net.fc(x, "fc1", 800, 500)), "pred", 500, classes)


def mlp(net: Layers, classes: int) -> str:
    x = relu(net, net.fc("data", "fc1", 1024, 4096))
    return net.fc(relu(net, net.fc(x, "fc2", 4096, 4096)), "pred", 4096, classes)


def residual(net: Layers, x: str, y: str, name: str, inputs: int, outputs: int, stride: int) -> str:
    if inputs != outputs or stride != 1:
        x = net.conv_bn(x, f"{name}_skip", inputs, outputs, 1, stride)
    return relu(net, net.op("Sum", [y, x], f"{name}_sum"))


def resnet20(net: Layers, classes: int) -> str:
    x, channels = relu(net, net.conv_bn("data", "conv1", 3, 16, 3, 1)), 16
    for width in (16, 32, 64):
        for block in range(3):
            unit, stride = f"res{width}_{block}", 1 if width == channels else 2
            y = relu(net, net.conv_bn(x, f"{unit}a", channels, width, 3, stride))
            y = net.conv_bn(y, f"{unit}b", width, width, 3, 1)
            x, channels = residual(net, x, y, unit, channels, width, stride), width
    return net.fc(net.op("AveragePool", [x], "avg", global_pooling=1), "pred", channels, classes)


def resnet50(net: Layers, classes: int) -> str:
    x, channels = relu(net, net.conv_bn("data", "conv1", 3, 64, 7, 2)), 64
    x = net.op("MaxPool", [x], "pool1", kernel=3, stride=2, pad=1)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            unit, stride = f"res{width}_{block}", 2 if block == 0 and width > 64 else 1
            y = relu(net, net.conv_bn(x, f"{unit}a", channels, width, 1, 1))
            y = relu(net, net.conv_bn(y, f"{unit}b", width, width, 3, stride))
            y = net.conv_bn(y, f"{unit}c", width, 4 * width, 1, 1)
            x, channels = residual(net, x, y, unit, channels, 4 * width, stride), 4 * width
    return net.fc(net.op("AveragePool", [x], "avg", global_pooling=1), "pred", channels, classes)


NETS = {"resnet50": resnet50, "resnet20": resnet20, "lenet": lenet, "mlp": mlp}


def op_text(kind: str, inputs: list[str], outputs: list[str], **args: float | list[int]) -> str:
    fields = [f'type: "{kind}"', *(f'input: "{x}"' for x in inputs), *(f'output: "{y}"' for y in outputs)]
    for name, value in args.items():
        field = "ints" if isinstance(value, list) else "i" if isinstance(value, int) else "f"
        fields.append(f'arg {{ name: "{name}" {field}: {value} }}')
    return f"op {{ {' '.join(fields)} }}\n"


class TextNet:
    def __init__(self) -> None:
        self.init = self.predict = ""

    def weight(self, name: str, shape: list[int], fill: str = "ConstantFill", **args: float) -> str:
        self.init += op_text(fill, [], [name], shape=shape, **args)
        return name

    def op(self, kind: str, inputs: list[str], name: str, **args: int) -> str:
        self.predict += op_text(kind, inputs, [name], **args)
        return name

    def conv(self, x: str, name: str, inputs: int, outputs: int, kernel: int) -> str:
        w = self.weight(f"{name}_w", [outputs, inputs, kernel, kernel], "XavierFill")
        return self.op("Conv", [x, w, self.weight(f"{name}_b", [outputs])], name, kernel=kernel)

    def conv_bn(self, x: str, name: str, inputs: int, outputs: int, kernel: int, stride: int) -> str:
        w = self.weight(f"{name}_w", [outputs, inputs, kernel, kernel], "MSRAFill")
        self.op("Conv", [x, w], name, kernel=kernel, stride=stride, pad=kernel // 2)
        starts = {"s": 1.0, "b": 0.0, "rm": 0.0, "riv": 1.0}
        norm = [self.weight(f"{name}_bn_{part}", [outputs], value=start) for part, start in starts.items()]
        return self.op("SpatialBN", [name, *norm], f"{name}_bn", is_test=1)

    def fc(self, x: str, name: str, inputs: int, outputs: int) -> str:
        w = self.weight(f"{name}_w", [outputs, inputs], "XavierFill")
        return self.op("FC", [x, w, self.weight(f"{name}_b", [outputs])], name)


def write_net(name: str, folder: Path, classes: int | None = None) -> Path:
    """Gives the path of the predict net."""
    net = TextNet()
    net.op("Softmax", [NETS[name](net, classes or WORKLOADS[name].classes)], "prob")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "init_net.pbtxt").write_text(f'name: "{name}_init"\n{net.init}')
    path = folder / "predict_net.pbtxt"
    path.write_text(f'name: "{name}"\n{net.predict}external_output: "prob"\n')
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=NETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--classes", type=int, help="default: the benchmark's")
    args = parser.parse_args()
    write_net(args.net, args.folder, args.classes)


if __name__ == "__main__":
    main()
