# RUN: %python %s %t
"""--weights, --num-labels, --save-net and --save."""

import ctypes
import struct
from pathlib import Path

import numpy as np
from caffe_nets import (
    compile_net,
    inputs,
    layer,
    product,
    read_caffemodel,
    read_safetensors,
    run_plan,
    write_caffemodel,
    write_safetensors,
)
from datasets import field, minidb, rng, run, run_cases, same, says, tensor

X, LABEL = rng.normal(size=(4, 6)).astype(np.float32), np.array([0, 1, 1, 0])
W1, B1, W2, B2 = (rng.integers(-8, 8, shape).astype(np.float32) / 8 for shape in [(5, 6), (5,), (3, 5), (3,)])
DEPLOY = (
    inputs(data=X.shape)
    + product("fc1", "data", 5, "")
    + product("fc2", "fc1", 3, "")
    + layer("prob", "Softmax", "fc2")
)
PREDICT = """op { type: "FC" input: ["data", "fc1_w", "fc1_b"] output: "fc1" }
             op { type: "FC" input: ["fc1", "fc2_w", "fc2_b"] output: "fc2" }
             op { type: "Softmax" input: "fc2" output: "prob" }"""
ALL = {"fc1_w": W1, "fc1_b": B1, "fc2_w": W2, "fc2_b": B2}


def initial_weights():
    """Of a plan with a rate of 0."""
    run_plan("--iters=1", "--save=out.safetensors", data=X, label=LABEL)
    return read_safetensors("out.safetensors")


def loads(path, *flags):
    said = compile_net(DEPLOY, "--weights", path, "--lr=0", *flags)
    return said, initial_weights()


def same_weights(found, expected):
    assert found.keys() == expected.keys(), found.keys()
    for name in expected:
        same(found[name], expected[name])


def refused(path, *parts, net=DEPLOY):
    says(compile_net(net, "--weights", path, status=1), f"{path}:", *parts)


def test_every_saved_format_loads_again():
    write_caffemodel("start", fc1=[W1, B1], fc2=[W2, B2])
    compile_net(DEPLOY, "--weights=start", "--devices=2")
    for name in "a.caffemodel", "b.caffemodel", "a.pb", "a.safetensors":
        run_plan("--iters=2", "--save", name, data=X, label=LABEL)
    assert Path("a.caffemodel").read_bytes() == Path("b.caffemodel").read_bytes()
    trained = read_safetensors("a.safetensors")
    assert abs(trained["fc1_w"] - W1).max() > 1e-4
    same(read_caffemodel("a.caffemodel")["fc2"][0], trained["fc2_w"])
    for path in "a.caffemodel", "a.pb", "a.safetensors":
        same_weights(loads(path)[1], trained)


def test_old_and_narrow_forms():
    write_caffemodel("v1", v1=True, fc1=[W1, B1], fc2=[W2.astype(np.float64), B2])
    same_weights(loads("v1")[1], ALL)
    upper_halves = (W1.view(np.uint32) >> 16).astype(np.uint16)
    write_safetensors(
        "narrow",
        fc1_w=("BF16", upper_halves),
        fc1_b=("F16", B1.astype(np.float16)),
        fc2_w=("F32", W2),
        fc2_b=("F64", B2.astype(np.float64)),
    )
    same_weights(loads("narrow")[1], ALL)


def test_checkpoint():
    body = field(1, 5) + field(3, 4) + field(4, 1)
    for name, array in ALL.items():
        shape = b"".join(field(1, dim) for dim in array.shape)
        body += field(7, field(1, name.encode()) + field(2, 1) + field(3, shape))
    data = field(1, b"dpt checkpoint") + field(2, 1) + field(3, body)
    data += b"".join(field(4, array.tobytes()) for array in ALL.values())
    checksum = ctypes.CDLL("libxxhash.so").XXH3_64bits
    checksum.restype = ctypes.c_uint64
    Path("checkpoint").write_bytes(data + b"\x79" + struct.pack("<Q", checksum(data, ctypes.c_size_t(len(data)))))
    same_weights(loads("checkpoint")[1], ALL)


def saved_blob(name, array, begin=0, end=None):
    part = array.ravel()[begin:end]
    dims = b"".join(field(1, dim) for dim in array.shape)
    values = tensor(part)[len(field(1, part.size)) :]
    segment = field(11, field(1, begin) + field(2, begin + part.size))
    return field(1, f"gpu_0/{name}".encode()) + field(2, b"Tensor") + field(3, dims + values + segment)


def test_caffe2_checkpoint_gives_a_predict_net_its_shapes():
    records = [
        field(1, b"!!META_NET_DEF") + field(4, b"net"),
        saved_blob("fc1_w", W1, 20),
        saved_blob("fc1_w", W1, 0, 20),
    ]
    records += [saved_blob("fc1_b", B1.astype(np.float16)), saved_blob("fc2_w", W2), saved_blob("fc2_b", B2)]
    minidb("model.mdl", records)
    Path("predict").write_text(PREDICT)
    run("dpt-compile", "predict", "--weights=model.mdl", "--input=data=4x6", "--lr=0", "-o", "plan")
    same_weights(initial_weights(), ALL)
    says(run_plan("--iters=1", "--save=a.caffemodel", status=1, data=X, label=LABEL), "weights of Caffe layers")
    says(run_plan("--iters=1", "--save=a.h5", status=2, data=X, label=LABEL), ".pb, .caffemodel or .safetensors")
    minidb("short.mdl", records[:2])
    refused("short.mdl", "a part of 'gpu_0/fc1_w' is missing")


def test_a_fresh_layer_does_not_start_at_zero():
    says(compile_net(DEPLOY), "warning", "the weights of fc1, fc2 are all 0")
    write_caffemodel("start", fc1=[W1, B1], old=[W2, B2])
    said, weights = loads("start")
    says(
        said, "loaded 2 blobs (35 values) from start", "not used from start: old", "not from the weights: fc2", "xavier"
    )
    same(weights["fc1_w"], W1)
    assert weights["fc2_w"].all() and not weights["fc2_b"].any()


def test_refusals():
    write_caffemodel("other", conv=[W1])
    refused("other", "no name matches: this file has conv, but the net has fc1, fc2")
    write_caffemodel("shape", fc2=[W2.T.copy(), B2])
    refused("shape", "layer 'fc2'", "float 3x5", "float 5x3", "--num-labels")
    write_caffemodel("few", fc1=[W1])
    refused("few", "layer 'fc1' has more blobs in the net")
    write_caffemodel("many", fc1=[W1, B1, B1])
    refused("many", "layer 'fc1' has more blobs in this file")
    refused("net.prototxt", "found no stored weights")
    write_safetensors("sums", norm_mean=("F32", B2), norm_var=("F32", B2))
    refused("sums", "but not 'norm_count'", net=DEPLOY + layer("norm", "BatchNorm", "fc2"))
    write_safetensors("bytes", fc1_b=("U8", B1.astype(np.uint8)))
    refused("bytes", "tensor 'fc1_b'", "found 'U8'")
    Path("cut").write_bytes(Path("sums").read_bytes()[:-1])
    refused("cut", "outside the file")
    Path("cut").write_bytes(Path("many").read_bytes()[:-1])
    refused("cut", "cut short")
    Path("predict").write_text(PREDICT)
    says(run("dpt-compile", "predict", "--weights=few", "--input=data=4x6", "-o", "plan", status=1), "a Caffe2 net")


def test_new_head_of_a_caffe_net():
    write_caffemodel("start", fc1=[W1, B1], fc2=[W2, B2])
    said, weights = loads("start", "--num-labels=2", "--save-net=new.prototxt")
    says(said, "'fc2' has 2 outputs in place of 3", "not used from start: fc2")
    same(weights["fc1_w"], W1)
    assert weights["fc2_w"].shape == (2, 5) and weights["fc2_w"].all()
    run_plan("--iters=1", "--save=new.caffemodel", data=X, label=LABEL)
    run("dpt-compile", "new.prototxt", "--weights=new.caffemodel", "--forward-only", "--output=fc2", "-o", "plan")
    run("dpt-run", "plan", "--feed=data=data.npy", "--fetch=fc2=scores.npy")
    same(np.load("scores.npy"), (X @ W1.T + B1) @ weights["fc2_w"].T, 1e-5)


def test_new_head_of_a_caffe2_net():
    fill = 'op {{ type: "GivenTensorFill" output: "{}" arg {{ name: "shape" ints: {} }} arg {{ name: "values" floats: {} }} }}'
    Path("init").write_text("\n".join(fill.format(k, list(v.shape), v.ravel().tolist()) for k, v in ALL.items()))
    Path("predict").write_text(PREDICT)
    run("dpt-compile", "predict", "--init=init", "--input=data=4x6", "--num-labels=7", "--lr=0", "-o", "plan")
    weights = initial_weights()
    same(weights["fc1_w"], W1)
    assert weights["fc2_w"].shape == (7, 5) and weights["fc2_w"].all() and weights["fc2_b"].shape == (7,)


def test_every_classifier_changes_and_nothing_else():
    net = inputs(data=(4, 6, 2, 2), label=(4,), box=(4, 3)) + product("aux", "data", 3) + product("where", "data", 3)
    net += layer("main", "Convolution", "data", "convolution_param { num_output: 3 kernel_size: 1 }")
    net += layer("pool", "Pooling", "main", "pooling_param { pool: AVE global_pooling: true }")
    net += layer("a", "SoftmaxWithLoss", "aux label") + layer("b", "SoftmaxWithLoss", "pool label")
    compile_net(net + layer("c", "EuclideanLoss", "where box"), "--num-labels=5")
    run("dpt-run", "plan", "--synthetic", "--iters=1", "--save=out.caffemodel")
    assert {name: len(blobs[0]) for name, blobs in read_caffemodel("out.caffemodel").items()} == {
        "aux": 5,
        "where": 3,
        "main": 5,
    }


def test_heads_that_cannot_change():
    body = inputs(data=(6, 6)) + product("fc", "data", 3)
    for net, message in [
        (inputs(data=(6, 6)) + layer("s", "Scale", "data") + layer("p", "Softmax", "s"), "found none"),
        (body + layer("s", "Scale", "fc") + layer("p", "Softmax", "s"), "layer 's' (Scale): error: this does not fit"),
        (body + layer("r", "Reshape", "fc", "reshape_param { shape { dim: [-1, 3] } }"), "spells out the number"),
        (body + product("other", "data", 4), "two last layers"),
    ]:
        says(compile_net(net, "--num-labels=2", status=1), message)


def test_new_head_of_a_net_that_ends_in_scores():
    body, trained = DEPLOY[: DEPLOY.rindex("layer {")], []
    write_caffemodel("start", fc1=[W1, B1])
    for net in DEPLOY, body:
        compile_net(net, "--weights=start", "--num-labels=2")
        trained.append(initial_weights())
    same_weights(*trained)
    says(compile_net(body + layer("p", "Sigmoid", "fc2"), "--num-labels=2", status=1), "--loss")


def test_a_fresh_layer_that_is_frozen():
    write_caffemodel("start", fc1=[W1, B1], fc2=[W2, B2])
    write_caffemodel("top", fc2=[W2, B2])
    says(compile_net(DEPLOY, "--weights=start", "--num-labels=2", "--freeze=*2*"), "never trained: fc2_w, fc2_b")
    says(compile_net(DEPLOY, "--weights=top", "--lr-mult=fc1=0"), "never trained: fc1_w, fc1_b")
    assert "warning" not in compile_net(DEPLOY, "--weights=start", "--num-labels=2", "--freeze=fc1")


def test_several_files():
    write_caffemodel("a", fc1=[W1, B1], fc2=[-W2, B2])
    write_caffemodel("b", fc2=[W2, B2])
    write_caffemodel("c,d", fc1=[W1, B1], fc2=[W2, B2])
    for flags in ["a,b"], ["a", "--weights=b"], ["c,d"]:
        same_weights(loads(*flags)[1], ALL)


def test_unused_tensors_of_any_kind():
    odd = {"mask": ("BOOL", np.ones(3, bool)), "none": ("F32", B1[:0]), "deep": ("F32", B1.reshape([1] * 11 + [5]))}
    write_safetensors("odd", **odd, **{name: ("F32", array) for name, array in ALL.items()})
    said, weights = loads("odd")
    says(said, "not used from odd: mask, none, deep")
    same_weights(weights, ALL)


def test_files_of_other_kinds_are_named():
    minidb("store", [saved_blob("fc1_w", W1)])
    write_safetensors("tensors", fc1_b=("F32", B1))
    for kind, data in {
        "a minidb": Path("store").read_bytes(),
        "safetensors": Path("tensors").read_bytes(),
        "a Caffe solver state": field(1, 9) + field(2, b"a.caffemodel") + field(3, field(5, bytes(8))) + field(4, 0),
        "one Caffe blob": b"".join(field(i, 1) for i in range(1, 5)) + field(5, bytes(4)),
        "a file that PyTorch saved": b"PK\3\4" + bytes(26) + b"model/data.pkl",
    }.items():
        Path("other").write_bytes(data)
        says(run("dpt-compile", "other", "-o", "plan", status=1), f"found {kind}")


def test_a_new_head_before_a_relu_learns():
    """As in SqueezeNet, the features are large and positive."""
    net = inputs(data=(32, 64, 3, 3))
    net += layer("conv", "Convolution", "data", "convolution_param { num_output: 9 kernel_size: 1 }")
    net += layer("relu", "ReLU", "conv", tops="conv")
    net += layer("pool", "Pooling", "conv", "pooling_param { pool: AVE global_pooling: true }")
    label = np.arange(320) % 5
    data = rng.uniform(0, 50, (5, 64, 1, 1))[label] + rng.uniform(0, 10, (320, 64, 3, 3))
    for end, flags in (layer("prob", "Softmax", "pool"), []), ("", ["--devices=2"]):
        says(compile_net(net + end, "--num-labels=5", *flags), "the rate is 0.001")
        assert run_plan("--iters=100", data=data.astype("f4"), label=label)[-1]["loss"] < 0.01


def test_a_new_head_is_lifted_only_before_a_softmax():
    body = DEPLOY[: DEPLOY.rindex("layer {")] + layer("relu", "ReLU", "fc2")
    for kind, bias in ("SoftmaxWithLoss", 100), ("HingeLoss", 0):
        net = body + inputs(label=(4,)).replace('"in"', '"labels"') + layer("loss", kind, "relu label")
        assert "a ReLU follows" not in compile_net(net, "--num-labels=2", "--lr=0")
        weights = initial_weights()
        assert 0 < abs(weights["fc2_w"]).max() < 0.02
        same(weights["fc2_b"], [bias] * 2)


run_cases(globals())
