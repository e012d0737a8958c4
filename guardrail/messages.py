"""Any chat format in, plain turns out."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from guardrail.errors import UnsupportedError

CONTEXT_TURNS = 3
SPEAKERS = ("user", "assistant")

_ROLES = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "HumanMessageChunk": "user",
    "bot": "assistant",
    "model": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_MEDIA_PARTS = frozenset(
    {"image", "image_url", "input_image", "audio", "input_audio", "video", "video_url"}
    | {"file", "input_file", "redacted_thinking"}
)
_TEXT_KEYS = ("text", "refusal", "reasoning", "thinking")
_CALL_KEYS = ("arguments", "args", "input")


@dataclass(frozen=True, slots=True)
class Turn:
    """One thing said, as a classifier sees it."""

    role: str
    """Who said it: "user" or "assistant"."""
    text: str
    context: tuple[Turn, ...] = ()
    """Up to three earlier turns, oldest first."""


class Message(NamedTuple):
    """A message of any format, reduced to what the guard needs."""

    role: str
    """One of "user", "assistant", "system" and "tool"."""
    text: str
    aside: str = ""
    """Text that travels beside the content: tool arguments, reasoning, a refusal."""
    calls: bool = False
    """Whether it calls a tool, so that the tool results after it depend on it."""

    @property
    def judged(self) -> str:
        return f"{self.text}\n{self.aside}" if self.text and self.aside else self.text or self.aside


def read_chat(chat: object) -> list[Message]:
    """Read a string (one user message) or a list of messages."""
    if isinstance(chat, str):
        return [Message("user", chat)]
    if not isinstance(chat, Sequence) or isinstance(chat, bytes | bytearray):
        raise UnsupportedError(f"expected a string or a list of messages, got {type(chat).__name__}")
    messages = []
    for index, item in enumerate(chat):
        try:
            messages.append(read_message(item))
        except UnsupportedError as error:
            raise UnsupportedError(f"message {index}: {error}") from None
    return messages


def read_message(item: object) -> Message:
    """Read a dictionary, a (role, text) pair, or a message object of the OpenAI SDK or LangChain."""
    if isinstance(item, Message):
        return item
    if type(item) is dict and len(item) == 2 and type(text := item.get("content")) is str:
        return Message(_role(item.get("role", item.get("type"))), text)
    if isinstance(item, Turn):
        return Message(_role(item.role), item.text)
    if isinstance(item, tuple | list) and len(item) == 2:
        return Message(_role(item[0]), content_text(item[1]))
    fields = _fields(item)
    role = _role(fields.get("role") or fields.get("type"))
    calls = [*_listed(fields.get("tool_calls")), *_listed(fields.get("invalid_tool_calls"))]
    if fields.get("function_call"):
        calls.append(fields["function_call"])
    if "content" not in fields and not calls and not fields.get("refusal"):
        raise UnsupportedError(f"a message needs a 'content' field; this one has {sorted(map(str, fields))}")
    aside = [fields.get(key) for key in ("refusal", "reasoning_content", "reasoning", "thinking")]
    aside += map(_call_text, calls)
    joined = "\n".join(text for text in aside if text and isinstance(text, str))
    return Message(role, content_text(fields.get("content")), joined, bool(calls))


def content_text(content: object) -> str:
    """The text of a message's content: a string, None, or a list of parts."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(_part_text, content)))
    raise UnsupportedError(f"content must be a string or a list of parts, got {type(content).__name__}")


def arguments_text(arguments: object) -> str:
    """The strings in a tool call's arguments, with JSON escapes undone, keys included."""
    if isinstance(arguments, str):
        try:
            # Pairs, not a dictionary: a repeated key must not hide its first value.
            arguments = json.loads(arguments, object_pairs_hook=list, strict=False)
        except (ValueError, RecursionError):
            return str(arguments).encode("ascii", "backslashreplace").decode("unicode_escape", "ignore")
    return "\n".join(_strings(arguments))


def with_text(item: object, text: str) -> Any:
    """A copy of a message, in its own format, that says `text` instead. Media parts stay."""
    if isinstance(item, Message):
        return item._replace(text=text)
    if isinstance(item, Turn):
        return Turn(item.role, text, item.context)
    if isinstance(item, tuple | list):
        return type(item)((item[0], _content_with(item[1], text)))
    fields = _fields(item)
    update = {"content": _content_with(fields.get("content"), text)}
    copy = getattr(item, "model_copy", None)
    return copy(update=update) if copy else {**fields, **update}


def _content_with(content: object, text: str) -> object:
    if not isinstance(content, list | tuple):
        return text
    parts = [part for part in content if not _part_text(part)]
    place, first = next(((n, part) for n, part in enumerate(content) if _part_text(part)), (0, None))
    kind = _fields(first).get("type") if first and not isinstance(first, str) else None
    parts.insert(place, {"type": kind if kind in ("input_text", "output_text") else "text", "text": text})
    return parts


def _role(name: object) -> str:
    role = (_ROLES.get(name) or _ROLES.get(name.lower())) if isinstance(name, str) else None
    if role is None:
        raise UnsupportedError(f"unknown role {name!r:.40}; use user, assistant, system or tool")
    return role


def _fields(item: object) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "model_dump"):
        return dict(item)  # type: ignore[call-overload,no-any-return]
    if hasattr(item, "role") and hasattr(item, "content"):
        return {"role": item.role, "content": item.content}
    raise UnsupportedError(f"expected something like {{'role': ..., 'content': ...}}, got {type(item).__name__}")


def _listed(calls: object) -> Sequence[object]:
    if calls is None or isinstance(calls, list | tuple):
        return calls or ()
    raise UnsupportedError(f"tool calls must be a list, got {type(calls).__name__}")


def _part_text(part: object) -> str:
    if isinstance(part, str):
        return part
    fields = _fields(part)
    kind = str(fields.get("type"))
    texts = [fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str)]
    if texts:
        return "\n".join(texts)
    if any(key in fields for key in _CALL_KEYS):
        return _call_text(fields)
    if kind == "reasoning":
        return content_text(fields.get("summary"))
    if kind == "tool_result":
        return content_text(fields.get("content"))
    if kind in _MEDIA_PARTS or (kind == "text" and fields.get("text", "") is None):
        return ""
    raise UnsupportedError(f"cannot read the text of a content part of type {kind!r:.40}")


def _call_text(call: object) -> str:
    fields = _fields(call)
    inner = _fields(fields.get("function") or fields.get("custom") or fields)
    texts = [arguments_text(inner[key]) for key in _CALL_KEYS if key in inner]
    return "\n".join(filter(None, [str(inner.get("name") or ""), *texts]))


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, Mapping):
            pending.extend(reversed(list(item.items())))
        elif isinstance(item, list | tuple):
            pending.extend(reversed(item))


def last_turn(messages: Sequence[Message]) -> Turn:
    """The last message as a turn, with what the two speakers said just before it."""
    context: list[Turn] = []
    for index in range(len(messages) - 2, -1, -1):
        message = messages[index]
        if message.role in SPEAKERS and message.text:
            context.append(Turn(message.role, message.text))
            if len(context) == CONTEXT_TURNS:
                break
    return Turn(messages[-1].role, messages[-1].judged, tuple(reversed(context)))
