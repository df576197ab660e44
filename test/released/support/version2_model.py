"""Writes m.onnx, which Inputs/version2.plan was compiled from. Its step holds every primitive and fused op."""

import numpy as np
from onnx_models import graph, node, save


def waves(*shape: int) -> np.ndarray:
    return (np.sin(np.arange(np.prod(shape)) ** 2 + len(shape)) / 2).reshape(shape).astype(np.float32)


nodes = [
    node("Gather", "table ids", "words"),
    node("LayerNormalization", "words gain", "normal"),
    node("MatMul", "normal w", "keys"),
    node("Transpose", "keys", "turned", perm=[0, 2, 1]),
    node("MatMul", "normal turned", "scores"),
    node("Softmax", "scores", "shares"),
    node("MatMul", "shares words", "heard"),
    node("MatMul", "turned heard", "pairs"),
    node("MatMul", "normal pairs", "mixed"),
    node("Gelu", "mixed", "bent"),
    node("CumSum", "bent one", "sums"),
    node("Transpose", "sums", "across", perm=[0, 2, 1]),
    node("TopK", "across two", "best places", axis=2),
    node("ReduceMax", "best two", "most", keepdims=0),
    node("ReduceSum", "bent ones", "total", keepdims=0),
    node("Add", "most total", "both"),
    node("Slice", "both ones ends ones", "features"),
    node("Gemm", "features head bias", "logits"),
]
weights = {"table": waves(7, 4), "gain": 1 + waves(4), "w": waves(4, 4), "head": waves(3, 3), "bias": waves(3)}
numbers = {"one": np.array(1), "ones": np.array([1]), "two": np.array([2]), "ends": np.array([4])}
save("m.onnx", graph(nodes, {"ids": (np.int64, ["batch", 5])}, {"logits": ["batch", 3]}, weights | numbers), 20)
