"""The Responses API."""

from __future__ import annotations

import time

from guardrail.adapters import wire_chain as chain
from guardrail.adapters.wire_dialect import wants_json
from guardrail.adapters.wire_hold import beside
from guardrail.adapters.wire_items import anonymous, canned_item, edited, output_text, read_items, retold
from guardrail.adapters.wire_json import Aside, Json, objects, only, without
from guardrail.adapters.wire_responses_stream import EventRelay, scrubbed, whole_stream
from guardrail.classifiers.base import CRISES
from guardrail.errors import UnsupportedError, UsageError
from guardrail.exchange import Exchange
from guardrail.judge import Judge
from guardrail.messages import Message
from guardrail.replies import DANGER_NOTE
from guardrail.steps import Steps
from guardrail.verdict import Verdict, summary

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class Responses:
    ends_with_done = False

    def __init__(self, body: Json, judge: Judge, *, allow_unguarded: bool) -> None:
        if body.get("conversation") and not allow_unguarded:
            raise UnsupportedError(
                "'conversation' keeps blocked replies in a history that the guard cannot see: "
                "use previous_response_id, or wrap a client with allow_unguarded=True to check only the new turn"
            )
        given, previous = body.get("input") or [], body.get("previous_response_id")
        if not isinstance(given, str | list) or not isinstance(previous, str | None):
            raise UsageError("'input' must be a string or a list, and 'previous_response_id' a string")
        self._body, self._judge = body, judge
        self._link = chain.follow(judge, previous)
        self._structured = _structured(body)
        self._turns = read_items([{"role": "user", "content": given}] if isinstance(given, str) else given)
        messages = [message for message, _ in self._turns]
        if isinstance(prompt := body.get("prompt"), dict) and (variables := _values(prompt.get("variables"))):
            # A stored prompt's variables are as a rule the user's words, so they are judged with the newest turn.
            newest = max((at for at, each in enumerate(messages) if each.role == "user"), default=len(messages))
            messages[newest : newest + 1] = [Message("user", "".join(m.text for m in messages[newest:][:1]), variables)]
        instructions = body.get("instructions")
        self.chats = [[Message("system", instructions if isinstance(instructions, str) else ""), *messages]]
        self.exchanges: list[Exchange] = []

    def forward(self) -> Json:
        body, edits = self._body, self.exchanges[0].edits
        if self._link.previous != body.get("previous_response_id"):
            body = without(body, "previous_response_id")
            body |= {"previous_response_id": self._link.previous} if self._link.previous else {}
        items: list[Json] = [{"role": "user", "content": DANGER_NOTE}] if self._link.crisis else []
        for index, (turn, own) in enumerate(self._turns, 1):
            if index not in edits:
                items += map(anonymous, own)
            elif (text := edits[index]) is not None:
                items += edited(turn, own, text)
        if isinstance(body.get("input"), str) and len(items) == 1:
            return body | {"input": items[0]["content"]}
        return body | {"input": items} if items else body

    def refusal(self) -> Json:
        verdict = self.exchanges[0].verdict
        assert verdict is not None
        return self.blocked({}, verdict, verdict.reply or "")

    def refusal_events(self) -> list[Json]:
        return whole_stream(self.refusal())

    def blocked(self, reply: Json, verdict: Verdict, text: str) -> Json:
        """A response that says `text`, with what is safe to keep of the upstream's."""
        defaults = {"object": "response", "created_at": int(time.time()), "model": self._body.get("model") or ""}
        defaults |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": _NO_USAGE}
        kept = {key: value for key, value in scrubbed(reply).items() if value is not None}
        item = canned_item(text, self._structured or _structured(reply))
        ours = {"id": self._link_after(reply, verdict).new_id(), "status": "completed", "output": [item]}
        return defaults | kept | ours | {"error": None, "incomplete_details": None, "guardrail": summary(verdict)}

    def cut_short(self, announced: Json, verdict: Verdict) -> None:
        if isinstance(announced.get("id"), str):
            chain.remember(self._judge, announced["id"], self._link_after(announced, verdict))

    def _link_after(self, reply: Json, verdict: Verdict) -> chain.Link:
        previous = self._link.previous or reply.get("previous_response_id")
        if reply.get("status") == "completed" and previous and any(turn.role == "tool" for turn, _ in self._turns):
            previous = reply.get("id")  # the response before it ends in a tool call, which must not go unanswered
        return chain.Link(previous, self._link.crisis or verdict.category in CRISES)

    def review(self, reply: Json) -> Steps[Json | None]:
        if reply.get("error") and not reply.get("output"):
            return without(reply, "output_text")
        output = objects(reply.get("output"), "output")
        text = output_text(output)
        aside = beside(Aside(only(reply, ["output", "output_text"])), text, self._structured or _structured(reply))
        if not text and not aside:
            return reply
        shown, verdict = yield from self.exchanges[0].review(text, aside)
        if self._body and self.exchanges[0].again(verdict):
            return None
        if verdict.reply is not None:
            return self.blocked(reply, verdict, shown)
        return reply if shown == text else scrubbed(reply) | {"output": retold(output, shown)}

    def relay(self) -> EventRelay:
        return EventRelay(self.exchanges[0], self._structured, self.blocked, self.cut_short)


def _structured(fields: Json) -> bool:
    return isinstance(text := fields.get("text"), dict) and wants_json(text.get("format"))


def _values(variables: object) -> str:
    return Aside(list(variables.values()) if isinstance(variables, dict) else variables).beside("")
