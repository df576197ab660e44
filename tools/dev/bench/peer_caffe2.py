"""Prints the samples a second at which Caffe2's data_parallel_model trains a workload on CPU devices."""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

from caffe2.python import brew, data_parallel_model, model_helper, optimizer, workspace
from nets import NETS
from workloads import WORKLOADS


class BrewNet:
    def __init__(self, model: Any) -> None:
        self.model = model

    def op(self, kind: str, inputs: list[str], name: str, **args: int) -> str:
        getattr(self.model.net, kind)(inputs, name, **args)
        return name

    def conv(self, x: str, name: str, inputs: int, outputs: int, kernel: int) -> str:
        brew.conv(self.model, x, name, inputs, outputs, kernel)
        return name

    def conv_bn(self, x: str, name: str, inputs: int, outputs: int, kernel: int, stride: int) -> str:
        window = {"stride": stride, "pad": kernel // 2}
        brew.conv(self.model, x, name, inputs, outputs, kernel, no_bias=True, weight_init=("MSRAFill", {}), **window)
        brew.spatial_bn(self.model, name, f"{name}_bn", outputs, epsilon=1e-5, is_test=False)
        return f"{name}_bn"

    def fc(self, x: str, name: str, inputs: int, outputs: int) -> str:
        brew.fc(self.model, x, name, inputs, outputs)
        return name


def build(name: str, devices: int) -> Any:
    work = WORKLOADS[name]

    def add_inputs(model: Any) -> None:
        rows = work.batch // devices
        model.param_init_net.GaussianFill([], "data", shape=[rows, *work.sample])
        model.param_init_net.UniformIntFill([], "label", shape=[rows], min=0, max=work.classes - 1)

    def add_forward(model: Any, scale: float) -> list[Any]:
        _, loss = model.SoftmaxWithLoss([NETS[name](BrewNet(model), work.classes), "label"], ["softmax", "loss"])
        return [model.Scale(loss, scale=scale)]

    def add_updates(model: Any) -> Any:
        optimizer.add_weight_decay(model, 1e-4)
        return optimizer.build_sgd(model, 1e-3, momentum=0.9, nesterov=1, policy="fixed")

    model = model_helper.ModelHelper(name=name, arg_scope={"order": "NCHW"})
    data_parallel_model.Parallelize_CPU(
        model,
        input_builder_fun=add_inputs,
        forward_pass_builder_fun=add_forward,
        optimizer_builder_fun=add_updates,
        devices=list(range(devices)),
        num_threads_per_device=1,
        shared_model=True,
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--iters", type=int, help="timed steps")
    args = parser.parse_args()
    work, model = WORKLOADS[args.workload], build(args.workload, args.devices)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    seconds = []
    for _ in range(work.warmup + (args.iters or work.iters)):
        start = time.perf_counter()
        workspace.RunNet(model.net)
        seconds.append(time.perf_counter() - start)
    print(work.batch / statistics.median(seconds[work.warmup :]))


if __name__ == "__main__":
    main()
