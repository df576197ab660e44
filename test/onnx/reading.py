# RUN: %python %s %t
"""How tensors may be stored in an ONNX file, and which files are refused. Each is read as the --weights of a Caffe net."""

from pathlib import Path

import numpy as np
import onnx_models as onnx
from caffe_nets import compile_net, inputs, product
from datasets import run, run_cases, same, says
from onnx_models import external_tensor, field, graph, node, repeated, tensor, tensor_head

W = np.array([[1, -2.5, 0], [0.375, 2**-20, -1024]], np.float32)
NET = inputs(data=(1, 3)) + product("fc", "data", 2, "bias_term: false")


def write(stored, path="m.onnx", nodes=()):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(path, graph(nodes, {}, {}, {"fc_w": stored}))


def check_reads(path="m.onnx"):
    compile_net(NET, "--forward-only", "--weights", path)
    np.save("data.npy", np.eye(3, dtype=np.float32))
    run("dpt-run", "plan", "--feed=data=data.npy", "--fetch=fc=out.npy")
    same(np.load("out.npy").T, W)


def refused(*words, path="m.onnx"):
    says(compile_net(NET, "--weights", path, status=1), f"{path}: ", *words)


def test_types_and_fields():
    bits = W.astype(np.float16).view(np.uint16).ravel()
    for stored in [
        tensor("fc_w", W.astype(np.float64)),
        tensor("fc_w", (W.view(np.uint32) >> 16).astype(np.uint16), onnx.BFLOAT16),
        tensor_head("fc_w", W.shape) + field(4, W.tobytes()),
        tensor_head("fc_w", W.shape) + repeated(4, W.ravel()),
        tensor_head("fc_w", W.shape, 11) + field(10, W.astype(np.float64).tobytes()),
        tensor_head("fc_w", W.shape, 10) + field(5, b"".join(onnx.varint(int(each)) for each in bits)),
    ]:
        write(stored)
        check_reads()


def test_external_data():
    write(external_tensor("fc_w", W.shape, location="a/../a/w.bin", offset=3, length=24), "net/m.onnx")
    Path("net/a").mkdir()
    Path("net/a/w.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    check_reads("net/m.onnx")

    # A Hugging Face cache.
    write(external_tensor("fc_w", W.shape, location="m.data"), "blobs/1")
    Path("blobs/2").write_bytes(W.tobytes())
    Path("snapshot").mkdir()
    Path("snapshot/m.onnx").symlink_to("../blobs/1")
    Path("snapshot/m.data").symlink_to("../blobs/2")
    check_reads("snapshot/m.onnx")


def test_bad_locations():
    Path("net").mkdir()
    Path("net2").mkdir()
    for name in "net2/w.bin", "net/w.bin":
        Path(name).write_bytes(W.tobytes())
    Path("net/link").symlink_to("../net2")
    Path("net/lfs.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    for keys, words in [
        ({"location": "../net2/w.bin"}, "'../net2/w.bin', outside the model's folder"),
        ({"location": "./a/../../net/w.bin"}, "outside the model's folder"),
        ({"location": str(Path("net/w.bin").resolve())}, "outside the model's folder"),
        ({"location": "link/w.bin"}, "'link/w.bin', which leads out"),
        ({"location": "absent.bin"}, "'absent.bin', which is missing"),
        ({"location": "lfs.bin"}, "git lfs pull"),
        ({"location": "w.bin", "offset": 4}, "ends at byte 28 of 'w.bin', which has 24"),
        ({"location": "w.bin", "length": 20}, "expected 24 bytes"),
        ({"location": "w.bin", "offset": -4}, "the offset of its data, found '-4'"),
        ({"location": "w.bin", "length": 2**64 + 24}, "the length of its data"),
        ({}, "has no location"),
    ]:
        write(external_tensor("fc_w", W.shape, **keys), "net/m.onnx")
        refused("initializer 'fc_w'", words, path="net/m.onnx")


def test_bad_models():
    short = tensor_head("t", [2], 7) + field(7, b"\1")
    constant = node("Constant", "", "c", name="c") + field(5, field(1, "value") + field(5, short))
    whole = onnx.model(graph([], {}, {}, {"fc_w": W}))
    for main, words in [
        (graph([], {}, {}, {"w": tensor_head("w", [7]) + field(9, W.tobytes())}), "'w': error: expected 28 bytes"),
        (graph([], {}, {}, {"w": tensor_head("w", [-2, -3]) + field(9, W.tobytes())}), "found -2 on axis 0"),
        (graph([], {}, {}, {"w": tensor_head("w", [2**32, 0, 2**32])}), "more than 2^40 elements"),
        (graph([], {}, {}, {"a": tensor("w", W), "b": tensor("w", W)}), "two initializers are named 'w'"),
        (graph([], {}, {}, {"": W}), "initializer 0 has no name"),
        (graph([], {}, {}) + field(11, b""), "input 0 has no name"),
        (graph([], {}, {}) + field(15, b""), "sparse initializers"),
        (graph([field(1, "x")], {}, {}), "node 0: error: it has no op_type"),
        (graph([node("Relu", "x", "y") + field(5, b"")], {}, {}), "attribute 0 has no name"),
        (graph([node("If", "x", "y", then_branch=graph([constant], {}, {}))], {}, {}), "node 'c': attribute 'value'"),
    ]:
        onnx.save("m.onnx", main)
        refused(words)
    for content, words in [
        (onnx.model(graph([], {}, {}), functions=[onnx.function("F", "f", "", "c", [constant])]), "function 'F'"),
        (field(1, 8), "has no graph"),
        (whole[:-12], "starts as an ONNX model, but it is cut short"),
    ]:
        Path("m.onnx").write_bytes(content)
        refused(words)


run_cases(globals())
