# RUN: %python %s %t
"""Attention as exporters spell it is one op, which reads its operands where they lie."""

import numpy as np
from attention_nets import DEPTH, HEADS, SHAPE, TOKENS, WIDTH, attend, heads, padding, projections
from datasets import run_cases
from fusions import BATCH, Net

FUSED = {"Attention": 1, "AttentionGradient": 1, "Softmax": 0, "MatMul": 0, "Transpose": 0, "Slice": 0}


def test_masks():
    for hidden, is_safe in (-np.inf, True), (np.finfo(np.float32).min, False):
        n = Net(*SHAPE)
        step = n.expect(attend(n, *projections(n), padding(n, hidden), is_safe), SHAPE, FUSED)
        assert f"heads=2 scale=0.666667 zeroes_empty_rows={int(is_safe)}" in step, step
    assert "Attention" not in n.step("-O0")


def test_constant_mask_and_scaled_operands():
    for batch in "batch", 1:
        n = Net(*SHAPE, batch=batch)
        q, k, v = projections(n)
        causal = n.named(np.triu(np.full((TOKENS, TOKENS), -1e9), 1))
        n.expect(attend(n, n.Mul(q, 0.5), n.Mul(k, 3.0), v, causal), SHAPE, FUSED)


def test_other_keys():
    n = Net(*SHAPE)
    memory = n.input("memory", n.random.normal(size=(BATCH, 7, WIDTH)))
    n.expect(attend(n, *projections(n, memory, 7)), SHAPE, FUSED)


def test_one_product_cut_in_three():
    for order, slices in ((0, 1, 2), 0), ((1, 0, 2), 3):
        n = Net(*SHAPE)
        all_three = n.linear(n.x, WIDTH, 3 * WIDTH)
        q, k, v = (n.Slice(all_three, [i * WIDTH], [(i + 1) * WIDTH], [2]) for i in order)
        n.expect(attend(n, heads(n, q), heads(n, k, (0, 2, 3, 1)), heads(n, v)), SHAPE, FUSED | {"Slice": slices})


def test_one_product_turned_first():
    n = Net(*SHAPE)
    parts = n.Reshape(n.linear(n.x, WIDTH, 3 * WIDTH), [-1, TOKENS, 3, HEADS, DEPTH])
    parts = n.Transpose(parts, perm=[2, 0, 3, 1, 4])
    q, k, v = (n.Gather(parts, i) for i in range(3))
    n.expect(attend(n, q, n.Transpose(k, perm=[0, 1, 3, 2]), v), SHAPE, FUSED)


def test_heads_that_were_worked_on():
    n = Net(*SHAPE)
    q, k, v = projections(n)
    n.expect(attend(n, n.Tanh(q), n.Tanh(k), n.Mul(v, 2.0)), SHAPE, {"Attention": 1, "MatMul": 0})


def test_heads_merged_with_the_batch():
    n = Net(*SHAPE)
    q, k, v = projections(n)
    q, k, v = n.Reshape(q, [-1, TOKENS, DEPTH]), n.Reshape(k, [-1, DEPTH, TOKENS]), n.Reshape(v, [-1, TOKENS, DEPTH])
    y = n.MatMul(n.Softmax(n.MatMul(q, k), axis=-1), v)
    n.expect(n.Reshape(y, [-1, *SHAPE]), SHAPE, {"Attention": 1, "MatMul": 0})


def test_a_bias_that_trains_stays():
    n = Net(*SHAPE)
    n.expect(attend(n, *projections(n), n.Tanh(n.weight(HEADS, TOKENS, TOKENS))), SHAPE, {"Attention": 0})


def test_softmax_over_queries_stays():
    n = Net(*SHAPE)
    q, k, v = projections(n)
    n.expect(n.Reshape(n.MatMul(n.Softmax(n.MatMul(q, k), axis=2), v), [-1, *SHAPE]), SHAPE, {"Attention": 0})


run_cases(globals())
