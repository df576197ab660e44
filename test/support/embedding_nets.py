"""A small language model with an embedding, and its data."""

import json
from pathlib import Path

import numpy as np
from caffe_nets import read_safetensors
from datasets import run
from onnx_models import graph, node, save

TOKENS, WIDTH, LAYERS = 5, 7, 4


def write_model(words=23, tied=True, picks=("ids",)):
    """No size divides evenly. The first layer's weight is cut from a wider one, and the biases are small."""
    rng = np.random.default_rng(1)
    shapes = {"table": (words, WIDTH), "wide": (WIDTH, WIDTH + 2)} | {f"w{i}": (WIDTH, WIDTH) for i in range(1, LAYERS)}
    shapes |= {f"b{i}": (1,) for i in range(LAYERS)} | ({} if tied else {"head": (words, WIDTH)})
    weights = {name: rng.normal(size=shape).astype("f4") / 2 for name, shape in shapes.items()}
    weights |= {"start": np.array([0]), "end": np.array([WIDTH]), "axis": np.array([1])}
    nodes = [node("Gather", f"table {ids}", f"{ids}_rows") for ids in picks]
    nodes += [node("Sum", " ".join(f"{ids}_rows" for ids in picks), "x0"), node("Slice", "wide start end axis", "w0")]
    for i in range(LAYERS):
        nodes += [node("MatMul", f"x{i} w{i}", f"p{i}"), node("Add", f"p{i} b{i}", f"s{i}")]
        nodes += [node("Tanh", f"s{i}", f"x{i + 1}")]
    nodes += [node("Transpose", "table" if tied else "head", "out"), node("MatMul", f"x{LAYERS} out", "logits")]
    save("m.onnx", graph(nodes, dict.fromkeys(picks, ("int64", ["batch", TOKENS])), {"logits": None}, weights))
    for folder, samples in ("train", 48), ("test", 11):
        Path(folder).mkdir(exist_ok=True)
        for ids in picks:
            np.save(f"{folder}/{ids}.npy", rng.integers(0, min(words, 23), (samples, TOKENS)))


def compile_model(flags):
    data = "--train-data=train", "--batch-size=12", "--loss=next-token", "--lr=0.05"
    return run("dpt-compile", "m.onnx", *data, *flags.split())


def step_of(flags):
    """The lines of the step's listing."""
    lines = compile_model(f"--emit=text {flags}").splitlines()
    start = next(i for i, line in enumerate(lines) if line.startswith("program step"))
    end = next(i for i, line in enumerate(lines) if i > start and not line.startswith(" "))
    return [
        line.strip().replace("gpu_0/", "")
        for line in lines[start + 1 : end]
        if " = " in line and line.startswith("  gpu_0/")
    ]


def train(flags, *run_flags):
    """Gives the weights, and then the losses of the log."""
    compile_model(f"-o plan {flags}")
    Path("log").unlink(missing_ok=True)
    run("dpt-run", "plan", "--threads=1", "--iters=4", "--log=log", "--save=w.safetensors", *run_flags)
    losses = [json.loads(line)["loss"] for line in Path("log").read_text().splitlines()]
    return read_safetensors("w.safetensors") | {"losses": np.array(losses)}


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
