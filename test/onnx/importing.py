# RUN: %python %s %t
"""Functions, branches, inputs and the batch of an ONNX model, and what the importer refuses."""

import numpy as np
from datasets import rng, run, run_cases, same, says
from onnx_models import field, function, graph, node, save

X = rng.normal(size=(4, 3)).astype("f4")
ROWS_OF_3 = {"x": ["batch", 3]}


def forward(*flags, **feeds):
    run("dpt-compile", "model.onnx", "-o", "plan", "--forward-only", "--devices=2", "--batch-size=4", *flags)
    for name, array in feeds.items():
        np.save(f"{name}.npy", array)
    run("dpt-run", "plan", *(f"--feed={name}={name}.npy" for name in feeds), "--fetch=y=y.npy")
    return np.load("y.npy")


def refusal(nodes, inputs=ROWS_OF_3, *flags, weights=None, **more):
    save("model.onnx", graph(nodes, inputs, {"y": None}, weights), **more)
    return run("dpt-compile", "model.onnx", "-o", "plan", *flags, status=1)


def test_a_function_takes_its_attributes_from_the_call_or_its_defaults():
    inner = node("LeakyRelu", "a", "b") + field(5, field(1, "alpha") + field(21, "slope") + field(20, 1))
    leak = function("Leak", "mine", "a", "b", [inner]) + field(11, field(1, "slope") + field(2, 0.5) + field(20, 1))
    nodes = [node("Leak", "x", "half", domain="mine"), node("Leak", "half", "y", domain="mine", slope=0.25)]
    save("model.onnx", graph(nodes, ROWS_OF_3, {"y": None}), {"": 17, "mine": 1}, [leak])
    same(forward(x=X), np.where(X > 0, X, X / 8), within=1e-6)


def test_a_branch_is_chosen_by_a_shape():
    branches = {f"{b}_branch": graph([node(op, "x", b)], {}, {b: None}) for b, op in (("then", "Neg"), ("else", "Abs"))}
    nodes = [node("Shape", "x", "width", start=1), node("Equal", "width three", "c"), node("If", "c", "y", **branches)]
    save("model.onnx", graph(nodes, {"x": ["batch", "width"]}, {"y": None}, {"three": np.array([3])}))
    same(forward("--input=x=4x3", x=X), -X, within=0)
    same(forward("--input=x=4x2", x=X[:, :2]), np.abs(X[:, :2]), within=0)


def test_an_open_batch_is_the_global_one_and_a_fixed_one_is_each_group():
    nodes = [node("ReduceMean", "x", "mean", axes=[0]), node("Sub", "x mean", "y")]
    save("model.onnx", graph(nodes, ROWS_OF_3, {"y": None}))
    same(forward(x=X), X - X.mean(0), within=1e-6)
    save("model.onnx", graph(nodes, {"x": [2, 3]}, {"y": None}))
    same(forward(x=X), X - X.reshape(2, 2, 3).mean(1).repeat(2, 0), within=1e-6)


def test_one_flag_sizes_all_axes_of_a_name_and_a_cache_is_empty():
    nodes = [node("Concat", "past_keys x z", "y", axis=1)]
    inputs = {"past_keys": ["batch", "past"], "x": ["batch", "length"], "z": ["batch", "length"]}
    save("model.onnx", graph(nodes, inputs, {"y": None}))
    same(forward("--input=x=4x3", x=X, z=-X), np.hstack([X, -X]), within=0)


def test_an_index_that_numbers_the_rows_gathers_nothing():
    index = np.arange(4)[:, None] * 3 + [2, 0]
    nodes = [node("Reshape", "x all", "flat"), node("Gather", "flat index", "y")]
    save("model.onnx", graph(nodes, {"x": [4, 3]}, {"y": None}, {"all": np.array([-1]), "index": index}))
    assert "mixes" not in run("dpt-compile", "model.onnx", "-o", "plan", "--forward-only", "--devices=2")
    same(forward(x=X), X[:, [2, 0]], within=0)


def test_all_missing_ops_are_named_at_once():
    nodes = [node("Det", "x", "a"), node("BiasGelu", "a", "b", domain="com.microsoft"), node("Det", "b", "y")]
    text = refusal(nodes)
    says(text, "Det (node 'a'), BiasGelu of the domain com.microsoft (node 'b'); ")
    says(text, "unoptimised")


def test_refusals_name_the_node_and_the_cause():
    relu = [node("Relu", "x", "y")]
    says(
        refusal([node("Relu", "x", "y", "act", slope=2.0)]), "node 0 (Relu 'act'): error: its attribute 'slope' is not"
    )
    says(refusal([node("Relu", "z", "y")]), "nothing gives 'z'")
    says(refusal([node("Add", "x", "y")]), "its input 'b' is missing")
    says(refusal([node("Reshape", "x x", "y")]), "'shape' depends on the data")
    says(refusal([node("Reshape", "x s", "y")], weights={"s": np.array([5, -1])}), "cannot reshape 32x3")
    says(refusal([node("Expand", "x s", "y")], weights={"s": np.array([1 << 40, 1, 1])}), "node 0 (Expand 'y')")
    says(refusal(relu, opset=8), "its opset is 8")
    says(refusal(relu, {"x": ["batch", "length"]}), "such as --input x=32x128")
    says(refusal(relu, ROWS_OF_3, "--input=x=4x5"), "fixes axis 1 of 'x' at 3")
    says(refusal(relu, {"x": [4, 3]}, "--batch-size=6"), "fixes the batch at 4")
    again = function("Again", "mine", "a", "b", [node("Again", "a", "b", domain="mine")])
    says(refusal([node("Again", "x", "y", domain="mine")], functions=[again]), "calls itself")


def test_an_index_outside_its_table_ends_the_run():
    save("model.onnx", graph([node("Gather", "table x", "y")], {"x": ("int64", ["batch"])}, {"y": None}, {"table": X}))
    same(forward(x=np.array([3, -4, 0, -1])), X[[3, 0, 0, 3]], within=0)
    np.save("x.npy", np.array([0, 1, 2, 1 << 40]))
    text = run("dpt-run", "plan", "--feed=x=x.npy", "--fetch=y=y.npy", status=1)
    says(text, f"(Gather 'y'): error: expected an index from 0 to 3, found {1 << 40}")


def test_an_integer_that_would_be_rounded_ends_the_run():
    ends = {"x": ("int64", ["batch"])}, {"y": None}
    save("model.onnx", graph([node("Mod", "x seven", "y")], *ends, {"seven": np.array(7)}))
    ids = np.array([-1, 8, 9, (1 << 53) - 1])
    same(forward(x=ids), ids % 7)
    np.save("x.npy", ids + 2)
    says(run("dpt-run", "plan", "--feed=x=x.npy", "--fetch=y=y.npy", status=1), f"below 2^53, and found {ids[3] + 2}")


run_cases(globals())
