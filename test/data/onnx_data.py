# RUN: %python %s %t
"""An ONNX model on each kind of data: folders that only the run names, image databases, and synthetic tokens."""

import json
from pathlib import Path

import numpy as np
from datasets import datum, minidb, pixels, rng, run, run_cases, same, says
from onnx_models import graph, node, save

TABLE = rng.normal(size=(5, 3)).astype("f4")


def phases(*flags):
    text = run("dpt-run", "plan", "--log=log", *flags)
    assert "warning" not in text, text
    lines = [json.loads(line) for line in Path("log").read_text().splitlines()]
    return [[line["loss"] for line in lines if line["phase"] == phase] for phase in ("train", "test")]


def cross_entropy(scores, labels):
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])


def compile_tagger(*flags):
    nodes = [node("Gather", "table ids", "rows"), node("Cast", "mask", "kept", to=1), node("Mul", "rows kept", "y")]
    inputs = {"ids": ("int64", ["batch"]), "mask": ("int64", ["batch", 1])}
    save("model.onnx", graph(nodes, inputs, {"y": ["batch", 3]}, {"table": TABLE}))
    return run("dpt-compile", "model.onnx", "-o", "plan", "--batch-size=4", "--devices=2", *flags)


def test_folders_that_only_the_run_names():
    says(compile_tagger(), "--test-data, if given")
    ids, mask, label = rng.integers(0, 5, 7), np.arange(7) % 3 > 0, rng.integers(0, 3, 7)
    Path("data").mkdir()
    for name, array in ("ids", ids.astype("i2")), ("mask", mask), ("label", label):
        np.save(f"data/{name}.npy", array)
    scores = TABLE[ids] * mask[:, None]
    same(phases("--test-only", "--test-data=data")[1], [cross_entropy(scores, label)], within=1e-5)
    train, test = phases("--train-data=data", "--test-data=data", "--epochs=3")
    same(train[0], cross_entropy(scores[:4], label[:4]), within=1e-5)
    assert len(train) == 6 and len(test) == 3
    assert phases("--train-data=data", "--epochs=3") == [train, []]
    says(run("dpt-run", "plan", "--test-only", status=1), "nothing feeds the test net; give --test-data")
    compile_tagger("--train-data=data")
    assert phases("--epochs=3") == [train, []]
    assert phases("--epochs=3", "--test-data=data") == [train, test]
    compile_tagger("--test-interval=2")
    says(run("dpt-run", "plan", "--iters=1", "--train-data=data", status=0), "warning: there will be no test passes")


def test_the_remainder_of_a_net_with_a_constant_for_each_row():
    token, x = TABLE[:1, :1], rng.normal(size=(7, 2)).astype("f4")
    nodes = [node("Shape", "x", "rows", end=1), node("Concat", "rows one", "shape", axis=0)]
    nodes += [node("Expand", "token shape", "tokens"), node("Concat", "tokens x", "y", axis=1)]
    weights = {"token": token, "one": np.array([1])}
    save("model.onnx", graph(nodes, {"x": ["batch", 2]}, {"y": ["batch", 3]}, weights))
    run("dpt-compile", "model.onnx", "-o", "plan", "--batch-size=4", "--train=token")
    np.save("x.npy", x)
    np.save("label.npy", label := np.arange(7) % 3)
    expected = cross_entropy(np.hstack([token.repeat(7, axis=0), x]), label)
    same(phases("--test-only", "--test-data=.")[1], [expected], within=1e-5)


def test_synthetic_tokens_lie_in_their_table():
    compile_tagger("--batch-size=64")
    train, test = phases("--synthetic", "--iters=2")
    assert len(train) == 2 and not test


def test_images_in_either_order_of_axes():
    images, labels = pixels(5, 3, 6, 6), np.arange(5) % 3
    minidb("db", [datum(*each) for each in zip(images, labels, strict=True)])
    w = rng.normal(size=(48, 3)).astype("f4") / 8
    seen = (images[:, ::-1, 1:5, 1:5] - np.reshape([100, 120, 140], (3, 1, 1))) / 64
    for x in seen, seen.transpose(0, 2, 3, 1):
        nodes = [node("Flatten", "x", "flat"), node("MatMul", "flat w", "y")]
        save("model.onnx", graph(nodes, {"x": ["batch", *x.shape[1:]]}, {"y": ["batch", 3]}, {"w": w}))
        flags = "--train-data=db", "--crop=4", "--rgb", "--mean=100,120,140", "--std=64", "--batch-size=2"
        run("dpt-compile", "model.onnx", "-o", "plan", *flags)
        assert not phases("--epochs=1")[1]
        same(phases("--test-only", "--test-data=db")[1], [cross_entropy(x.reshape(5, 48) @ w, labels)], within=1e-5)


run_cases(globals())
