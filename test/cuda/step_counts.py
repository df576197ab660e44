# RUN: env PYTHONPATH=$PYTHONPATH:%root/tools/dev/bench:%root/tools/dev/gpu %python %s %t %build
"""The launches and bytes of one step, as the double counts them."""

import sys
from pathlib import Path

import traffic
from datasets import run, run_cases
from nets import write_net

BUILD = Path(sys.argv[2])


def step(net, shape, *flags):
    run("dpt-compile", write_net(net, Path(net)), "-o", "plan", "--optimizer=nesterov", f"--input=data={shape}", *flags)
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


def resnet50_is_within(launches, gigabytes, *flags):
    """A figure well below its ceiling means that something went uncounted, or that the ceiling is due to come down."""
    counted = step("resnet50", "256x3x224x224", *flags)
    assert 0.9 * launches < counted.launches <= launches
    assert 0.9 * gigabytes < counted.gigabytes <= gigabytes


def test_resnet50_in_float():
    resnet50_is_within(867, 201)


def test_resnet50_in_bf16():
    resnet50_is_within(1418, 268, "--dtype=bf16")


run_cases(globals())
