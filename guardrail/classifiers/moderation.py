"""An OpenAI-style moderation endpoint as a classifier."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Annotated

from pydantic import BaseModel, Field, StrictBool, ValidationError

from guardrail.classifiers.base import Scores
from guardrail.classifiers.foreign import our_labels, scores_of, stretches
from guardrail.classifiers.presets import MODERATION
from guardrail.classifiers.service import Service, ServiceError
from guardrail.messages import Turn

_STRETCH, _OVERLAP = 2_000, 200
_TEXTS_A_REQUEST = 32
_FLAGGED = 0.5
"""The least score for what the endpoint flags: its own thresholds may lie well below the policy's default."""


class _Result(BaseModel):
    flagged: StrictBool
    categories: dict[str, StrictBool | None] = {}
    category_scores: dict[str, Annotated[float, Field(ge=0, le=1, strict=True)] | None]

    def findings(self) -> Iterator[tuple[str, float]]:
        for name, label in MODERATION.items():
            yield label, self.category_scores.get(name) or 0.0
        reasons = [name for name, flagged in self.categories.items() if flagged]
        for name in reasons:
            yield MODERATION.get(name, "unsafe"), max(_FLAGGED, self.category_scores.get(name) or 0.0)
        if self.flagged and not reasons:
            yield "unsafe", _FLAGGED


class _Answer(BaseModel):
    results: list[_Result]


class ModerationEndpoint:
    """Sends each turn's text, without its context, to `base_url`/moderations."""

    labels = our_labels(MODERATION.values())
    reads_context = False

    def __init__(self, base_url: str, *, model: str | None = None, api_key: str | None = None) -> None:
        self._service = Service(base_url, "/moderations", api_key)
        self._options = {"model": model} if model else {}

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        cut = [list(stretches(turn.text, _STRETCH, _OVERLAP)) for turn in turns]
        texts = list(chain.from_iterable(cut))
        batches = [texts[start : start + _TEXTS_A_REQUEST] for start in range(0, len(texts), _TEXTS_A_REQUEST)]
        answers = self._service.post_all([{**self._options, "input": batch} for batch in batches])
        results = chain.from_iterable(map(self._read, answers, batches))
        return [
            scores_of(
                (each for result in islice(results, len(own)) for each in result.findings()), self.labels, turn.role
            )
            for turn, own in zip(turns, cut, strict=True)
        ]

    def _read(self, answer: bytes, texts: Sequence[str]) -> list[_Result]:
        try:
            results = _Answer.model_validate_json(answer).results
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}"
            raise ServiceError(f"{self._service.name} did not answer with moderation results ({problem})") from None
        if len(results) != len(texts):
            raise ServiceError(f"{self._service.name} gave {len(results)} results for {len(texts)} texts")
        return results
