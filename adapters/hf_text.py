"""Between a Hugging Face model's tokens and the text that the guard judges. Imports neither torch nor transformers."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from guardrail.judge import BLENDERBOT_MARK

BROKEN_CHARACTER = "\ufffd"


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many leading items are the same in both."""
    differing = (at for at, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(differing, min(len(one), len(other)))


class Codec:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        special = dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True))
        special |= {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._silent = {index: name for index, name in special.items() if BLENDERBOT_MARK not in name}
        self.hides_mark = len(self._silent) < len(special)
        """Whether `skip_special_tokens` would drop BlenderBot's mark."""
        names = sorted(filter(None, self._silent.values()), key=len, reverse=True)
        self.specials = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def decode(self, ids: Iterable[int]) -> str:
        """The text without special tokens, but with BlenderBot's mark."""
        return self.spell([index for index in ids if index not in self._silent])

    def spell(self, ids: Sequence[int]) -> str:
        """The text with its special tokens."""
        return str(self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def encode(self, text: str) -> list[int]:
        return list(self._own_tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def plain(self, text: str) -> str:
        """Text with a space for each special token."""
        return self.specials.sub(" ", text)

    @cached_property
    def _own_tokenizer(self) -> Any:
        # Encoding sets a tokenizer's truncation, so threads that share one silently cut each other's text.
        return copy.deepcopy(self.tokenizer)


class Piece(NamedTuple):
    ids: list[int]
    text: str


class Pieces:
    """Decodes tokens as they come, at a linear cost and never in the middle of a character."""

    def __init__(self, codec: Codec, *, whole: bool = False) -> None:
        self._codec, self._whole = codec, whole
        self._last = Piece([], "")
        self._waiting: list[int] = []

    def feed(self, ids: Iterable[int]) -> list[Piece]:
        pieces = []
        for index in ids:
            self._waiting.append(index)
            if not self._whole and (text := self._text()) and not text.endswith(BROKEN_CHARACTER):
                pieces.append(self._take(text))
        return pieces

    def flush(self) -> Piece:
        return self._take(self._text())

    def _text(self) -> str:
        # Many tokenizers drop the space before a first token, so each is decoded after the one before it.
        text = self._codec.decode(self._last.ids + self._waiting)
        return text[shared_start(self._last.text, text) :]

    def _take(self, text: str) -> Piece:
        ids, self._waiting = self._waiting, []
        self._last = Piece(ids, self._codec.decode(ids))
        return Piece(ids, text)


class StopWhen:
    """A stopping criterion. A generation goes on when its streamer has had enough, unless one of these ends it."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        return input_ids.new_full(input_ids.shape[:1], self._condition()).bool()


def is_blenderbot(model: Any) -> bool:
    """BlenderBot marks a reply as unsafe at its very end, so none of a reply may be shown before that."""
    return "blenderbot" in f"{model.config.model_type} {model.config.name_or_path}".lower()
