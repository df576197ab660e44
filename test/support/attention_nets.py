"""The ways in which exporters spell attention, for the tests of the passes that find it."""

import numpy as np
from fusions import BATCH

TOKENS, HEADS, DEPTH, WIDTH = 5, 2, 3, 6
SHAPE = (TOKENS, WIDTH)


def heads(n, x, perm=(0, 2, 1, 3), tokens=TOKENS):
    return n.Transpose(n.Reshape(x, [-1, tokens, HEADS, DEPTH]), perm=list(perm))


def projections(n, memory=None, tokens=TOKENS):
    """q, k with its last axes swapped, and v."""
    q, k, v = (n.linear(x, WIDTH, WIDTH) for x in (n.x, memory or n.x, memory or n.x))
    return heads(n, q), heads(n, k, (0, 2, 3, 1), tokens), heads(n, v, tokens=tokens)


def attend(n, q, k, v, bias=None, is_safe=False):
    scores = n.Div(n.MatMul(q, k), 1.5)
    weights = n.Softmax(n.Add(scores, bias) if bias else scores, axis=-1)
    weights = n.Where(n.IsNaN(weights), 0.0, weights) if is_safe else weights
    return n.Reshape(n.Transpose(n.MatMul(weights, v), perm=[0, 2, 1, 3]), [-1, *SHAPE])


def padding(n, hidden):
    """The first sample sees no key at all."""
    sees = np.arange(TOKENS) < np.arange(BATCH)[:, None] * 2
    return n.Reshape(n.input("mask", np.where(sees, 0, hidden)), [-1, 1, 1, TOKENS])
