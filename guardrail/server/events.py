"""A response of server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from guardrail.adapters.wire import EVENT_STREAM
from guardrail.adapters.wire_json import dump
from guardrail.adapters.wire_sse import KEEP_ALIVE, frame
from guardrail.server.failures import Failure, failure_of

KEEP_ALIVE_SECONDS = 15.0
Report = Callable[[Failure], object]


class EventStream(Response):
    """Sends chunks of whole events. A failure becomes a last event, on which the SDK raises."""

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        report: Report,
        headers: Mapping[str, str] | None = None,
        upstream: Any = None,
    ) -> None:
        self.status_code, self.background = 200, None
        ours = {
            "content-type": f"{EVENT_STREAM}; charset=utf-8",
            "cache-control": "no-store",
            "x-accel-buffering": "no",
        }
        self.init_headers({**(headers or {}), **ours})
        self._chunks, self._report, self._upstream = chunks, report, upstream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def keep_alive() -> None:
            # While a long tool call is held back, a load balancer would take the stream for dead.
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await write(KEEP_ALIVE)

        ticker = asyncio.create_task(keep_alive())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for chunk in self._chunks:
                await write(chunk)
        except Exception as error:
            self._report(failure := failure_of(error))
            flat = {"type": "error", "code": failure.code, "message": str(failure), "param": None}
            await write(frame(dump(flat | failure.fields()), "error"))
        finally:
            ticker.cancel()
            await self._chunks.aclose()
            if self._upstream is not None:
                await self._upstream.aclose()  # steps that were never started have no clean-up to run
        await write(b"", more=False)
