"""The pretrained models that are checked: how each is loaded, fed and trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Arrays = dict[str, Any]

BATCH, UPDATES = 4, 10
ROWS = 2 * BATCH  # each batch comes back five times, so that the loss depends on the updates
LENGTH = 16
WEIGHT_DECAY = 0.01
EPSILON = 1e-6  # a key's bias has no true gradient, and a smaller one makes steps of its rounding noise


def images(random: np.random.Generator) -> Arrays:
    coarse = random.standard_normal((ROWS, 3, 14, 14), np.float32).repeat(16, 2).repeat(16, 3)
    return {"pixel_values": coarse + random.standard_normal(coarse.shape, np.float32) / 4}


def labelled_images(random: np.random.Generator) -> Arrays:
    return {**images(random), "label": random.integers(1000, size=ROWS)}


def tokens(random: np.random.Generator) -> Arrays:
    """Rows of unequal length, so that devices count different numbers of tokens."""
    mask = np.arange(LENGTH) < random.integers(LENGTH // 2, LENGTH + 1, (ROWS, 1))
    return {"input_ids": random.integers(1000, 20000, mask.shape) * mask, "attention_mask": mask.astype(np.int64)}


def typed_tokens(random: np.random.Generator) -> Arrays:
    return {**tokens(random), "token_type_ids": random.integers(2, size=(ROWS, LENGTH))}


def labelled_tokens(random: np.random.Generator) -> Arrays:
    return {**tokens(random), "label": random.integers(2, size=ROWS)}


def targets(random: np.random.Generator) -> Arrays:
    ids = random.integers(1000, 20000, (ROWS, LENGTH // 2 + 1))
    counted = np.arange(LENGTH // 2) < random.integers(2, LENGTH // 2 + 1, (ROWS, 1))
    return {"decoder_input_ids": ids[:, :-1].copy(), "label": np.where(counted, ids[:, 1:], -100)}


def translations(random: np.random.Generator) -> Arrays:
    return {**tokens(random), **targets(random)}


def speech(random: np.random.Generator) -> Arrays:
    """Without a mask the decoder looks for packed rows, with an op that does not export."""
    data = {"input_features": random.standard_normal((ROWS, 80, 3000), np.float32) / 2, **targets(random)}
    return {**data, "decoder_attention_mask": (data["label"] != -100).astype(np.int64)}


@dataclass(frozen=True)
class Case:
    repository: str
    loader: str  # a class of transformers, "timm", or the path of a published ONNX file
    make_data: Callable[[np.random.Generator], Arrays]
    loss: str = "cross-entropy"
    optimizer: str = "adamw"
    lr: float = 2e-5
    frozen: str = ""  # a stored table, which would otherwise train
    lora: int = 0

    @property
    def is_published(self) -> bool:
        return self.loader.endswith(".onnx")

    def data(self) -> Arrays:
        return self.make_data(np.random.default_rng(0))


def inputs_of(data: Arrays, batch: int = 0) -> Arrays:
    return {name: rows[batch * BATCH : (batch + 1) * BATCH] for name, rows in data.items() if name != "label"}


GPT2 = Case("distilbert/distilgpt2", "AutoModelForCausalLM", tokens, loss="next-token")
CASES = {
    "minilm": Case("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", typed_tokens, loss="mse"),
    # Under SGD, BatchNorm over four images magnifies rounding until PyTorch disagrees with itself.
    "resnet18": Case("timm/resnet18.a1_in1k", "timm", labelled_images),
    "distilbert": Case("distilbert/distilbert-base-uncased", "AutoModelForSequenceClassification", labelled_tokens),
    "distilgpt2": GPT2,
    "distilgpt2-lora": replace(GPT2, lora=8, lr=1e-3),
    "t5": Case("google-t5/t5-small", "AutoModelForSeq2SeqLM", translations, lr=1e-4),
    "whisper": Case(
        "openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", speech, frozen="encoder.embed_positions.weight"
    ),
    "vit": Case(
        "google/vit-base-patch16-224", "AutoModelForImageClassification", labelled_images, optimizer="sgd", lr=2e-4
    ),
}
