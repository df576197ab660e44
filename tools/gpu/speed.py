"""The four benchmark nets, each written once and built both for dpt and for PyTorch, and their rates on one GPU."""

import importlib
import json
import statistics
import time
from pathlib import Path
from typing import Any

from agreement import Net, execute

# The batch, the shape of a sample, and the classes.
WORKLOADS = {
    "lenet": (128, (1, 28, 28), 10),
    "mlp": (128, (1024,), 10),
    "resnet20": (128, (3, 32, 32), 10),
    "resnet50": (64, (3, 224, 224), 1000),
}
WARM_UP, TIMED = 10, 40


class TorchNet:
    """Has the methods of Net, and builds the same net from PyTorch modules."""

    def __init__(self, torch: Any) -> None:
        self.nn = torch.nn
        self.steps: list[tuple[Any, list[str]]] = []

    def step(self, module: Any, inputs: str) -> str:
        self.steps.append((module, inputs.split()))
        return str(len(self.steps) - 1)

    def add(self, kind: str, inputs: str, **more: int) -> str:
        if kind == "MaxPool":
            return self.step(self.nn.MaxPool2d(more["kernel"], more["stride"], more.get("pad", 0)), inputs)
        others = {"Relu": self.nn.ReLU(inplace=True), "AveragePool": self.nn.AdaptiveAvgPool2d(1), "Sum": None}
        return self.step(others[kind], inputs)

    def conv(self, x: str, before: int, after: int, kernel: int, bias: bool = False, **more: int) -> str:
        return self.step(self.nn.Conv2d(before, after, kernel, more.get("stride", 1), more.get("pad", 0), bias=bias), x)

    def fc(self, x: str, before: int, after: int) -> str:
        return self.step(self.nn.Sequential(self.nn.Flatten(), self.nn.Linear(before, after)), x)

    def norm(self, x: str, channels: int) -> str:
        return self.step(self.nn.BatchNorm2d(channels), x)

    def forward(self, data: Any) -> Any:
        values = {"data": data}
        for index, (module, inputs) in enumerate(self.steps):
            x = values[inputs[0]]
            values[str(index)] = x.add_(values[inputs[1]]) if module is None else module(x)
        return values[str(len(self.steps) - 1)]


def resnet(net: Net | TorchNet, is_deep: bool) -> tuple[str, int]:
    """Gives the features, and how many they are."""

    def unit(x: str, before: int, after: int, kernel: int, stride: int = 1) -> str:
        return net.norm(net.conv(x, before, after, kernel, stride=stride, pad=kernel // 2), after)

    stages = [(64, 3), (128, 4), (256, 6), (512, 3)] if is_deep else [(16, 3), (32, 3), (64, 3)]
    channels = stages[0][0]
    x = net.add("Relu", unit("data", 3, channels, 7, 2) if is_deep else unit("data", 3, channels, 3))
    x = net.add("MaxPool", x, kernel=3, stride=2, pad=1) if is_deep else x
    for stage, (width, blocks) in enumerate(stages):
        for block in range(blocks):
            stride, after = 2 if stage and not block else 1, 4 * width if is_deep else width
            y = net.add("Relu", unit(x, channels, width, 1)) if is_deep else x
            y = net.add("Relu", unit(y, width if is_deep else channels, width, 3, stride))
            y = unit(y, width, after, 1 if is_deep else 3)
            x = net.add(
                "Relu", net.add("Sum", f"{y} {x if channels == after else unit(x, channels, after, 1, stride)}")
            )
            channels = after
    return net.add("AveragePool", x, global_pooling=1), channels


def build(net: Net | TorchNet, name: str) -> str:
    """Gives the scores."""
    if name == "lenet":
        x = net.add("MaxPool", net.conv("data", 1, 20, 5, bias=True), kernel=2, stride=2)
        x = net.add("MaxPool", net.conv(x, 20, 50, 5, bias=True), kernel=2, stride=2)
        x, features = net.add("Relu", net.fc(x, 800, 500)), 500
    elif name == "mlp":
        x, features = net.add("Relu", net.fc(net.add("Relu", net.fc("data", 1024, 4096)), 4096, 4096)), 4096
    else:
        x, features = resnet(net, name == "resnet50")
    return net.fc(x, features, WORKLOADS[name][2])


def dpt_rate(programs: Path, name: str, tf32: bool) -> float:
    batch, sample, _ = WORKLOADS[name]
    net = Net()
    net.write(build(net, name))
    inputs = [f"--input=data={'x'.join(map(str, (batch, *sample)))}", f"--input=label={batch}:int32"]
    execute(programs / "dpt-compile", "net.pbtxt", "-o", "plan", "--optimizer=nesterov", "--lr=0.001", *inputs)
    flags = ["--backend=cuda", "--synthetic", f"--iters={WARM_UP + TIMED}", "--log=log", *["--tf32"] * tf32]
    execute(programs / "dpt-run", "plan", *flags)
    seconds = [float(json.loads(line)["seconds"]) for line in Path("log").read_text().splitlines()]
    return batch / statistics.median(seconds[WARM_UP:])


def torch_rate(name: str, tf32: bool, device: str = "cuda") -> float | None:
    """Channels last, with cuDNN's benchmark on, and the data already on the GPU. None if PyTorch cannot use one."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    if device == "cuda" and not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    batch, sample, classes = WORKLOADS[name]
    net = TorchNet(torch)
    build(net, name)
    modules = torch.nn.ModuleList(module for module, _ in net.steps if module is not None)
    modules.to(device, memory_format=torch.channels_last)
    data, label = torch.randn(batch, *sample, device=device), torch.randint(classes, (batch,), device=device)
    data = data.to(memory_format=torch.channels_last) if data.dim() == 4 else data
    sgd = torch.optim.SGD(modules.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=True)
    for updates in (WARM_UP, TIMED):
        start = time.perf_counter()
        for _ in range(updates):
            sgd.zero_grad()
            loss = torch.nn.functional.cross_entropy(net.forward(data), label)
            loss.backward()
            sgd.step()
        loss.item()  # waits for the GPU
    rate = batch * TIMED / (time.perf_counter() - start)
    torch.cuda.empty_cache()
    return rate
