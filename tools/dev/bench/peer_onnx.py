"""Prints the first loss and the samples a second at which PyTorch trains an ONNX workload, or exports the workload."""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from peer_torch import add_setup_flags, in_processes, join
from torch import distributed, nn
from workloads import MODELS

TOKENS = 128


class Logits(nn.Module):
    def __init__(self, model: nn.Module, **options: bool) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **self.options).logits


def build(name: str) -> tuple[Any, dict[str, torch.Tensor], torch.Tensor | None]:
    """The model, its inputs by name, and the labels; None where they are the next tokens."""
    torch.manual_seed(0)
    batch = MODELS[name].batch
    if name in ("vit", "mobilenetv3"):
        model = timm.create_model({"vit": "vit_small_patch16_224", "mobilenetv3": "mobilenetv3_large_100"}[name])
        return model, {"image": torch.randn(batch, 3, 224, 224)}, torch.randint(1000, (batch,))
    if name == "minilm":
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536, "num_labels": 4}
        config = transformers.BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        model, label = Logits(transformers.BertForSequenceClassification(config)), torch.randint(4, (batch,))
    else:
        config = transformers.GPT2Config(n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
        model, label = Logits(transformers.GPT2LMHeadModel(config), use_cache=False), None
    ids = torch.randint(config.vocab_size, (batch, TOKENS))
    return model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, label


def export(name: str, folder: Path) -> None:
    model, inputs, label = build(name)
    with torch.no_grad():  # the exporter would merge equal tensors, such as the fresh biases, into one
        for tensor in [*model.parameters(), *model.buffers()]:
            if tensor.is_floating_point() and tensor.dim():
                tensor += 1e-6 * torch.rand_like(tensor)
    folder.mkdir(parents=True, exist_ok=True)
    for input_name, rows in (inputs | ({} if label is None else {"label": label})).items():
        np.save(folder / f"{input_name}.npy", rows.numpy())
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes={input_name: {0: "batch"} for input_name in inputs},
        dynamo=False,
        opset_version=17,
        do_constant_folding=name != "mobilenetv3",  # which keeps its BatchNorm
    )


def train(rank: int, args: argparse.Namespace, store: str) -> None:
    work = MODELS[args.workload]
    model, named, label = build(args.workload)
    inputs = [rows.chunk(args.procs)[rank] for rows in named.values()]
    if label is None:
        label = nn.functional.pad(inputs[0][:, 1:], (0, 1), value=-100).flatten()
    else:
        label = label.chunk(args.procs)[rank]
    if args.workload == "mobilenetv3":
        model = model.to(memory_format=torch.channels_last)
        inputs = [inputs[0].to(memory_format=torch.channels_last)]
    model = join(model, rank, args, store)
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    adamw = torch.optim.AdamW(groups, 1e-4, fused=True)

    def plain_loss() -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            return nn.functional.cross_entropy(model(*inputs).flatten(0, -2), label)

    find_loss = torch.compile(plain_loss) if args.compile else plain_loss
    seconds, losses = [], []
    for _ in range(work.warmup + (args.iters or work.iters)):
        start = time.perf_counter()
        adamw.zero_grad()
        loss = find_loss()
        loss.backward()
        adamw.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    if rank == 0:
        print(losses[0], work.batch / statistics.median(seconds[work.warmup :]))
    if args.procs > 1:
        distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MODELS)
    parser.add_argument("--export", type=Path, metavar="FOLDER")
    parser.add_argument("--compile", action="store_true")
    add_setup_flags(parser)
    args = parser.parse_args()
    if args.export:
        export(args.workload, args.export)
    else:
        in_processes(train, args)


if __name__ == "__main__":
    main()
