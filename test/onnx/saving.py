# RUN: %python %s %t %build
"""--save, --weights and checkpoints, for ONNX models."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import onnx_models as onnx
from caffe_nets import compile_net, inputs, layer, product, read_safetensors, run_plan, write_safetensors
from datasets import rng, run, run_cases, same, says
from onnx_models import field, graph, initializers, node, tensor


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


X, TARGET, W, B = normal(4, 24), normal(4, 24), normal(24, 16) / 4, normal(16)
UNKNOWN = field(999, "kept")
CAFFE_NET = inputs(data=X.shape) + product("fc", "data", 3) + layer("prob", "Softmax", "fc")


def write(weights, path="m.onnx", more=()):
    """y = (x w + b) v, computed in floats."""
    nodes = [node("Cast", name, name.upper(), to=1) for name in weights if name in "wbv"]
    nodes += [node("MatMul", "x W", "p") + UNKNOWN, node("Add", "p B", "h"), node("MatMul", "h V", "y"), *more]
    main = graph(nodes, {"x": ["batch", 24]}, {"y": ["batch", 24]}, weights) + UNKNOWN
    Path(path).write_bytes(onnx.model(main) + onnx.entries(14, {"author": "someone"}) + UNKNOWN)


def compile_model(*flags, path="m.onnx", status=0):
    return run("dpt-compile", path, "--batch-size=4", "--loss=mse", "--lr=0.1", "-o", "plan", *flags, status=status)


def train(*flags, iters=1, status=0):
    return run_plan(f"--iters={iters}", *flags, status=status, x=X, label=TARGET)


def updated(w, b, v):
    h = X @ w + b
    dy = 0.1 * 2 * (h @ v - TARGET) / TARGET.size
    return w - X.T @ dy @ v.T, b - (dy @ v.T).sum(0), v - h.T @ dy


def format_version(path):
    return onnx.fields(Path(path).read_bytes())[2][0]


def test_only_weights_change():
    v, text = normal(16, 24), onnx.tensor_head("text", [1], 8) + field(6, "words")
    weights = {"w": tensor("w", W) + UNKNOWN, "b": B, "v": v, "spare": np.arange(3), "none": normal(0), "text": text}
    write(weights, more=[node("Constant", "", "c", value=normal(5))])
    compile_model("--momentum=0", "--weight-decay=0")
    assert format_version("plan") == 2 and Path("plan").read_bytes().count(W.tobytes()) == 1
    before, source = onnx.fields(Path("m.onnx").read_bytes()), onnx.main_graph("m.onnx")
    Path("m.onnx").unlink()
    train("--save=out.onnx")

    after, saved = onnx.fields(Path("out.onnx").read_bytes()), onnx.main_graph("out.onnx")
    assert after | {7: None} == before | {7: None} and saved | {5: None} == source | {5: None}
    for old, new, values in zip(source[5], saved[5], [*updated(W, B, v), None, None, None], strict=True):
        old, new = onnx.fields(old), onnx.fields(new)
        if values is not None:
            same(np.frombuffer(new.pop(9)[0], np.float32), values.ravel(), within=1e-5)
            del old[9]
        assert new == old


def test_types():
    v = normal(16, 24).view(np.uint32) >> 16
    weights = {"w": W.astype(np.float16), "b": rng.normal(size=16), "v": tensor("v", v.astype(np.uint16), 16)}
    write(weights)
    compile_model("--freeze=b")
    train("--save=out.onnx")
    train("--save=out.safetensors")
    saved = initializers("out.onnx")
    assert saved["b"].tobytes() == weights["b"].tobytes()

    write({"w": weights["w"].astype(np.float32), "b": weights["b"].astype(np.float32), "v": (v << 16).view(np.float32)})
    compile_model("--freeze=b")
    train("--save=floats.onnx")
    exact = initializers("floats.onnx")
    assert saved["w"].tobytes() == exact["w"].astype(np.float16).tobytes() != weights["w"].tobytes()
    bits = exact["v"].view(np.uint32)
    same(saved["v"], (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)

    content = Path("out.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    assert {name: entry["dtype"] for name, entry in header.items()} == {"w": "F16", "b": "F64", "v": "BF16"}
    for name, entry in header.items():
        assert content[start:][slice(*entry["data_offsets"])] == saved[name].tobytes()


def test_rounding_to_half():
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 2**-14 - 2**-26, 2 - 2**-12, 65519, -0.0]
    b = np.array([*ties, -1e-6, 1e-30, 0.1, -50.3, 6e-5, 6.2e-5, 65520, 1e9], np.float32)
    write({"w": W, "b": B.astype(np.float16), "v": normal(16, 24)})
    write_safetensors("b.safetensors", b=("F32", b))
    compile_model("--freeze=b", "--weights=b.safetensors")
    train("--save=out.onnx")
    assert initializers("out.onnx")["b"].tobytes() == np.minimum(b, 65504).astype(np.float16).tobytes()


def test_tied_weights():
    write({"w": W, "b": B, "v": W.T})
    compile_model("--momentum=0", "--weight-decay=0")
    train("--save=out.onnx", "--checkpoint-dir=run")
    train("--save=out.safetensors")
    w, _, v = updated(W, B, W.T)
    tuned = initializers("out.onnx")
    same(tuned["w"], w + v.T - W, within=1e-5)
    same(tuned["v"], tuned["w"].T)
    same(read_safetensors("out.safetensors")["v"], tuned["v"])

    write_safetensors("second.safetensors", v=("F32", tuned["v"]), b=("F32", tuned["b"]))
    for weights in "out.onnx", "out.safetensors", "second.safetensors", *Path("run").glob("*.checkpoint"):
        compile_model("--lr=0", f"--weights={weights}")
        train("--save=again.onnx")
        assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes(), weights
    write_safetensors("apart.safetensors", w=("F32", W), v=("F32", tuned["v"]))
    says(compile_model("--weights=apart.safetensors", status=1), "ties 'v' to 'w', but in this file they differ")


def test_data_file():
    write(
        {"w": W, "b": B, "v": normal(16, 24), "spare": np.arange(500)},
        more=[node("Constant", "", "c", value=normal(999))],
    )
    compile_model()
    source = initializers("m.onnx")

    def save(most_bytes, *more, status=0):
        run(f"{sys.argv[2]}/test/onnx/support/save_within", "plan", "out.onnx", most_bytes, *more, status=status)
        for name, values in initializers("out.onnx").items():
            same(values, source[name])
        assert Path("out.onnx").stat().st_size <= most_bytes
        compile_model(path="out.onnx")
        return sorted(path.name for path in Path().glob("out*"))

    assert save(20000) == ["out.onnx"]
    assert save(6000) == ["out.onnx", "out.onnx.data"] and Path("out.onnx").stat().st_size > 4000
    assert save(6000, "v", status=1) == ["out.onnx", "out.onnx.data"]
    assert save(6000, "b", status=1) == ["out.onnx", "out.onnx.data"]
    assert save(2000) == ["out.onnx", "out.onnx.data2"]
    Path("out.onnx.data").write_text("another model's")
    assert save(2000) == ["out.onnx", "out.onnx.data", "out.onnx.data3"]


def test_wrong_formats():
    write({"w": W, "b": B, "v": W.T})
    compile_model()
    for name in "out.pb", "out.caffemodel":
        says(train(f"--save={name}", status=2), "saved as .onnx or .safetensors")
    compile_net(CAFFE_NET)
    says(run_plan("--iters=1", "--synthetic", "--save=out.onnx", status=2), "'net.prototxt' is not")
    assert not Path("log").exists()


def test_oldest_format():
    for flag, version in (
        ("--optimizer=adam", 1),
        ("--optimizer=adamw", 2),
        ("--label-smoothing=0.1", 2),
        ("--lora=1", 2),
    ):
        compile_net(CAFFE_NET, flag)
        assert format_version("plan") == version, flag


def test_adapters_in_caffe_formats():
    feeds = {"data": X, "label": np.array([0, 1, 2, 0])}
    compile_net(CAFFE_NET, "--lora=2", "--lr=0.05")
    losses = [line["loss"] for line in run_plan("--iters=3", **feeds)]
    names = "out.caffemodel", "out.pb", "out.safetensors"
    for name in names:
        run_plan("--iters=2", f"--save={name}", **feeds)
    assert sorted(read_safetensors("out.safetensors")) == ["fc_b", "fc_w"] and losses[2] < losses[0] - 0.01
    for name in names:
        compile_net(CAFFE_NET, f"--weights={name}")
        same(run_plan("--iters=1", **feeds)[0]["loss"], losses[2], within=1e-5)


def test_adapters():
    weights = {"w": W, "b": B, "v": W.T}
    write(weights)
    compile_model("--lora=2", "--lora-alpha=3")
    losses = [line["loss"] for line in train(iters=5)]
    train("--save=whole.onnx", iters=4)
    merged = initializers("whole.onnx")
    assert np.linalg.matrix_rank(merged["w"] - W, 1e-5) == 2
    same((((X @ merged["w"] + merged["b"]) @ merged["v"] - TARGET) ** 2).mean(), losses[4], within=1e-5)

    train("--checkpoint-dir=run", iters=2)
    (checkpoint,) = Path("run").glob("*.checkpoint")
    assert format_version(checkpoint) == 2 and checkpoint.stat().st_size < W.nbytes
    says(compile_model(f"--weights={checkpoint}", status=1), "adapters without their weights")
    train("--checkpoint-dir=run", "--resume", "--save=parts.onnx", iters=4)
    assert Path("parts.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    write(weights | {"b": B + 1})
    compile_model("--lora=2", "--lora-alpha=3")
    says(train("--checkpoint-dir=run", "--resume", iters=6, status=1), "trained on other frozen weights")

    compile_model("--freeze=b")
    train("--checkpoint-dir=plain")
    (checkpoint,) = Path("plain").glob("*.checkpoint")
    assert format_version(checkpoint) == 1 and (B + 1).tobytes() in checkpoint.read_bytes()


run_cases(globals())
