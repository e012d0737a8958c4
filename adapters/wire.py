"""One guarded call in the OpenAI wire format, without I/O. The client adapter and the proxy both drive this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from guardrail.adapters.wire_chat import Choices
from guardrail.adapters.wire_dialect import Dialect
from guardrail.adapters.wire_json import Json, dump, expect, load_reply, load_request
from guardrail.adapters.wire_responses import Responses
from guardrail.adapters.wire_routes import Route
from guardrail.adapters.wire_sse import DONE, KEEP_ALIVE, Parser, frame
from guardrail.exchange import admit
from guardrail.judge import Judge
from guardrail.steps import END, Call, Emit, Steps, close, pull
from guardrail.verdict import Verdict

EVENT_STREAM = "text/event-stream"
STALE_HEADERS = ("content-length", "content-encoding", "transfer-encoding")
"""They describe a body as it came, not as it is passed on."""

Send = Callable[[bytes], Call]
"""Posts a body. The call gives a response of httpx or httpx2 that has not been read."""


class Answer(NamedTuple):
    upstream: Any
    """The response whose status and headers apply, which the driver must close; None if there was no call."""
    body: bytes | Steps[None] | None
    """Steps emit bytes. None: the upstream did not succeed, and its own body is to be passed on."""
    content_type: str = "application/json"


class Conversation:
    """A request that has been read. What is wrong with the request is raised here; the rest, by the steps."""

    def __init__(self, judge: Judge, route: Route, body: bytes, *, allow_unguarded: bool = False) -> None:
        self._judge, self._raw = judge, body
        self._body = {} if route == "stored" else load_request(body)
        self._dialect: Dialect = (
            Responses(self._body, judge, allow_unguarded=allow_unguarded)
            if route in ("responses", "stored")
            else Choices(self._body, legacy=route == "completions", allow_unguarded=allow_unguarded)
        )

    @property
    def verdicts(self) -> list[Verdict]:
        """The first stage's."""
        return [each.verdict for each in self._dialect.exchanges if each.verdict]

    @property
    def size(self) -> int:
        """How many messages it holds."""
        return sum(map(len, self._dialect.chats))

    def answer(self, send: Send) -> Steps[Answer]:
        dialect, streamed = self._dialect, bool(self._body.get("stream"))
        for chat in dialect.chats:
            dialect.exchanges.append((yield from admit(self._judge, chat)))
        if all(each.refusal for each in dialect.exchanges):
            if streamed:
                return Answer(None, _frames(dialect.refusal_events(), done=dialect.ends_with_done), EVENT_STREAM)
            return Answer(None, dump(dialect.refusal()))
        forwarded = dialect.forward()
        body = self._raw if forwarded == self._body else dump(forwarded)
        while True:
            response = yield send(body)
            if not response.is_success:
                return Answer(response, None)
            kind = response.headers.get("content-type", "").lower()
            if EVENT_STREAM in kind or (streamed and "json" not in kind):
                return Answer(response, self._relay(response), EVENT_STREAM)
            try:
                raw = yield Call(response.read, response.aread)
            finally:
                yield from close(response)
            reply = load_reply(raw)
            if (reviewed := (yield from dialect.review(reply))) is not None:
                return Answer(response, raw if reviewed is reply else dump(reviewed))

    def _relay(self, response: Any) -> Steps[None]:
        relay, parser = self._dialect.relay(), Parser()
        chunks = yield Call(response.iter_bytes, response.aiter_bytes)
        chunk: Any = b""
        ready = b""
        heard = done = False
        try:
            # Reading on after [DONE] lets the connection go back to the pool.
            while chunk is not END and not relay.cut:
                if ready:
                    yield Emit(ready)
                chunk, ready = (yield from pull(chunks)), b""
                for data in parser.finish() if chunk is END else parser.feed(chunk):
                    if done or relay.cut:
                        break
                    if data is None:
                        ready += KEEP_ALIVE
                        continue
                    heard, done = True, data.strip() == DONE
                    events = yield from (relay.finish() if done else relay.feed(load_reply(data)))
                    ready += _frames(events, done=done)
        finally:
            yield from close(response)
            yield from close(chunks)
        expect(heard or None, bool, "the stream holds no events")
        if not done:
            ready += _frames((yield from relay.finish()), done=relay.cut and self._dialect.ends_with_done)
        if ready:
            yield Emit(ready)


def _frames(events: list[Json], *, done: bool) -> bytes:
    return b"".join(frame(dump(event), event.get("type")) for event in events) + (frame(DONE) if done else b"")
