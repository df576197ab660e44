# REQUIRES: cuda-double
# RUN: env PATH=%build/double/bin:$PATH PYTHONPATH=$PYTHONPATH:%S/support %python %s %t
"""The same as format1.py for the job with a loss scale, which only the CUDA back end runs."""

from pathlib import Path

from datasets import run_cases
from kept import check_checkpoint, check_plan

KEPT = Path(__file__).absolute().parent / "Inputs/format1/float16"


def test_float16():
    check_plan(KEPT, "--backend", "cuda")
    check_checkpoint(KEPT, "--backend", "cuda")


run_cases(globals())
