# RUN: %python %s %t
"""The rows of an embedding's gradient are added to its other terms in place."""

import re

from datasets import run, run_cases
from embedding_nets import WIDTH, assert_alike, compile_model, step_of, train, write_model


def scatters(flags):
    """For each, whether it has an addend; and whether a Sum makes the table's gradient."""
    step = step_of(flags)
    sums = any(line.startswith("table_grad = Sum(") for line in step)
    return [", table_grad)" in line for line in step if "ScatterAdd(" in line], sums


def test_tied():
    write_model()
    assert scatters("") == scatters("--shards=2") == ([True], False)
    assert scatters("-O0") == ([False], True)
    expected = train("-O0")
    for flags in "", "--devices=2", "--shards=2 --shard-optimizer":
        assert_alike(train(flags), expected)


def test_alone_and_twice():
    write_model(tied=False)
    assert scatters("") == ([False], False)
    write_model(tied=False, picks=("ids", "more"))
    assert scatters("") == ([False, True], False)
    assert_alike(train("--devices=2"), train("-O0"))


def test_a_bucket_is_the_only_table():
    """To train the table takes its size once more, and not three times."""
    words = 100_000
    write_model(words)
    megabytes = []
    for flags in "", "--freeze=table":
        compile_model(f"-o plan --shards=2 --momentum=0 {flags}")
        megabytes.append(float(re.search(r"([\d.]+) MB of memory", run("dpt-run", "plan", "--iters=1"))[1]))
    assert 0.9 < (megabytes[0] - megabytes[1]) / (words * WIDTH * 4e-6) < 1.5, megabytes


run_cases(globals())
