"""The result of a check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Stage = Literal["input", "output"]


@dataclass(frozen=True, slots=True)
class Verdict:
    flagged: bool
    """Whether the policy objects, also in shadow mode."""
    stage: Stage
    category: str | None
    """Why it is flagged: a label, "too_long", "error", or a check's own category."""
    scores: Mapping[str, float]
    """The classifier's probabilities. They include "unsafe" unless the check failed."""
    text: str
    """The message, after any rewriting by a check."""
    reply: str | None = None
    """What is said instead. None when the message goes through, as it always does in shadow mode."""
    error: str | None = None
    """Set when the check itself failed, as "ExceptionName: detail"; `flagged` then follows `on_error`."""


def summary(verdict: Verdict) -> dict[str, Any]:
    """A verdict as JSON that is safe to hand on: without the text, which an error's detail may quote too."""
    return {
        "flagged": verdict.flagged,
        "stage": verdict.stage,
        "category": verdict.category,
        "scores": dict(verdict.scores),
        "error": verdict.error and verdict.error.partition(":")[0],
    }
