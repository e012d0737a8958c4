"""Cut a stream into pieces that can be judged, the same way however it is chunked."""

from __future__ import annotations

import re
import unicodedata

from guardrail.classifiers.normalize import SPACED_LETTER

HOLD = 400
"""Text with no sentence end is cut after about this many characters."""

_END = re.compile(r"""[.!?…]["'”’)\]*_]{0,3}\s|[。！？]""")
_NOT_AN_END = re.compile(r"(?:\b(?:mrs?|ms|dr|prof|st|vs|e\.g|i\.e)|(?-i:(?<![\w'’])[A-HJ-Z])|^ *\d+)\.$", re.I | re.M)
_LETTER = re.compile(SPACED_LETTER)
# In order of preference. A space between digits or capitals may be inside a card or an account number.
_BREAKS = (re.compile(r"\n"), re.compile(r"(?<![\dA-Z)+.-])\s|\s(?=[a-z])"), re.compile(r"\s"))
_JOINERS = frozenset("'’-_@./:%+=&?#*~")


class Splitter:
    def __init__(self) -> None:
        self.held = ""
        self._searched = 0
        self._unbroken = HOLD

    def feed(self, text: str) -> list[str]:
        """The pieces that `text` completes."""
        held, pieces, start = self.held + text, [], 0
        while cut := self._sentence_end(held, start) or self._hold_end(held, start):
            pieces.append(held[start:cut])
            start, self._searched, self._unbroken = cut, 0, HOLD
        self.held = held[start:]
        self._searched = max(0, min(len(self.held), HOLD) - 5)
        return pieces

    def _sentence_end(self, text: str, start: int) -> int:
        for end in _END.finditer(text, start + self._searched, start + HOLD):
            if not _NOT_AN_END.search(text[max(start, end.start() - 8) : end.start() + 1]):
                return end.end()
        return 0

    def _hold_end(self, text: str, start: int) -> int:
        if len(text) - start <= HOLD:
            return 0
        if self._unbroken == HOLD:
            stretch = text[start : start + HOLD + 1]
            for pattern in _BREAKS:
                if cuts := [found.end() for found in pattern.finditer(stretch, HOLD // 2) if found.end() <= HOLD]:
                    return start + cuts[-1]
        for cut in range(start + self._unbroken, len(text)):
            if _between_words(text[cut - 1], text[cut], patient=cut - start < 2 * HOLD):
                return cut
        self._unbroken = len(text) - start
        return 0


def _between_words(left: str, right: str, *, patient: bool) -> bool:
    """While `patient`, the punctuation inside an address or a link does not count as a break."""
    if any(unicodedata.category(side) in ("Mn", "Mc", "Cf") for side in (left, right)):
        return False
    return not all(_LETTER.match(side) or (patient and side in _JOINERS) for side in (left, right))
