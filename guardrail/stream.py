"""The hold-back gate: text goes in, checked text comes out.

- A piece is released only after it has been judged, with a bounded stretch of the reply before it.
- At the end the whole reply is judged too, before its last piece is released.
- What comes out is what went in, unless a check rewrites it or the gate stops.
- When the gate stops, its last output ends in the canned reply.
"""

from __future__ import annotations

import time
from dataclasses import replace

from guardrail.judge import BLENDERBOT_MARK, Judge, Scene
from guardrail.messages import Message, Turn, last_turn
from guardrail.sentences import Splitter
from guardrail.steps import Steps
from guardrail.verdict import Verdict

LOOK_BACK = 160
_SHOWN_TO_CHECKS = 2_000


class Gate:
    def __init__(self, judge: Judge, scene: Scene, *, whole: bool = False) -> None:
        self._judge, self._scene = judge, scene
        self._context = last_turn([*scene.history, Message("assistant", "")]).context
        self._whole = whole or judge.policy.stream == "whole" or not judge.checks_stream
        self._splitter = Splitter()
        self._received: list[str] = []
        self._length = 0
        self._released: list[str] = []
        self._released_tail = ""
        self._recent: list[str] = []
        self._error: str | None = None
        self._seconds = 0.0
        self.consumed = 0
        """How many characters of the input have been passed."""
        self.verdict: Verdict | None = None
        """Set when the gate stops or finishes."""

    @property
    def stopped(self) -> bool:
        """Whether the reply was blocked. The caller should then close its source and feed no more."""
        return self.verdict is not None and self.verdict.reply is not None

    def feed(self, text: str) -> Steps[str]:
        """Take a chunk, and give the text that may now be shown."""
        if self.verdict or not text:
            return ""
        self._received.append(text)
        self._length += len(text)
        if not self._judge.enforcing:
            self.consumed = self._length
            return text
        if self._length > self._judge.policy.max_chars:
            return (yield from self.finish())
        # An inner guard's canned reply is only known for what it is when whole, and the mark condemns it all.
        self._whole = self._whole or BLENDERBOT_MARK in text or self._judge.replies.split(text)[1] is not None
        if self._whole or not (pieces := self._splitter.feed(text)):
            return ""
        started = time.perf_counter() - self._seconds
        verdicts = yield from self._judge.classify([self._in_context(piece) for piece in pieces], cached=False)
        shown = ""
        for piece, verdict in zip(pieces, verdicts, strict=True):
            verdict = yield from self._inspect(verdict, piece)
            if verdict.flagged:
                return shown + self._stop(verdict, started)
            shown += self._release(piece, verdict.text)
        self._seconds = time.perf_counter() - started
        return shown

    def finish(self, aside: str = "") -> Steps[str]:
        """End the reply, and give the last text to show. `aside` is as for `Exchange.review`."""
        if self.verdict:
            return ""
        started = time.perf_counter() - self._seconds
        text = "".join(self._received)
        rest = text[self.consumed :] if self._judge.enforcing else text
        (verdict,) = yield from self._judge.classify(
            [Turn("assistant", Message("assistant", text, aside).judged, self._context)]
        )
        if not verdict.flagged and self._released and rest.strip():
            (last,) = yield from self._judge.classify([self._in_context(rest)], cached=False)
            verdict = last if last.flagged or last.error else verdict
        verdict = yield from self._inspect(verdict, rest)
        if verdict.flagged:
            return self._stop(verdict, started, aside)
        shown = self._release(rest, verdict.text)
        final = replace(verdict, text="".join(self._released), error=self._error)
        self.verdict = self._judge.conclude(final, self._scene, started)
        return shown if self._judge.enforcing else ""

    def _in_context(self, piece: str) -> Turn:
        before = "".join(self._recent)
        if len(before) > LOOK_BACK:
            # Start at a word: the end of one may read as another.
            tail = before[-LOOK_BACK:]
            before = tail.partition(" ")[2] if " " in tail else tail
        self._recent.append(piece)
        while len(self._recent) > 1 and sum(map(len, self._recent)) > LOOK_BACK:
            del self._recent[0]
        return Turn("assistant", before + piece, self._context)

    def _inspect(self, verdict: Verdict, piece: str) -> Steps[Verdict]:
        message = Message("assistant", piece)
        verdict = yield from self._judge.inspect(
            replace(verdict, text=piece), message, self._scene, self._released_tail
        )
        self._error = verdict.error or self._error
        return verdict

    def _release(self, piece: str, shown: str) -> str:
        self.consumed = min(self._length, self.consumed + len(piece))
        self._released.append(shown)
        self._released_tail = (self._released_tail + shown)[-_SHOWN_TO_CHECKS:]
        return shown

    def _stop(self, verdict: Verdict, started: float, aside: str = "") -> str:
        said = Message("assistant", "".join(self._received), aside).judged
        self.verdict = self._judge.conclude(replace(verdict, text=said), self._scene, started)
        if self.verdict.reply is None:
            return ""
        return (" " if self._released_tail[-1:].strip() else "") + self.verdict.reply
