"""Runs the node tests of the onnx package forward through dpt-compile and dpt-run. Exits 1 if one fails.

A test passes, fails (a wrong result, a crash, an error at run time), or is refused by dpt-compile. dpt wants a batch on
axis 0 and shapes that are known ahead, so each model is wrapped: inputs that decide a shape become constants, and the
others and the outputs get a fixed batch of 1. Run it with a Python that has onnx, as `make check-onnx-nodes` does.
"""

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = npt.NDArray[Any]

ROOT = Path(__file__).resolve().parents[2]
TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
# Inputs that dpt must know ahead, by their names in the specification.
KNOWN = (
    "axes axis shape pads starts ends steps split repeats scales sizes size roi output_shape image_shape block_shape "
    "ratio training_mode cond TopK.K OneHot.depth Range.start Range.limit Range.delta ConstantOfShape.input "
    "Compress.condition NonZero.X"
)
# Relative. 1e-3 is the suite's own, as some results are written with four digits; dpt does not round to a narrow type.
TOLERANCES = {"float64": 1e-3, "float32": 1e-3, "float16": 4e-3, "bfloat16": 2e-2}
SECONDS = 60
ROW = "each_row"  # an input that every output reads, so that even a constant one has a row for each sample


class Failed(Exception):
    pass


class Refused(Exception):
    pass


class Outcome(NamedTuple):
    name: str
    verdict: str
    cause: str = ""


def is_number(values: Array) -> bool:
    return values.dtype.name in TOLERANCES or values.dtype.name.rstrip("0123456789") in ("int", "uint", "bool")


def read_tensors(folder: Path, kind: str, ports: Any) -> dict[str, Any]:
    """Those of PORTS that are tensors, by name."""
    files = {port.name: folder / f"{kind}_{i}.pb" for i, port in enumerate(ports) if port.type.HasField("tensor_type")}
    return {name: onnx.load_tensor(str(path)) for name, path in files.items()}


def known_ahead(model: Any) -> set[str]:
    """The tensors that a shape depends on."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    known: set[str] = set()
    for node in reversed(model.graph.node):
        if node.op_type not in ("Shape", "Size") and known.intersection(node.output):
            known.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        elif onnx.defs.has(node.op_type, opsets.get(node.domain, 1), node.domain):
            formals = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain).inputs
            for formal, name in zip(formals, node.input, strict=False):
                if name and {formal.name, f"{node.op_type}.{formal.name}"}.intersection(KNOWN.split()):
                    known.add(name)
    return known


def reshape(graph: Any, source: str, target: str, shape: tuple[int, ...]) -> Any:
    graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"{target}/shape"))
    return helper.make_node("Reshape", [source, f"{target}/shape"], [target])


def wrap_inputs(model: Any, data: Path, folds: bool) -> dict[str, Array]:
    """Gives a row for each of the new inputs."""
    graph, known = model.graph, known_ahead(model)
    tensors = read_tensors(data, "input", graph.input)
    ports = [port for port in graph.input if port.name not in tensors]
    feeds: dict[str, Array] = {}
    for name, tensor in tensors.items():
        values = numpy_helper.to_array(tensor)
        if folds or name in known or not values.size or not is_number(values):
            tensor.name = name
            graph.initializer.append(tensor)
            continue
        fed = f"in{len(feeds)}"
        feeds[fed] = values if values.dtype.kind in "fiub" else values.astype(np.float32)
        ports.append(helper.make_tensor_value_info(fed, tensor.data_type, (1, *values.shape)))
        graph.node.insert(0, reshape(graph, fed, name, values.shape))
    feeds[ROW] = np.ones(1, bool)
    ports.append(helper.make_tensor_value_info(ROW, TensorProto.BOOL, (1, 1)))
    graph.ClearField("input")
    graph.input.extend(ports)
    return feeds


def wrap_outputs(model: Any, data: Path) -> dict[str, Array]:
    """Gives the row that is expected of each of the new outputs: the shape of an old one, and its elements."""
    graph = model.graph
    tensors = read_tensors(data, "output", graph.output)
    ports = [port for port in graph.output if port.name not in tensors]
    expected: dict[str, Array] = {}
    for i, (name, tensor) in enumerate(tensors.items()):
        values = numpy_helper.to_array(tensor)
        graph.node.append(helper.make_node("Shape", [name], [f"{name}/dims"]))
        dims = np.array(values.shape, np.int64)
        for new, source, row in ((f"shape{i}", f"{name}/dims", dims), (f"out{i}", name, values)):
            if row.size:
                expected[new] = row.reshape(-1)
                graph.node.append(reshape(graph, source, f"{new}/row", (1, row.size)))
                graph.node.append(helper.make_node("Where", [ROW, f"{new}/row", f"{new}/row"], [new]))
                ports.append(
                    helper.make_tensor_value_info(new, helper.np_dtype_to_tensor_dtype(row.dtype), (1, row.size))
                )
    graph.ClearField("output")
    graph.output.extend(ports)
    return expected


def call(command: list[str], folder: Path, on_error: type[Exception]) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"{Path(command[0]).name} did not end in {SECONDS} s") from None
    error = done.stderr[max(done.stderr.find("error: "), 0) :].strip().partition("\n")[0]
    if done.returncode == 1 and "internal" not in error:
        raise on_error(error)
    if done.returncode:
        raise Failed(f"{Path(command[0]).name} ended with {done.returncode}: {error}")


def compare(name: str, found: Array, row: Array, rows: int) -> None:
    if found.shape != (rows, row.size):
        raise Failed(f"{name} has the shape {found.shape}, not {(rows, row.size)}")
    if not is_number(row):
        raise Failed(f"{name} should be of the type {row.dtype}")
    tolerance = TOLERANCES.get(row.dtype.name, 0)
    with np.errstate(all="ignore"):
        is_close = np.isclose(found, row.astype(np.float64), tolerance, tolerance**2 * 10, equal_nan=True)
    if not is_close.all():
        at = tuple(np.argwhere(~is_close)[0])
        raise Failed(f"{name}[{at[1]}] is {found[at]}, not {row[at[1]]}; {(~is_close).sum()} of {found.size} differ")


def check(test: Path, folder: Path, args: argparse.Namespace) -> None:
    model, data = onnx.load(str(test / "model.onnx")), test / "test_data_set_0"
    if all(opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 17))
    feeds, expected = wrap_inputs(model, data, args.fold), wrap_outputs(model, data)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    sizes = ["--batch-size", str(args.rows), "--devices", str(args.devices)]
    call([str(args.bin / "dpt-compile"), "model.onnx", "--forward-only", *sizes, "-o", "plan.pb"], folder, Refused)
    command = [str(args.bin / "dpt-run"), "plan.pb", "--threads", "1", "--train-data", "."]
    for name, row in feeds.items():
        np.save(folder / f"{name}.npy", np.stack([row] * args.rows))
    call(command + [word for name in expected for word in ("--fetch", f"{name}={name}.npy")], folder, Failed)
    for name, row in expected.items():
        compare(name, np.load(folder / f"{name}.npy"), row, args.rows)


def run(test: Path, folder: Path, args: argparse.Namespace) -> Outcome:
    name = test.name.removeprefix("test_")
    (folder / name).mkdir(parents=True, exist_ok=True)
    try:
        check(test, folder / name, args)
    except (Failed, Refused) as error:
        return Outcome(name, type(error).__name__.lower(), str(error))
    return Outcome(name, "passed")


def general_cause(error: str) -> str:
    """ERROR without its place and its advice."""
    cause = re.sub(r" \(node '.*?'\)", "", error).partition(";")[0].rpartition(": ")[2]
    return re.sub(r"\b\d+(x\d+)*\b", "N", cause)


def report(outcomes: list[Outcome], is_verbose: bool) -> None:
    refusals = defaultdict(list)
    for outcome in outcomes:
        if outcome.verdict == "refused":
            refusals[outcome.cause if is_verbose else general_cause(outcome.cause)].append(outcome.name)
    for cause, names in sorted(refusals.items(), key=lambda item: -len(item[1])):
        shown = names if is_verbose or len(names) <= 2 else [*names[:2], "..."]
        print(f"refused {len(names):4}  {cause} ({', '.join(shown)})")
    for outcome in outcomes:
        if outcome.verdict == "failed":
            print(f"FAILED {outcome.name}: {outcome.cause}")
    print(", ".join(f"{sum(o.verdict == v for o in outcomes)} {v}" for v in ("passed", "failed", "refused")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("globs", nargs="*", default=["*"], metavar="GLOB", help="names of tests, without test_")
    parser.add_argument("--bin", type=lambda path: Path(path).resolve(), default=ROOT / "build/bin")
    parser.add_argument("--skip", action="append", default=[], metavar="GLOB", help="leave these out")
    parser.add_argument("--fold", action="store_true", help="make every input a constant, to test the folding")
    parser.add_argument("--rows", type=int, default=1, help="run so many copies as one batch")
    parser.add_argument("--devices", type=int, default=1, help="that share those rows")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="tests at a time")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave each test's files there")
    parser.add_argument("-v", "--verbose", action="store_true", help="give each refusal in full")
    args = parser.parse_args()

    def matches(test: Path, globs: list[str]) -> bool:
        return any(fnmatch.fnmatch(test.name, "test_" + glob.removeprefix("test_")) for glob in globs)

    tests = [test for test in sorted(TESTS.iterdir()) if matches(test, args.globs) and not matches(test, args.skip)]
    if not tests:
        parser.error(f"no test in {TESTS} matches")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(lambda test: run(test, args.keep or Path(scratch), args), tests))
    report(outcomes, args.verbose)
    return any(outcome.verdict == "failed" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
