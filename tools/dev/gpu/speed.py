"""The jobs of the speed table, and dpt's rate at one. Each trains on one batch over and over, so its loss must fall.
dpt reads that batch from a file in each step, images as bytes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from agreement import execute
from nets import write_net
from numpy.typing import NDArray
from transformer_nets import TRANSFORMERS, write_model
from workloads import WORKLOADS

RUNNERS = ["dpt", "PyTorch eager", "PyTorch compiled", "PyTorch compiled with graphs"]


class Job(NamedTuple):
    net: str
    precision: str  # float, TF32 or bf16
    batch: int
    warm_up: int = 10
    timed: int = 40

    def __str__(self) -> str:
        return f"{self.net} in {self.precision} at batch {self.batch}"


class Timing(NamedTuple):
    rate: float
    first_loss: float
    last_loss: float
    setting: str


def batch_of(job: Job) -> dict[str, NDArray[Any]]:
    numbers, net = np.random.default_rng(0), TRANSFORMERS.get(job.net)
    if net and net.is_gpt:
        return {"data": numbers.integers(net.classes, size=(job.batch, net.length))}
    sample = (3, net.length, net.length) if net else WORKLOADS[job.net].sample
    classes = net.classes if net else WORKLOADS[job.net].classes
    data = numbers.integers(3, size=(job.batch, *sample), dtype=np.uint8)
    return {"data": data, "label": numbers.integers(classes, size=job.batch)}


def compile_job(programs: Path, job: Job, *more_flags: str) -> list[object]:
    """Into the current folder. Gives the command that trains it."""
    inputs = batch_of(job)
    flags = [f"--input=data={'x'.join(map(str, inputs['data'].shape))}", *["--dtype=bf16"] * (job.precision == "bf16")]
    if job.net in TRANSFORMERS:
        net = Path("model.onnx")
        write_model(TRANSFORMERS[job.net], net)
        flags += [f"--loss={'cross-entropy' if 'label' in inputs else 'next-token'}"]
    else:
        net = write_net(job.net, Path("net"))
    execute(programs / "dpt-compile", net, "-o", "plan", *flags, *more_flags)
    for name, rows in inputs.items():
        np.save(name, rows)
    feeds = [f"--feed={name}={name}.npy" for name in inputs]
    return [programs / "dpt-run", "plan", *feeds, *["--tf32"] * (job.precision == "TF32")]


def time_dpt(programs: Path, job: Job) -> Timing:
    adamw, nesterov = "--optimizer=adamw --lr=1e-4 --weight-decay=0.01", "--optimizer=nesterov --lr=1e-3"
    train = compile_job(programs, job, *(adamw if job.net in TRANSFORMERS else nesterov).split())
    said = execute(*train, "--backend=cuda", "--gpus=0", f"--iters={job.warm_up + job.timed}", "--log=log")
    steps = [json.loads(line) for line in Path("log").read_text().splitlines()]
    seconds = sum(step["seconds"] for step in steps[job.warm_up :])
    setting = "; ".join(line for line in said.splitlines() if line.startswith(("running", "warning")))
    return Timing(job.batch * job.timed / seconds, steps[0]["loss"], steps[-1]["loss"], setting)
