# RUN: %python %s %t
"""Which initializers train, which are split or tied, and what the summary says of them."""

import json
import subprocess

import numpy as np
from datasets import run_cases
from onnx_models import field, function, graph, node, save
from processes import Process

RANDOM = np.random.default_rng(0)
ROWS = {"x": ["batch", 4]}


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def describe(nodes, weights, *flags, inputs=ROWS, functions=()):
    save("m.onnx", graph(nodes, inputs, {"y": None}, weights), {"": 17, "own": 1}, functions)
    command = ["dpt-inspect", "m.onnx", "--json", "--batch-size=2", *flags]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def named(plan, kind):
    return {name for state in plan["states"] if state["kind"] == kind for name in state.get("initializers", [])}


def says(plan, *words):
    return any(all(word in note for word in words) for note in plan["notes"])


def refused(pattern, *flags):
    Process("dpt-compile", "m.onnx", "--batch-size=2", "-o", "plan", *flags).expect(1, pattern)


def test_five_kinds_of_constant():
    nodes = [
        node("Sub", "x mean", "a"),
        node("Mul", "a gain", "b"),
        node("Mul", "b heat", "c"),
        node("Add", "c mask", "d"),
        node("Identity", "rate", "rates"),
        node("Mul", "x rates", "angle"),
        node("Sin", "angle", "wave"),
        node("Floor", "steps", "floored"),
        node("Sum", "d wave floored", "e"),
        node("Reshape", "e shape", "f"),
        node("InstanceNormalization", "f ones shift", "g"),
        node("Mul", "g table", "h"),
        node("Flatten", "h", "i"),
        node("MatMul", "i w", "j"),
        node("Add", "bias j", "k"),
        node("Clip", "k _ top", "l"),
        node("Add", "l x", "y"),
    ]
    weights = {name: normal(4) for name in ("mean", "gain", "rate", "steps")}
    weights |= {name: normal(1) for name in ("heat", "bias")}
    weights |= {"mask": np.float32([0, 0, -100, 0]), "shape": np.int64([0, 2, 2]), "top": np.array(9, "float32")}
    weights |= {"ones": np.ones(2, "float32"), "shift": normal(2), "table": normal(2, 2), "w": normal(4, 1)}
    plan = describe(nodes, weights)
    assert named(plan, "parameter") == {"gain", "shift", "w", "bias"}
    for words in (
        "scalars heat top",
        "masks mask",
        "tables mean table",
        "fillers ones",
        "angles rate",
        "gradient steps",
    ):
        assert says(plan, *words.split()), words
    assert says(plan, "no Dropout or BatchNorm") and not says(plan, "adamw")
    assert not any("constant" in note for note in describe(nodes, weights, "--forward-only")["notes"])

    plan = describe(nodes, weights, "--freeze=*", "--freeze=mask", "--train=heat", "--train=w")
    assert named(plan, "parameter") == {"heat", "w"} and named(plan, "frozen") == {"gain", "shift", "bias"}
    refused("--train 'steps' matches only constants", "--train=steps")
    refused("--train 'none' matches no weight", "--train=none")


def test_a_mask_that_looks_like_a_weight():
    weight = normal(4, 8)
    weight[1, 2] = -300
    nodes = [node("MatMul", "x w", "a"), node("Add", "a bias", "y")]
    assert named(describe(nodes, {"w": weight, "bias": normal(8)}), "parameter") == {"bias"}
    Process("dpt-compile", "m.onnx", "--batch-size=2", "-o", "plan").expect(0, "warning: .* masks .* --train: w\n")


def test_uses_inside_functions_and_branches():
    body = [node("Sub", "p q", "t"), node("Add", "t r", "s")]
    branch = graph([node("Mul", "a gain", "scaled")], {}, {"scaled": None})
    nodes = [
        node("Shift", "x mean bias", "a", domain="own"),
        node("If", "yes", "y", then_branch=branch, else_branch=graph([node("Neg", "a", "n")], {}, {"n": None})),
    ]
    weights = {"mean": normal(4), "bias": normal(4), "gain": normal(4), "yes": np.array(True)}
    plan = describe(nodes, weights, functions=[function("Shift", "own", "p q r", "s", body)])
    assert named(plan, "parameter") == {"bias", "gain"}


def test_functions_without_end():
    def write(functions):
        main = graph([node("F0", "x", "y", domain="own")], ROWS, {"y": None})
        save("m.onnx", main, {"": 17, "own": 1}, [f + field(9, field(1, "own") + field(2, 1)) for f in functions])

    write([function("F0", "own", "p", "q", [node("F0", "p", "q", domain="own")])])
    refused("'F0' calls itself")
    twice = [[node(f"F{i + 1}", a, b, domain="own") for a, b in ("pr", "rq")] for i in range(50)]
    write(function(f"F{i}", "own", "p", "q", nodes) for i, nodes in enumerate([*twice, [node("Neg", "p", "q")]]))
    refused("too many nodes")


def test_merged_weights_are_split():
    nodes = [
        node("Identity", "ones", "var"),
        node("BatchNormalization", "x ones zeros zeros var", "a"),
        node("Add", "a shared", "b"),
        node("Mul", "b shared", "c"),
        node("Div", "c twos", "d"),
        node("Div", "d twos", "ones__1"),
        node("Div", "ones__1 ones", "y"),
    ]
    weights = {name: np.full(4, i, "float32") for i, name in enumerate(["zeros", "ones", "twos"])}
    plan = describe(nodes, weights | {"shared": normal(4)})
    assert named(plan, "statistic") == {"ones", "zeros__1"}
    assert named(plan, "parameter") == {"ones__2", "zeros", "shared"}
    assert says(plan, "split", "ones into 3") and not says(plan, "twos into") and says(plan, "no Dropout;")


def test_duplicates_are_tied():
    table = normal(5, 4)
    near = table.T.copy()
    near[0, 1] += 1
    nodes = [
        node("Gather", "table ids", "a"),
        node("MatMul", "a near", "b"),
        node("Softmax", "b", "c"),
        node("MatMul", "c same", "d"),
        node("MatMul", "d out", "y"),
    ]
    weights = {"out": table.T.copy(), "near": near, "table": table, "same": table}
    inputs = {"ids": ("int64", ["batch"])}
    plan = describe(nodes, weights, inputs=inputs)
    states = {state["name"]: state["initializers"] for state in plan["states"] if state["kind"] == "parameter"}
    assert states == {"table": ["table", "out", "same"], "near": ["near"]}
    assert says(plan, "out = table transposed") and says(plan, "attention", "--optimizer adamw")
    plan = describe(nodes, weights, "--freeze=out", "--optimizer=sgd", inputs=inputs)
    assert named(plan, "parameter") == {"near"} and not says(plan, "adamw")


run_cases(globals())
