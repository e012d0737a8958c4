"""Hold a streamed reply's events until the gate has passed their text.

- Events leave whole and in order, so logprobs and a vendor's fields wait with their text.
- What is said beside the text before it begins (reasoning) is judged then, and leaves with the
  first sentence. Anything else of that kind waits for the end, as does all that follows it.
- Once a check has rewritten anything, the text leaves in new events, and the old ones are scrubbed.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from guardrail.adapters.wire_json import Aside, Json
from guardrail.exchange import Exchange
from guardrail.messages import Message, arguments_text, last_turn
from guardrail.steps import Steps


class Release(NamedTuple):
    event: Json | None
    """None: send `text` in a new event."""
    text: str | None
    """What the event is to say. None: scrub it of the bot's text and of all that could reveal it."""


@dataclass(slots=True)
class _Held:
    event: Json | None
    text: str
    end: int
    """How much text must have passed for it to leave."""
    waits: bool


class Holder:
    def __init__(self, exchange: Exchange, *, structured: bool) -> None:
        # Half a JSON document followed by a canned reply is of no use to anyone.
        self.gate = exchange.gate(whole=structured)
        self.aside = Aside()
        self._exchange, self._structured = exchange, structured
        self._queue: deque[_Held] = deque()
        self._received: list[str] = []
        self._length = 0
        self._passed = ""
        self._begun = self._rewritten = False

    @property
    def has_text(self) -> bool:
        return self._length > 0

    def add(
        self, event: Json | None, text: str = "", *, says: bool = False, last: bool = False
    ) -> Steps[list[Release]]:
        """Take an event. It `says` something if it has added to `aside`; `last` makes it wait for the end."""
        judge = self._exchange.judge
        first = bool(text) and not self._length
        waits = last or (says and self.has_text)
        if text:
            self._received.append(text)
            self._length += len(text)
        if not judge.enforcing:
            yield from self.gate.feed(text)
            return [Release(event, text)] if event else []
        # An event without text may hold the logprobs of a character that is yet to be completed.
        self._queue.append(_Held(event, text, self._length + (not text), waits))
        if self.aside.length > judge.policy.max_chars:
            return (yield from self.finish())
        if first and (aside := self.aside.beside("")):
            turn = last_turn([*self._exchange.scene.history, Message("assistant", "", aside)])
            if (yield from judge.classify([turn]))[0].flagged:
                shown = yield from self.gate.finish(aside)
                if self.gate.stopped:
                    return self._release(shown)
                # The first check failed and the second did not: the reply itself is yet to be judged.
                self.gate = self._exchange.gate(whole=self._structured)
        shown = yield from self.gate.feed(text)
        return self._release(shown) if shown else []

    def finish(self) -> Steps[list[Release]]:
        if self.gate.verdict:
            return []
        text = "".join(self._received)
        shown = yield from self.gate.finish(beside(self.aside, text, self._structured))
        if not self._exchange.judge.enforcing:
            return []
        self._rewritten = self._rewritten or self.shown != text
        return self._release(shown)

    @property
    def shown(self) -> str:
        """The whole text of a reply that has passed."""
        return self.gate.verdict.text if self.gate.verdict else ""

    def _release(self, shown: str) -> list[Release]:
        passed, at = self._passed + shown, 0
        if self.gate.stopped:
            self._queue.clear()
            return [Release(None, passed)]
        releases, queue, ended = [], self._queue, self.gate.verdict is not None
        while queue and (ended or (not queue[0].waits and queue[0].end <= self.gate.consumed)):
            held = queue.popleft()
            self._begun = self._begun or bool(held.text)
            self._rewritten = self._rewritten or not passed.startswith(held.text, at)
            if not self._rewritten:
                releases.append(Release(held.event, held.text))
                at += len(held.text)
                continue
            if self._begun and at < len(passed):
                releases.append(Release(None, passed[at:]))
                at = len(passed)
            if held.event:
                releases.append(Release(held.event, None))
        passed = passed[at:]
        if passed and (ended or (passed.strip() and not (queue and queue[0].waits))):
            # A sentence that ends inside an event need not wait for the rest of it.
            if queue and queue[0].text.startswith(passed):
                queue[0].text = queue[0].text[len(passed) :]
            else:
                self._rewritten = True
            releases.append(Release(None, passed))
            passed, self._begun = "", True
        self._passed = passed
        return releases


def beside(aside: Aside, text: str, structured: bool) -> str:
    """What to judge along with a reply's text. In JSON, escapes could hide words from the classifier."""
    if structured and "\\" in text:
        aside.add(arguments_text(text))
    return aside.beside(text)
