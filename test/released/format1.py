# RUN: env PYTHONPATH=$PYTHONPATH:%S/support %python %s %t
"""Plans and checkpoints of format 1, with every op and every optimiser, give what they gave when they were written."""

from pathlib import Path

from datasets import run_cases
from jobs import JOBS, OPTIMIZERS
from kept import check_checkpoint, check_plan

KEPT = Path(__file__).absolute().parent / "Inputs/format1"


def test_plans():
    for name in sorted(JOBS.keys() - {"float16"}):
        check_plan(KEPT / name, "--backend", "cpu")


def test_checkpoints():
    for name in sorted(OPTIMIZERS.keys() - {"float16"}):
        check_checkpoint(KEPT / name, "--backend", "cpu")


run_cases(globals())
