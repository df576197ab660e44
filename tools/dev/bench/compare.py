"""dpt on two devices beside its peers on the same two cores: a table of ratios, and a chart of it."""

from __future__ import annotations

import argparse
import html
import math
import sys
from dataclasses import dataclass
from pathlib import Path

from runs import Bench, cpu_fact, data_flags, machine, medians, run_peer
from workloads import ALL, MODELS

IN_BF16_TOO = "minilm", "distilgpt2", "vit", "resnet50"
ALONE = ["--procs=1", "--threads=2"]
# Each set-up's name, and the flags of its peer's script.
SETUPS: dict[str, tuple[str, list[str]]] = {
    "ddp": ("PyTorch DDP", []),
    "alone": ("PyTorch alone", ALONE),
    "nchw": ("PyTorch alone, NCHW", ALONE),
    "compiled": ("torch.compile", [*ALONE, "--compile"]),
    "caffe2": ("Caffe2", []),
}


@dataclass
class Row:
    name: str
    dpt: float
    peers: dict[str, float]

    @property
    def fastest(self) -> str:
        return max(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.dpt / self.peers[self.fastest]


def competes(setup: str, workload: str, dtype: str) -> bool:
    """Caffe2 has no bf16, and NCHW is a match for channels last only on LeNet."""
    is_model = workload in MODELS
    only = {"nchw": workload == "lenet", "caffe2": dtype == "float" and not is_model, "compiled": is_model}
    return only.get(setup, True)


def peer_rate(bench: Bench, setup: str, workload: str, dtype: str) -> float:
    """Follows dpt's run, whose first loss must be the peer's where both have the same weights and rows."""
    peer = "onnx" if workload in MODELS else "caffe2" if setup == "caffe2" else "torch"
    flags = SETUPS[setup][1] + ["--channels-last"] * (peer == "torch" and setup != "nchw")
    flags += ["--bf16"] * (dtype == "bf16") + ([f"--iters={bench.iters}"] if bench.iters else [])
    threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} if peer == "caffe2" else {}
    figures = run_peer(peer, workload, *flags, **threads).split()
    if peer == "onnx" and setup != "ddp":
        own, theirs = bench.logged_steps()[0]["loss"], float(figures[-2])
        is_inexact = dtype == "bf16" or workload == "mobilenetv3"  # whose BatchNorm sees each device's own rows
        if not math.isclose(own, theirs, rel_tol=2e-2 if is_inexact else 1e-4):
            sys.exit(f"bench: error: the first loss of {workload} is {own}, and PyTorch's {theirs}")
    return float(figures[-1])


def measure(bench: Bench, workload: str, dtype: str, setups: list[str]) -> Row:
    plan = bench.compile(workload, "--devices", 2, "--dtype", dtype)
    rounds = [
        {"dpt": bench.samples_per_second(plan, *data_flags(workload))}
        | {SETUPS[setup][0]: peer_rate(bench, setup, workload, dtype) for setup in setups}
        for _ in range(bench.rounds)
    ]
    rates = medians(rounds)
    return Row(f"{workload}, {dtype}", rates.pop("dpt"), rates)


def chart(rows: list[Row], title: str) -> str:
    left, width, top, pitch = 130, 420, 52, 44
    scale = width / max(1, *(row.ratio for row in rows))
    shapes = [f'<text x="10" y="22" font-weight="bold">{html.escape(title)}</text>']
    for index, row in enumerate(rows):
        y = top + index * pitch
        shapes.append(f'<text x="{left - 10}" y="{y + 6}" text-anchor="end">{row.name}</text>')
        bars = (row.ratio, "#c81e5b", f"dpt, {row.ratio:.2f}x"), (1.0, "#9aa5b1", row.fastest)
        for at, (ratio, colour, label) in zip((y - 15, y + 2), bars, strict=True):
            shapes.append(f'<rect x="{left}" y="{at}" width="{ratio * scale:.1f}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{left + ratio * scale + 6:.1f}" y="{at + 12}">{label}</text>')
    size = f'width="{left + width + 170}" height="{top + len(rows) * pitch - 14}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument(
        "--dtype", choices=["float", "bf16"], help="default: float, and bf16 for the large ones if native"
    )
    parser.add_argument("--peers", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")


def main(bench: Bench, args: argparse.Namespace) -> None:
    cases = [(workload, args.dtype or "float") for workload in args.workloads]
    if not args.dtype and {"avx512_bf16", "amx_bf16"} & set(cpu_fact("flags").split()):
        cases += [(workload, "bf16") for workload in args.workloads if workload in IN_BF16_TOO]
    setups = {case: [setup for setup in args.peers if competes(setup, *case)] for case in cases}
    for case, chosen in setups.items():
        if not chosen:
            sys.exit(f"bench: error: none of those peers runs {' in '.join(case)}")
    print("| Workload | dpt, samples/s | Peers, samples/s | Ratio to the fastest |\n|---|---|---|---|")
    rows = []
    for case, chosen in setups.items():
        row = measure(bench, *case, chosen)
        peers = "; ".join(f"{name} {rate:.1f}" for name, rate in row.peers.items())
        print(f"| {row.name} | {row.dpt:.1f} | {peers} | {row.ratio:.2f}x |", flush=True)
        rows.append(row)
    if args.chart:
        args.chart.write_text(chart(rows, f"Training speed beside the fastest peer: {machine()}"))
