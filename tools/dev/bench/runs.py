"""Compiles the workloads, runs them on the CPU with one thread a device, and reads their times from the log."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nets import write_net
from workloads import ALL, MODELS, WORKLOADS

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("DPT_PEERS", Path.home() / ".cache/dpt-peers"))


def words(*command: object) -> list[str]:
    return [str(word) for word in command]


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    """Ends the benchmark if the command fails. An OPENBLAS_ variable could hold a peer back, so none is passed on."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    done = subprocess.run(words(*command), env={**env, **variables}, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"bench: error: {' '.join(done.args)} failed:\n{done.stderr.strip()}")
    return done


def cpu_fact(name: str) -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == name), "")


def machine() -> str:
    return f"{cpu_fact('model name') or os.uname().machine}, {len(os.sched_getaffinity(0))} cores"


def run_peer(peer: str, *flags: object, **variables: str) -> str:
    python = PEERS / peer / "bin/python"
    if not python.exists():
        sys.exit(f"bench: error: there is no peer in {PEERS / peer}; tools/dev/bench/README.md says how to install it")
    return run(python, "-B", HERE / f"peer_{peer}.py", *flags, **variables).stdout


def exported(model: str) -> Path:
    """The folder of its model.onnx and of a batch for it, which is kept beside the peers."""
    folder = PEERS / "models" / model
    if not (folder / "model.onnx").exists():
        run_peer("onnx", model, "--export", folder)
    return folder


def data_flags(workload: str) -> list[str]:
    if workload not in MODELS:
        return ["--synthetic"]
    return [f"--feed={file.stem}={file}" for file in sorted(exported(workload).glob("*.npy"))]


@dataclass
class Plan:
    path: Path
    workload: str
    batch: int
    summary: str


@dataclass
class Bench:
    programs: Path
    scratch: Path
    rounds: int
    iters: int | None  # timed steps, in place of each measurement's own count
    plans: int = 0

    @property
    def log(self) -> Path:
        return self.scratch / "log.jsonl"

    def compile(self, workload: str, *flags: object, batch: int | None = None) -> Plan:
        batch = batch or ALL[workload].batch
        self.plans += 1
        path = self.scratch / f"{self.plans}.plan"
        if workload in MODELS:
            net = words(exported(workload) / "model.onnx", "--batch-size", batch, "--loss", MODELS[workload].loss)
            net += words("--optimizer", "adamw", "--lr", 1e-4, "--weight-decay", 0.01)
        else:
            shape = "x".join(words(batch, *WORKLOADS[workload].sample))
            net = words(write_net(workload, self.scratch / workload), "--input", f"data={shape}")
            net += words("--optimizer", "nesterov", "--lr", 0.001, "--momentum", 0.9, "--weight-decay", 1e-4)
        done = run(self.programs / "dpt-compile", *net, "-o", path, *flags)
        return Plan(path, workload, batch, done.stdout + done.stderr)

    def command(self, plan: Plan, *flags: object, iters: int | None = None) -> list[str]:
        work = ALL[plan.workload]
        steps = work.warmup + (self.iters or iters or work.iters)
        where = "--backend", "cpu", "--threads", 1
        return words(self.programs / "dpt-run", plan.path, *where, "--iters", steps, "--log", self.log, *flags)

    def logged_steps(self) -> list[dict[str, float]]:
        return [line for line in map(json.loads, self.log.read_text().splitlines()) if line["phase"] == "train"]

    def logged_seconds(self, plan: Plan) -> float:
        """The median step of the run that has just ended."""
        steps = self.logged_steps()
        if steps[0]["loss"] == steps[-1]["loss"]:
            sys.exit(f"bench: error: {plan.workload} did not train: its loss stayed at {steps[0]['loss']}")
        return float(statistics.median(step["seconds"] for step in steps[ALL[plan.workload].warmup :]))

    def samples_per_second(self, plan: Plan, *flags: object, iters: int | None = None) -> float:
        run(*self.command(plan, *flags, iters=iters))
        return plan.batch / self.logged_seconds(plan)


def median_ratio(rounds: list[dict[str, float]], name: str, base: str) -> float:
    """A machine's speed drifts less within a round than between rounds."""
    return statistics.median(figures[name] / figures[base] for figures in rounds)


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}
