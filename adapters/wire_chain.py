"""Keep a chat that uses `previous_response_id` going after a block, without the blocked turn.

A blocked response gets an id that holds the one before it, which needs no state. A stream that is
cut has already announced the upstream's id, and the SDK insists that it ends with the same one, so
that id is remembered.
"""

from __future__ import annotations

import re
import secrets
import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from guardrail.judge import Judge

MOST_REMEMBERED = 10_000
_OURS = re.compile(r"resp_guardrail_[0-9a-f]{16}_([01])_(.*)", re.DOTALL)


class Link(NamedTuple):
    previous: str | None
    """The last response of the upstream's that the chat may go on from."""
    crisis: bool = False
    """Whether a turn since then, which the bot has not seen, showed the user to be in danger."""

    def new_id(self) -> str:
        return f"resp_guardrail_{secrets.token_hex(8)}_{self.crisis:d}_{self.previous or ''}"


_cut: WeakKeyDictionary[object, LRUCache[str, Link]] = WeakKeyDictionary()
_lock = threading.Lock()


def remember(judge: Judge, response_id: str, link: Link) -> None:
    with _lock:
        _cut.setdefault(judge.scorer, LRUCache(MOST_REMEMBERED))[response_id] = link


def follow(judge: Judge, response_id: str | None) -> Link:
    if not response_id:
        return Link(response_id)
    if ours := _OURS.fullmatch(response_id):
        return Link(ours[2] or None, ours[1] == "1")
    with _lock:
        known = _cut.get(judge.scorer)
        return (known and known.get(response_id)) or Link(response_id)
