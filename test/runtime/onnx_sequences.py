# RUN: %python %s %t
"""ONNX's indexing, products, attention, recurrent ops and losses give numpy's results, and keep the rows apart."""

from pathlib import Path

import numpy as np
from caffe_nets import read_safetensors, run_plan
from datasets import run, run_cases, same, says
from onnx_models import Array, graph, node, save

rng = np.random.default_rng(1)
ROWS = 4
ROW = np.arange(ROWS)[:, None]


def noise(*shape: int) -> Array:
    return rng.normal(size=shape).astype(np.float32)


def compile_model(nodes, outputs, weights, flags, feeds, status=0) -> str:
    inputs = {name: (values.dtype, ["batch", *values.shape[1:]]) for name, values in feeds.items()}
    save("m.onnx", graph(nodes, inputs, dict.fromkeys(outputs), weights), 24)
    said = run("dpt-compile", "m.onnx", "--batch-size", ROWS, "--devices", 2, "-o", "plan", *flags, status=status)
    assert "mixes the samples" not in said, said
    return said


def expect(nodes, outputs, weights, **feeds: Array) -> None:
    compile_model(nodes, outputs, weights, ["--forward-only"], feeds)
    for name, values in feeds.items():
        np.save(f"{name}.npy", values)
    files = [f"--{flag}={name}={name}.npy" for flag, names in (("feed", feeds), ("fetch", outputs)) for name in names]
    run("dpt-run", "plan", *files)
    for name, expected in outputs.items():
        same(np.load(f"{name}.npy"), expected, within=1e-5)


def step(nodes, weights, **feeds: Array) -> tuple[float, dict[str, Array]]:
    """The output `loss`, and the gradients."""
    compile_model(nodes, ["loss"], weights, ["--loss=graph", "--lr=1", "--momentum=0", "--weight-decay=0"], feeds)
    (line,) = run_plan("--iters", 1, "--save", "w.safetensors", **feeds)
    return line["loss"], {name: weights[name] - new for name, new in read_safetensors(Path("w.safetensors")).items()}


def test_one_place_of_each_row() -> None:
    """x[arange(batch), i] as each exporter spells it. The pick after the last place is in the next row, so it mixes."""
    x, scores, i = noise(ROWS, 3, 2), noise(ROWS, 3), rng.integers(-3, 3, (ROWS, 1))
    nodes = [
        node("Concat", "rows i", "pairs", axis=-1),
        node("GatherND", "x pairs", "given"),
        node("ArgMax", "scores", "best", axis=1),
        node("Flatten", "x", "flat", axis=2),
        node("Add", "best starts", "places"),
        node("Gather", "flat places", "found"),
    ]
    outputs = {"given": x[ROW, i][:, 0], "found": x[ROW, scores.argmax(1)[:, None]]}
    expect(nodes, outputs, {"rows": ROW, "starts": 3 * ROW}, x=x, scores=scores, i=i)
    inputs = {"x": ["batch", 3, 2], "scores": ["batch", 3]}
    save("m.onnx", graph(nodes[2:], inputs, {"found": None}, {"starts": 3 * ROW + 1}))
    said = run("dpt-compile", "m.onnx", "--batch-size", ROWS, "--devices", 2, "--forward-only", "-o", "plan")
    assert "mixes the samples" in said, said


def test_mean_with_the_batch_second() -> None:
    x = noise(ROWS, 3, 2, 2)
    nodes = [
        node("Transpose", "x", "turned", perm=[1, 0, 2, 3]),
        node("ReduceMean", "turned axes", "means", keepdims=0),
        node("Transpose", "means", "y"),
    ]
    expect(nodes, {"y": x.mean((2, 3))}, {"axes": np.array([2, 3])}, x=x)


def test_hash_with_an_inexact_constant() -> None:
    said = compile_model([node("Mul", "i k", "y")], ["y"], {"k": np.array(2**60 + 1)}, [], {"i": ROW}, status=1)
    assert "exact only up to 2^53" in said, said


def test_scatter_with_repeats() -> None:
    x, updates, index = noise(ROWS, 3, 3), noise(ROWS, 7, 2), rng.integers(-3, 2, (ROWS, 7, 2))
    rules = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": max, "min": min}
    outputs = {name: x.copy() for name in rules}
    for name, y in outputs.items():
        for (row, j, column), place in np.ndenumerate(index):
            y[row, place, column] = rules[name](y[row, place, column], updates[row, j, column])
    nodes = [node("ScatterElements", "x index updates", name, axis=1, reduction=name) for name in rules]
    expect(nodes, outputs, {}, x=x, index=index, updates=updates)
    index[3, 0, 0] = 41
    says(run_plan("--fetch=none=y.npy", status=1, x=x, index=index, updates=updates), "41")


def test_coordinates() -> None:
    x, at, updates = noise(ROWS, 3, 5), rng.integers(-3, 3, (ROWS, 2, 2)), noise(ROWS, 2, 5)
    numbered = np.stack(np.broadcast_arrays(ROW, [2, 0]), -1)
    written = x.copy()
    written[:, [2, 0]] = updates
    nodes = [
        node("GatherND", "x at", "own", batch_dims=1),
        node("GatherND", "x numbered", "read"),
        node("ScatterND", "x numbered updates", "written"),
    ]
    outputs = {"own": x[ROW, at[..., 0], at[..., 1]], "read": x[:, [2, 0]], "written": written}
    expect(nodes, outputs, {"numbered": numbered}, x=x, at=at, updates=updates)
    at[0, 0] = 0, 7  # within the row, but not within its axis
    says(run_plan("--fetch=own=y.npy", status=1, x=x, at=at, updates=updates), "found 7")


def test_einsum() -> None:
    operands = {"x": noise(ROWS, 3, 2, 3), "w": noise(2, 1, 5), "v": noise(5, 3)}
    sums = {"biji->bj": "x", "...ji,jik->...k": "x w", "bhji,jik,kh->bk": "x w v", "Abcd, ed": "x v"}
    nodes = [node("Einsum", names, f"y{i}", equation=text) for i, (text, names) in enumerate(sums.items())]
    outputs = {f"y{i}": np.einsum(text, *map(operands.get, sums[text].split())) for i, text in enumerate(sums)}
    feeds = {"x": operands.pop("x")}
    expect(nodes, outputs, operands, **feeds)
    for text in "bij", "bijk->bb", "bijk->z", "b..k", "biik", "bijk,k":
        says(compile_model([node("Einsum", "x", "y", equation=text)], "y", {}, [], feeds, status=1), f"'{text}'")


def test_attention_that_sees_nothing() -> None:
    x, w, keys = noise(ROWS, 4, 3, 2), noise(2, 2), noise(ROWS, 2, 3, 2)
    mask = np.arange(3) >= ROW[..., None, None]  # left padding

    def attend(w: Array) -> Array:
        shared = keys.repeat(2, 1)
        weights = np.exp(x @ w @ shared.swapaxes(2, 3) / np.sqrt(2)) * mask * np.tri(3)
        return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ shared

    nodes = [
        node("MatMul", "x w", "q"),
        node("Attention", "q keys keys mask", "y", is_causal=1),
        node("ReduceSum", "y", "loss", keepdims=0),
    ]
    loss, gradients = step(nodes, {"w": w}, x=x, keys=keys, mask=mask)
    same(loss, attend(w).sum(), within=1e-4)
    slopes = [(attend(w + nudge) - attend(w - nudge)).sum() / 2e-5 for nudge in 1e-5 * np.eye(4).reshape(4, 2, 2)]
    same(gradients["w"].ravel(), slopes, within=1e-4)


def test_lstm() -> None:
    x, lengths = noise(ROWS, 5, 3), np.array([5, 1, 3, 4], np.int32)
    weights = {"w": noise(2, 8, 3), "r": noise(2, 8, 2), "b": noise(2, 16)}
    y, last_c = np.zeros((ROWS, 5, 2, 2)), np.zeros((ROWS, 2, 2))
    for row, way in np.ndindex(ROWS, 2):
        w, r, b = (values[way] for values in weights.values())
        h, c = np.zeros((2, 2))
        for t in range(lengths[row])[:: -1 if way else 1]:
            sums = np.clip(w @ x[row, t] + r @ h + b[:8] + b[8:], -2, 2).reshape(4, 2)
            i, o = 1 / (1 + np.exp(-sums[:2])) if way else np.clip(0.25 * sums[:2] + 0.5, 0, 1)
            last_c[row, way] = c = (1 - i) * c + i * np.tanh(sums[3])
            y[row, t, way] = h = o * (3 * c - 1 if way else np.tanh(c))
    functions = {
        "activations": ["HardSigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Affine"],
        "activation_alpha": [0.25, 3],
        "activation_beta": [0.5, -1],
    }
    attrs = {"direction": "bidirectional", "layout": 1, "clip": 2.0, "input_forget": 1, **functions}
    expect([node("LSTM", "x w r b lengths", "y _ c", **attrs)], {"y": y, "c": last_c}, weights, x=x, lengths=lengths)


def test_loss() -> None:
    x, w, classes, label = noise(ROWS, 2), noise(2, 3), np.float32([1, 2, 4]), np.array([2, -100, 0, 1])
    nodes = [node("MatMul", "x w", "y"), node("SoftmaxCrossEntropyLoss", "y label classes", "loss", ignore_index=-100)]
    p, is_label = np.exp(x @ w) / np.exp(x @ w).sum(1, keepdims=True), label[:, None] == np.arange(3)
    shares = (is_label @ classes / 7)[:, None]
    loss, gradients = step(nodes, {"w": w, "classes": classes}, x=x, label=label)
    same(loss, -(shares * is_label * np.log(p)).sum(), within=1e-5)
    same(gradients["w"], x.T @ (shares * (p - is_label)), within=1e-5)
    assert not np.any(gradients.get("classes", 0))
    for wrong in 3, -1:
        says(run_plan("--iters", 1, status=1, x=x, label=np.full(ROWS, wrong)), "index")


def test_shape_from_data() -> None:
    said = compile_model([node("NonZero", "x", "y")], "y", {}, ["--forward-only"], {"x": noise(ROWS, 2)}, status=1)
    says(said, "NonZero", "depends on the data")


run_cases(globals())
