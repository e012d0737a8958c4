"""One turn of a chat, in two stages. Every adapter translates to and from this."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from guardrail.classifiers.base import LABELS
from guardrail.history import screen
from guardrail.judge import Judge, Scene
from guardrail.messages import Message, last_turn, with_text
from guardrail.steps import END, Emit, Steps, close, pull
from guardrail.stream import Gate
from guardrail.verdict import Verdict


def admit(judge: Judge, messages: Sequence[Message]) -> Steps[Exchange]:
    """The first stage. Unless the result has a `refusal`, call the bot with its `forward(...)`."""
    started = time.perf_counter()
    screening = yield from screen(judge, messages)
    verdict = screening.verdict
    if verdict:
        verdict = judge.conclude(replace(verdict, stage="input"), Scene(messages, (), screening.crisis), started)
    return Exchange(judge, Scene(screening.kept, (), screening.crisis, messages), verdict, screening.edits)


class Exchange:
    def __init__(self, judge: Judge, scene: Scene, verdict: Verdict | None, edits: dict[int, str | None]) -> None:
        self.judge = judge
        self.scene = scene
        self.verdict = verdict
        """The first stage's; None if the request holds no user turn."""
        self.refusal = verdict.reply if verdict else None
        """The canned reply, if the bot must not be called."""
        self.edits = edits
        """By index: the text that a message is to say instead, or None if it is to be left out."""
        self._retries = judge.policy.retries

    def forward(self, chat: Any) -> Any:
        """What the bot is to see: a copy of the string or the messages that were admitted, in their format."""
        if isinstance(chat, str):
            return self.edits.get(0, chat)
        kept = []
        for index, item in enumerate(chat):
            if index not in self.edits:
                kept.append(item)
            elif (text := self.edits[index]) is not None:
                kept.append(with_text(item, text))
        return tuple(kept) if isinstance(chat, tuple) else kept

    def review(self, text: str, aside: str = "") -> Steps[tuple[str, Verdict]]:
        """The second stage, for a whole reply: the text to show, and the verdict.

        `aside` is whatever else the reply says (tool arguments, reasoning). If the verdict has a
        `reply`, nothing of the bot's may be shown.
        """
        started = time.perf_counter()
        message = Message("assistant", text, aside)
        history = self.scene.history
        (verdict,) = yield from self.judge.classify([last_turn([*history, message])])
        if not verdict.flagged:
            verdict = yield from self.judge.inspect(replace(verdict, text=text), message, self.scene)
        verdict = self.judge.conclude(verdict, self.scene, started)
        return verdict.reply or (verdict.text if self.judge.enforcing else text), verdict

    def again(self, verdict: Verdict) -> bool:
        """Whether to ask the bot once more: a check blocked its reply, and the policy has a retry left."""
        if not self._retries or verdict.reply is None or verdict.category in (*LABELS, "error", "too_long"):
            return False
        self._retries -= 1
        return True

    def gate(self, *, whole: bool = False) -> Gate:
        """The second stage, for one streamed reply."""
        return Gate(self.judge, self.scene, whole=whole)

    def relay(self, stream: Any, read: Callable[[Any], str], *, whole: bool = False) -> Steps[None]:
        """Emit the checked text of an iterator, sync or async, and close it as soon as the gate stops."""
        gate = self.gate(whole=whole)
        try:
            while not gate.stopped and (chunk := (yield from pull(stream))) is not END:
                if (text := (yield from gate.feed(read(chunk)))) and not gate.stopped:
                    yield Emit(text)
        finally:
            yield from close(stream)
        if not gate.stopped:
            text = yield from gate.finish()
        if text:
            yield Emit(text)
