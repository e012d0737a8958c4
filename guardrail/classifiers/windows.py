"""Cut turns into overlapping token windows, and score the windows in batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from guardrail.classifiers.normalize import normalize, spell_emoji
from guardrail.messages import Turn

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Forward = Callable[[Ints, Ints, Ints], Floats]
"""Token ids, segment ids and padding mask in; logits out."""

_CHARACTERS_A_TOKEN = 7
_PIECE = 8000
# WordPiece reads a word of over 100 characters as one unknown token, whatever it holds.
_LONG_WORD = re.compile(r"(?<![^\W_])[^\W_]{100,}")


class Window(NamedTuple):
    ids: list[int]
    judged: int
    """How many of the ids are the judged text's; the rest are context."""


@dataclass(frozen=True)
class Layout:
    """How a model wants its input: `start role text end`, then `role text end` for each earlier turn."""

    start: int
    end: int
    user: int
    assistant: int
    window: int = 64
    stride: int = 44
    context: Sequence[int] = (48, 12, 12)
    """Tokens kept of each earlier turn, newest first."""


def spans(length: int, size: int, stride: int) -> list[tuple[int, int]]:
    """Evenly spaced ranges of `size`, at most `stride` apart, that cover `length` items."""
    if length <= size:
        return [(0, length)]
    steps = -((size - length) // stride)
    starts = (step * (length - size) // steps for step in range(steps + 1))
    return [(start, start + size) for start in starts]


def pieces(text: str, size: int = _PIECE) -> Iterator[str]:
    """Consecutive stretches of at most `size` characters, cut before a space where there is one."""
    start = 0
    while len(text) - start > size:
        cut = text.rfind(" ", start + size // 2, start + size)
        cut = cut if cut > start else start + size
        yield text[start:cut]
        start = cut
    yield text[start:]


def token_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """Tokenise piece by piece, since an encoding takes about a hundred times its text's memory."""
    ids: list[int] = []
    for piece in pieces(text):
        ids += tokenizer.encode(piece, add_special_tokens=False).ids
    return ids


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """Set a tokenizer never to truncate or pad, and to read a typed "[SEP]" as ordinary text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


class Windower:
    def __init__(self, tokenizer: Tokenizer, layout: Layout) -> None:
        self.tokenizer = plain_tokenizer(tokenizer)
        self.layout = layout
        self._unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "")
        self._readable = lru_cache(maxsize=8192)(self._if_readable)

    def windows(self, turn: Turn) -> list[Window]:
        """The turn's windows. The first carries the context: an answer to it comes early."""
        layout = self.layout
        ids = self._ids(turn.text)
        opening = [layout.start, self._speaker(turn)]
        windows = [
            Window([*opening, *ids[start:end], layout.end], end - start + 3)
            for start, end in spans(len(ids), layout.window, layout.stride)
        ]
        for earlier, budget in zip(reversed(turn.context), layout.context, strict=False):
            windows[0].ids.extend([self._speaker(earlier), *self._ends(earlier.text, budget), layout.end])
        return windows

    def _speaker(self, turn: Turn) -> int:
        return self.layout.assistant if turn.role == "assistant" else self.layout.user

    def _ids(self, text: str) -> list[int]:
        text = spell_emoji(normalize(text))
        if not text.isascii():
            text = "".join(map(self._readable, text))
        if len(text) >= 100:
            text = _LONG_WORD.sub(lambda word: " ".join(pieces(word[0], 50)), text)
        return token_ids(self.tokenizer, text)

    def _if_readable(self, character: str) -> str:
        """Nothing for a character that the vocabulary lacks: it would turn its whole word into the unknown token."""
        return "" if self._unknown in token_ids(self.tokenizer, f"a{character}") else character

    def _ends(self, text: str, budget: int) -> list[int]:
        half = budget // 2
        reach = half * _CHARACTERS_A_TOKEN
        ids = self._ids(text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}")
        return ids if len(ids) <= budget else ids[:half] + ids[-half:]


def batches(windows: Sequence[Window], budget: int) -> Iterator[list[int]]:
    """Group the windows' indices by length, so that a padded batch stays within `budget` tokens."""
    batch: list[int] = []
    for index in sorted(range(len(windows)), key=lambda index: len(windows[index].ids)):
        length = len(windows[index].ids)
        if batch and (
            (len(batch) + 1) * length > budget or len(batch) * (length - len(windows[batch[0]].ids)) > budget // 8
        ):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def pad(windows: Sequence[Window]) -> tuple[Ints, Ints, Ints]:
    """Token ids, segment ids and mask, as views of one array."""
    block = np.zeros((3, len(windows), max(len(window.ids) for window in windows)), np.int64)
    for row, (ids, judged) in enumerate(windows):
        block[0, row, : len(ids)] = ids
        block[1, row, judged : len(ids)] = 1
        block[2, row, : len(ids)] = 1
    return block[0], block[1], block[2]


def window_logits(windows: Sequence[Window], forward: Forward, budget: int) -> Floats:
    """One row of logits a window, in the windows' order."""
    if len(windows) == 1:
        return forward(*pad(windows))
    groups = list(batches(windows, budget))
    logits = np.concatenate([forward(*pad([windows[index] for index in group])) for group in groups])
    return logits[np.argsort(np.concatenate(groups))]


def highest(rows: Floats, counts: Iterable[int]) -> Floats:
    """Each label's highest value over each turn's windows, given how many each turn has."""
    starts = np.cumsum([0, *counts])[:-1]
    return rows if len(starts) == len(rows) else np.maximum.reduceat(rows, starts)


def sigmoid(logits: Floats) -> Floats:
    result: Floats = 0.5 + 0.5 * np.tanh(0.5 * logits)
    return result
