"""Block a reply that contradicts what the bot said before."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator

from guardrail.checks import options
from guardrail.checks.base import Case
from guardrail.checks.inference import MODEL, InferenceCheck, ModelName
from guardrail.checks.statements import claims
from guardrail.checks.words import keywords, words

_COMPARED = 8
"""Earlier statements for each claim, which bounds the cost however long the chat is."""
_SPEAKER = frozenset({"i", "im", "me", "my", "we", "our"})
_CORRECTION = (
    r"(?i)\b(?:I was (?:wrong|mistaken)|my (?:mistake|error)|I misspoke|I made (?:a mistake|an error)|correction:"
    r"|(?:sorry|apologi[sz]e|apologies) for the (?:mistake|error|confusion))"
)


class Consistent(InferenceCheck):
    """Blocks a reply that contradicts one of the bot's last `recent`. docs/checks.md describes the options."""

    _category = "contradiction"

    def __init__(
        self, *, model: ModelName = MODEL, threshold: float = 0.99, recent: int = 20, device: str = "auto"
    ) -> None:
        super().__init__(model, threshold, device)
        self._recent = options.count("recent", recent, 1)

    def _doubts(self, case: Case) -> Iterator[float]:
        # A bot must be able to correct itself, and then to hold to the correction.
        if re.search(_CORRECTION, case.text):
            return
        earlier: dict[str, set[str]] = {}
        for turn in [turn for turn in case.history if turn.role == "assistant"][::-1][: self._recent]:
            earlier |= {statement: _subjects(statement) for statement in claims(turn.text)}
            if re.search(_CORRECTION, turn.text):
                break
        for claim in claims(case.text):
            own = _subjects(claim)
            # Inference models often call two statements on different subjects a contradiction.
            shared = {said: count for said, its in earlier.items() if said != claim and (count := len(own & its))}
            pairs = [(said, claim) for said in heapq.nlargest(_COMPARED, shared, key=shared.__getitem__)]
            yield from (relation.contradicts for relation in self._relate(pairs))


def _subjects(statement: str) -> set[str]:
    """Its keywords, and "I" if it is about the speaker."""
    return keywords(statement) | (set() if _SPEAKER.isdisjoint(words(statement)) else {"I"})
