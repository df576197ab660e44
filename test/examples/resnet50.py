# The ResNet-50 example takes a small step from JPEGs, and tests.
# RUN: %python %s %t %root
import json
import math
import os
import sys
from pathlib import Path

from datasets import jpeg, pixels, run, run_cases, says


def test_one_step():
    for index in range(21):
        path = Path(f"my photos/class{index % 3}/{index}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(pixels(40, 48, 3)))
    script = Path(sys.argv[2], "examples/resnet50/train.sh")
    settings = {**os.environ, "DEVICES": "2", "BATCH": "4", "CROP": "32", "LR": "0.001"}
    said = run(script, "my photos", "my run", "--iters", 1, "--threads", 1, env=settings)
    # 19 samples train, so 30 epochs are 143 updates.
    says(said, "161 tensors", "nesterov, momentum 0.9", "weight decay 0.0001", "(step), 429 updates")
    train, test = map(json.loads, Path("my run/log.jsonl").read_text().splitlines())
    assert train["phase"] == "train" and math.isclose(train["lr"], 0.001, rel_tol=1e-6) and train["loss"] > 0
    assert test["phase"] == "test" and 0 <= test["outputs"]["accuracy"] <= 1
    weights = Path("my run/trained.pb")
    assert weights.stat().st_size > 4 * 23_000_000
    for large in (weights, *Path("my run/checkpoints").iterdir()):
        large.unlink()


run_cases(globals())
