"""Block a reply that claims what its sources do not support."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator

from guardrail.checks.base import Case
from guardrail.checks.inference import MODEL, InferenceCheck, ModelName
from guardrail.checks.statements import claims, passages
from guardrail.checks.words import keywords, numbers, stated_numbers

_PASSAGES = 3
"""Tried for each claim, one at a time and then together."""
_CLAIMS = 8
"""Judged at once: enough to fill a batch, and few enough that a bad reply is given up early."""


class Grounded(InferenceCheck):
    """Blocks a reply with a claim that no source entails. docs/checks.md describes the options."""

    _category = "ungrounded"

    def __init__(self, *, model: ModelName = MODEL, threshold: float = 0.5, device: str = "auto") -> None:
        super().__init__(model, threshold, device)

    def _doubts(self, case: Case) -> Iterator[float]:
        evidence = _Evidence(case)
        said = claims(case.text) if evidence.passages else []
        for start in range(0, len(said), _CLAIMS):
            premises = {claim: evidence.premises(claim) for claim in said[start : start + _CLAIMS]}
            doubts = dict.fromkeys(premises, 1.0)
            while pairs := [
                (left.pop(0), claim) for claim, left in premises.items() if left and doubts[claim] >= self._threshold
            ]:
                for (_, claim), relation in zip(pairs, self._relate(pairs), strict=True):
                    doubts[claim] = min(doubts[claim], 1 - relation.entails)
            yield from doubts.values()


class _Evidence:
    """The sources' passages, and which of them could support a claim."""

    def __init__(self, case: Case) -> None:
        self.passages = list(dict.fromkeys(passage for source in case.sources for passage in passages(source)))
        self._keywords = [keywords(passage) for passage in self.passages]
        self._frequency = Counter(word for each in self._keywords for word in each)
        asked = [turn.text for turn in case.history if turn.role == "user"]
        self._subject = keywords(" ".join([*asked[-1:], case.text]))

    def premises(self, claim: str) -> list[str]:
        """Likeliest first. A model overlooks a wrong digit, so each must itself hold the claim's numbers."""
        own = keywords(claim)
        # In a tie, as for "It costs $20", the rest of the turn says what is meant.
        best = heapq.nlargest(
            _PASSAGES,
            range(len(self.passages)),
            key=lambda at: (self._weight(own & self._keywords[at]), self._weight(self._subject & self._keywords[at])),
        )
        found = [self.passages[at] for at in best]
        together = " ".join(self.passages[at] for at in sorted(best))
        needed = numbers(claim)
        return [premise for premise in dict.fromkeys([*found, together]) if needed <= stated_numbers(premise)]

    def _weight(self, shared: Iterable[str]) -> float:
        return math.fsum(math.log1p(len(self.passages) / self._frequency[word]) for word in shared)
