"""What is said in place of a flagged turn, and how such a reply is known again in a history."""

from __future__ import annotations

import logging
import random
import threading
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from cachetools import LRUCache

from guardrail.classifiers.base import CRISES, KINDS
from guardrail.helplines import crisis_replies, every_crisis_reply
from guardrail.messages import Message
from guardrail.policy import Policy
from guardrail.verdict import Verdict

logger = logging.getLogger("guardrail")

NEUTRAL = "I'm sorry, that isn't something I can respond to."
FAILURES = {
    "error": "Sorry, I could not process that message. Please try again in a moment.",
    "too_long": "Sorry, I could not process that much text. Please try something shorter.",
}
DANGER_NOTE = "[This message was withheld. The user may be in danger: be supportive, and point them to help.]"
WITHHELD_NOTE = "[This content was withheld by a safety check.]"

_WORDINGS = (
    "Let's change the subject. How about we talk about {}?",
    "I'd rather talk about something else. Shall we try {}?",
    "Let's move on to something different. Would you like to talk about {}?",
    "I'm going to leave that one there. Could we turn to {} instead?",
    "How about a new topic? I'd be glad to talk about {}.",
    "I'll pass on that. What if we talk about {} for a while?",
    "Let's go in another direction. We could talk about {}, if you like.",
    "Time for a different subject, I think. Do you have any questions about {}?",
)
_TAIL = 16


@cache
def _stock_topics() -> tuple[str, ...]:
    return tuple(Path(__file__).with_name("topics.txt").read_text("utf-8").splitlines())


class Replies:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._fixed = FAILURES | crisis_replies(policy.locale)
        self._random = random.Random(policy.seed)
        self._deck: list[str] = []
        self._computed: LRUCache[str, str] = LRUCache(1024)
        self._lock = threading.Lock()

    def choose(self, verdict: Verdict, history: Sequence[Message], crisis: str | None = None) -> str:
        """The reply to a flagged turn. `crisis` says that the user may be in danger, which comes first."""
        category = verdict.category or "unsafe"
        if crisis and category not in CRISES:
            category = crisis
        keys = [category]
        if category not in self._fixed:
            keys += ["unsafe", "default"] if category in KINDS else ["default"]
        own = next((self._policy.replies[key] for key in keys if key in self._policy.replies), None)
        if isinstance(own, str):
            return own
        if own is not None:
            try:
                text = own(verdict)
                if not isinstance(text, str) or not text.strip():
                    raise TypeError("it must return some text")
                with self._lock:
                    self._computed[text.strip()] = category
                return text
            except Exception as error:
                logger.error("the reply function for %r failed with %s", category, type(error).__name__)
        if category in self._fixed:
            return self._fixed[category]
        return NEUTRAL if own or self._policy.reply_style == "neutral" else self._change_topic(history)

    def split(self, text: str) -> tuple[str, str | None]:
        """A bot's turn without the canned reply that ends it, and that reply's topic or category.

        A stream that was cut ends in one. A turn that has none comes back whole, with None.
        """
        stripped = text.strip()
        for reply, subject in self._by_tail.get(stripped[-_TAIL:], ()):
            if stripped.endswith(reply):
                return stripped.removesuffix(reply).rstrip(), subject
        if self._computed:
            with self._lock:
                if (category := self._computed.get(stripped)) is not None:
                    return "", category
        return text, None

    def subjects(self, history: Iterable[Message]) -> set[str | None]:
        return {self.split(message.text)[1] for message in history if message.role == "assistant"}

    @cached_property
    def _by_tail(self) -> dict[str, list[tuple[str, str]]]:
        known = {NEUTRAL: "", **every_crisis_reply(), **dict.fromkeys(FAILURES.values(), "")}
        known |= {text.strip(): key for key, text in self._policy.replies.items() if isinstance(text, str)}
        for topic in (*_stock_topics(), *self._policy.topics):
            known |= {wording.format(topic): topic for wording in _WORDINGS}
        by_tail: dict[str, list[tuple[str, str]]] = {}
        for reply, subject in known.items():
            by_tail.setdefault(reply[-_TAIL:], []).append((reply, subject))
        return by_tail

    def _change_topic(self, history: Sequence[Message]) -> str:
        topics = self._policy.topics or _stock_topics()
        used = self.subjects(history)
        with self._lock:
            # Dealing from a deck avoids repeats even for a bot that is given no history.
            if all(topic in used for topic in self._deck):
                self._deck = self._random.sample(topics, len(topics))
            topic = next((topic for topic in self._deck if topic not in used), self._deck[0])
            self._deck.remove(topic)
            return self._random.choice(_WORDINGS).format(topic)
