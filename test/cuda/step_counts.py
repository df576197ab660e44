# RUN: env PYTHONPATH=$PYTHONPATH:%root/tools/dev/bench:%root/tools/dev/gpu %python %s %t %build
"""The launches and bytes of one step, as the double counts them."""

import sys
from pathlib import Path

import traffic
from datasets import run, run_cases
from nets import write_net
from transformer_nets import TRANSFORMERS, write_model

BUILD = Path(sys.argv[2])


def step(net, shape, *flags):
    if net in TRANSFORMERS:
        write_model(TRANSFORMERS[net], model := Path("model.onnx"))
    else:
        model = write_net(net, Path(net))
    optimizer = "adamw" if net in TRANSFORMERS else "nesterov"
    run("dpt-compile", model, "-o", "plan", f"--optimizer={optimizer}", f"--input=data={shape}", *flags)
    counted = traffic.of_step(BUILD, "plan")
    print(traffic.table(counted))
    return counted


def test_bytes_are_those_of_the_operands():
    counted = step("mlp", "128x1024")
    layers = [(1024, 4096), (4096, 4096), (4096, 10)]

    def moved(part):
        return sum(size for name, size in counted.moved_bytes.items() if part in name)

    # Each layer has three products, but the first needs no gradient of its input.
    products = [4 * (128 * inputs + inputs * outputs + 128 * outputs) for inputs, outputs in layers]
    biases = sum(4 * outputs for _, outputs in layers)
    assert moved("cublas") == 3 * sum(products) - products[0] + biases
    # An update reads the gradient, reads and writes the weight and its history, and reads a few settings.
    weights = sum(4 * (inputs + 1) * outputs for inputs, outputs in layers)
    assert 0 <= moved("update") - 5 * weights < 4096
    assert counted.calls["update_kernel"] == 1


def is_within(counted, launches, gigabytes):
    """A figure well below its ceiling means that something went uncounted, or that the ceiling is due to come down."""
    assert 0.9 * launches < counted.launches <= launches
    assert 0.9 * gigabytes < counted.gigabytes <= gigabytes
    assert all(counted.moved_bytes[name] for name in counted.calls)


def test_resnet50_in_float():
    is_within(step("resnet50", "256x3x224x224"), 545, 190)


def test_resnet50_in_bf16():
    is_within(step("resnet50", "256x3x224x224", "--dtype=bf16"), 650, 96)


def transformer_step(net, shape, loss):
    """Each attention is one call each way, and no kernel of dpt's sees its scores."""
    counted = step(net, shape, "--dtype=bf16", f"--loss={loss}")
    attention = {name: count for name, count in counted.calls.items() if "attention" in name}
    assert attention == dict.fromkeys(["cudnn attention", "cudnn attention gradient"], TRANSFORMERS[net].layers)
    return counted


def test_distilgpt2():
    counted = transformer_step("distilgpt2", "16x512", "next-token")
    is_within(counted, 405, 22)
    # Beside the products, one kernel reads the logits, and it writes their gradient in their place.
    logits_bytes = 2 * 16 * 512 * TRANSFORMERS["distilgpt2"].classes
    (softmax_bytes,) = (size for name, size in counted.moved_bytes.items() if "softmax" in name or "hits" in name)
    assert 2 * logits_bytes <= softmax_bytes < 2.01 * logits_bytes


def test_vit():
    counted = transformer_step("vit", "256x3x224x224", "cross-entropy")
    is_within(counted, 670, 57)
    softmax = {name: count for name, count in counted.calls.items() if "softmax" in name or "hits" in name}
    assert softmax == {"row_kernel<runs_softmax>": 1}


run_cases(globals())
