"""Trains one small net on the CPU and on GPUs, and compares the weights. It has what the GPU treats apart: uneven
padding, groups, BatchNorm plain and fused, sums that span several blocks, and an input of several pinned chunks."""

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BATCH, UPDATES = 24, 4
SAMPLES = {"data": (3, 16, 16), "wide": (24000,)}


def op(kind: str, inputs: str, outputs: str, **arguments: float | list[int]) -> str:
    """An operator, as Caffe2's text."""
    fields = [f'input: "{name}"' for name in inputs.split()] + [f'output: "{name}"' for name in outputs.split()]
    for name, value in arguments.items():
        values = (
            " ".join(f"ints: {item}" for item in value)
            if isinstance(value, list)
            else f"{'f' if isinstance(value, float) else 'i'}: {value}"
        )
        fields.append(f'arg {{ name: "{name}" {values} }}')
    return f'op {{ type: "{kind}" {" ".join(fields)} }}\n'


class Net:
    """Builds a Caffe2 net. Each method gives the name of its result."""

    def __init__(self) -> None:
        self.text = self.init = ""
        self.count = 0

    def add(self, kind: str, inputs: str, **arguments: float | list[int]) -> str:
        self.count += 1
        self.text += op(kind, inputs, f"y{self.count}", **arguments)
        return f"y{self.count}"

    def weights(self, *shape: int, mean: float = 0.0) -> str:
        self.count += 1
        std = float(np.prod(shape[1:])) ** -0.5 if len(shape) > 1 else 0.0 if mean else 0.01
        self.init += op("GaussianFill", "", f"w{self.count}", shape=list(shape), mean=mean, std=max(std, 1e-3))
        return f"w{self.count}"

    def conv(self, x: str, before: int, after: int, kernel: int, bias: bool = False, **more: float | list[int]) -> str:
        operands = [x, self.weights(after, before, kernel, kernel), *([self.weights(after)] if bias else [])]
        return self.add("Conv", " ".join(operands), kernel=kernel, **more)

    def fc(self, x: str, before: int, after: int) -> str:
        return self.add("FC", f"{x} {self.weights(after, before)} {self.weights(after)}")

    def norm(self, x: str, channels: int) -> str:
        scale, bias, mean, variance = (self.weights(channels, mean=start) for start in (1.0, 0.0, 0.0, 1.0))
        outputs = f"{x}_bn {mean} {variance} {x}_mean {x}_inv_std"
        self.text += op("SpatialBN", f"{x} {scale} {bias} {mean} {variance}", outputs, is_test=0)
        return f"{x}_bn"

    def write(self, scores: str) -> None:
        """Ends it with a loss, as net.pbtxt in the current folder."""
        Path("net.pbtxt").write_text(self.text + op("SoftmaxWithLoss", f"{scores} label", "chances loss"))
        Path("net_init.pbtxt").write_text(self.init)


def write_job() -> None:
    """Into the current folder."""
    net = Net()
    x = net.add("Relu", net.norm(net.conv("data", 3, 8, 3, pad=1), 8))
    body = net.norm(net.conv(x, 4, 8, 3, group=2, pad_t=0, pad_l=1, pad_b=2, pad_r=1), 8)
    x = net.add("Relu", net.add("Sum", f"{body} {net.norm(net.conv(x, 8, 8, 1), 8)}"))
    x = net.add("Relu", net.conv(net.add("MaxPool", x, kernel=2, stride=2), 8, 4, 3, bias=True, stride=2))
    x = net.add("Sum", f"{net.fc(net.add('Tanh', net.norm(x, 4)), 36, 5)} {net.fc('wide', 24000, 5)}")
    net.write(x)
    numbers = np.random.default_rng(0)
    for name, shape in SAMPLES.items():
        size = 0.1 if name == "wide" else 1
        np.save(name, numbers.normal(0, size, (BATCH * 3, *shape)).astype(np.float32))
    np.save("label", numbers.integers(5, size=BATCH * 3, dtype=np.int32))


def execute(*command: object) -> str:
    """Gives stderr."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)}: exit {done.returncode}\n{done.stderr}")
    return done.stderr


def compile_job(programs: Path, flags: Sequence[str]) -> list[object]:
    """Gives the command that trains it."""
    inputs = [f"--input={name}={'x'.join(map(str, (BATCH, *shape)))}" for name, shape in SAMPLES.items()]
    execute(programs / "dpt-compile", "net.pbtxt", "-o", "plan", *inputs, f"--input=label={BATCH}:int32", *flags)
    feeds = [f"--feed={name}={name}.npy" for name in (*SAMPLES, "label")]
    return [programs / "dpt-run", "plan", *feeds, "--save=weights.safetensors"]


def trained(
    train: Sequence[object], updates: int, flags: Sequence[str], run: Callable[..., str] = execute
) -> tuple[NDArray[np.float32], str]:
    """Gives all the weights, in the order of their names, and the run's stderr."""
    said = run(*train, f"--iters={updates}", *flags)
    data = Path("weights.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = [entry for name, entry in sorted(json.loads(data[8:start]).items()) if name != "__metadata__"]
    return np.frombuffer(b"".join(data[start:][slice(*entry["data_offsets"])] for entry in entries), np.float32), said


def distance(on_cpu: Sequence[object], on_gpu: Callable[[], tuple[NDArray[np.float32], str]]) -> tuple[float, str]:
    """Gives the distance between the two results, as a share of how far training moved, and the GPU run's stderr."""
    start, _ = trained(on_cpu, 0, ["--backend=cpu"])
    cpu, _ = trained(on_cpu, UPDATES, ["--backend=cpu"])
    gpu, said = on_gpu()
    return float(np.linalg.norm(gpu - cpu) / np.linalg.norm(cpu - start)), said


def compare(
    programs: Path, compile_flags: Sequence[str], gpu_flags: Sequence[str], run: Callable[..., str] = execute
) -> tuple[float, str]:
    """That `distance` for the job that write_job wrote. RUN executes the GPU's command."""
    train = compile_job(programs, [flag for flag in compile_flags if flag != "--dtype=float16"])  # the CPU lacks it
    return distance(train, lambda: trained(compile_job(programs, compile_flags), UPDATES, gpu_flags, run))
