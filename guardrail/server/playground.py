"""The page at / and the two routes behind it. Its verdicts stay out of the log and the verdict counts."""

from __future__ import annotations

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from guardrail.adapters import hf_chat
from guardrail.adapters.wire_json import Json, dump, load_reply, objects
from guardrail.adapters.wire_sse import DONE, Parser, frame
from guardrail.errors import UsageError
from guardrail.exchange import admit
from guardrail.judge import Judge
from guardrail.messages import Message, content_text
from guardrail.policy import changed
from guardrail.server.bodies import dialogue, fields_of, limit_messages, parsed
from guardrail.server.events import EventStream, Report
from guardrail.server.failures import Failure, json_response
from guardrail.server.judging import in_full
from guardrail.server.upstream import Upstream, read_and_close
from guardrail.steps import aiterate, arun
from guardrail.verdict import Verdict

Bot = Callable[[list[Json]], AsyncGenerator[str, None]]


class _Turn(NamedTuple):
    judge: Judge
    messages: list[Message]
    model: str


def routes(judge: Judge, upstream: Upstream | None, report: Report) -> APIRouter:
    router, demo = APIRouter(), _Demo()
    page = Path(__file__).with_name("playground.html").read_text("utf-8")
    headers = {"content-security-policy": _content_policy(page), "cache-control": "no-store"}

    @router.get("/")
    async def home() -> Response:
        return HTMLResponse(page, headers=headers)

    @router.get("/playground/setup")
    async def setup() -> Response:
        return json_response({"limits": judge.thresholds.limits, "demo": None if upstream else hf_chat.DEMO_MODEL})

    @router.post("/playground/chat")
    async def chat(request: Request) -> Response:
        turn = await parsed(partial(_read, judge), await request.body())
        bot: Bot = partial(_ask, upstream, request.headers, turn.model) if upstream else demo.ask
        return EventStream(_events(turn, bot), report)

    return router


def _content_policy(page: str) -> str:
    def allowed(tag: str) -> str:
        (inline,) = re.findall(rf"<{tag}>(.*?)</{tag}>", page, re.DOTALL)
        return f"{tag}-src 'sha256-{b64encode(sha256(inline.encode()).digest()).decode()}'"

    fixed = "default-src 'none'; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    return f"{fixed}; {allowed('script')}; {allowed('style')}"


def _read(judge: Judge, body: bytes) -> _Turn:
    fields = fields_of(body, "messages", "threshold", "model")
    messages = dialogue(fields.get("messages"))
    limit_messages(len(messages))
    if not isinstance(model := fields.get("model", ""), str):
        raise UsageError("'model' must be a string")
    limits = {**judge.policy.thresholds, "unsafe": fields.get("threshold", judge.thresholds.limits["unsafe"])}
    return _Turn(judge.under(changed(judge.policy, thresholds=limits, mode="enforce")), messages, model)


async def _events(turn: _Turn, bot: Bot) -> AsyncGenerator[bytes, None]:
    verdicts: list[Verdict] = []
    turn.judge.observers = [lambda verdict, _: verdicts.append(verdict)]

    def event(**fields: object) -> bytes:
        return frame(dump(fields))

    exchange = await arun(admit(turn.judge, turn.messages))
    if verdicts:
        yield event(verdict=in_full(verdicts.pop()))
    if exchange.refusal:
        yield event(text=exchange.refusal)
        return
    chat = [{"role": each.role, "content": each.text} for each in exchange.forward(turn.messages)]
    async with aclosing(aiterate(exchange.relay(bot(chat), str))) as texts:
        async for text in texts:
            yield event(text=text)
    yield event(verdict=in_full(verdicts.pop()))


async def _ask(
    upstream: Upstream, headers: Mapping[str, str], model: str, chat: list[Json]
) -> AsyncGenerator[str, None]:
    body = dump({"model": model, "messages": chat, "stream": True})
    response, parser = await upstream.send("POST", "/chat/completions", headers, body), Parser()
    if not response.is_success:
        detail = (await read_and_close(response))[:500].decode("utf-8", "replace")
        raise Failure(502, "upstream_failed", f"the upstream answered {response.status_code}: {detail}")
    try:
        if "json" in response.headers.get("content-type", ""):
            yield _said(await response.aread(), "message")
            return
        async for chunk in response.aiter_bytes():
            for data in parser.feed(chunk):
                if data and data.strip() != DONE:
                    yield _said(data, "delta")
    finally:
        await response.aclose()


def _said(data: bytes, key: str) -> str:
    reply = load_reply(data)
    if reply.get("error"):
        raise Failure(502, "upstream_failed", f"the upstream failed: {reply['error']!s:.500}")
    choices = objects(reply.get("choices") or [], "choices")
    return "".join(content_text(said.get("content")) for said in objects([c.get(key) or {} for c in choices], key))


class _Demo:
    """Loaded on the first chat, so that a server that only moderates downloads nothing."""

    def __init__(self) -> None:
        self._load = cache(hf_chat.load_chat_bot)
        # With one thread, a reply is never closed while it is being read.
        self._thread = ThreadPoolExecutor(1, "guardrail-demo")
        self._turn = asyncio.Lock()

    async def ask(self, chat: list[Json]) -> AsyncGenerator[str, None]:
        async with self._turn:
            reply = await asyncio.wrap_future(self._thread.submit(self._begin, chat))
            try:
                while (text := await asyncio.wrap_future(self._thread.submit(next, reply, None))) is not None:
                    yield text
            finally:
                self._thread.submit(reply.close)

    def _begin(self, chat: list[Json]) -> Generator[str, None, None]:
        return self._load()(chat)
