"""Any Hugging Face sequence classifier, and the choice of a back end for a model's name."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from guardrail.classifiers.base import Classifier, Scores
from guardrail.classifiers.devices import resolve_device
from guardrail.classifiers.heads import Head
from guardrail.classifiers.presets import PRESETS, Activation
from guardrail.classifiers.pretrained import context_length, load_tokenizer, opening
from guardrail.classifiers.windows import Window, pieces, spans, window_logits
from guardrail.errors import UsageError
from guardrail.messages import Turn

_WINDOW = 128
"""Tokens. A model may read more, but one insult is lost in a long window."""
_POSITION_OFFSET = 2
"""RoBERTa's 514 positions hold 512 tokens."""


def from_hub(name: str, device: str) -> Classifier:
    """The classifier for a hub id, a transformers folder or a URL."""
    if re.match(r"https?://", name, re.IGNORECASE):
        return _from_url(name)
    model = re.sub(r"[\W_]", "", PurePath(name).name.lower())
    if "llamaguard" in model:
        from guardrail.classifiers.llama_guard import LlamaGuard

        return LlamaGuard(name, device=device)
    if "qwen3guard" in model:
        from guardrail.classifiers.qwen_guard import Qwen3Guard

        return Qwen3Guard(name, device=device)
    return HubClassifier(name, device=device)


def _from_url(url: str) -> Classifier:
    if url.partition("?")[0].rstrip("/").endswith("/moderations"):
        from guardrail.classifiers.moderation import ModerationEndpoint

        return ModerationEndpoint(url)
    from guardrail.classifiers.remote import Remote

    return Remote(url, api_key=os.environ.get("GUARDRAIL_REMOTE_KEY"))


class HubClassifier:
    """A sequence classifier from the hub or a folder. It is loaded at once, so that no check waits for a download.

    `labels` maps the model's outputs, by name or index, to the guard's labels; those left out are ignored.
    """

    reads_context = False

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        labels: Mapping[Any, str | None] | None = None,
        activation: Activation | None = None,
        device: str = "auto",
    ) -> None:
        if activation not in (None, "sigmoid", "softmax"):
            raise UsageError(f"activation must be 'sigmoid' or 'softmax', got {activation!r:.40}")
        name, self.device = os.path.expanduser(model), resolve_device(device)
        if preset := PRESETS.get(name.lower()):
            labels, activation = preset.labels if labels is None else labels, activation or preset.activation
        with opening(name) as transformers:
            from guardrail.classifiers.torch_backend import TorchForward, precision

            config = transformers.AutoConfig.from_pretrained(name)
            _require_classifier(name, config.architectures or ())
            names = [str(config.id2label[index]) for index in range(config.num_labels)]
            self._head = Head(name, names, config.problem_type, labels, activation)
            self._tokenizer = load_tokenizer(transformers, name)
            network, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                name, dtype=precision(self.device), output_loading_info=True
            )
            if lacking := sorted(report["missing_keys"]):
                raise UsageError(f"{name} lacks the weights {', '.join(lacking[:3])}, so its scores would be random")
            self._lock = threading.Lock()
            self._before, self._after = self._frame()
            padding = config.get_text_config().pad_token_id
            self._forward = TorchForward(_Logits(network.to(self.device), padding or 0), self.device)  # type: ignore[arg-type]
        # A model that reads its verdict off the last token can only find that in a batch by the padding.
        self._budget = 0 if padding is None or config.model_type == "xlnet" else self._forward.budget
        room = context_length(config, self._tokenizer) - len(self._before + self._after) - _POSITION_OFFSET
        self._window = min(_WINDOW, room)
        self.labels = self._head.labels

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        if not turns:
            return []
        cut = [self._windows(turn.text) for turn in turns]
        logits = window_logits([window for windows in cut for window in windows], self._forward, self._budget)
        each = np.split(logits, np.cumsum([len(windows) for windows in cut[:-1]], dtype=int))
        return [self._head.scores(rows, turn.role) for rows, turn in zip(each, turns, strict=True)]

    def _windows(self, text: str) -> list[Window]:
        ids = [index for piece in pieces(text) for index in self._encode(piece)]
        framed = (
            self._before + ids[a:b] + self._after for a, b in spans(len(ids), self._window, self._window * 3 // 4)
        )
        return [Window(each, len(each)) for each in framed]

    def _encode(self, text: str, *, framed: bool = False) -> list[int]:
        with self._lock:  # each call sets the tokenizer's options, which threads would race for
            options = {"split_special_tokens": True, "truncation": False, "verbose": False}
            return list(self._tokenizer.encode(text, add_special_tokens=framed, **options))

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text."""
        bare, framed = self._encode("a"), self._encode("a", framed=True)
        start = next(at for at in range(len(framed)) if framed[at : at + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]


class _Logits:
    def __init__(self, network: Any, padding: int) -> None:
        self._network, self._padding = network, padding

    def __call__(self, ids: Any, segments: Any, mask: Any) -> Any:
        return self._network(input_ids=ids.masked_fill(mask == 0, self._padding), attention_mask=mask).logits


def _require_classifier(name: str, architectures: Sequence[str]) -> None:
    if architectures and not any("Classif" in each and "TokenClassif" not in each for each in architectures):
        raise UsageError(
            f"{name} is a {architectures[0]}, not a sequence classifier. "
            "For a model that writes its verdict, see LlamaGuard and Qwen3Guard in guardrail.classifiers"
        )
