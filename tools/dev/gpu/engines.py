"""Asks the real cuDNN for an engine for each convolution and attention of a net, on a described H100 and A100, in float,
TF32, bf16 and float16. The back end runs one step on the test double, which computes nothing.

usage: engines.py BUILD_FOLDER ARGUMENT OF dpt-compile...
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

GPUS = {"H100": 9, "A100": 8}


class Served(NamedTuple):
    """How many calls of a step cuDNN takes. A convolution that it refuses is an error, but an attention is not."""

    gpu: str
    precision: str
    convolutions: int
    fused: int  # those among them with a bias or a ReLU
    attentions: int
    attention_gradients: int


def execute(*command: object) -> str:
    """Gives stderr."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(re.sub(r"(?m)^(count|double:) .*\n", "", done.stderr))
    return done.stderr


def served(build: Path, *compile_arguments: object) -> Iterator[Served]:
    real = (build / "double/real-cudnn").read_text().strip()
    settings = {"CUDNN": real, "COUNT": 1, "TRACE": 1, "MEMORY_MB": 81920}
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan")
        for precision in ("float", "TF32", "bf16", "float16"):
            if precision != "TF32":
                execute(build / "bin/dpt-compile", *compile_arguments, "-o", plan, f"--dtype={precision}")
            flags = ["--backend=cuda", "--synthetic", "--iters=1", *["--tf32"] * (precision == "TF32")]
            for gpu, major in GPUS.items():
                variables = [f"DPT_DOUBLE_{name}={value}" for name, value in (settings | {"MAJOR": major}).items()]
                said = execute("env", *variables, build / "double/bin/dpt-run", plan, *flags)
                calls = Counter(re.findall(r"^count \d+ cudnn (.*)", said, re.MULTILINE))
                fused = len(re.findall(r"^double: convolution .*with bias", said, re.MULTILINE))
                yield Served(
                    gpu, precision, calls["convolution"], fused, calls["attention"], calls["attention gradient"]
                )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    for row in served(Path(sys.argv[1]), *sys.argv[2:]):
        print(row)
