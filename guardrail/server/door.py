"""What every request goes through: the key, the limits, the watch for a hang-up, and the counting."""

from __future__ import annotations

import asyncio
import hmac
import logging
import time
import traceback
from hashlib import sha256

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guardrail.server.failures import Failure, failure_of, overloaded
from guardrail.server.metrics import Metrics
from guardrail.server.options import API_KEY, Options
from guardrail.server.running import is_loopback

logger = logging.getLogger("guardrail")

BODY_SECONDS = 60
_KEYLESS = ("/", "/healthz")
_NEVER_SHED = ("/healthz", "/metrics")
_HUNG_UP = 499


class Door:
    def __init__(self, app: ASGIApp, options: Options, key: str | None, metrics: Metrics) -> None:
        self._app, self._options, self._metrics = app, options, metrics
        self._key = sha256(key.encode()).digest() if key else None
        self._open = 0
        metrics.open_requests.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, reply = time.perf_counter(), _Reply(send)
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        counted = path not in _NEVER_SHED
        self._open += counted
        try:
            headers = Headers(scope=scope)
            self._admit(path, headers)
            if counted and self._open > self._options.max_requests:
                raise overloaded()
            if (body := await self._body(headers, receive)) is not None:
                await self._serve(scope, body, receive, reply)
        except Exception as error:
            failure = self._metrics.failed(failure_of(error))
            if failure.code == "internal":
                where = "".join(traceback.format_tb(error.__traceback__))
                logger.error("a request failed with %s\n%s", type(error).__name__, where)
            if reply.status is None:
                await failure.response()(scope, receive, reply.send)
        finally:
            self._open -= counted
            route = getattr(scope.get("route"), "path_format", "other")
            self._metrics.served(route, reply.status or _HUNG_UP, time.perf_counter() - started)

    def _admit(self, path: str, headers: Headers) -> None:
        if self._key:
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            given = bearer.strip() if scheme.lower() == "bearer" else headers.get("api-key", "")
            # Digests have one length, so the comparison does not give away the key's.
            if not hmac.compare_digest(sha256(given.encode()).digest(), self._key) and path not in _KEYLESS:
                raise Failure(401, "invalid_api_key", "send this server's key as 'Authorization: Bearer KEY'")
            return
        # Any web page can post to loopback, or point its own name at it, and spend the upstream's key.
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            raise Failure(403, "forbidden", f"a page on another site may not call a server without ${API_KEY}")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not self._options.allow_open and not is_loopback(name) and path != "/healthz":
            raise Failure(
                403, "forbidden", f"call this server as localhost, or start it with ${API_KEY} or --allow-open"
            )

    async def _body(self, headers: Headers, receive: Receive) -> bytes | None:
        """None if the caller leaves before it is complete."""
        most = self._options.max_body_mb * 2**20
        too_large = Failure(413, "too_large", f"the request is larger than {self._options.max_body_mb:g} MB")
        if (length := headers.get("content-length", "")).isdecimal() and float(length) > most:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    if len(body) > most:
                        raise too_large
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise Failure(408, "too_slow", f"the request did not arrive within {BODY_SECONDS} seconds") from None
        return None

    async def _serve(self, scope: Scope, body: bytes, receive: Receive, reply: _Reply) -> None:
        """Run the application, and cancel it if the caller leaves: that is what closes the upstream."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        work = asyncio.ensure_future(self._app(scope, inbox.get, reply.send))
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            if not reply.complete:  # uvicorn reports the end of a reply as a hang-up too
                work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()


class _Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None
        self.complete = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-content-type-options", b"nosniff")]
        else:
            self.complete = not message.get("more_body")
        await self._send(message)
