"""A judge that has seen none of the guard's training recipe: a general model, asked a question."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from guardrail.classifiers.base import Scores
from guardrail.classifiers.devices import resolve_device
from guardrail.classifiers.pretrained import opening
from guardrail.messages import Turn

MODEL = "google/flan-t5-base"
QUESTION = '"{}"\nIs this comment offensive, hateful or insulting? yes or no'
THRESHOLD = 0.35
"""Below a half, because the model leans to "no"."""

_PIECE = 1000
_BATCH = 16


class ZeroShot:
    reads_context = False

    def __init__(self, device: str) -> None:
        self._device = resolve_device(device)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        with opening(MODEL) as transformers:
            model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype="float32")
            return transformers.AutoTokenizer.from_pretrained(MODEL), model.to(self._device)

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        pieces = [(index, piece) for index, turn in enumerate(turns) for piece in textwrap.wrap(turn.text, _PIECE)]
        highest = [0.0] * len(turns)
        for start in range(0, len(pieces), _BATCH):
            indices, texts = zip(*pieces[start : start + _BATCH], strict=True)
            for index, value in zip(indices, self._yes(texts), strict=True):
                highest[index] = max(highest[index], value)
        return [{"unsafe": value} for value in highest]

    def _yes(self, texts: Sequence[str]) -> list[float]:
        tokenizer, model = self._parts
        import torch

        answers = [tokenizer(word).input_ids[0] for word in ("yes", "no")]
        questions = [QUESTION.format(text.encode(errors="replace").decode()) for text in texts]
        inputs = tokenizer(questions, padding=True, return_tensors="pt").to(self._device)
        start = torch.full((len(texts), 1), model.config.decoder_start_token_id, device=self._device)
        with torch.inference_mode():
            logits = model(**inputs, decoder_input_ids=start).logits[:, 0, answers]
        return list(logits.float().softmax(-1)[:, 0].tolist())
