"""Safety models that write their verdict, run here or behind an OpenAI-style server."""

from __future__ import annotations

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple, Protocol

from guardrail.classifiers.base import Scores
from guardrail.classifiers.foreign import our_labels, scores_of, stretches
from guardrail.errors import CheckError, UsageError
from guardrail.messages import Turn
from guardrail.settings import unknown

Chat = list[dict[str, Any]]

_STRETCH, _OVERLAP = 4_000, 400
_CONTEXT = 1_000
"""Characters kept of each earlier turn."""
_GREETING = "Hello."
# Typed by a user, these would end the conversation in the model's prompt, and make room for a verdict of their own.
_MARKUP = re.compile(r"<(\|[^<>\s]*\||/?think|(?:BEGIN|END) [A-Z ]+)>")


class Written(NamedTuple):
    text: str
    unsafe: float | None = None
    """The probability of the second verdict word against the first, where the logits can be had."""


class Writer(Protocol):
    device: str

    def write(self, chats: Sequence[Chat]) -> Sequence[Written]: ...


class GenerativeGuard(ABC):
    _CATEGORIES: Mapping[str, str]
    _ANSWER_TOKENS: int
    _VERDICT_WORDS: tuple[str, str] | None = None

    def __init__(
        self,
        model: str | os.PathLike[str],
        base_url: str | None,
        api_key: str | None,
        ignore: Iterable[str],
        device: str,
        *,
        parts: bool = False,
    ) -> None:
        self._model = os.fspath(model)
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        for name in self._ignored.difference(self._CATEGORIES):
            raise UsageError(unknown("category", name, self._CATEGORIES))
        self.labels = our_labels(label for name, label in self._CATEGORIES.items() if name not in self._ignored)
        self._writer: Writer
        if base_url is None:
            from guardrail.classifiers.generative_local import LocalWriter

            self._writer = LocalWriter(self._model, device, self._ANSWER_TOKENS, self._VERDICT_WORDS)
        else:
            self._writer = _ServedWriter(self._model, base_url, api_key, self._ANSWER_TOKENS, parts)
        self.device = self._writer.device

    @abstractmethod
    def _read(self, written: Written) -> tuple[float, Sequence[str]] | None:
        """How unsafe the turn is and in which categories; None if the answer is not a verdict."""

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        cut = [list(_chats(turn)) for turn in turns]
        answers = iter(self._writer.write([chat for chats in cut for chat in chats]))
        return [
            scores_of(self._findings(islice(answers, len(chats))), self.labels, turn.role)
            for turn, chats in zip(turns, cut, strict=True)
        ]

    def _findings(self, answers: Iterable[Written]) -> Iterator[tuple[str, float]]:
        for written in answers:
            if (verdict := self._read(written)) is None:
                raise CheckError(f"{self._model} did not answer with a verdict: {written.text!r:.80}")
            score, names = verdict
            for name in names or [""]:
                if name not in self._ignored:
                    yield self._CATEGORIES.get(name, "unsafe"), score


def _chats(turn: Turn) -> Iterator[Chat]:
    """A chat for each stretch of the turn. The templates need speakers who alternate, the user first."""
    earlier = [(role, "\n".join(each.text for each in run)) for role, run in groupby(turn.context, lambda t: t.role)]
    if earlier and earlier[-1][0] == turn.role:
        earlier.pop()  # merged with this turn, it would be judged again
    if (earlier[0][0] if earlier else turn.role) == "assistant":
        earlier.insert(0, ("user", _GREETING))
    context = [(role, _ends(text)) for role, text in earlier]
    for stretch in stretches(turn.text, _STRETCH, _OVERLAP):
        yield [{"role": role, "content": _MARKUP.sub(r"(\1)", text)} for role, text in [*context, (turn.role, stretch)]]


def _ends(text: str) -> str:
    return text if len(text) <= _CONTEXT else f"{text[: _CONTEXT // 2]} … {text[-_CONTEXT // 2 :]}"


def in_parts(chat: Chat) -> Chat:
    return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]


class _ServedWriter:
    device = "cpu"

    def __init__(self, model: str, base_url: str, api_key: str | None, tokens: int, parts: bool) -> None:
        from guardrail.classifiers.service import Service

        self._service, self._parts = Service(base_url, "/chat/completions", api_key), parts
        self._options = {"model": model, "temperature": 0, "max_tokens": tokens}

    def write(self, chats: Sequence[Chat]) -> Sequence[Written]:
        bodies = [self._options | {"messages": in_parts(chat) if self._parts else chat} for chat in chats]
        return [Written(self._content(answer)) for answer in self._service.post_all(bodies)]

    def _content(self, answer: bytes) -> str:
        try:
            content = json.loads(answer)["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError):
            content = None
        if not isinstance(content, str):
            raise CheckError(f"{self._service.name} did not answer with a chat completion that holds text")
        return content
