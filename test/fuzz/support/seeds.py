"""Writes a folder of valid inputs for each fuzz target, under the folder that its argument names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from datasets import datum, field, jpeg, lmdb, minidb, pixels, png, protos, run, tensor

ROOT = Path(__file__).resolve().parents[3]
INPUTS = ROOT / "test/fuzz/Inputs"


def folder(name):
    Path(name).mkdir()
    return Path(name)


def seed_data():
    image, label = pixels(6, 7, 3), np.int32(1)
    arrays = [image.astype(dtype) for dtype in ("u1", "f2", "f4", "f8", "i2", "i8")]
    files = png(image), png(image[..., 0], pixels(256, 3)), jpeg(image), jpeg(pixels(6, 7, 4))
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


def seed_plans():
    plan, init = folder("plan"), f"--init={INPUTS}/init.pbtxt"
    run("dpt-compile", INPUTS / "net.pbtxt", init, "-o", plan / "net", "--sync-bn", "--shards=2")
    run("dpt-compile", INPUTS / "trained.pbtxt", init, "-o", plan / "trained", "--devices=2", "--test-data=lmdb")
    run("dpt-compile", INPUTS / "old.prototxt", "-o", plan / "old")
    run("dpt-run", plan / "old", "--synthetic", "--iters=1", "--checkpoint-every=1", "--checkpoint-dir=checkpoint")


def seed_weights():
    weights = folder("weights")
    for kind in "pb", "caffemodel", "safetensors":
        run("dpt-run", "plan/old", "--synthetic", "--iters=1", f"--save={weights}/saved.{kind}")
    chunks = [tensor(np.ones(2, "f4")) + field(1, 2) + field(11, field(1, at) + field(2, at + 2)) for at in (0, 2)]
    minidb(weights / "store", [field(1, b"w") + field(2, b"Tensor") + field(3, chunk) for chunk in chunks])


shutil.rmtree(sys.argv[1], ignore_errors=True)
os.makedirs(sys.argv[1])
os.chdir(sys.argv[1])
seed_data()
seed_nets()
seed_plans()
seed_weights()
