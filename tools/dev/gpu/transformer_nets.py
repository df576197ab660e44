"""GPT-2 and ViT as ONNX models with seeded weights and no dropout, written with NumPy alone."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_models
from numpy.typing import NDArray

PATCH = 16


class Transformer(NamedTuple):
    is_gpt: bool
    layers: int
    width: int
    heads: int
    classes: int
    length: int  # in tokens, or an image's side in pixels

    @property
    def positions(self) -> int:
        return self.length if self.is_gpt else (self.length // PATCH) ** 2 + 1


TRANSFORMERS = {
    "distilgpt2": Transformer(True, 6, 768, 12, 50257, 512),
    "vit": Transformer(False, 12, 384, 6, 1000, 224),  # ViT-S/16
    "tiny-gpt": Transformer(True, 2, 32, 2, 101, 16),
    "tiny-vit": Transformer(False, 2, 32, 2, 10, 32),
}


def weights_of(net: Transformer) -> dict[str, NDArray[np.float32]]:
    """Matrices are inputs x outputs."""
    numbers, width = np.random.default_rng(0), net.width
    weights = {}

    def add(name: str, *shape: int, mean: float = 0) -> None:
        weights[name] = np.float32(mean) + np.float32(0.02) * numbers.standard_normal(shape, np.float32)

    def layer(name: str, *shape: int) -> None:
        add(f"{name}_w", *shape, mean=float(len(shape) == 1))
        add(f"{name}_b", shape[-1] if len(shape) < 4 else shape[0])

    add("positions", net.positions, width)
    for i in range(net.layers):
        layer(f"norm1_{i}", width)
        layer(f"qkv_{i}", width, 3 * width)
        layer(f"mix_{i}", width, width)
        layer(f"norm2_{i}", width)
        layer(f"up_{i}", width, 4 * width)
        layer(f"down_{i}", 4 * width, width)
    layer("norm", width)
    if net.is_gpt:
        add("tokens", net.classes, width)
    else:
        add("class_token", 1, 1, width)
        layer("patches", width, 3, PATCH, PATCH)
        layer("head", width, net.classes)
    return weights


class Nodes(list[bytes]):
    """Each method gives the name of its result."""

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"y{len(self)}"
        self.append(onnx_models.node(kind, inputs, name, **attributes))
        return name

    def integers(self, values: int | list[int]) -> str:
        return self.add("Constant", value=np.array(values, np.int64))

    def linear(self, x: str, name: str) -> str:
        return self.add("Add", self.add("MatMul", x, f"{name}_w"), f"{name}_b")

    def norm(self, x: str, name: str) -> str:
        return self.add("LayerNormalization", x, f"{name}_w", f"{name}_b")

    def block(self, net: Transformer, x: str, i: int) -> str:
        qkv = [f"{part}{i}" for part in "qkv"]
        joined = self.linear(self.norm(x, f"norm1_{i}"), f"qkv_{i}")
        self.append(onnx_models.node("Split", joined, qkv, axis=2, num_outputs=3))
        y = self.add("Attention", *qkv, q_num_heads=net.heads, kv_num_heads=net.heads, is_causal=int(net.is_gpt))
        x = self.add("Add", x, self.linear(y, f"mix_{i}"))
        y = self.linear(self.norm(x, f"norm2_{i}"), f"up_{i}")
        y = self.add("Gelu", y, approximate="tanh" if net.is_gpt else "none")
        return self.add("Add", x, self.linear(y, f"down_{i}"))

    def patches(self, net: Transformer) -> str:
        x = self.add("Conv", "data", "patches_w", "patches_b", strides=[PATCH, PATCH])
        x = self.add("Transpose", self.add("Reshape", x, self.integers([0, net.width, -1])), perm=[0, 2, 1])
        shape = self.add("Concat", self.add("Shape", x, end=1), self.integers([1, 1]), axis=0)
        return self.add("Concat", self.add("Expand", "class_token", shape), x, axis=1)


def write_model(net: Transformer, path: Path) -> None:
    """Its input is `data`, and its output the logits."""
    nodes = Nodes()
    x = nodes.add("Add", nodes.add("Gather", "tokens", "data") if net.is_gpt else nodes.patches(net), "positions")
    for i in range(net.layers):
        x = nodes.block(net, x, i)
    x = nodes.norm(x, "norm")
    data: Any
    if net.is_gpt:
        x, data = nodes.add("MatMul", x, nodes.add("Transpose", "tokens")), ("int64", ["batch", net.length])
    else:
        x = nodes.linear(nodes.add("Gather", x, nodes.integers(0), axis=1), "head")
        data = ["batch", 3, net.length, net.length]
    onnx_models.save(path, onnx_models.graph(nodes, {"data": data}, {x: None}, weights_of(net)), opset=23)
