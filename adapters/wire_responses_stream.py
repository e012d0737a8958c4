"""A stream of the Responses API, in which a reply's text appears five times.

Nothing leaves before the first sentence has passed, `response.created` included, so a reply that is
blocked by then is replaced whole. Later, the open message is finished with the canned reply.
"""

from __future__ import annotations

from collections.abc import Callable

from guardrail.adapters.wire_hold import Holder, Release
from guardrail.adapters.wire_items import output_text, retold, text_part
from guardrail.adapters.wire_json import Json, expect, objects, only, without
from guardrail.exchange import Exchange
from guardrail.steps import Steps
from guardrail.verdict import Verdict

_TEXT = "response.output_text.delta"
_ENDS = ("response.completed", "response.incomplete", "response.failed", "error")
_ADDRESS = ("item_id", "output_index", "content_index")
_SAFE_TO_KEEP = (
    *("id", "object", "created_at", "completed_at", "model", "status", "error", "incomplete_details", "usage"),
    *("instructions", "metadata", "previous_response_id", "service_tier", "store", "background", "text", "user"),
    *("tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "max_output_tokens", "truncation"),
)


def scrubbed(response: Json) -> Json:
    """A response without its output, or any unknown field that may repeat it."""
    return only(response, _SAFE_TO_KEEP)


def whole_stream(response: Json) -> list[Json]:
    """The events of a response that is one message of one part."""
    (item,) = response["output"]
    (part,) = item["content"]
    key = "refusal" if part["type"] == "refusal" else "text"
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    begun: Json = without(response, "guardrail") | {"status": "in_progress", "output": [], "usage": None}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": item | {"status": "in_progress", "content": []},
        },
        {"type": "response.content_part.added", **at, "part": part | {key: ""}},
        *_ending(response, item, at, part[key]),
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _ending(response: Json, item: Json, at: Json, delta: str) -> list[Json]:
    part = item["content"][-1]
    said = only(part, ["refusal", "text", "logprobs"])
    return [
        {"type": f"response.{part['type']}.delta", **at, "delta": delta} | only(part, ["logprobs"]),
        {"type": f"response.{part['type']}.done", **at, **said},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": at.get("output_index", 0), "item": item},
        {"type": "response.completed", "response": response},
    ]


class EventRelay:
    def __init__(
        self,
        exchange: Exchange,
        structured: bool,
        blocked: Callable[[Json, Verdict, str], Json],
        cut_short: Callable[[Json, Verdict], None],
    ) -> None:
        self._holder = Holder(exchange, structured=structured)
        self._enforcing = exchange.judge.enforcing
        self._blocked, self._cut_short = blocked, cut_short
        self._response: Json = {}
        self._at: Json | None = None
        """Where the first text goes, which is the only text that is released as it comes."""
        self._ended = False
        self._number: int | None = None
        self._items: dict[int, Json] = {}
        self._said: list[str] = []

    @property
    def cut(self) -> bool:
        return self._holder.gate.stopped

    def feed(self, event: Json) -> Steps[list[Json]]:
        if self._ended or self.cut:
            return []
        kind = expect(event.get("type") or (event.get("error") and "error"), str, "an event has no 'type'")
        holder, text, last = self._holder, "", kind in _ENDS
        place = (kind, *(str(event.get(key)) for key in ("output_index", "content_index", "summary_index")))
        releases = []
        if kind == _TEXT:
            text = expect(event.get("delta") or "", str, "a delta is not text")
            self._at = self._at if holder.has_text else only(event, _ADDRESS)
            says = last = only(event, _ADDRESS) != self._at and holder.aside.extend(text, place)
        elif "response" in event:
            self._response = expect(event["response"], dict, "a response is not an object")
            says = holder.aside.add(only(self._response, ["output", "output_text"]))
            if last and not holder.has_text:
                # A server that sends no deltas must not get its text past the checks.
                releases = yield from holder.add(
                    None, output_text(objects(self._response.get("output") or [], "output")), last=True
                )
        elif kind.endswith(".delta"):
            name = "arguments" if "arguments" in kind or "input" in kind else kind.split(".")[-2]
            says = holder.aside.extend({name: event.get("delta")}, place) | holder.aside.add(without(event, "delta"))
        else:
            says = kind != "error" and holder.aside.add(event)
            last = last or "call_id" in expect(event.get("item") or {}, dict, "an item is not an object")
        if not self.cut:
            releases += yield from holder.add(event, text, says=says, last=last)
        events = self._events(releases)
        return events + (yield from self.finish()) if kind in _ENDS else events

    def finish(self) -> Steps[list[Json]]:
        self._ended = True
        return self._events((yield from self._holder.finish()))

    def _events(self, releases: list[Release]) -> list[Json]:
        verdict = self._holder.gate.verdict
        if not self._enforcing:
            return [event for event, _ in releases if event]
        if verdict and self.cut and releases:
            return self._stop(verdict, releases[-1].text or "")
        events = []
        for event, text in releases:
            if event is None:
                event = None if self._at is None else {"type": _TEXT, **self._at, "delta": text, "logprobs": []}
            elif text is None:
                event = self._scrub(event)
            elif text:
                event = event | {"delta": text}
            if event:
                events.append(self._sent(event))
        return events

    def _sent(self, event: Json) -> Json:
        if event.get("type") == _TEXT:
            self._said.append(event.get("delta") or "")
        if isinstance(event.get("item"), dict) and isinstance(event.get("output_index"), int):
            self._items[event["output_index"]] = event["item"]
        own = event.get("sequence_number")
        self._number = self._number + 1 if self._number is not None else own if isinstance(own, int) else 0
        return event | {"sequence_number": self._number}

    def _stop(self, verdict: Verdict, text: str) -> list[Json]:
        response = self._blocked(self._response, verdict, text)
        if self._number is None or self._at is None:
            return whole_stream(response)
        self._cut_short(self._response, verdict)
        index = self._at.get("output_index", 0)
        opened = self._items.get(index) or {"id": self._at.get("item_id")}
        item = (
            response["output"][0] | only(opened, ["id", "phase"]) | {"content": [text_part("".join(self._said) + text)]}
        )
        output = [each for _, each in sorted((self._items | {index: item}).items())]
        response |= only(self._response, ["id"]) | {"output": output}
        return [self._sent(event) for event in _ending(response, item, self._at, text)]

    def _scrub(self, event: Json) -> Json | None:
        """An event of a reply that a check has rewritten. All the text goes in the first part."""
        kind = event.get("type", "error")
        first = self._at is None or all(event.get(key, value) == value for key, value in self._at.items())
        text = self._holder.shown if first and not kind.endswith(".added") else ""
        if kind == _TEXT or "annotation" in kind:
            return None
        if kind == "response.output_text.done":
            return only(event, ["type", *_ADDRESS]) | {"text": text, "logprobs": []}
        if isinstance(event.get("part"), dict) and event["part"].get("type") == "output_text":
            return event | {"part": text_part(text)}
        if event.get("item"):
            return event | {"item": retold([event["item"]], text)[0]}
        if "response" in event:
            output = retold(objects(event["response"].get("output") or [], "output"), text)
            return event | {"response": scrubbed(event["response"]) | {"output": output}}
        return event
