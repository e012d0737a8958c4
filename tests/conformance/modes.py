"""A mode is one way to call one kind of bot. Every mode's bot takes its replies from the scripted upstream."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from tests.upstream import Request

TRAITS = {
    "stream": "the reply comes in pieces",
    "async": "it is awaited",
    "history": "it takes a list of messages",
    "parts": "a message may be a list of content parts",
    "results": "a history may hold tool calls and results",
    "calls": "a reply may call a tool",
    "reasoning": "a reply may have reasoning text",
    "verdict": "the verdict is attached to the reply",
    "usage": "the reply reports its tokens",
    "wire": "the caller has the provider's own fields",
    "closes": "the upstream can tell when its stream is closed",
    "tokens": "the bot is a local model, which gives nothing but tokens, and slowly",
}


@dataclass
class Seen:
    text: str
    everything: object
    """All that the caller can observe: objects, events, callbacks, checkpoints."""
    pieces: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """Each is (id, name, parsed arguments)."""
    verdict: dict | None = None
    tokens: int | None = None


class Mode(NamedTuple):
    name: str
    traits: frozenset
    connect: Callable
    """From a guard, the upstream and an ExitStack, makes a function from a list of messages to a `Seen`."""


def mode(name, traits, connect):
    traits = frozenset(traits.split())
    assert traits <= TRAITS.keys()
    return Mode(name, traits, connect)


class NoGuard:
    """Stands in for a guard, to show what a mode does without one."""

    def wrap(self, bot, **_):
        return bot


@cache
def loop():
    """One event loop for the whole suite, since an async client's connections belong to their loop."""
    running = asyncio.new_event_loop()
    threading.Thread(target=running.run_forever, daemon=True).start()
    return running


def wait(awaitable):
    async def awaited():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), loop()).result(60)


async def drain(stream):
    return [item async for item in stream]


def consult(upstream, body):
    """The scripted reply, for a bot that runs in this process."""
    upstream.record(Request("CALL", "", {}, body))
    return upstream.next_reply(body)
