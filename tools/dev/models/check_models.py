"""Checks dpt on pretrained models, at full size, against onnxruntime and PyTorch. Exits 1 on a mismatch.

README.md says what is compared, and what this needs. All of dpt's traffic is on loopback.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
from cases import BATCH, CASES, EPSILON, ROWS, UPDATES, WEIGHT_DECAY, Arrays, Case, inputs_of

TOPOLOGY = ["--devices", "2", "--shards", "2"]
ALLOWED = {"forward": 1e-4, "loss": 1e-3, "saved": 1e-4, "trained": 1e-2}
CACHE = Path(os.environ.get("DPT_MODELS", Path.home() / ".cache/dpt-models"))


class Failure(Exception):
    pass


def distance(got: Any, wanted: Any, scale: Any) -> float:
    if got.shape != wanted.shape:
        raise Failure(f"expected the shape {wanted.shape}, found {got.shape}")
    return float(np.linalg.norm(got.astype(float) - wanted) / np.linalg.norm(scale.astype(float)))


def judged(name: str, error: float) -> str:
    if not error <= ALLOWED[name]:
        raise Failure(f"{name} is off by {error:.1e}; {ALLOWED[name]:.0e} is allowed")
    return f"{name} {error:.1e}"


def model_of(case: Case) -> Path:
    if case.is_published:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(case.repository, case.loader))
    path = CACHE / (case.repository.replace("/", "--") + ".onnx")
    if not path.exists():
        import twin

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            twin.export(case, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def adapters_for(model: Path, rank: int) -> Arrays:
    """A random A and a zero B for each matrix in GPT-2's blocks. Those are stored as [inputs, outputs]."""
    random, adapters = np.random.default_rng(2), {}
    for weight in onnx.load(model).graph.initializer:
        if ".h." in weight.name and len(weight.dims) == 2:
            inputs, outputs = weight.dims
            adapters[weight.name + ".lora_A"] = random.uniform(-1, 1, (inputs, rank)).astype("f4") / inputs**0.5
            adapters[weight.name + ".lora_B"] = np.zeros((rank, outputs), np.float32)
    return adapters


def reference_of(case: Case, adapters: Arrays) -> Arrays:
    """PyTorch's results, which are kept under a digest of what they depend on."""
    settings = (case.repository, case.loss, case.optimizer, case.lr, case.frozen, BATCH, UPDATES, WEIGHT_DECAY, EPSILON)
    digest = hashlib.sha256(repr(settings).encode())
    for array in [*case.data().values(), *adapters.values()]:
        digest.update(array.tobytes())
    path = CACHE / f"{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        import twin

        np.savez(path.with_suffix(".part.npz"), **twin.train(case, adapters))
        path.with_suffix(".part.npz").rename(path)
    return dict(np.load(path))


class Trial:
    """One case, in a folder of its own."""

    def __init__(self, case: Case, programs: Path, folder: Path) -> None:
        self.case, self.programs, self.folder = case, programs, folder
        self.model, self.data = model_of(case), case.data()
        self.inputs = inputs_of(self.data)
        self.adapters = adapters_for(self.model, case.lora) if case.lora else {}
        self.shapes = [f"--input={name}={'x'.join(map(str, rows.shape))}" for name, rows in self.inputs.items()]

    def call(self, program: str, *flags: object) -> str:
        command = [str(self.programs / program), *map(str, flags)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"status {done.returncode} from {shlex.join(command)}\n{done.stderr[-2000:]}")
        return done.stdout

    def write_data(self) -> None:
        (self.folder / "data").mkdir(exist_ok=True)
        for name, rows in self.data.items():
            np.save(self.folder / "data" / name, rows)

    def outputs_of(self, model: Path) -> tuple[Any, Any]:
        """The first output for the first batch: dpt's, and onnxruntime's."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        output = session.get_outputs()[0].name
        feeds = [f"--feed={name}=data/{name}.npy" for name in self.inputs]
        self.call("dpt-compile", model, *self.shapes, "--forward-only", "--devices=2", "-o", "forward.plan")
        self.call("dpt-run", "forward.plan", *feeds, "--iters=1", f"--fetch={output}=output.npy")
        return np.load(self.folder / "output.npy"), session.run([output], self.inputs)[0]

    def compile(self) -> None:
        case = self.case
        flags = [f"--loss={case.loss}", f"--optimizer={case.optimizer}", f"--lr={case.lr}"]
        flags += [f"--weight-decay={WEIGHT_DECAY}", "--sync-bn"]
        if case.optimizer == "adamw":
            flags += [f"--epsilon={EPSILON}"]
        if case.frozen:
            flags += [f"--freeze=*{case.frozen}"]
        if case.lora:
            safetensors.numpy.save_file(self.adapters, self.folder / "adapters.safetensors")
            flags += [f"--lora={case.lora}", "--weights=adapters.safetensors"]
        self.call("dpt-compile", self.model, *self.shapes, *flags, *TOPOLOGY, "-o", "train.plan")

    def run(self, *flags: str) -> None:
        self.call("dpt-run", "train.plan", "--train-data=data", f"--iters={UPDATES}", *flags)

    def checkpoint_figure(self) -> str:
        """It may hold the adapters, Adam's two histories of each, and names and counters: less than any one matrix."""
        (checkpoint,) = (self.folder / "checkpoints").iterdir()
        size, needed = checkpoint.stat().st_size, 3 * sum(factor.nbytes for factor in self.adapters.values())
        states = json.loads(self.call("dpt-inspect", checkpoint, "--json"))["states"]
        weights = {weight.name for weight in onnx.load(self.model).graph.initializer}
        if held := [state["name"] for state in states if state["name"] in weights]:
            raise Failure(f"the checkpoint holds {len(held)} frozen weights, such as {held[0]}")
        if not needed <= size < needed + 100_000:
            raise Failure(f"expected a checkpoint of about {needed} bytes, found {size}")
        return f"checkpoint {size / 1e6:.1f} MB"

    def figures(self) -> Iterator[str]:
        self.write_data()
        ours, before = self.outputs_of(self.model)
        yield judged("forward", distance(ours, before, before))

        self.compile()
        if self.case.is_published:
            self.data["label"] = np.random.default_rng(1).standard_normal((ROWS, *before.shape[1:]), np.float32)
            self.write_data()
            self.run("--check")
            yield "--check passed"

        self.run("--log=log.jsonl", "--save=saved.onnx", *(["--checkpoint-dir=checkpoints"] if self.adapters else []))
        ours, after = self.outputs_of(self.folder / "saved.onnx")
        yield judged("saved", distance(ours, after, after))
        if self.case.is_published:
            return

        reference = reference_of(self.case, self.adapters)
        lines = map(json.loads, (self.folder / "log.jsonl").read_text().splitlines())
        losses, wanted = np.array([line["loss"] for line in lines if line["phase"] == "train"]), reference["losses"]
        yield judged("loss", distance(losses, wanted, wanted)) + f" ({losses[0]:.3f} to {losses[-1]:.3f})"
        yield judged("trained", distance(after, reference["output"], reference["output"] - before))
        if self.adapters:
            yield self.checkpoint_figure()


def passes(name: str, programs: Path) -> bool:
    print(f"{name:16}", end="", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        try:
            for figure in Trial(CASES[name], programs, Path(folder)).figures():
                print(f"  {figure}", end="", flush=True)
        except Failure as failure:
            print(f"  FAILED: {failure}", flush=True)
            return False
    print(flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--bin", type=Path, default="build/bin", help="the folder of dpt's programs")
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in CASES]:
        parser.error(f"expected some of {', '.join(CASES)}, found {', '.join(unknown)}")
    CACHE.mkdir(parents=True, exist_ok=True)
    results = [passes(name, args.bin.resolve()) for name in args.models or CASES]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
