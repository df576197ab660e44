# RUN: %python %s %t
"""--num-labels and --lora on ONNX models, by what the saved model holds and computes."""

import json
import struct
from pathlib import Path

import numpy as np
from datasets import run_cases
from onnx_models import fields, graph, initializers, main_graph, node, repeated, save, value_info
from processes import Process

RANDOM = np.random.default_rng(0)
ROWS = {"x": ["batch", 4]}


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def compile_model(*flags, code=0, pattern="", model="m.onnx"):
    return Process("dpt-compile", model, "--batch-size=4", "-o", "plan", *flags).expect(code, pattern)


def train(*flags, iters=1, **feeds):
    for name, values in feeds.items():
        np.save(name, values)
    compile_model(*flags)
    fed = [f"--feed={name}={name}.npy" for name in feeds]
    Process("dpt-run", "plan", f"--iters={iters}", "--save=tuned.onnx", *fed).expect(0)
    return initializers("tuned.onnx")


def declared_width(axis):
    shape = fields(fields(fields(main_graph("tuned.onnx")[12][0])[2][0])[1][0])[2][0]
    return fields(fields(shape)[1][axis])[1][0]


def output_shape(**feeds):
    compile_model("--forward-only", model="tuned.onnx")
    Process("dpt-run", "plan", "--fetch=y=y.npy", *(f"--feed={name}={name}.npy" for name in feeds)).expect(0)
    return np.load("y.npy").shape


def test_new_head_leaves_what_it_shared():
    """The old width, 4, is also the hidden one, so the weight, the bias and the shape all have other readers."""
    nodes = [
        node("Gemm", "x w bias", "a"),
        node("Reshape", "a shape", "b"),
        node("Transpose", "w", "flipped"),
        node("MatMul", "b flipped", "c"),
        node("Add", "bias c", "d"),
        node("Reshape", "d shape", "e"),
        node("Softmax", "e", "y"),
    ]
    weights = {"w": normal(4, 4), "bias": normal(4), "shape": np.int64([-1, 4])}
    infos = repeated(13, (value_info(name, ["batch", 4]) for name in "acd"))
    save("m.onnx", graph(nodes, ROWS, {"y": ["batch", 4]}, weights) + infos)
    x = normal(4, 4)
    saved = train("--num-labels=7", "--lr=0", x=x, label=np.int64([6, 0, 1, 2]))
    assert all(np.array_equal(saved[name], values) for name, values in weights.items())
    assert saved["w__head"].shape == (7, 4) and 0.3 < np.abs(saved["w__head"]).max() <= np.sqrt(3 / 4)
    assert saved["bias__head"].tolist() == [0] * 7 and saved["shape__head"].tolist() == [-1, 7]
    assert [fields(info)[1] for info in main_graph("tuned.onnx")[13]] == [[b"a"]]
    assert declared_width(1) == 7 and output_shape(x=x) == (4, 7)


def test_new_convolution():
    """The image is as wide as the old number of classes."""
    nodes = [
        node("Conv", "x w bias", "a"),
        node("Shape", "x", "rows", end=1),
        node("Constant", "", "rest", value=np.int64([3, 3, 3])),
        node("Concat", "rows rest", "shape", axis=0),
        node("Reshape", "a shape", "y"),
    ]
    images = ["batch", 3, 3, 3]
    save("m.onnx", graph(nodes, {"x": images}, {"y": images}, {"w": normal(3, 3, 1, 1), "bias": normal(3)}))
    x = normal(4, 3, 3, 3)
    saved = train("--num-labels=2", x=x, label=np.zeros((4, 3, 3), "int64"))
    assert saved["w"].shape == (2, 3, 1, 1) and saved["bias"][0] > 0
    assert (declared_width(1), declared_width(3)) == (2, 3) and output_shape(x=x) == (4, 2, 3, 3)


def test_new_head_before_a_relu_learns():
    """As in SqueezeNet, the features are large and positive."""
    nodes = [node("Conv", "x w bias", "a"), node("Relu", "a", "b"), node("GlobalAveragePool", "b", "c")]
    nodes.append(node("Flatten", "c", "y"))
    save("m.onnx", graph(nodes, {"x": ["batch", 64, 1, 1]}, {"y": None}, {"w": normal(9, 64, 1, 1), "bias": normal(9)}))
    x = np.abs(30 * normal(4, 64, 1, 1))
    saved = train("--num-labels=4", iters=100, x=x, label=np.arange(4))
    scores = x[..., 0, 0] @ saved["w"][..., 0, 0].T + saved["bias"]
    assert scores.argmax(axis=1).tolist() == [0, 1, 2, 3] and scores.diagonal().min() > 0


def test_new_head_behind_a_reshape():
    nodes = [node("Reshape", "w shape", "matrix"), node("Gemm", "x matrix", "y", transB=1)]
    save("m.onnx", graph(nodes, ROWS, {"y": None}, {"w": normal(1, 1, 4, 4), "shape": np.int64([4, 4])}))
    saved = train("--num-labels=2", x=normal(4, 4), label=np.int64([0, 1, 1, 0]))
    assert saved["w"].shape == (1, 1, 2, 4) and saved["shape"].tolist() == [2, 4]


def test_no_head():
    nodes = [node("MatMul", "x w", "a"), node("LayerNormalization", "a gain", "y", name="norm")]
    save("m.onnx", graph(nodes, ROWS, {"y": None}, {"w": normal(4, 4), "gain": normal(4)}))
    compile_model("--num-labels=2", code=1, pattern=r"m.onnx: error: --num-labels needs .* 'norm' \(LayerNormalization")
    save("m.onnx", graph([node("Relu", "a", "y"), node("Relu", "y", "a")], ROWS, {"y": None}))
    compile_model("--num-labels=2", code=1)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def tied_model():
    nodes = [
        node("Gather", "table ids", "a"),
        node("MatMul", "a hidden", "b"),
        node("Add", "b bias", "c"),
        node("Gemm", "c out", "y", transB=1),
    ]
    table = normal(5, 4)
    weights = {"table": table, "hidden": normal(4, 4), "bias": normal(4), "out": table}
    save("m.onnx", graph(nodes, {"ids": ("int64", ["batch"])}, {"y": None}, weights))
    return weights, {"ids": np.int64([0, 4, 4, 2]), "label": normal(4, 5)}


def test_lora_takes_the_true_gradient():
    weights, feeds = tied_model()
    start = {"table.lora_B": normal(5, 2), "table.lora_A": normal(2, 4)}
    start |= {"hidden.lora_A": normal(4, 2), "hidden.lora_B": normal(2, 4)}
    start = {name: values / 4 for name, values in start.items()}
    write_safetensors("start.safetensors", start)

    def merged(a):
        return {
            "table": weights["table"] + 1.5 * a["table.lora_B"] @ a["table.lora_A"],
            "hidden": weights["hidden"] + 1.5 * a["hidden.lora_A"] @ a["hidden.lora_B"],
        }

    def loss(adapters):
        w = merged(adapters)
        y = (w["table"][feeds["ids"]] @ w["hidden"] + weights["bias"]) @ w["table"].T
        return np.mean((y - feeds["label"]) ** 2)

    def gradient(name):
        steps = 1e-20j * np.eye(start[name].size).reshape(-1, *start[name].shape)
        return np.reshape([loss(start | {name: start[name] + step}).imag / 1e-20 for step in steps], start[name].shape)

    want = merged({name: values - 0.01 * gradient(name) for name, values in start.items()})
    flags = ["--lora=2", "--lora-alpha=3", "--lora-on=*", "--weights=start.safetensors", "--loss=mse", "--lr=0.01"]
    for devices in (1, 2):
        saved = train(*flags, "--weight-decay=0", f"--devices={devices}", **feeds)
        for name, values in (want | {"out": want["table"], "bias": weights["bias"]}).items():
            np.testing.assert_allclose(saved[name], values, atol=1e-4, err_msg=name)


def test_lora_starts_alike_and_spares_embeddings():
    weights, feeds = tied_model()
    one, two = (train("--lora=1", "--loss=mse", f"--devices={n}", iters=2, **feeds) for n in (1, 2))
    np.testing.assert_allclose(one["hidden"], two["hidden"], atol=1e-5)
    assert np.linalg.matrix_rank(one["hidden"] - weights["hidden"], tol=1e-5) == 1
    assert set(one) == set(weights) and all(np.array_equal(one[n], weights[n]) for n in ("table", "out", "bias"))


def test_lora_on_one_row_and_no_constant():
    nodes = [
        node("Constant", "", "fixed", value=normal(4, 4)),
        node("MatMul", "x fixed", "a"),
        node("Gemm", "a w", "y", transB=1),
    ]
    weight = normal(1, 4)
    save("m.onnx", graph(nodes, ROWS, {"y": None}, {"w": weight}))
    compile_model(
        "--lora=1",
        "--loss=mse",
        pattern="(?s)parameters 2 tensors.*: w.lora_B, w.lora_A\n.*on 1 weight, which --save merges in: w\n",
    )
    assert np.all(train("--lora=1", "--loss=mse", x=normal(4, 4), label=normal(4, 1))["w"] != weight)


run_cases(globals())
