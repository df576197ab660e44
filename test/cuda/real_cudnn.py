# REQUIRES: real-cudnn
# UNSUPPORTED: sanitize
# RUN: env PYTHONPATH=$PYTHONPATH:%root/tools/dev/bench:%root/tools/dev/gpu %python %s %t %build
"""The real cuDNN has an engine for every convolution and attention of the benchmark nets, at their full sizes."""

import sys
from pathlib import Path

import engines
import numpy as np
import onnx_models
from datasets import run_cases
from nets import write_net
from transformer_nets import TRANSFORMERS, Nodes, write_model

BUILD = Path(sys.argv[2])


def is_served(*compile_arguments, convolutions=0, fused=0, attentions=0):
    """A net's first convolution needs no gradient of its input. Attention in float is dpt's own."""
    for row in engines.served(BUILD, *compile_arguments):
        narrow = attentions * (row.precision in ("bf16", "float16"))
        assert row[2:] == (max(3 * convolutions - 1, 0), fused, narrow, narrow), row


def test_lenet():
    is_served(write_net("lenet", Path("net")), "--input=data=64x1x28x28", convolutions=2, fused=2)


def test_resnet20():
    is_served(write_net("resnet20", Path("net")), "--input=data=128x3x32x32", convolutions=21)


def test_resnet50():
    is_served(write_net("resnet50", Path("net")), "--input=data=256x3x224x224", convolutions=53)


def test_distilgpt2():
    write_model(TRANSFORMERS["distilgpt2"]._replace(layers=1, classes=64), Path("model.onnx"))
    is_served("model.onnx", "--input=data=16x512", "--loss=next-token", attentions=1)


def test_vit():
    write_model(TRANSFORMERS["vit"]._replace(layers=1), Path("model.onnx"))
    is_served("model.onnx", "--input=data=256x3x224x224", "--loss=cross-entropy", convolutions=1, fused=1, attentions=1)


def test_minilm():
    """Its attention, with a mask for each sample."""
    nodes, weights = Nodes(), {name: np.zeros((384, 384), np.float32) for name in "qkv"}
    parts = [nodes.add("MatMul", "data", name) for name in weights]
    y = nodes.add("Flatten", nodes.add("Attention", *parts, "mask", q_num_heads=12, kv_num_heads=12))
    inputs = {"data": ["batch", 128, 384], "mask": ["batch", 1, 128, 128]}
    onnx_models.save("model.onnx", onnx_models.graph(nodes, inputs, {y: None}, weights), opset=23)
    is_served("model.onnx", "--batch-size=32", "--loss=cross-entropy", attentions=1)


# MobileNetV3-Large's blocks: kernel, stride, channels within and after, and those of its squeeze, if it has one.
BLOCKS = [
    *[(3, 1, 16, 16, 0), (3, 2, 64, 24, 0), (3, 1, 72, 24, 0), (5, 2, 72, 40, 24), (5, 1, 120, 40, 32)],
    *[(3, 2, 240, 80, 0), (3, 1, 200, 80, 0), (3, 1, 184, 80, 0), (3, 1, 480, 112, 120), (3, 1, 672, 112, 168)],
    *[(5, 2, 672, 160, 168), (5, 1, 960, 160, 240)],
]


def test_mobilenetv3():
    """Its convolutions, less the blocks that repeat."""
    nodes, weights = Nodes(), {}

    def conv(x, before, after, kernel=1, stride=1, group=1, bias=False):
        shapes = {f"w{len(nodes)}": (after, before // group, kernel, kernel)}
        shapes |= {f"b{len(nodes)}": after} if bias else {}
        weights.update({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
        return nodes.add("Conv", x, *shapes, strides=[stride] * 2, pads=[kernel // 2] * 4, group=group)

    x, channels = conv("data", 3, 16, 3, 2), 16
    for kernel, stride, within, after, squeezed in BLOCKS:
        x = conv(x if within == channels else conv(x, channels, within), within, within, kernel, stride, within)
        if squeezed:
            gate = nodes.add("Relu", conv(nodes.add("GlobalAveragePool", x), within, squeezed, bias=True))
            x = nodes.add("Mul", x, conv(gate, squeezed, within, bias=True))
        x, channels = conv(x, within, after), after
    y = nodes.add("Flatten", nodes.add("GlobalAveragePool", conv(x, channels, 960)))
    onnx_models.save("model.onnx", onnx_models.graph(nodes, {"data": ["batch", 3, 224, 224]}, {y: None}, weights))
    is_served("model.onnx", "--batch-size=32", "--loss=cross-entropy", convolutions=49, fused=12)


run_cases(globals())
