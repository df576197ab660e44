# RUN: %python %s %t
"""Windows, borders and resampling that no single layer of a plan computes give numpy's values, on two devices."""

from typing import Any

import numpy as np
from caffe_nets import run_plan
from datasets import run, run_cases, same, says
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import Array, graph, initializers, node, save

rng = np.random.default_rng(1)


def noise(*shape: int) -> Array:
    return rng.normal(size=shape).astype(np.float32)


def compile_model(nodes: list[bytes], x: Array, outputs: Any, weights: Any, flags: str, status: int = 0) -> str:
    save("m.onnx", graph(nodes, {"x": ["batch", *x.shape[1:]]}, dict.fromkeys(outputs), weights), 20)
    flags += f" --batch-size {len(x)} --devices 2"
    return str(run("dpt-compile", "m.onnx", "-o", "plan", *flags.split(), status=status))


def expect(x: Array, nodes: list[bytes], weights: dict[str, Array], **outputs: Array) -> None:
    compile_model(nodes, x, outputs, weights, "--forward-only")
    np.save("x.npy", x)
    run("dpt-run", "plan", "--feed=x=x.npy", *(f"--fetch={name}={name}.npy" for name in outputs))
    for name, expected in outputs.items():
        same(np.load(f"{name}.npy"), expected, within=2e-5)


def windows(x: Array, kernel: list[int], strides: list[int], dilations: list[int], pads: list[int], fill: float) -> Any:
    """[batch, channels, stops..., taps...]"""
    rank = len(kernel)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    every = sliding_window_view(padded, reach, tuple(range(2, 2 + rank)))
    return every[(..., *(slice(None, None, step) for step in strides + dilations))]


def test_volumes() -> None:
    x, w, bias = noise(2, 4, 5, 4, 3), noise(4, 2, 2, 3, 2), noise(4)
    window: Any = {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [1, 0, 1, 2, 1, 0]}
    taps = windows(x, [2, 3, 2], **window, fill=0).reshape(2, 2, 2, 3, 3, 2, 2, 3, 2)
    y = np.einsum("ngcdhwijk,gmcijk->ngmdhw", taps, w.reshape(2, 2, 2, 2, 3, 2)).reshape(2, 4, 3, 3, 2)
    places = windows(np.arange(x.size).reshape(x.shape), [2, 3, 2], **window, fill=x.size)
    shares = np.einsum("ngmdhw,gmcijk->ngcdhwijk", y.reshape(2, 2, 2, 3, 3, 2), w.reshape(2, 2, 2, 2, 3, 2))
    back = np.bincount(places.ravel(), shares.ravel())[:-1].reshape(x.shape) + bias[:, None, None, None]
    nodes = [
        node("Conv", "x w", "y", group=2, **window),
        node("ConvTranspose", "y w bias", "back", group=2, output_padding=[1, 0, 0], **window),
    ]
    expect(x, nodes, {"w": w, "bias": bias}, y=y, back=back)


def test_pools() -> None:
    x = noise(2, 3, 7, 6)
    window: Any = {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 1, 2, 0]}
    taps = windows(x, [3, 2], **window, fill=np.nan)
    most = np.nanmax(taps, (-2, -1))
    overhung = windows(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), [3, 3], [2, 2], [1, 1], [0, 0, 0, 1], np.nan)
    squares = sliding_window_view(np.pad(x**2, [(0, 0), (0, 1), (0, 0), (0, 0)]), 2, 1).mean(-1)
    halves = x[:, :, :6].reshape(2, 3, 3, 2, 3, 2)
    kept = halves * (halves == halves.max((3, 5), keepdims=True))
    ceiled: Any = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    nodes = [
        node("MaxPool", "x", "most", kernel_shape=[3, 2], **window),
        node("AveragePool", "x", "mean", kernel_shape=[3, 2], **window),
        node("LpPool", "x", "norm", kernel_shape=[3, 2], **window),
        node("AveragePool", "x", "overhung", count_include_pad=1, **ceiled),
        node("LRN", "x", "lrn", size=2, alpha=0.5),
        node("CenterCropPad", "x six", "even", axes=[2]),
        node("MaxPool", "even", "half places", kernel_shape=[2, 2], strides=[2, 2]),
        node("MaxUnpool", "half places", "kept", kernel_shape=[2, 2], strides=[2, 2]),
    ]
    expect(
        x,
        nodes,
        {"six": np.array([6])},
        most=most,
        mean=np.nanmean(taps, (-2, -1)),
        norm=np.sqrt(np.nansum(taps**2, (-2, -1))),
        overhung=np.nanmean(overhung, (-2, -1)),
        lrn=x / (1 + 0.5 * squares) ** 0.75,
        kept=kept.reshape(2, 3, 6, 6),
    )


def test_first_maximum_gets_the_gradient() -> None:
    x, w = np.zeros((2, 1, 2, 3, 2), np.float32), np.zeros((1, 2, 3, 2), np.float32)
    w[0, 0, 2, 1] = w[0, 1, 0, 0] = w[0, 1, 2, 0] = 1
    nodes = [
        node("Add", "x w", "sum"),
        node("MaxPool", "sum", "most", kernel_shape=[2, 2, 2], dilations=[1, 2, 1]),
        node("ReduceSum", "most", "loss", keepdims=0),
    ]
    compile_model(nodes, x, ["loss"], {"w": w}, "--loss graph --lr 1 --momentum 0 --weight-decay 0")
    run_plan("--iters", 1, "--save", "tuned.onnx", x=x)
    w[0, 0, 2, 1] -= 2
    same(initializers("tuned.onnx")["w"], w)


def test_borders() -> None:
    x, modes = noise(2, 2, 3, 4), ["constant", "reflect", "edge", "wrap"]
    nodes = [node("Pad", "x pads _ axes", mode, mode=mode) for mode in modes]
    padded = {mode: np.pad(x[..., 1:], [(0, 0), (0, 0), (3, 1), (0, 2)], mode) for mode in modes}
    expect(x, nodes, {"pads": np.array([-1, 3, 2, 1]), "axes": np.array([-1, 2])}, **padded)


def test_resampling() -> None:
    x = noise(2, 2, 3, 4)
    wider = np.apply_along_axis(lambda line: np.interp((np.arange(7) + 0.5) * 4 / 7 - 0.5, range(4), line), 3, x)
    shift = np.tile(np.float32([[1, 0, 0.25], [0, -1, 0]]), (2, 1, 1))
    nodes = [
        node("Resize", "x _ scales", "nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
        node("Resize", "x _ _ width", "wider", mode="linear", axes=[3]),
        node("Resize", "x _ _ one", "blurred", mode="linear", axes=[2], antialias=1, exclude_outside=1),
        node("Shape", "x", "shape"),
        node("AffineGrid", "shift shape", "grid"),
        node("GridSample", "x grid", "shifted"),
    ]
    expect(
        x,
        nodes,
        {"scales": np.float32([1, 1, 2, 0.75]), "width": np.array([7]), "one": np.array([1]), "shift": shift},
        nearest=x.repeat(2, 2)[..., :3],
        wider=wider,
        blurred=np.average(x, 2, [2, 3, 2])[:, :, None],
        shifted=(x + np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, 1)]))[:, :, ::-1] / 2,
    )


def test_refusals() -> None:
    weights = {"huge": np.float32([1, 1, 1e30, 1]), "w": noise(2, 2, 5, 1)}
    for bad, message in [
        (node("Conv", "x w", "y"), "a window of 5 does not fit along axis 2"),
        (node("ConvTranspose", "x w", "y", pads=[4, 0, 4, 0]), "its pads leave nothing of axis 2"),
        (node("MaxPool", "x", "y"), "'kernel_shape' is missing"),
        (node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[0, 1]), "expected 'strides' from 1"),
        (node("AveragePool", "x", "y", kernel_shape=[2]), "expected 2 numbers in 'kernel_shape'"),
        (node("Resize", "x _ huge", "y"), "would have the size"),
        (node("Resize", "x", "y"), "either 'scales' or 'sizes'"),
        (node("SpaceToDepth", "x", "y", blocksize=2), "blocks of 2x2 do not divide"),
    ]:
        says(compile_model([bad], noise(2, 2, 3, 4), ["y"], weights, "--forward-only", status=1), "m.onnx", message)


run_cases(globals())
