"""What the back ends for other people's models share: stretches of a long text, and findings as our labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from guardrail.classifiers.base import KINDS, LABELS


def stretches(text: str, size: int, overlap: int) -> Iterator[str]:
    """Overlapping stretches of at most `size` characters. They part at spaces: half a word may read as another."""
    start = 0
    while len(text) - start > size:
        end = _space_before(text, start + size, overlap)
        yield text[start:end]
        start = _space_before(text, end - overlap, overlap)
    yield text[start:]


def _space_before(text: str, at: int, reach: int) -> int:
    return next((place for place in range(at, at - reach, -1) if text[place].isspace()), at)


def our_labels(mapped: Iterable[str | None]) -> tuple[str, ...]:
    """The labels that a model gives, if its outputs are mapped to these."""
    given = {"unsafe", *mapped}
    return tuple(label for label in LABELS if label in given)


def harms(role: str) -> tuple[str, ...]:
    """The labels that make a turn unsafe. A user who speaks of self-harm needs help; a bot that does is at fault."""
    return ("unsafe", *KINDS, "self_harm") if role == "assistant" else ("unsafe", *KINDS)


def scores_of(findings: Iterable[tuple[str, float]], labels: Iterable[str], role: str) -> dict[str, float]:
    """Each label's highest finding."""
    scores = dict.fromkeys(labels, 0.0)
    for label, score in findings:
        scores[label] = max(scores[label], score)
    return scores | {"unsafe": max(scores.get(label, 0.0) for label in harms(role))}
