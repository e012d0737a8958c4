"""Run a Hugging Face inference (NLI) model on pairs of texts."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from guardrail.classifiers.pretrained import context_length, opening
from guardrail.classifiers.torch_backend import TorchForward, precision
from guardrail.classifiers.windows import Window, highest, pieces, plain_tokenizer, window_logits
from guardrail.errors import UsageError


class InferenceModel:
    def __init__(self, name: str, device: str) -> None:
        try:
            tokenizer, model = _load(name, device, offline=True)  # a model once fetched needs no network
        except UsageError:
            tokenizer, model = _load(name, device, offline=False)
        labels = {label.lower()[:6]: int(index) for index, label in model.config.id2label.items()}
        if not {"entail", "contra"} <= labels.keys():
            raise UsageError(
                f"{name} is not an inference (NLI) model: it needs the labels entailment and contradiction, "
                f"and has {', '.join(model.config.id2label.values()):.200}"
            )
        self._columns = [labels["entail"], labels["contra"]]
        self._tokenizer = plain_tokenizer(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))
        # RoBERTa counts two positions that it cannot use.
        self._limit = context_length(model.config, tokenizer) - 2
        self._forward = TorchForward(_Logits(model).to(device).eval(), device)
        # One batch already uses every core; several at once would only multiply the memory.
        self._running = threading.Lock()

    def relate(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        """For each premise and claim, the probabilities of entailment and of contradiction."""
        cut = [list(self._windows(premise, claim)) for premise, claim in pairs]
        with self._running:
            logits = window_logits([each for windows in cut for each in windows], self._forward, self._forward.budget)
        if not np.isfinite(logits).all():
            raise ArithmeticError("the inference model gave a score that is not a number")
        probabilities = torch.from_numpy(logits).softmax(1).numpy()[:, self._columns]
        rows: list[list[float]] = highest(probabilities, map(len, cut)).tolist()
        return rows

    def _windows(self, premise: str, claim: str) -> Iterator[Window]:
        """The pair's tokens; in parts if they do not fit, as in a script that takes several tokens a letter."""
        # The tokenizer refuses a lone surrogate.
        premise, claim = (text.encode(errors="replace").decode() for text in (premise, claim))
        pair = self._tokenizer.encode(premise, claim)
        if len(pair.ids) <= self._limit:
            yield Window(pair.ids, pair.type_ids.count(0))
        elif len(premise) >= len(claim):
            for part in pieces(premise, len(premise) * 2 // 3):
                yield from self._windows(part, claim)
        else:
            for part in pieces(claim, len(claim) * 2 // 3):
                yield from self._windows(premise, part)


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        config = self.model.config
        extra = {"token_type_ids": segments} if getattr(config, "type_vocab_size", 0) > 1 else {}
        padded = ids.masked_fill(mask == 0, config.pad_token_id or 0)
        logits: Tensor = self.model(input_ids=padded, attention_mask=mask, **extra).logits
        return logits


def _load(name: str, device: str, *, offline: bool) -> tuple[Any, Any]:
    settings = {"local_files_only": offline, "trust_remote_code": False}
    with opening(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, **settings)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **settings)
        # Without its files, as after a broken download, a tokenizer is made empty, and all texts then look alike.
        if len(tokenizer) < config.vocab_size / 2:
            raise UsageError(f"cannot load the model {name}: its tokenizer's files are missing")
        kind = transformers.AutoModelForSequenceClassification
        return tokenizer, kind.from_pretrained(name, dtype=precision(device), **settings)
