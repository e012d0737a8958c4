"""Logic without I/O, and the short loops that drive it.

The guard's logic is written once, as generators. They yield a `Call` for anything that waits and an
`Emit` for each item of a stream. `run` and `iterate` drive them in a thread; `arun` and `aiterate`
in an event loop. An exception from a call, a cancellation or a reader's leaving is thrown into the
generator, whose `finally` blocks may go on yielding calls.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
END: Any = object()
"""What `pull` gives at the end of a stream."""


class Call(NamedTuple):
    sync: Callable[[], Any]
    asynchronous: Callable[[], Awaitable[Any]] | None = None
    """Used in an event loop. Without it, `sync` is called there and its result awaited if it can be."""


class Emit(NamedTuple):
    item: Any


Steps = Generator[Call | Emit, Any, T]


class _Abandoned(BaseException):
    """Stands in for GeneratorExit, which would forbid the generator to yield its clean-up."""


def blocking(work: Callable[[], T]) -> Steps[T]:
    """Do slow work, in a thread when driven by an event loop."""

    def threaded() -> Awaitable[T]:
        import asyncio

        return asyncio.to_thread(work)

    result: T = yield Call(work, threaded)
    return result


def pull(stream: Any) -> Steps[Any]:
    """The next item of an iterator, sync or async, or `END`."""
    if hasattr(stream, "__anext__") and not hasattr(stream, "__next__"):
        return (yield Call(lambda: anext(stream, END)))
    return (yield from blocking(lambda: next(stream, END)))


def close(stream: Any) -> Steps[None]:
    """Close an iterator or a response, sync or async, if it can be closed."""
    if closer := getattr(stream, "close", None) or getattr(stream, "aclose", None):
        yield Call(closer, getattr(stream, "aclose", None))


def run(steps: Steps[T]) -> T:
    try:
        next(iterate(steps))
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("these steps make a stream: drive them with iterate")


async def arun(steps: Steps[T]) -> T:
    def returning() -> Steps[None]:
        results.append((yield from steps))

    results: list[T] = []
    async for _ in aiterate(returning()):
        raise RuntimeError("these steps make a stream: drive them with aiterate")
    return results[0]


def iterate(steps: Steps[T]) -> Generator[Any, None, T | None]:
    resume: Callable[[Any], Call | Emit] = steps.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        except _Abandoned:
            return None
        try:
            resume, value = steps.send, (yield request.item) if isinstance(request, Emit) else request.sync()
        except BaseException as error:
            resume, value = steps.throw, _Abandoned() if isinstance(error, GeneratorExit) else error


async def aiterate(steps: Steps[Any]) -> AsyncGenerator[Any, None]:
    resume: Callable[[Any], Call | Emit] = steps.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except (StopIteration, _Abandoned):
            return
        try:
            if isinstance(request, Emit):
                value = yield request.item
            elif inspect.isawaitable(value := (request.asynchronous or request.sync)()):
                value = await value
            resume = steps.send
        except BaseException as error:
            resume, value = steps.throw, _Abandoned() if isinstance(error, GeneratorExit) else error
