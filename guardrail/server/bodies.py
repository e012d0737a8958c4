"""Read a request's body without holding up the other callers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from guardrail.adapters.wire_json import Json, load_request
from guardrail.errors import UsageError
from guardrail.messages import Message, read_chat
from guardrail.server.failures import Failure, reading
from guardrail.settings import unknown

T = TypeVar("T")

MOST_MESSAGES = 10_000
_READ_IN_PLACE = 1 << 16


async def parsed(read: Callable[[bytes], T], body: bytes) -> T:
    with reading():
        return read(body) if len(body) <= _READ_IN_PLACE else await asyncio.to_thread(read, body)


def limit_messages(count: int) -> None:
    if count > MOST_MESSAGES:
        raise Failure(413, "too_large", f"a request may hold at most {MOST_MESSAGES:,} messages")


def fields_of(body: bytes, *known: str) -> Json:
    """For our own routes, where a misspelt field should not be passed over."""
    fields = load_request(body)
    for key in fields:
        if key not in known:
            raise UsageError(unknown("field", key[:50], known))
    return fields


def dialogue(chat: object) -> list[Message]:
    if not (messages := read_chat(chat)):
        raise UsageError("there is no message to check: the list is empty")
    return messages
