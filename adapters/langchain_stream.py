"""Pass a stream of message chunks through the gate.

Each chunk is taken apart. Its text goes out as the gate releases it. Other content, such as
reasoning, keeps its place among the text: it is judged when the text after it is ready. Tool calls,
usage and metadata (logprobs among them) wait for the verdict on the whole reply.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from guardrail.adapters.langchain_messages import blocks_of, canned, carried_by, read, stamped, text_of, without_echoes
from guardrail.exchange import Exchange
from guardrail.messages import Message, last_turn
from guardrail.steps import END, Emit, Steps, close, pull
from guardrail.verdict import Verdict

# LangChain needs these on each chunk to read its blocks, and merges them without doubling them.
_DIALECT = ("model_provider", "output_version")


@dataclass
class _Text:
    text: str
    block: dict[str, Any] | None
    """The type and index of the block that it belongs to, or None in plain content."""


class Relay:
    """One streamed reply.

    `present` makes the item to emit from a chunk, or None for no item. With `refuse`, the reply is
    held whole, and that function has the last word on the canned message.
    """

    def __init__(
        self,
        exchange: Exchange,
        present: Callable[[AIMessageChunk], Any],
        refuse: Callable[[AIMessage], AIMessage] | None = None,
    ) -> None:
        self._exchange, self._present, self._refuse = exchange, present, refuse
        self._gate = exchange.gate(whole=refuse is not None)
        self._received: list[AIMessageChunk] = []
        self._waiting: deque[_Text | AIMessageChunk] = deque()
        self._ready: deque[_Text | AIMessageChunk] = deque()
        self._dialect: dict[str, Any] = {}
        self._block: dict[str, Any] | None = None
        self._id: str | None = None
        self._passed = 0
        self._stalled = self._rewritten = self._emitted = False

    def refusal(self, verdict: Verdict) -> Steps[None]:
        yield from self._blocked(verdict, verdict.reply or "")

    def run(self, stream: Any, message_of: Callable[[Any], BaseMessage] = lambda item: item) -> Steps[None]:
        gate, shown = self._gate, ""
        try:
            while not gate.stopped and (item := (yield from pull(stream))) is not END:
                shown = yield from gate.feed(self._take(as_chunk(message_of(item))))
                if not gate.stopped:
                    self._admit(shown)
                    yield from self._flush()
        except Exception as error:
            if carried := carried_by(error):
                shown = yield from gate.finish(carried)
            if not gate.stopped:
                raise
        finally:
            yield from close(stream)
        whole = _joined(self._received)
        if not gate.stopped:
            shown = yield from gate.finish(read(whole).aside)
        assert gate.verdict
        if gate.stopped:
            yield from self._blocked(gate.verdict, shown, whole)
            return
        self._admit(shown)
        self._ready += self._waiting
        while self._ready:
            yield from self._emit(self._next())
        last = self._chunk(whole.content[:0], usage_metadata=whole.usage_metadata, chunk_position="last")
        last.response_metadata = whole.response_metadata
        yield from self._emit(stamped(last, gate.verdict))

    def _take(self, chunk: AIMessageChunk) -> str:
        """Queue a chunk's parts, and give its text."""
        self._received.append(chunk)
        if not self._id or self._id.startswith("lc_"):
            self._id = chunk.id or self._id
        self._dialect |= {key: chunk.response_metadata[key] for key in _DIALECT if key in chunk.response_metadata}
        if chunk.additional_kwargs:
            self._waiting.append(self._chunk(chunk.content[:0], additional_kwargs=chunk.additional_kwargs))
        texts = []
        for block in blocks_of(chunk):
            text = text_of(block)
            if text:
                texts.append(text)
                self._block = None if isinstance(block, str) else {k: block[k] for k in ("type", "index") if k in block}
                self._queue(text)
            if not isinstance(block, str) and (not text or block.keys() - {"type", "index", "text"}):
                self._waiting.append(self._chunk([{**block, "text": ""} if text else block]))
        if chunk.tool_call_chunks:
            self._waiting.append(self._chunk(chunk.content[:0], tool_call_chunks=chunk.tool_call_chunks))
        return "".join(texts)

    def _queue(self, text: str) -> None:
        last = self._waiting[-1] if self._waiting else None
        if isinstance(last, _Text) and last.block == self._block:
            last.text += text
        else:
            self._waiting.append(_Text(text, self._block))

    def _admit(self, shown: str) -> None:
        """Move what the gate has passed from waiting to ready. If it was rewritten, `shown` takes its place."""
        count, self._passed = self._gate.consumed - self._passed, self._gate.consumed
        parts: list[_Text | AIMessageChunk] = []
        while self._waiting and (count or not self._exchange.judge.enforcing):
            part = self._waiting.popleft()
            if isinstance(part, _Text):
                if part.text[count:]:
                    self._waiting.appendleft(_Text(part.text[count:], part.block))
                part.text = part.text[:count]
                count -= len(part.text)
            parts.append(part)
        texts = [part for part in parts if isinstance(part, _Text)]
        if shown != "".join(part.text for part in texts):
            self._rewritten = True
            for index, part in enumerate(texts):
                part.text = "" if index else shown
        self._ready += (part for part in parts if not isinstance(part, _Text) or part.text)

    def _flush(self) -> Steps[None]:
        judge, history = self._exchange.judge, self._exchange.scene.history
        while self._ready and not self._stalled:
            chunk = self._next()
            if judge.enforcing and ((said := read(chunk)).aside or said.calls):
                (verdict,) = yield from judge.classify([last_turn([*history, Message("assistant", said.aside)])])
                if verdict.flagged or said.calls:
                    # It waits, with all that follows it, for the verdict on the whole reply.
                    self._ready.appendleft(chunk)
                    self._stalled = True
                    return
            yield from self._emit(chunk)

    def _next(self) -> AIMessageChunk:
        """The next ready text, or all the other content up to it."""
        if isinstance(first := self._ready.popleft(), _Text):
            return self._chunk(_content(first.text, first.block))
        run = [first]
        while self._ready and isinstance(part := self._ready[0], AIMessageChunk):
            run.append(part)
            self._ready.popleft()
        return _joined(run)

    def _blocked(self, verdict: Verdict, shown: str, whole: AIMessageChunk | None = None) -> Steps[None]:
        message = canned(verdict, whole)
        if self._refuse:
            message = self._refuse(message)
        elif self._stalled:
            message.content = _content(" " * self._emitted + message.text, self._block)
        else:
            message.content = _content(shown, self._block)
        yield from self._emit(as_chunk(message).model_copy(update={"chunk_position": "last"}))

    def _chunk(self, content: str | list[Any], **fields: Any) -> AIMessageChunk:
        return AIMessageChunk(content=content, response_metadata=dict(self._dialect), **fields)

    def _emit(self, chunk: AIMessageChunk) -> Steps[None]:
        # The inner run's own id is dropped, so that the caller's run can give the reply its id.
        chunk.id = None if (self._id or "").startswith("lc_") else self._id
        if self._rewritten and (verdict := self._gate.verdict) and not verdict.flagged:
            chunk = without_echoes(chunk, verdict.text)
        if (item := self._present(chunk)) is not None:
            self._emitted = True
            yield Emit(item)


def as_chunk(message: BaseMessage) -> AIMessageChunk:
    """A model that cannot stream yields its whole message."""
    if isinstance(message, AIMessageChunk):
        return message
    return AIMessageChunk(**{key: value for key, value in message if key in AIMessage.model_fields and key != "type"})


def _content(text: str, block: dict[str, Any] | None) -> str | list[Any]:
    return text if block is None else [{**block, "text": text}]


def _joined(chunks: Sequence[AIMessageChunk]) -> AIMessageChunk:
    return chunks[0] + list(chunks[1:]) if chunks else AIMessageChunk(content="")
