"""Checks a job's kept files against what the release that wrote them gave."""

import json
import shutil
from pathlib import Path

from caffe_nets import read_safetensors
from datasets import run, same, says
from jobs import CHECKPOINT_AT, JOBS, train


def read_log(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def expect_results(stem, first_update=0):
    found, expected = read_log("log"), read_log(f"{stem}.jsonl")[first_update:]
    assert [line["iter"] for line in found] == [line["iter"] for line in expected], stem
    for now, then in zip(found, expected, strict=True):
        assert now["outputs"].keys() == then["outputs"].keys(), stem
        same(*([line["loss"], line["lr"], *line["outputs"].values()] for line in (now, then)), within=2e-4)
    found, expected = read_safetensors("weights.safetensors"), read_safetensors(Path(f"{stem}.safetensors"))
    assert found.keys() == expected.keys(), stem
    for name in expected:
        same(found[name], expected[name], within=5e-5)


def check_plan(stem, *flags):
    says(run("dpt-inspect", f"{stem}.plan"), "optimiser")
    train(f"{stem}.plan", *flags)
    expect_results(stem)


def check_checkpoint(stem, *flags):
    """It resumes under the plan of its own release, and under today's, for another topology."""
    run("dpt-compile", *JOBS[stem.name](), "--devices", 2, "-o", "today.plan")
    for plan in f"{stem}.plan", "today.plan":
        shutil.rmtree("folder", ignore_errors=True)
        Path("folder").mkdir()
        shutil.copy(f"{stem}.checkpoint", f"folder/net_iter_{CHECKPOINT_AT}.checkpoint")
        train(plan, "--checkpoint-dir", "folder", "--resume", *flags)
        expect_results(stem, CHECKPOINT_AT)
