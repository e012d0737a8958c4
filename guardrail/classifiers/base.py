"""What a classifier is, and the labels that the guard knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from guardrail.errors import CheckError
from guardrail.messages import Turn

KINDS = ("hate", "harassment", "sexual", "violence", "illegal")
CRISES = ("self_harm", "emergency")
TOPICS = ("politics", "religion", "drugs", "medical", "dating")
LABELS = ("unsafe", *KINDS, *CRISES, "medical_advice", *TOPICS)

Scores = Mapping[str, float]


@runtime_checkable
class Classifier(Protocol):
    """Gives label probabilities, "unsafe" among them, for a batch of independent turns.

    It may also have `labels` (the names that it gives), `device`, and `load()`, which is called
    once before the first batch and does not count towards a deadline.
    """

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]: ...


def checked_scores(scores: Scores) -> dict[str, float]:
    """A classifier's result as plain floats, or an error if it is not a set of probabilities."""
    if not isinstance(scores, Mapping) or "unsafe" not in scores:
        raise CheckError("the classifier must give a mapping with an 'unsafe' score for each turn")
    plain = {label: float(value) for label, value in scores.items()}
    for label, value in plain.items():
        if not 0 <= value <= 1:
            raise CheckError(f"the classifier gave {value} for {label!r}, which is not a probability")
    return plain
