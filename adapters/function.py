"""Guard a function that takes a string or a message list first, and returns or yields text."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterator
from typing import Any

from guardrail.errors import UnsupportedError
from guardrail.exchange import Exchange, admit
from guardrail.guard import Guard, judge_of
from guardrail.messages import read_chat
from guardrail.steps import Call, Emit, Steps, aiterate, arun, iterate, run

Ask = Callable[[], Any]


def wrap(guard: Guard, bot: Any, **options: Any) -> Any:
    if isinstance(bot, staticmethod | classmethod):
        return type(bot)(wrap(guard, bot.__func__, **options))
    if not callable(bot) or isinstance(bot, type):
        raise UnsupportedError(
            f"cannot guard {bot!r:.60}: expected a function, a Hugging Face pipeline or model, "
            "an OpenAI or httpx client, or a LangChain model"
        )
    if options:
        raise UnsupportedError(f"a function takes no wrap options, got {', '.join(options)}")
    turns = _Turns(guard, bot)
    target = bot if inspect.isroutine(bot) or isinstance(bot, functools.partial) else bot.__call__

    def plain(*args: Any, **kwargs: Any) -> Any:
        return run(turns.reply(args, kwargs, awaited=False))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await arun(turns.reply(args, kwargs, awaited=True))

    def generator(*args: Any, **kwargs: Any) -> Iterator[str]:
        yield from iterate(turns.stream(args, kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[str]:
        chunks = aiterate(turns.stream(args, kwargs))
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            await chunks.aclose()

    kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.isasyncgenfunction, async_generator),
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
    ]
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(target)), plain)
    return functools.update_wrapper(wrapper, bot, updated=("__dict__",) if inspect.isfunction(bot) else ())


class _Turns:
    def __init__(self, guard: Guard, bot: Callable[..., Any]) -> None:
        self._judge, self._bot = judge_of(guard), bot
        try:
            names = list(inspect.signature(bot).parameters)
        except ValueError:
            names = []
        self._position = int(names[:1] in (["self"], ["cls"]))
        self._name = names[self._position] if len(names) > self._position else ""
        # A function may return a stream or an awaitable without being declared so. A refusal then
        # takes the form that the function's result last had.
        self._deferred: bool | None = None
        self._streams: Callable[[Steps[None]], Any] | None = None

    def reply(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, awaited: bool) -> Steps[Any]:
        exchange, ask = yield from self._admit(args, kwargs)
        if exchange.refusal is not None:
            return self._refuse(exchange.refusal, awaited)
        result = yield Call(ask)
        self._deferred = inspect.isawaitable(result)
        steps = self._answer(exchange, ask, result)
        return arun(steps) if self._deferred else (yield from steps)

    def stream(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[None]:
        exchange, ask = yield from self._admit(args, kwargs)
        yield from exchange.relay(ask(), _chunk) if exchange.refusal is None else _only(exchange.refusal)

    def _admit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[tuple[Exchange, Ask]]:
        at = self._position
        if len(args) <= at and self._name not in kwargs:
            raise UnsupportedError("a guarded function needs the message, or the list of them, as its first argument")
        chat = args[at] if len(args) > at else kwargs[self._name]
        exchange = yield from admit(self._judge, read_chat(chat))

        def ask() -> Any:
            if len(args) > at:
                return self._bot(*args[:at], exchange.forward(chat), *args[at + 1 :], **kwargs)
            return self._bot(*args, **kwargs | {self._name: exchange.forward(chat)})

        return exchange, ask

    def _answer(self, exchange: Exchange, ask: Ask, result: Any) -> Steps[Any]:
        if inspect.isawaitable(result):
            result = yield Call(lambda: result)
        while isinstance(result, str):
            self._streams = None
            shown, verdict = yield from exchange.review(result)
            if not exchange.again(verdict):
                return result if shown == result else shown
            result = yield Call(ask)
        if isinstance(result, Iterator):
            self._streams = iterate
            return iterate(exchange.relay(result, _chunk))
        if isinstance(result, AsyncIterable):
            self._streams = aiterate
            return aiterate(exchange.relay(aiter(result), _chunk))
        raise UnsupportedError(f"the bot returned {type(result).__name__}; a guarded function must return text")

    def _refuse(self, refusal: str, awaited: bool) -> Any:
        result = self._streams(_only(refusal)) if self._streams else refusal
        if self._deferred:
            return asyncio.sleep(0, result)
        if self._deferred is None and not awaited and asyncio._get_running_loop():
            return _AnyForm(refusal)
        return result


class _AnyForm(str):
    """A refusal from a function that has never run, in a loop: it can be used, awaited or streamed."""

    def __await__(self) -> Generator[Any, None, str]:
        return asyncio.sleep(0, str(self)).__await__()

    def __aiter__(self) -> AsyncIterator[str]:
        return aiterate(_only(str(self)))


def _only(text: str) -> Steps[None]:
    yield Emit(text)


def _chunk(chunk: object) -> str:
    if chunk is not None and not isinstance(chunk, str):
        raise UnsupportedError(f"the bot yielded {type(chunk).__name__}; a guarded function must yield text")
    return chunk or ""
