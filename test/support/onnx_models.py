"""Writes small ONNX models for tests, and reads them back, with numpy alone.

save("m.onnx", graph([node("Gemm", "x w", "y", transB=1)], {"x": ["batch", 4]}, {"y": None}, {"w": weight}))
assert initializers("tuned.onnx")["w"].shape == weight.shape

Messages are bytes, so `+ field(...)` adds what these functions leave out.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
# An axis is a size, or the name of an open one. A float tensor is its axes, another (dtype, axes); None is unknown.
Axes = Sequence[int | str]
Type = Axes | tuple[npt.DTypeLike, Axes] | None

DTYPES = dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1))
DTYPES |= {9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64"}
BFLOAT16 = 16  # numpy has none: its bits are written and read as uint16


class Graph(bytes):
    """A GraphProto, which an attribute tells from a string."""


def type_number(dtype: npt.DTypeLike) -> int:
    return next(number for number, name in DTYPES.items() if np.dtype(dtype) == name)


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, (float, np.floating)):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, (int, np.integer)):
        return varint(number << 3) + varint(int(value))
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def repeated(number: int, values: Iterable[float | str | bytes]) -> bytes:
    return b"".join(field(number, value) for value in values)


def entries(number: int, values: Mapping[str, Any]) -> bytes:
    return repeated(number, (field(1, key) + field(2, value) for key, value in values.items()))


def tensor_head(name: str, dims: Iterable[int], data_type: int = 1) -> bytes:
    return repeated(1, dims) + field(2, data_type) + field(8, name)


def tensor(name: str, values: Array, data_type: int | None = None) -> bytes:
    return tensor_head(name, values.shape, data_type or type_number(values.dtype)) + field(9, values.tobytes())


def external_tensor(name: str, dims: Iterable[int], data_type: int = 1, **keys: str | int) -> bytes:
    """KEYS are location, offset and length."""
    return tensor_head(name, dims, data_type) + entries(13, {k: str(v) for k, v in keys.items()}) + field(14, 1)


def attribute(name: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return field(1, name) + field(5, tensor("", value)) + field(20, 4)
    if isinstance(value, Graph):
        return field(1, name) + field(6, value) + field(20, 5)
    is_list = isinstance(value, (list, tuple))
    values = value if is_list else [value]
    kind = 3 if any(isinstance(v, str) for v in values) else 2
    if any(isinstance(v, (float, np.floating)) for v in values):
        kind, values = 1, [float(v) for v in values]
    kind += 5 * is_list
    return field(1, name) + repeated(kind + 1, values) + field(20, kind)


def node(
    op_type: str,
    inputs: str | Sequence[str],
    outputs: str | Sequence[str],
    name: str = "",
    domain: str = "",
    **attrs: Any,
) -> bytes:
    """Operands are a list, or words, among which "_" is an absent one."""
    inputs, outputs = (
        ["" if w == "_" else w for w in o.split()] if isinstance(o, str) else o for o in (inputs, outputs)
    )
    head = repeated(1, inputs) + repeated(2, outputs) + (field(3, name) if name else b"") + field(4, op_type)
    return head + repeated(5, (attribute(*item) for item in attrs.items())) + (field(7, domain) if domain else b"")


def value_info(name: str, of_type: Any) -> bytes:
    if of_type is None:
        return field(1, name)
    is_typed = len(of_type) == 2 and isinstance(of_type[1], (list, tuple))
    dtype, axes = of_type if is_typed else ("float32", of_type)
    shape = repeated(1, (field(2 if isinstance(axis, str) else 1, axis) for axis in axes))
    return field(1, name) + field(2, field(1, field(1, type_number(dtype)) + field(2, shape)))


def graph(
    nodes: Iterable[bytes],
    inputs: Mapping[str, Type],
    outputs: Mapping[str, Type],
    weights: Mapping[str, Array | bytes] | None = None,
) -> Graph:
    """WEIGHTS are the initializers: arrays, which keep their dtype, or whole tensors."""
    stored = (w if isinstance(w, bytes) else tensor(name, w) for name, w in (weights or {}).items())
    ends = [repeated(n, (value_info(*item) for item in values.items())) for n, values in ((11, inputs), (12, outputs))]
    return Graph(repeated(1, nodes) + field(2, "test") + repeated(5, stored) + b"".join(ends))


def function(name: str, domain: str, inputs: str, outputs: str, nodes: Iterable[bytes], opset: int = 17) -> bytes:
    head = field(1, name) + repeated(4, inputs.split()) + repeated(5, outputs.split())
    return head + repeated(7, nodes) + entries(9, {"": opset}) + field(10, domain)


def model(main: bytes, opset: int | Mapping[str, int] = 17, functions: Iterable[bytes] = ()) -> bytes:
    opsets = {"": opset} if isinstance(opset, int) else opset
    return field(1, 8) + field(7, main) + entries(8, opsets) + repeated(25, functions)


def save(path: str | Path, main: bytes, opset: int | Mapping[str, int] = 17, functions: Iterable[bytes] = ()) -> None:
    Path(path).write_bytes(model(main, opset, functions))


def fields(message: bytes) -> dict[int, list[Any]]:
    """The values of each field number: integers, or else bytes."""
    at = 0

    def take_varint() -> int:
        nonlocal at
        start = at
        while message[at] > 127:
            at += 1
        at += 1
        return sum((byte & 127) << 7 * i for i, byte in enumerate(message[start:at]))

    found: dict[int, list[Any]] = {}
    while at < len(message):
        number, wire_type = divmod(take_varint(), 8)
        value = take_varint() if wire_type in (0, 2) else {1: 8, 5: 4}[wire_type]
        found.setdefault(number, []).append(message[at : at + value] if wire_type else value)
        at += value if wire_type else 0
    return found


def main_graph(path: str | Path) -> dict[int, list[Any]]:
    return fields(fields(Path(path).read_bytes())[7][0])


def initializers(path: str | Path) -> dict[str, Array]:
    """Those of the main graph, with raw or external data as dpt writes them."""
    found = {}
    for stored in map(fields, main_graph(path).get(5, [])):
        dtype = "uint16" if stored[2] == [BFLOAT16] else DTYPES[stored[2][0]]
        if 13 in stored:
            keys = {entry[1][0].decode(): entry[2][0].decode() for entry in map(fields, stored[13])}
            data = np.memmap(
                Path(path).parent / keys["location"], "uint8", "r", int(keys["offset"]), int(keys["length"])
            )
            values = np.frombuffer(data, dtype)
        else:
            values = np.frombuffer(stored[9][0], dtype)
        found[stored[8][0].decode()] = values.reshape(stored.get(1, []))
    return found
