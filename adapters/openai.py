"""Guard a client of the OpenAI SDK, or a plain client of httpx or httpx2.

Both are guarded at the HTTP client's `send`, which every call of the SDK goes through. There the
request is what the upstream would get, whatever `extra_body` or a helper has made of it.
"""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

from guardrail.adapters.wire import STALE_HEADERS, Answer, Conversation
from guardrail.adapters.wire_routes import route_of
from guardrail.errors import GuardrailError, UnsupportedError
from guardrail.guard import Guard, judge_of
from guardrail.judge import Judge
from guardrail.steps import Call, Steps, aiterate, arun, close, iterate, run

_OPT_OUT = "To let it through unchecked, use guard.wrap(client, allow_unguarded=True)"


class _Setup(NamedTuple):
    judge: Judge
    allow_unguarded: bool
    sdk: bool


def wrap(guard: Guard, bot: Any, *, allow_unguarded: bool = False, **options: Any) -> Any:
    if options:
        raise UnsupportedError(f"a client's only wrap option is allow_unguarded, got {', '.join(options)}")
    if _library_class(bot):
        return _guarded_http(bot, _Setup(judge_of(guard), allow_unguarded, sdk=False))
    sdk = sys.modules.get("openai")
    if sdk is None or not isinstance(bot, sdk.OpenAI | sdk.AsyncOpenAI):
        raise UnsupportedError(f"cannot guard a {type(bot).__name__}: wrap the OpenAI or httpx client itself")
    guarded = _copy(bot, _guarded_http(bot._client, _Setup(judge_of(guard), allow_unguarded, sdk=True)))
    if not allow_unguarded:
        guarded.websocket_base_url = _NoWebSockets("refused-by-guardrail:")
    return guarded


def _copy(client: Any, guarded_http: Any, **options: Any) -> Any:
    """A copy of an SDK client whose own copies are made here too, so that `http_client=` drops no guard."""

    def copy(*, http_client: Any = None, **options: Any) -> Any:
        return _copy(made, _guarded_like(guarded_http, http_client) if http_client else guarded_http, **options)

    made = type(client).copy(client, http_client=guarded_http, **options)
    made.copy = made.with_options = copy
    return made


def _guarded_like(model: Any, http: Any) -> Any:
    return _guarded_http(_guarded_like(model._inner, http), model._setup) if isinstance(model, _Client) else http


class _NoWebSockets(str):
    """WebSockets do not go through `send`. Parsing this address raises; failing that, it leads nowhere."""

    def __len__(self) -> NoReturn:
        raise _for_sdk(UnsupportedError)(f"a WebSocket session cannot be guarded. {_OPT_OUT}")

    def __bool__(self) -> bool:
        return True


@cache
def _for_sdk(kind: type[GuardrailError]) -> type[GuardrailError]:
    base = sys.modules["openai"].OpenAIError
    return kind if issubclass(kind, base) else type(kind.__name__, (kind, base), {"__module__": kind.__module__})


@contextmanager
def _errors(setup: _Setup) -> Iterator[None]:
    """SDK 2.x takes any error but its own for a lost connection, and would pay for the generation again."""
    try:
        yield
    except GuardrailError as error:
        if not setup.sdk:
            raise
        kind: type = type(error)
        raise _for_sdk(kind)(*error.args) from error.__cause__


def _library_class(client: object) -> type | None:
    for kind in type(client).__mro__:
        if kind.__module__.partition(".")[0] in ("httpx", "httpx2") and kind.__name__ in ("Client", "AsyncClient"):
            return kind
    return None


def _guarded_http(inner: Any, setup: _Setup) -> Any:
    return _subclass(_library_class(inner))(inner, setup)


@cache
def _subclass(base: type) -> type:
    """httpx and httpx2 do not mix, so the classes are made for whichever the client uses."""
    library = sys.modules[base.__module__.partition(".")[0]]
    asynchronous = base.__name__ == "AsyncClient"
    bases = (_AsyncBody, library.AsyncByteStream) if asynchronous else (_SyncBody, library.SyncByteStream)
    fields = {"_library": library, "_body": type("GuardedStream", bases, {})}
    return type(f"Guarded{base.__name__}", (_AsyncClient if asynchronous else _SyncClient, base), fields)


class _Client:
    """Shares the inner client's settings and connections."""

    _library: Any
    _body: Any

    def __init__(self, inner: Any, setup: _Setup) -> None:
        self.__dict__.update(_inner=inner, _setup=setup)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)

    def build_request(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.build_request(*args, **kwargs)

    def _send(self, request: Any, stream: bool, options: dict[str, Any]) -> Steps[Any]:
        setup, started = self._setup, time.perf_counter()
        route = "unguardable" if "upgrade" in request.headers else route_of(request.method, request.url.path)
        if route == "passive" or (route == "unguardable" and setup.allow_unguarded):
            return (yield Call(partial(self._inner.send, request, stream=stream, **options)))
        if route == "unguardable":
            raise UnsupportedError(
                f"{request.method} {request.url.path} may give generated text that cannot be guarded. {_OPT_OUT}"
            )
        body = yield Call(request.read, request.aread)

        def send(content: bytes) -> Call:
            sent = request
            if content != body:
                headers = _without_stale(request.headers)
                sent = self._library.Request(
                    request.method, request.url, headers=headers, content=content, extensions=request.extensions
                )
            return Call(partial(self._inner.send, sent, stream=True, **options))

        answer = yield from Conversation(setup.judge, route, body, allow_unguarded=setup.allow_unguarded).answer(send)
        response = answer.upstream if answer.body is None else self._response(request, answer, started)
        if not stream:
            try:
                yield Call(response.read, response.aread)
            finally:
                yield from close(response)
        return response

    def _response(self, request: Any, answer: Answer, started: float) -> Any:
        upstream, body = answer.upstream, answer.body
        headers = self._library.Headers(_without_stale(upstream.headers) if upstream else [])
        headers.setdefault("content-type", answer.content_type)
        if isinstance(body, bytes):
            headers["content-length"] = str(len(body))
        response = self._library.Response(
            upstream.status_code if upstream else 200,
            headers=headers,
            stream=self._library.ByteStream(body) if isinstance(body, bytes) else self._body(answer, self._setup),
            request=request,
            extensions={"http_version": upstream.http_version.encode()} if upstream else {},
        )
        response.elapsed = timedelta(seconds=time.perf_counter() - started)
        return response


def _without_stale(headers: Any) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers.raw if name.decode("latin-1").lower() not in STALE_HEADERS]


class _SyncClient(_Client):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with _errors(self._setup):
            return run(self._send(request, stream, options))

    def close(self) -> None:
        self._inner.close()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _AsyncClient(_Client):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with _errors(self._setup):
            return await arun(self._send(request, stream, options))

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def __aenter__(self) -> Any:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _SyncBody:
    def __init__(self, answer: Any, setup: _Setup) -> None:
        self._upstream, self._chunks, self._setup = answer.upstream, iterate(answer.body), setup

    def __iter__(self) -> Iterator[bytes]:
        with _errors(self._setup):
            yield from self._chunks

    def close(self) -> None:
        self._upstream.close()  # steps that were never started have no clean-up to run
        with suppress(ValueError):  # another thread is reading, and will now get an error
            self._chunks.close()


class _AsyncBody:
    def __init__(self, answer: Any, setup: _Setup) -> None:
        self._upstream, self._chunks, self._setup = answer.upstream, aiterate(answer.body), setup

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _errors(self._setup):
            async for chunk in self._chunks:
                yield chunk

    async def aclose(self) -> None:
        await self._upstream.aclose()
        with suppress(RuntimeError):  # another task is reading
            await self._chunks.aclose()
