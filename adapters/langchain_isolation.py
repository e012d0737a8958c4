"""Run the wrapped runnable out of sight of the caller's callbacks.

LangChain hands callbacks down through a context variable, and passing `callbacks=[]` does not stop
it: a binding merges the ambient ones back in. Event streams and LangGraph's streams are such
callbacks. So the variable is cleared round every call, and round every step of a stream.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import context as tracing

from guardrail.steps import Call


class Isolation:
    def __init__(self, *, hooks: bool) -> None:
        """With `hooks`, context managers such as `get_usage_metadata_callback` are shut out too.

        They hear of a guarded model's run as well as of the inner one, and would count its tokens twice.
        """
        self._hooks = hooks

    def call(self, sync: Callable[[], Any], asynchronous: Callable[[], Awaitable[Any]]) -> Call:
        return Call(lambda: self._run(sync), lambda: self._arun(asynchronous))

    def open(self, sync: Callable[[], Iterator[Any]], asynchronous: Callable[[], AsyncIterator[Any]]) -> Call:
        """A call that gives a stream of the kind that suits the driver."""

        async def opened() -> _AsyncStream:
            return _AsyncStream(self._run(asynchronous), self._arun)

        return Call(lambda: _Stream(self._run(sync), self._run), opened)

    def _run(self, work: Callable[[], Any]) -> Any:
        with self._cleared():
            return work()

    async def _arun(self, work: Callable[[], Awaitable[Any]]) -> Any:
        with self._cleared():
            return await work()

    @contextmanager
    def _cleared(self) -> Iterator[None]:
        hooks: Sequence[tuple[Any, ...]] = getattr(tracing, "_configure_hooks", ()) if self._hooks else ()
        variables: list[ContextVar[Any]] = [var_child_runnable_config, *(hook[0] for hook in hooks)]
        tokens = [variable.set(None) for variable in variables]
        try:
            yield
        finally:
            for token in reversed(tokens):
                token.var.reset(token)


class _Stream:
    def __init__(self, inner: Any, run: Callable[[Callable[[], Any]], Any]) -> None:
        self._inner, self._run = inner, run

    def __next__(self) -> Any:
        return self._run(self._inner.__next__)

    def close(self) -> None:
        if hasattr(self._inner, "close"):
            self._run(self._inner.close)


class _AsyncStream:
    def __init__(self, inner: Any, run: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        self._inner, self._run = inner, run

    async def __anext__(self) -> Any:
        return await self._run(self._inner.__anext__)

    async def aclose(self) -> None:
        if hasattr(self._inner, "aclose"):
            await self._run(self._inner.aclose)


class _Brake(BaseCallbackHandler):
    applied = False

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        if self.applied:
            raise GeneratorExit  # the only exception that may leave a generator that is being closed


def closable(stream_with: Callable[[RunnableConfig], Iterator[Any]], config: RunnableConfig) -> Iterator[Any]:
    """A chain's stream that stops its model when closed. Left alone, LangChain reads the model to its end."""
    brake = _Brake()
    stream = stream_with({**config, "callbacks": [brake]})
    try:
        for item in stream:  # noqa: UP028 (`yield from` would close the stream before the brake is on)
            yield item
    finally:
        brake.applied = True
        if hasattr(stream, "close"):
            stream.close()


def settings_of(config: RunnableConfig) -> RunnableConfig:
    """A run's settings without its callbacks, or the keys through which a graph shares its streams and checkpoints."""
    shared = config.get("configurable", {})
    settings: Any = {key: config.get(key) for key in ("tags", "metadata", "recursion_limit", "max_concurrency")}
    settings["configurable"] = {key: shared[key] for key in shared if not key.startswith(("__", "checkpoint_"))}
    return RunnableConfig(**{key: value for key, value in settings.items() if value is not None})  # type: ignore[typeddict-item]
