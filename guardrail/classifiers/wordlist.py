"""The smallest classifier."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from guardrail.classifiers.base import KINDS, LABELS, Scores
from guardrail.classifiers.normalize import SPACED_LETTER, normalize
from guardrail.errors import UsageError
from guardrail.messages import Turn
from guardrail.settings import unknown


class WordList:
    """Scores 1 where a listed word or phrase stands whole in the text, in any case, and 0 elsewhere.

    Give a list for the label "unsafe", or a mapping from labels to lists.
    """

    def __init__(self, words: Iterable[str] | Mapping[str, Iterable[str]]) -> None:
        lists = words if isinstance(words, Mapping) else {"unsafe": words}
        for label in lists:
            if label not in LABELS:
                raise UsageError(unknown("label", label, LABELS))
        self._patterns = {label: _pattern(entries) for label, entries in {"unsafe": (), **lists}.items()}
        self.labels = tuple(self._patterns)

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        return [self._score(normalize(turn.text).casefold()) for turn in turns]

    def _score(self, text: str) -> Scores:
        scores = {label: float(bool(pattern.search(text))) for label, pattern in self._patterns.items()}
        return scores | {"unsafe": max(scores.get(label, 0.0) for label in ("unsafe", *KINDS))}


def _pattern(entries: Iterable[str]) -> re.Pattern[str]:
    if isinstance(entries, str):
        raise UsageError(f"WordList takes a list of words, not one string: write [{entries!r}]")
    options = []
    for entry in entries:
        if words := normalize(entry).casefold().split():
            end = f"(?!{SPACED_LETTER})" if re.match(SPACED_LETTER, words[-1][-1]) else ""
            options.append(r"\s+".join(map(re.escape, words)) + end)
    start = f"(?:(?<!{SPACED_LETTER})|(?!{SPACED_LETTER}))"
    return re.compile(f"{start}(?:{'|'.join(options)})" if options else "(?!)")
