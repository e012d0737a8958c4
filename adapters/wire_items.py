"""The items that the Responses API takes as input and gives as output."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from itertools import groupby

from guardrail.adapters.wire_json import Aside, Json, expect, objects, without
from guardrail.errors import UnsupportedError, UsageError
from guardrail.messages import Message, content_text, read_message, with_text

_OUR_ID = "msg_guardrail_"
_SETTINGS = ("item_reference", "compaction", "compaction_trigger", "additional_tools", "configuration_update")


def read_items(items: list[object]) -> list[tuple[Message, list[Json]]]:
    """Each turn, with its items. What the bot did at one go is one turn, so it is kept or left out whole."""
    if not all(isinstance(item, dict) for item in items):
        raise UsageError("'input' must be a string or a list of objects")
    turns: list[tuple[Message, list[Json]]] = []
    for role, run in groupby((item for item in items if isinstance(item, dict)), _role):
        if role != "assistant":
            turns += [(_read_other(role, item), [item]) for item in run]
            continue
        group = list(run)
        said = [read_message(item) for item in group if "role" in item]
        text = "".join(each.text for each in said)
        aside = Aside([item for item in group if "role" not in item], [[each.text, each.aside] for each in said])
        turns.append((Message("assistant", text, aside.beside(text), len(said) < len(group)), group))
    return turns


def _role(item: Json) -> str:
    if "role" in item:
        return read_message(item).role
    kind = item.get("type") or ("item_reference" if set(item) <= {"id", "type"} else None)
    if not isinstance(kind, str) or kind == "message":
        raise UnsupportedError("an input item needs a 'role' if it is a message, and a 'type' if it is not")
    return "system" if kind in _SETTINGS else "tool" if kind.endswith(("_output", "_response")) else "assistant"


def _read_other(role: str, item: Json) -> Message:
    if "role" in item:
        return read_message(item)
    output = item.get("output")
    return Message(role, output if isinstance(output, str) else Aside(output).beside(""))


def edited(turn: Message, items: list[Json], text: str) -> list[Json]:
    """The items of a turn that is to say `text` instead."""
    if turn.role == "assistant":
        return [{"role": "assistant", "content": text}]
    return [with_text(item, text) if "role" in item else item | {"output": text} for item in items]


def anonymous(item: Json) -> Json:
    """An item without an id that we made up, which the upstream would look for in vain."""
    return without(item, "id") if str(item.get("id")).startswith(_OUR_ID) else item


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def canned_item(text: str, structured: bool) -> Json:
    """The SDK's `parse` raises on prose, unless it is a refusal."""
    part = {"type": "refusal", "refusal": text} if structured else text_part(text)
    name = _OUR_ID + secrets.token_hex(12)
    return {"id": name, "type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _text_parts(output: list[Json]) -> Iterator[Json]:
    for item in output:
        if item.get("type") == "message":
            yield from (part for part in objects(item.get("content") or [], "content") if _is_text(part))


def _is_text(part: Json) -> bool:
    return part.get("type") == "output_text"


def output_text(output: list[Json]) -> str:
    return "".join(
        content_text(expect(part.get("text") or "", str, "a part is not text")) for part in _text_parts(output)
    )


def retold(output: list[Json], text: str) -> list[Json]:
    """Output whose first text part says `text` and whose others are empty, with no logprobs or annotations."""
    first = next(_text_parts(output), None)

    def parts(item: Json) -> list[Json]:
        return [text_part(text if part is first else "") if _is_text(part) else part for part in item["content"]]

    return [
        item | {"content": parts(item)} if item.get("type") == "message" and item.get("content") else item
        for item in output
    ]
