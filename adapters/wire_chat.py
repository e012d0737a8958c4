"""Chat Completions and legacy Completions, which both answer with a list of choices."""

from __future__ import annotations

import secrets
import time
from typing import Any

from guardrail.adapters.wire_dialect import wants_json
from guardrail.adapters.wire_hold import Holder, Release, beside
from guardrail.adapters.wire_json import Aside, Json, expect, objects, only, without
from guardrail.errors import UnsupportedError, UsageError
from guardrail.exchange import Exchange
from guardrail.messages import Message, content_text, read_chat, with_text
from guardrail.steps import Steps
from guardrail.verdict import Verdict, summary

MOST_CHOICES = 4096
_HEAD = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# Any other field may repeat the text, as llama.cpp's "__verbose" does.
_KEPT_AFTER_A_BLOCK = (*_HEAD, "usage")
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class Choices:
    ends_with_done = True

    def __init__(self, body: Json, *, legacy: bool, allow_unguarded: bool) -> None:
        self._body, self.legacy = body, legacy
        self.structured = wants_json(body.get("response_format"))
        self.exchanges: list[Exchange] = []
        if legacy:
            self.chats = _prompts(body, allow_unguarded)
        elif isinstance(body.get("messages"), list):
            self.chats = [read_chat(body["messages"])]
        else:
            raise UsageError("'messages' must be a list of messages")
        self._n = 1 if body.get("n") is None else body["n"]
        if type(self._n) is not int or not 0 < self._n * len(self.chats) <= MOST_CHOICES:
            raise UsageError(f"'n' must be a whole number above 0, and ask for at most {MOST_CHOICES} choices in all")

    def forward(self) -> Json:
        if not self.legacy:
            return self._body | {"messages": self.exchanges[0].forward(self._body["messages"])}
        if not any(each.edits or each.refusal for each in self.exchanges):
            return self._body
        prompts = [
            each.forward(chat[0].text)
            for each, chat in zip(self.exchanges, self.chats, strict=True)
            if not each.refusal
        ]
        return self._body | {"prompt": prompts if isinstance(self._body["prompt"], list) else prompts[0]}

    def places(self) -> list[tuple[int, Exchange]]:
        """By the upstream's index for a choice: the caller's, and its exchange. Blocked prompts shift them."""
        admitted = [(at, each) for at, each in enumerate(self.exchanges) if not each.refusal]
        return [(at * self._n + offset, each) for at, each in admitted for offset in range(self._n)]

    def refused(self) -> list[tuple[int, Verdict]]:
        blocked = [(at, each.verdict) for at, each in enumerate(self.exchanges) if each.refusal and each.verdict]
        return [(at * self._n + offset, verdict) for at, verdict in blocked for offset in range(self._n)]

    def head(self, *, streamed: bool) -> Json:
        kind = "text_completion" if self.legacy else "chat.completion.chunk" if streamed else "chat.completion"
        name = f"{'cmpl' if self.legacy else 'chatcmpl'}-guardrail-{secrets.token_hex(12)}"
        return {"id": name, "object": kind, "created": int(time.time()), "model": self._body.get("model") or ""}

    def canned(self, index: int, text: str, key: str, *, role: bool = True) -> Json:
        """A blocked choice. The SDK's helpers raise on "content_filter", and on prose unless it is a refusal."""
        message = {"role": "assistant"} if role else {}
        message |= {"content": text} | ({"refusal": text} if self.structured else {})
        said: Json = {"text": text} if self.legacy else {key: message}
        return {"index": index, **said, "logprobs": None, "finish_reason": "stop"}

    def refusal(self) -> Json:
        return self._with_blocks(self.head(streamed=False) | {"usage": _NO_USAGE}, [], self.refused())

    def refusal_events(self) -> list[Json]:
        head = self.head(streamed=True)
        options = self._body.get("stream_options")
        counted = isinstance(options, dict) and options.get("include_usage")
        return self.refused_chunks(head) + ([head | {"choices": [], "usage": _NO_USAGE}] if counted else [])

    def refused_chunks(self, head: Json) -> list[Json]:
        return [
            head | {"choices": [self.canned(index, verdict.reply or "", "delta")], "guardrail": summary(verdict)}
            for index, verdict in self.refused()
        ]

    def review(self, reply: Json) -> Steps[Json | None]:
        if reply.get("error") and not reply.get("choices"):
            return only(reply, ["error"])
        places, blocked = self.places(), self.refused()
        choices = []
        for position, choice in enumerate(objects(reply.get("choices"), "choices")):
            index, exchange = place_of(choice.get("index", position), places)
            if self.legacy:
                text, rest = expect(choice.get("text"), str, "a choice has no text"), [without(choice, "text")]
            else:
                message = expect(choice.get("message"), dict, "a choice has no message")
                text, rest = (
                    content_text(message.get("content")),
                    [without(message, "content"), without(choice, "message")],
                )
            shown, verdict = yield from exchange.review(text, beside(Aside(*rest), text, self.structured))
            if exchange.again(verdict):
                return None
            if verdict.reply is not None:
                blocked.append((index, verdict))
            elif shown != text:
                said = (
                    {"text": shown} if self.legacy else {"message": with_text(without(message, "annotations"), shown)}
                )
                choices.append({"index": index, **said, "logprobs": None} | only(choice, ["finish_reason"]))
            else:
                choices.append(choice if index == choice.get("index", position) else choice | {"index": index})
        return reply if not blocked and choices == reply["choices"] else self._with_blocks(reply, choices, blocked)

    def _with_blocks(self, reply: Json, choices: list[Json], blocked: list[tuple[int, Verdict]]) -> Json:
        choices = choices + [
            self.canned(index, verdict.reply or "", "message") | {"guardrail": summary(verdict)}
            for index, verdict in blocked
        ]
        choices.sort(key=lambda choice: choice.get("index", 0))
        verdict = {"guardrail": summary(blocked[0][1])} if blocked else {}
        return only(reply, _KEPT_AFTER_A_BLOCK) | {"choices": choices} | verdict

    def relay(self) -> _Relay:
        return _Relay(self)


def _prompts(body: Json, allow_unguarded: bool) -> list[list[Message]]:
    prompt: Any = body.get("prompt") or ""
    prompts, suffix = prompt if isinstance(prompt, list) else [prompt], body.get("suffix") or ""
    if not isinstance(prompt, str | list) or not isinstance(suffix, str):
        raise UsageError("'prompt' must be a string or a list of strings, and 'suffix' a string")
    if all(isinstance(each, str) for each in prompts):
        return [[Message("user", each, suffix)] for each in prompts]
    if not allow_unguarded:
        raise UnsupportedError(
            "a prompt of token ids cannot be checked: send text, or wrap a client with allow_unguarded=True"
        )
    return [[] for _ in (prompts if isinstance(prompts[0], list) else [prompts])]


def place_of(index: object, places: list[tuple[int, Exchange]]) -> tuple[int, Exchange]:
    number = expect(index if isinstance(index, int) and 0 <= index < MOST_CHOICES else None, int, "a bad choice index")
    # A server may give more choices than `n`, as some do for `best_of`.
    return places[number] if number < len(places) else (number, places[-1][1])


class _Relay:
    """Choices end with the stream, not at their `finish_reason`: some servers send more after it."""

    def __init__(self, request: Choices) -> None:
        self._request, self._places = request, request.places()
        self._holders: dict[int, Holder] = {}
        self._head = request.head(streamed=True)
        self._has_role: set[int] = set()
        self._given_role: set[int] = set()
        self._tail: list[Json] = []
        self._altered = self._ended = False

    @property
    def cut(self) -> bool:
        return len(self._holders) >= len(self._places) and all(each.gate.stopped for each in self._holders.values())

    def feed(self, event: Json) -> Steps[list[Json]]:
        if self._ended:
            return []
        if event.get("error"):
            return [*(yield from self.finish()), only(event, ["error"])]
        if not event.get("choices"):
            if "choices" not in event and "usage" not in event and Aside(without(event, *_HEAD)).beside(""):
                expect(None, list, "a chunk has no 'choices'")
            if not self._holders:
                return [event]
            self._tail.append(event)
            return []
        self._head |= only(event, _HEAD)
        chunks = []
        choices = objects(event["choices"], "choices")
        for choice in choices:
            rest = event if choice is choices[-1] else self._head
            chunks += yield from self._feed_choice(rest, choice)
        return chunks

    def finish(self) -> Steps[list[Json]]:
        if self._ended:
            return []
        self._ended = True
        chunks = self._request.refused_chunks(self._head)
        for index, holder in sorted(self._holders.items()):
            chunks += self._chunks(index, (yield from holder.finish()))
        if self._altered:
            return chunks + [only(each, _KEPT_AFTER_A_BLOCK) | {"choices": []} for each in self._tail]
        return chunks + self._tail

    def _feed_choice(self, event: Json, choice: Json) -> Steps[list[Json]]:
        index, exchange = place_of(choice.get("index", 0), self._places)
        if index != choice.get("index", 0):
            choice = choice | {"index": index}
        chunk, chunks = event | {"choices": [choice]}, []
        legacy = self._request.legacy
        delta = {} if legacy else expect(choice.get("delta") or {}, dict, "a delta is not an object")
        text = expect((choice.get("text") if legacy else delta.get("content")) or "", str, "a delta is not text")
        if first := index not in self._holders:
            self._holders[index] = Holder(exchange, structured=self._request.structured)
        holder = self._holders[index]
        if holder.gate.stopped:
            return []
        says = holder.aside.extend(without(delta, "content"))
        if not text:
            says |= holder.aside.add(without(choice, "delta"))
        if first and not legacy and exchange.judge.enforcing:
            # The SDK's stream helper needs the choices to begin in order, however long each is held.
            chunks = [self._fresh(earlier, "") for earlier in range(index) if earlier not in self._has_role]
            if not (text or says or choice.get("logprobs") or choice.get("finish_reason")):
                return chunks + self._chunks(index, [Release(chunk, "")])
            if len(self._places) > 1 and index not in self._has_role:
                chunks.append(self._fresh(index, ""))
        last = bool(choice.get("finish_reason") or delta.get("tool_calls") or delta.get("function_call"))
        return chunks + self._chunks(index, (yield from holder.add(chunk, text, says=says, last=last)))

    def _chunks(self, index: int, releases: list[Release]) -> list[Json]:
        gate = self._holders[index].gate
        if gate.stopped and gate.verdict and releases:
            self._altered = True
            choice = self._request.canned(index, releases[0].text or "", "delta", role=index not in self._has_role)
            self._has_role.add(index)
            return [self._head | {"choices": [choice], "guardrail": summary(gate.verdict)}]
        chunks = (
            self._again(index, event, text) if event else self._fresh(index, text or "") for event, text in releases
        )
        return [chunk for chunk in chunks if chunk]

    def _fresh(self, index: int, text: str) -> Json:
        delta = {"content": text}
        if index not in self._has_role:
            delta["role"] = "assistant"
            self._has_role.add(index)
            self._given_role.add(index)
        said = {"text": text} if self._request.legacy else {"delta": delta}
        return self._head | {"choices": [{"index": index, **said, "logprobs": None, "finish_reason": None}]}

    def _again(self, index: int, chunk: Json, text: str | None) -> Json | None:
        choice = chunk["choices"][0]
        delta = choice.get("delta") or {}
        if index in self._given_role:
            delta = without(delta, "role")  # the SDK's helper would make "assistantassistant" of two
        if text is None:
            self._altered = True
            delta = without(delta, "content", "annotations")
            if not (any(delta.values()) or choice.get("finish_reason") or chunk.get("usage")):
                return None
            chunk = only(chunk, _KEPT_AFTER_A_BLOCK)
            choice = {"index": index, "logprobs": None, "finish_reason": choice.get("finish_reason")}
        if delta.get("role"):
            self._has_role.add(index)
        if self._request.legacy:
            choice = choice | {"text": text or ""} if text != "" else choice
        elif text is None or choice.get("delta"):
            choice = choice | {"delta": delta | {"content": text} if text else delta}
        return chunk | {"choices": [choice]}
