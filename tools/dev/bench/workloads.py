"""The benchmark workloads. Each trains with Nesterov momentum 0.9, weight decay 1e-4 and a fixed rate of 0.001."""

from __future__ import annotations

from typing import NamedTuple


class Workload(NamedTuple):
    batch: int  # over all devices and shards
    sample: tuple[int, ...]
    classes: int
    warmup: int  # steps that are not timed
    iters: int


WORKLOADS = {
    "resnet50": Workload(32, (3, 224, 224), 1000, 1, 3),
    "resnet20": Workload(128, (3, 32, 32), 10, 3, 10),
    "lenet": Workload(64, (1, 28, 28), 10, 20, 200),
    "mlp": Workload(128, (1024,), 10, 3, 20),
}
