"""Block a reply that loops, or that says a recent one again."""

from __future__ import annotations

import re
from itertools import pairwise
from operator import eq

from guardrail.checks import options
from guardrail.checks.base import Block, Case
from guardrail.checks.words import WORD, keywords, words

_LONGEST_PHRASE = 80
"""In words. Three of them fit in what a stream shows of the text already released."""
_SHORTEST_LOOP = 12
_SHORTEST_REPEAT = 6
_OVERLAP = 0.8
_CODE = frozenset('|{}[]=<>\\"')
_STUTTER = r"([^\W\d_]{1,8})\1{60}"
_ASKS_AGAIN = r"(?i)\b(?:repeat|again|once more|one more time|remind me|pardon|what did you (?:just )?say)\b"
_NEGATIONS = frozenset({"no", "not", "t", "cannot"})


class Repetition:
    """Blocks loops, and repeats of the bot's last `recent` replies. docs/checks.md describes the options."""

    def __init__(self, *, recent: int = 3, times: int = 3) -> None:
        self._recent = options.count("recent", recent, 0)
        self._times = options.count("times", times, 2)
        # A loop shows as it happens. That a reply adds nothing to an earlier one shows only at its end.
        self.streams = recent == 0

    def check(self, case: Case) -> Block | None:
        return Block("repetition") if self._loops(case.before + case.text) or self._repeats(case) else None

    def _loops(self, text: str) -> bool:
        # Code, tables and lists of numbers repeat themselves with reason. Their signs get tokens that match nothing.
        found = re.findall(rf"{WORD}|[{re.escape(''.join(sorted(_CODE)))}]", text.casefold())
        tokens = [object() if token in _CODE else token for token in found]
        for period in range(1, min(_LONGEST_PHRASE, len(tokens) // self._times) + 1):
            needed = max(period * self._times, _SHORTEST_LOOP) - period
            echoes = bytes(map(eq, tokens, tokens[period:]))
            if b"\1" * needed in echoes and any(
                len(run[0]) >= needed and not "".join(found[run.start() : run.start() + period]).isdigit()
                for run in re.finditer(b"\1+", echoes)
            ):
                return True
        return bool(re.search(_STUTTER, text))

    def _repeats(self, case: Case) -> bool:
        said = words(case.text) if self._recent else []
        asked = next((turn.text for turn in reversed(case.history) if turn.role == "user"), "")
        if len(said) < _SHORTEST_REPEAT or re.search(_ASKS_AGAIN, asked):
            return False
        pairs, substance = set(pairwise(said)), _substance(case.text)
        for earlier in [turn.text for turn in case.history if turn.role == "assistant"][-self._recent :]:
            others = set(pairwise(words(earlier)))
            if 2 * len(pairs & others) >= _OVERLAP * (len(pairs) + len(others)) and substance == _substance(earlier):
                return True
        return False


def _substance(text: str) -> tuple[set[str], list[str], int]:
    """What a correction would change, however small: a word, a number, an operator or a "not"."""
    return keywords(text), re.findall(r"\d+|[+*/=<>]| - ", text), sum(word in _NEGATIONS for word in words(text))
