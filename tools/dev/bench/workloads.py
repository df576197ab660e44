"""The benchmark workloads."""

from __future__ import annotations

from typing import NamedTuple


class Workload(NamedTuple):
    batch: int  # over all devices and shards
    sample: tuple[int, ...]
    classes: int
    warmup: int  # steps that are not timed
    iters: int


class Model(NamedTuple):
    batch: int
    loss: str
    warmup: int
    iters: int


# Caffe2 nets. Each trains with Nesterov momentum 0.9, weight decay 1e-4 and a fixed rate of 0.001.
WORKLOADS = {
    "resnet50": Workload(32, (3, 224, 224), 1000, 1, 3),
    "resnet20": Workload(128, (3, 32, 32), 10, 3, 10),
    "lenet": Workload(64, (1, 28, 28), 10, 20, 200),
    "mlp": Workload(128, (1024,), 10, 3, 20),
}
# Published architectures as ONNX, with seeded weights and no dropout. Each trains with AdamW at 1e-4, and decay 0.01.
MODELS = {
    "minilm": Model(32, "cross-entropy", 2, 5),  # BERT, 6 layers of 384, 128 tokens
    "distilgpt2": Model(8, "next-token", 2, 4),  # GPT-2, 6 layers of 768, 128 tokens, tied embeddings
    "vit": Model(16, "cross-entropy", 2, 4),  # ViT-S/16 at 224
    "mobilenetv3": Model(32, "cross-entropy", 2, 5),  # MobileNetV3-Large at 224
}
ALL: dict[str, Workload | Model] = {**MODELS, **WORKLOADS}
