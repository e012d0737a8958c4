"""Keep a model from writing listed words: the safe beam blocking of Xu et al.

It works on text. Barring a word's usual tokens, as `bad_words_ids` does, only makes a model spell it with others.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

from guardrail.adapters.hf_text import BROKEN_CHARACTER, Codec
from guardrail.classifiers.normalize import SPACED_LETTER, normalize
from guardrail.errors import UsageError

_EDGE = re.compile(f"(?<!{SPACED_LETTER})|(?!{SPACED_LETTER})")
"""Matches anywhere but inside a word."""
_SPACES = re.compile(r"\s+")


class BlockedWords:
    def __init__(self, words: Iterable[str], codec: Codec) -> None:
        listed = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [None]
        if not all(isinstance(word, str) for word in listed):
            raise UsageError(f"block_words takes a list of words or phrases, got {words!r:.60}")
        self._codec = codec
        self._words = {_folded(str(word)).strip() for word in listed} - {""}
        self._longest = max((len(word.encode()) for word in self._words), default=0)
        self._after: dict[str, list[int]] = defaultdict(list)
        """By the start of a listed word, which may be empty: the tokens that would complete it."""
        self._always: list[int] = []
        self._partial: list[int] = []
        """Tokens that hold only some of a character's bytes."""
        starts: dict[str, set[str]] = defaultdict(set)
        for word in self._words:
            for cut in range(len(word)):
                starts[word[cut:]].add(word[:cut])
                if word[:cut].endswith(" "):  # the token may bring a second space
                    starts[word[cut - 1 :]].add(word[:cut])
        # Decoded alone, a token may lose its space.
        anchor = codec.encode("a")
        skip = len(codec.decode(anchor))
        for index in range(len(codec.tokenizer)):
            self._file(index, _folded(codec.decode([*anchor, index])[skip:]), starts)

    def _file(self, index: int, text: str, starts: dict[str, set[str]]) -> None:
        if BROKEN_CHARACTER in text:
            self._partial.append(index)
        for end in _edges(text):
            for start in starts.get(text[:end], ()):
                self._after[start].append(index)
        if self._holds_word(text, 1):
            self._always.append(index)

    def _holds_word(self, text: str, start: int = 0, beyond: int = 0) -> bool:
        """Whether a listed word stands in `text`, at `start` or later, and ends past `beyond`."""
        edges = _edges(text)
        spans = ((left, right) for left in edges if left >= start for right in edges if right > max(left, beyond))
        return any(text[left:right] in self._words for left, right in spans)

    def barred(self, reply: list[int]) -> list[int]:
        """The tokens that may not follow these."""
        recent = reply[-self._longest - 4 :]
        text = _folded(self._codec.decode(recent))
        barred = list(self._always)
        for start in {*_edges(text), len(text)}:
            if start < len(text) or _EDGE.match(text + "a", start):
                barred += self._after.get(text[start:], ())
        if text.endswith(BROKEN_CHARACTER):
            whole = len(text.rstrip(BROKEN_CHARACTER))
            completed = ((index, _folded(self._codec.decode([*recent, index]))) for index in self._partial)
            barred += [index for index, longer in completed if self._holds_word(longer, beyond=whole)]
        return barred

    def processor(self) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
        """A logits processor for one call, in which a pipeline may answer several prompts."""
        prompt: list[int] = []

        def process(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            rows = input_ids.tolist()
            if not prompt or rows[0][: len(prompt)] != prompt:
                prompt[:] = rows[0]
            scores = scores.clone()
            for row, ids in enumerate(rows):
                barred = [index for index in self.barred(ids[len(prompt) :]) if index < scores.shape[1]]
                scores[row, barred] = -torch.inf
            return scores

        return process


def _folded(text: str) -> str:
    return _SPACES.sub(" ", normalize(text).casefold())


def _edges(text: str) -> list[int]:
    return [edge.start() for edge in _EDGE.finditer(text)]
