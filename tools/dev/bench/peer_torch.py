"""Prints the samples a second at which PyTorch trains a workload: with --procs above 1, as DDP over Gloo."""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
from torch import distributed, multiprocessing, nn
from workloads import WORKLOADS


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        same = inputs == outputs and stride == 1
        self.skip = nn.Identity() if same else nn.Sequential(*conv_bn(inputs, outputs, 1, stride))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.body(x)
        y += self.skip(x)
        return y.relu_()


def lenet(classes: int) -> list[nn.Module]:
    features = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)]
    return [*features, nn.Flatten(), nn.Linear(800, 500), relu(), nn.Linear(500, classes)]


def mlp(classes: int) -> list[nn.Module]:
    return [nn.Linear(1024, 4096), relu(), nn.Linear(4096, 4096), relu(), nn.Linear(4096, classes)]


def resnet20(classes: int) -> list[nn.Module]:
    layers, channels = [*conv_bn(3, 16, 3), relu()], 16
    for width in (16, 32, 64):
        for _ in range(3):
            stride = 1 if width == channels else 2
            body = [*conv_bn(channels, width, 3, stride), relu(), *conv_bn(width, width, 3)]
            layers.append(Residual(body, channels, width, stride))
            channels = width
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def resnet50(classes: int) -> list[nn.Module]:
    layers, channels = [*conv_bn(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            body = [*conv_bn(channels, width, 1), relu(), *conv_bn(width, width, 3, stride), relu()]
            layers.append(Residual([*body, *conv_bn(width, 4 * width, 1)], channels, 4 * width, stride))
            channels = 4 * width
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


NETS = {"resnet50": resnet50, "resnet20": resnet20, "lenet": lenet, "mlp": mlp}


def add_setup_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--procs", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each process")
    parser.add_argument("--iters", type=int, help="timed steps")
    parser.add_argument("--bf16", action="store_true")


def in_processes(work: Callable[[int, argparse.Namespace, str], None], args: argparse.Namespace) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        if args.procs == 1:
            work(0, args, "")
        else:
            multiprocessing.spawn(work, (args, f"{scratch}/store"), args.procs)


def join(model: nn.Module, rank: int, args: argparse.Namespace, store: str) -> nn.Module:
    torch.set_num_threads(args.threads)
    if args.procs == 1:
        return model
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=args.procs)
    return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, broadcast_buffers=False)


def train(rank: int, args: argparse.Namespace, store: str) -> None:
    work = WORKLOADS[args.workload]
    model = nn.Sequential(*NETS[args.workload](work.classes))
    data = torch.randn(work.batch // args.procs, *work.sample)
    label = torch.randint(work.classes, (len(data),))
    if args.channels_last and data.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        data = data.to(memory_format=torch.channels_last)
    model = join(model, rank, args, store)
    sgd = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=True)
    seconds = []
    for _ in range(work.warmup + (args.iters or work.iters)):
        start = time.perf_counter()
        sgd.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            loss = nn.functional.cross_entropy(model(data), label)
        loss.backward()
        sgd.step()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        print(work.batch / statistics.median(seconds[work.warmup :]))
    if args.procs > 1:
        distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--channels-last", action="store_true")
    add_setup_flags(parser)
    in_processes(train, parser.parse_args())


if __name__ == "__main__":
    main()
