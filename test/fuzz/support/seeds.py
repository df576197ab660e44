"""Writes a folder of valid inputs for each fuzz target, under the folder that its argument names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_models as onnx
from datasets import bmp, datum, field, jpeg, lmdb, minidb, pixels, png, pnm, protos, rng, run, tensor, tiff, webp

ROOT = Path(__file__).resolve().parents[3]
INPUTS = ROOT / "test/fuzz/Inputs"


def folder(name):
    Path(name).mkdir()
    return Path(name)


def seed_data():
    image, label = pixels(6, 7, 3), np.int32(1)
    arrays = [image.astype(dtype) for dtype in ("u1", "f2", "f4", "f8", "i2", "i8")]
    files = png(image), png(image[..., 0], pixels(256, 3)), jpeg(image), jpeg(pixels(6, 7, 4))
    files += bmp(image), bmp(image[..., 0], pixels(256, 3)), pnm(image), tiff(image), tiff(image, True), webp(image)
    records = [protos(each, label) for each in (*arrays, *files)] + [datum(each, 1) for each in (*arrays[:3], *files)]
    record, npy = folder("record"), folder("npy")
    for i, data in enumerate(records):
        (record / str(i)).write_bytes(data)
    for i, array in enumerate([*arrays, image.T, image.astype(">i4")]):
        np.save(npy / str(i), array)
    minidb(folder("minidb") / "db", records[:2])
    lmdb("lmdb", records[:6])


def encodings(message, text):
    command = ["protoc", f"--encode={message}", f"proto/{message.split('.')[0]}.proto"]
    return text, subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True, cwd=ROOT).stdout


def seed_nets():
    """Each in text and in binary, wrapped as fuzz_compile takes it."""
    caffe2, caffe = folder("caffe2"), folder("caffe")
    inits = encodings("caffe2.NetDef", (INPUTS / "init.pbtxt").read_bytes())
    for name in "net", "trained":
        for i, net in enumerate(encodings("caffe2.NetDef", (INPUTS / f"{name}.pbtxt").read_bytes())):
            (caffe2 / f"{name}{i}").write_bytes(field(1, 7) + field(2, net) + field(3, inits[i]))
    (caffe2 / "no-init").write_bytes(field(2, b'op { type: "Relu" input: "x" output: "y" }') + field(4, b"x=4x3"))
    nets = [("caffe.NetParameter", path.read_bytes()) for path in sorted(INPUTS.glob("*.prototxt"))]
    solver = (
        b'base_lr: 0.1 lr_policy: "inv" gamma: 0.5 power: 1 iter_size: 2 test_iter: 1 test_interval: 2 net_param {%s}'
    )
    for i, net in enumerate(
        net for each in [*nets, ("caffe.SolverParameter", solver % nets[0][1])] for net in encodings(*each)
    ):
        (caffe / str(i)).write_bytes(field(1, 3) + field(2, net))


def onnx_graphs():
    """An image classifier, a text one with attention, and a recurrent net with a branch."""
    node = onnx.node

    def real(*shape, dtype="f4"):
        return rng.normal(size=shape).astype(dtype)

    def ints(name, *values):
        return node("Constant", "", name, value=np.array(values, "i8"))

    image = [
        node("Pad", "x pads", "padded", mode="reflect"),
        node("Conv", "padded k", "c", strides=[2, 2], group=1, pads=[1, 1, 1, 1]),
        node("BatchNormalization", "c one zero zero one", "n", epsilon=1e-3),
        node("Resize", "n _ scales", "large", mode="linear"),
        node("MaxPool", "large", "p", kernel_shape=[2, 2], ceil_mode=1),
        node("Swish", "p", "s", domain="own"),
        node("ReduceMean", "s", "m", axes=[2, 3], keepdims=0),
        node("Gemm", "m w", "y", transB=1, alpha=0.5),
    ]
    weights = {"k": real(2, 3, 3, 3), "one": np.ones(2, "f4"), "zero": np.zeros(2, "f4"), "w": real(3, 2)}
    weights |= {"pads": np.array([0, 0, 1, 1] * 2), "scales": np.array([1, 1, 2, 2], "f4")}
    yield onnx.graph(image, {"x": [4, 3, 6, 6]}, {"y": [4, 3]}, weights)
    text = [
        node("Gather", "table tokens", "e"),
        node("LayerNormalization", "e gain", "n", axis=-1),
        node("Shape", "n", "shape"),
        *(ints("from", 0), ints("to", 2), ints("heads", 2, -1)),
        node("Slice", "shape from to", "outer"),
        node("Concat", "outer heads", "parted", axis=0),
        node("Reshape", "n parted", "q"),
        node("Einsum", "q q", "scores", equation="bihd,bjhd->bhij"),
        node("Trilu", "scores", "causal", upper=0),
        node("Softmax", "causal", "p"),
        node("Transpose", "q", "v", perm=[0, 2, 1, 3]),
        node("MatMul", "p v", "a"),
        node("Flatten", "a", "f"),
        node("Cast", "f", "y", to=1),
    ]
    weights = {"table": real(7, 4, dtype="f2"), "gain": real(4, dtype="f2")}
    yield onnx.graph(text, {"tokens": ("i8", ["batch", 3])}, {"y": None}, weights)
    branches = [onnx.graph([node(op, "h", "r")], {}, {"r": None}) for op in ("Tanh", "Erf")]
    recurrent = [
        node("Transpose", "x", "steps", perm=[1, 0, 2]),
        node("LSTM", "steps w u", "_ last", hidden_size=2),
        ints("first", 0),
        node("Squeeze", "last first", "h"),
        node("If", "flag", "b", then_branch=branches[0], else_branch=branches[1]),
        node("Split", "b", "left right", axis=1),
        node("Greater", "left right", "wins"),
        node("Where", "wins b h", "y"),
    ]
    weights = {"w": real(1, 8, 3), "u": real(1, 8, 2), "flag": np.array(True)}
    yield onnx.graph(recurrent, {"x": ["batch", 2, 3]}, {"y": ["batch", 2]}, weights)


def seed_onnx():
    seeds = folder("onnx")
    swish = onnx.function("Swish", "own", "x", "y", [onnx.node("Sigmoid", "x", "s"), onnx.node("Mul", "x s", "y")])
    for i, main in enumerate(onnx_graphs()):
        onnx.save("model.onnx", main, {"": 17, "own": 1}, [swish])
        (seeds / str(i)).write_bytes(field(1, 513) + field(2, Path("model.onnx").read_bytes()))


def seed_plans():
    plan, init = folder("plan"), f"--init={INPUTS}/init.pbtxt"
    run("dpt-compile", INPUTS / "net.pbtxt", init, "-o", plan / "net", "--sync-bn", "--shards=2")
    run("dpt-compile", INPUTS / "trained.pbtxt", init, "-o", plan / "trained", "--devices=2", "--test-data=lmdb")
    run("dpt-compile", INPUTS / "old.prototxt", "-o", plan / "old")
    run("dpt-compile", "model.onnx", "--batch-size=2", "-o", plan / "onnx")
    run("dpt-run", plan / "old", "--synthetic", "--iters=1", "--checkpoint-every=1", "--checkpoint-dir=checkpoint")


def seed_weights():
    weights = folder("weights")
    for kind in "pb", "caffemodel", "safetensors":
        run("dpt-run", "plan/old", "--synthetic", "--iters=1", f"--save={weights}/saved.{kind}")
    shutil.copy("model.onnx", weights)
    chunks = [tensor(np.ones(2, "f4")) + field(1, 2) + field(11, field(1, at) + field(2, at + 2)) for at in (0, 2)]
    minidb(weights / "store", [field(1, b"w") + field(2, b"Tensor") + field(3, chunk) for chunk in chunks])


shutil.rmtree(sys.argv[1], ignore_errors=True)
os.makedirs(sys.argv[1])
os.chdir(sys.argv[1])
seed_data()
seed_nets()
seed_onnx()
seed_plans()
seed_weights()
