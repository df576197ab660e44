# RUN: %python %s %t
"""--recompute repeats forward ops in the backward pass, --memory-limit as few as will do, and the result is the same."""

import json
import re

import numpy as np
from attention_nets import SHAPE, WIDTH, attend, projections
from datasets import run, run_cases
from fusions import Net


def repeated(step):
    return len(re.findall(r"= (FC|Conv|Attention|Dropout|BatchNormAgain)\(.*# gradient", step))


def check_same(n, *flags):
    plain, saving = n.trained(*flags), n.trained("--recompute", *flags)
    assert all(np.array_equal(plain[name], saving[name]) for name in plain)
    assert repeated(n.step(*flags)) == 0 < repeated(n.step("--recompute", *flags))


def test_transformer_with_dropout():
    n = Net(*SHAPE)
    for _ in range(4):
        mixed = n.Dropout(attend(n, *projections(n)), 0.25, True)
        n.x = n.LayerNormalization(n.Add(n.x, mixed), n.weight(WIDTH))
    n.save(n.x, np.ones((4, *SHAPE), "f"))
    for flags in [], ["-O0"], ["--devices", 2, "--accumulate", 2], ["--dtype", "bf16"]:
        check_same(n, *flags)


def residual_net(side, blocks):
    n = Net(4, side, side)
    for _ in range(blocks):
        y = n.Conv(n.x, n.weight(4, 4, 1, 1))
        variance = n.weight(4)
        n.stored[variance] = np.ones(4, "f")
        n.x = n.Relu(n.Add(n.BatchNormalization(y, n.weight(4), n.weight(4), n.weight(4), variance), n.x))
    n.save(n.GlobalAveragePool(n.x), np.ones((4, 4, 1, 1), "f"))
    return n


def test_batch_norm_counts_each_batch_once():
    n = residual_net(5, 6)
    check_same(n)
    check_same(n, "--devices", 2, "--sync-bn")


def test_memory_limit():
    n = residual_net(200, 24)

    def compile_within(gigabytes, status=0):
        return run("dpt-compile", *n.flags("-o", "fitted", "--memory-limit", gigabytes), status=status)

    assert "to fit a shard in 9 GB, it needs no change" in compile_within(9)
    least = float(re.search(r"the least that would do is --memory-limit ([\d.]+\d)", compile_within(0.001, 1))[1])
    counts = []
    for limit in least, least + 0.03, least + 0.06:
        summary = compile_within(limit)
        assert "it recomputes activations" in summary
        assert json.loads(run("dpt-inspect", "fitted", "--json"))["cpu_shard_bytes"] <= 1e9 * limit
        counts.append(repeated(n.step("--memory-limit", limit)))
    assert counts[0] > counts[1] > counts[2] > 0, counts
    assert "above 0" in compile_within(0, 2)


def test_memory_limit_slices_before_it_repeats():
    n = Net(512)
    for _ in range(8):
        n.x = n.Tanh(n.linear(n.x, 512, 512))
    n.save(n.x, np.ones((4, 512), "f"))

    def summary(*flags, status=0):
        return run("dpt-compile", *n.flags("-o", "plan", "--shards", 4, "--optimizer", "adamw", *flags), status=status)

    summary()
    plain_gb = json.loads(run("dpt-inspect", "plan", "--json"))["cpu_shard_bytes"] / 1e9
    assert "it takes --shard-optimizer\n" in summary("--memory-limit", plain_gb + 0.04)
    least = re.search(r"--memory-limit ([\d.]+\d)\. Use", summary("--memory-limit", 0.001, status=1))[1]
    assert "it takes --shard-weights" in summary("--memory-limit", least)


run_cases(globals())
