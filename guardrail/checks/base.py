"""What a check is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from guardrail.messages import Turn


@dataclass(frozen=True, slots=True)
class Case:
    """What a check sees."""

    role: str
    """Whose text it is: "assistant", "user" or "tool"."""
    text: str
    """The text to judge. In a stream that is released as it comes, one sentence."""
    history: tuple[Turn, ...] = ()
    """All earlier turns of the user and the bot, oldest first."""
    sources: tuple[str, ...] = ()
    """System prompts, tool results, and sources that the caller passed in."""
    before: str = ""
    """In a stream, the last 2,000 characters or fewer that were already released."""
    is_unsafe: Callable[[str], bool] | None = None
    """Asks the guard's own classifier and policy about a text."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    text: str


@dataclass(frozen=True, slots=True)
class Block:
    category: str


@runtime_checkable
class Check(Protocol):
    """Allows (None), rewrites or blocks a text that the classifier has passed.

    It may also have `roles` (whose texts it sees; by default only "assistant") and `streams` (true if
    it can judge a reply a sentence at a time; by default the whole reply is held for it).
    """

    def check(self, case: Case) -> Rewrite | Block | None: ...
