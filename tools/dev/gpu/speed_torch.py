"""PyTorch's rate at a job of the speed table: channels last, cuDNN's benchmark on, autocast for bf16, a fused optimiser,
and the batch already on the GPU. Transformers start from dpt's weights."""

from __future__ import annotations

import time

import peer_torch
import torch
from speed import Job, Timing, batch_of
from torch import nn
from torch.nn import functional
from transformer_nets import PATCH, TRANSFORMERS, Transformer, weights_of
from workloads import WORKLOADS


class Twin(nn.Module):
    """Of transformer_nets.write_model."""

    def __init__(self, net: Transformer) -> None:
        super().__init__()
        self.net = net
        self.weights = nn.ParameterDict({name: torch.from_numpy(w) for name, w in weights_of(net).items()})

    def linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, self.weights[f"{name}_w"].t(), self.weights[f"{name}_b"])

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}_w"], self.weights[f"{name}_b"])

    def block(self, x: torch.Tensor, i: int) -> torch.Tensor:
        qkv = self.linear(self.norm(x, f"norm1_{i}"), f"qkv_{i}").unflatten(2, (3, self.net.heads, -1))
        y = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind(), is_causal=self.net.is_gpt)
        x = x + self.linear(y.transpose(1, 2).flatten(2), f"mix_{i}")
        y = self.linear(self.norm(x, f"norm2_{i}"), f"up_{i}")
        return x + self.linear(functional.gelu(y, approximate="tanh" if self.net.is_gpt else "none"), f"down_{i}")

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        weights = self.weights
        if self.net.is_gpt:
            x = functional.embedding(data, weights["tokens"])
        else:
            x = functional.conv2d(data, weights["patches_w"], weights["patches_b"], PATCH).flatten(2).transpose(1, 2)
            x = torch.cat([weights["class_token"].expand(len(x), -1, -1), x], 1)
        x = x + weights["positions"]
        for i in range(self.net.layers):
            x = self.block(x, i)
        x = self.norm(x, "norm")
        return (
            functional.linear(x, weights["tokens"]).flatten(0, 1) if self.net.is_gpt else self.linear(x[:, 0], "head")
        )


def batch_on(device: str, job: Job) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = {name: torch.from_numpy(rows).to(device) for name, rows in batch_of(job).items()}
    data = inputs["data"]
    if "label" not in inputs:
        return data, functional.pad(data[:, 1:], (0, 1), value=-100).flatten()
    layout = torch.channels_last if data.dim() == 4 else torch.contiguous_format
    return data.to(torch.float32, memory_format=layout), inputs["label"]


def model_on(device: str, job: Job) -> tuple[nn.Module, torch.optim.Optimizer]:
    net = TRANSFORMERS.get(job.net)
    model = Twin(net) if net else nn.Sequential(*peer_torch.NETS[job.net](WORKLOADS[job.net].classes))
    weights = list(model.to(device, memory_format=torch.channels_last).parameters())
    if not net:
        return model, torch.optim.SGD(weights, 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=True)
    groups = [
        {"params": [w for w in weights if (w.dim() > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    return model, torch.optim.AdamW(groups, 1e-4, fused=True)


def time_torch(job: Job, runner: str, may_use_cpu: bool) -> Timing:
    device = "cpu" if may_use_cpu and not torch.cuda.is_available() else "cuda"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision != "float"
    (model, optimiser), (data, label) = model_on(device, job), batch_on(device, job)

    def loss_of() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=job.precision == "bf16"):
            return functional.cross_entropy(model(data), label)

    mode = "reduce-overhead" if "graphs" in runner else "default"
    forward = torch.compile(loss_of, mode=mode) if "compiled" in runner else loss_of

    def train(updates: int) -> float:
        """Gives the last loss, and so waits for the GPU."""
        for _ in range(updates):
            optimiser.zero_grad()
            loss = forward()
            kept = loss.detach().clone()  # a graph's next replay overwrites its outputs
            loss.backward()
            optimiser.step()
        return float(kept)

    first_loss = train(1)
    train(job.warm_up - 1)
    start = time.perf_counter()
    last_loss = train(job.timed)
    rate = job.batch * job.timed / (time.perf_counter() - start)
    return Timing(rate, first_loss, last_loss, f"{torch.__version__} on {device}")
