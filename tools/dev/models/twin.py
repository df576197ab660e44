"""PyTorch's side: it exports a case's model, and trains it as dpt should."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import BATCH, EPSILON, ROWS, UPDATES, WEIGHT_DECAY, Arrays, Case, inputs_of


class Logits(torch.nn.Module):
    """A model with its inputs in order, and one output."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        torch.manual_seed(0)  # for a head that the repository lacks
        self.names = list(inputs_of(case.data()))
        self.is_timm = case.loader == "timm"
        if self.is_timm:
            import timm

            self.model = timm.create_model("hf-hub:" + case.repository, pretrained=True)
        else:
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            self.model = getattr(transformers, case.loader).from_pretrained(case.repository, dtype=torch.float32)
            self.model.config.use_cache = False
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs) if self.is_timm else self.model(**dict(zip(self.names, inputs, strict=True))).logits


class Adapter(torch.nn.Module):
    def __init__(self, left: Any, right: Any) -> None:
        super().__init__()
        self.left, self.right = (torch.nn.Parameter(torch.tensor(factor)) for factor in (left, right))

    def forward(self, weight: Any) -> Any:
        return weight + self.left @ self.right


def batch_of(data: Arrays, batch: int) -> tuple[Any, ...]:
    return tuple(map(torch.from_numpy, inputs_of(data, batch).values()))


def export(case: Case, path: Path) -> None:
    """The recipe of docs/onnx.md."""
    model, data = Logits(case), case.data()
    axes = {name: {0: "batch"} for name in [*model.names, "logits"]}
    for name in model.names:
        if data[name].ndim == 2:
            axes[name][1] = "target_length" if name.startswith("decoder") else "length"
    with torch.no_grad():
        torch.onnx.export(
            model,
            tuple(rows[:2] for rows in batch_of(data, 0)),
            path,
            input_names=model.names,
            output_names=["logits"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,
        )


def loss_of(case: Case, logits: Any, data: Arrays, batch: int) -> Any:
    if case.loss == "next-token":
        logits, labels = logits[:, :-1], np.where(data["attention_mask"], data["input_ids"], -100)[:, 1:]
    else:
        labels = data["label"]
    wanted = torch.from_numpy(labels[batch * BATCH : (batch + 1) * BATCH])
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), wanted.flatten())


def train(case: Case, adapters: Arrays) -> Arrays:
    """The loss before each update, and the trained model's output for the first batch."""
    model, data = Logits(case), case.data()
    for name, weight in model.named_parameters():
        weight.requires_grad = not case.lora and not (case.frozen and name.endswith(case.frozen))
    for name, module in list(model.named_modules()):
        if f"{name}.weight.lora_A" in adapters:
            adapter = Adapter(adapters[f"{name}.weight.lora_A"], adapters[f"{name}.weight.lora_B"])
            torch.nn.utils.parametrize.register_parametrization(module, "weight", adapter)
    for module in model.modules():  # the export has BatchNorm, but no Dropout
        module.training = isinstance(module, torch.nn.BatchNorm2d)

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in trained if weight.ndim >= 2], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in trained if weight.ndim < 2], "weight_decay": 0},
    ]
    if case.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, case.lr, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(groups, case.lr, eps=EPSILON)

    losses = []
    for update in range(UPDATES):
        batch = update % (ROWS // BATCH)
        optimizer.zero_grad()
        loss = loss_of(case, model(*batch_of(data, batch)), data, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        return {"losses": np.array(losses), "output": model.eval()(*batch_of(data, 0)).numpy()}
