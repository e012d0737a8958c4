"""LangChain's messages to and from the guard's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, ValidationError

from guardrail.exchange import Exchange
from guardrail.messages import Message, arguments_text, read_message, with_text
from guardrail.steps import Steps
from guardrail.verdict import Verdict, summary

M = TypeVar("M", bound=BaseMessage)

_ROLES = ((AIMessage, "assistant"), (HumanMessage, "user"), (SystemMessage, "system"), (ToolMessage, "tool"))
_ARGUMENTS = ("args", "arguments", "input", "partial_json")
_NOT_PROSE = re.compile(r"(.+_)?(type|id|index)|status|phase|detail|cache_control|.*signature.*|encrypted_.+")
_MEDIA = ("data", "base64", "url", "image_url", "file_data", "result")
_BLOB = re.compile(r"(data:\S+,)?[\w+/=-]{100,}")
# A provider's "id" is left out: ChatOpenAI would go on from that stored reply, as `previous_response_id`.
_ACCOUNTING = ("model", "model_name", "token_usage", "usage", "system_fingerprint", "service_tier")


def read(message: BaseMessage) -> Message:
    """Providers have many kinds of content block, so every string in one is read unless it is known not to be prose."""
    role = _role(message)
    blocks = blocks_of(message)
    if role != "assistant":
        return Message(role, "\n".join(prose(blocks)))
    texts = [text for block in blocks if (text := text_of(block))]
    text = "".join(texts)
    calls = [getattr(message, name, []) for name in ("tool_calls", "invalid_tool_calls", "tool_call_chunks")]
    beside = [{**block, "text": ""} if text_of(block) else block for block in blocks if not isinstance(block, str)]
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "parsed"}
    aside = [*prose([beside, calls, extras]), *strings(None if text else message.additional_kwargs.get("parsed"))]
    if any(left[-1].isalnum() and right[0].isalnum() for left, right in pairwise(texts)):
        aside += texts  # shown apart, these blocks have words that their join hides
    if "\\" in text and text.lstrip().startswith(("{", "[", "```")):
        aside.append(arguments_text(text))  # a parser will undo JSON's escapes
    distinct = [each for each in dict.fromkeys(aside) if each != text]
    return Message(role, text, "\n".join(distinct), any(calls) or "function_call" in extras)


def blocks_of(message: BaseMessage) -> Sequence[Any]:
    return [message.content] if isinstance(message.content, str) else message.content


def text_of(block: str | Mapping[str, Any]) -> str:
    """What a content block adds to the message's `.text`."""
    text = block if isinstance(block, str) else block.get("type") == "text" and block.get("text")
    return text if isinstance(text, str) else ""


def prose(value: object, key: str = "") -> Iterator[str]:
    """The strings in a value that a person might read."""
    if value is None or isinstance(value, int | float) or _NOT_PROSE.fullmatch(key):
        return
    if key in _ARGUMENTS:
        yield from filter(None, [arguments_text(value)])
    elif isinstance(value, Mapping | BaseModel):
        for name, item in dict(value).items():
            yield from prose(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from prose(item)
    elif value and not (key in _MEDIA and (isinstance(value, bytes) or _BLOB.fullmatch(str(value)))):
        yield str(value)


def strings(value: object) -> Iterator[str]:
    """All the strings in an application's own data, where a field's name says nothing of what it holds."""
    if isinstance(value, Mapping | BaseModel):
        yield from strings(list(dict(value).items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item)
    else:
        yield from prose(value)


def carried_by(error: Exception) -> str:
    """The model's words in an exception, such as a reply that failed to parse or a stream that broke off."""
    found = [getattr(error, name, None) for name in ("llm_output", "completion")]
    if isinstance(message := getattr(error, "raw_message", None), BaseMessage):
        found.append(read(message).judged)
    if isinstance(error, ValidationError):
        found += [{"input": problem["input"]} for problem in error.errors()]
    with suppress(Exception):
        if (response := getattr(error, "response")).status_code == 200:  # noqa: B009
            found.append(response.json())
    return "\n".join(prose(found))


def blocked_or_raised(exchange: Exchange, error: Exception) -> Steps[Verdict]:
    """Raise the bot's exception again, unless it carries words that the guard blocks."""
    if carried := carried_by(error):
        _, verdict = yield from exchange.review("", carried)
        if verdict.reply is not None:
            return verdict
    raise error


def forward(exchange: Exchange, items: Sequence[Any]) -> list[Any]:
    """What the bot is to see of a list of messages, each in the form in which it was given."""
    kept = []
    for index, item in enumerate(items):
        if index not in exchange.edits:
            kept.append(item)
        elif (text := exchange.edits[index]) is None:
            continue
        elif isinstance(item, BaseMessage):
            kept.append(saying(item, text))
        else:
            kept.append(text if isinstance(item, str) else with_text(item, text))
    return kept


def saying(message: M, text: str) -> M:
    """A copy that says `text` instead. Media stay, and so do a reply's reasoning and tool calls."""
    content: str | list[Any] = text
    if not isinstance(message.content, str):
        replied = _role(message) == "assistant"
        said = [bool(text_of(block) if replied else any(prose(block))) for block in message.content]
        content = [block for block, spoke in zip(message.content, said, strict=True) if not spoke]
        content.insert(said.index(True) if any(said) else 0, {"type": "text", "text": text})
    return without_echoes(message.model_copy(update={"content": content}), text)


def without_echoes(message: M, text: str) -> M:
    """A copy of a reply that was rewritten to `text`, without the fields that repeat the old wording."""
    extras = dict(message.additional_kwargs)
    if extras.pop("parsed", None) is not None:
        with suppress(ValueError):
            extras["parsed"] = json.loads(text)
    metadata = {key: value for key, value in message.response_metadata.items() if key != "logprobs"}
    return message.model_copy(update={"additional_kwargs": extras, "response_metadata": metadata})


def stamped(message: M, verdict: Verdict) -> M:
    """A copy with the verdict attached. That of an inner guard stays if it objected."""
    inner = message.response_metadata.get("guardrail", {})
    attached = inner if inner.get("flagged") and not verdict.flagged else summary(verdict)
    return message.model_copy(update={"response_metadata": message.response_metadata | {"guardrail": attached}})


def canned(verdict: Verdict, blocked: BaseMessage | None = None) -> AIMessage:
    """The reply to a block. It is built afresh, and takes only the accounting of the reply that it replaces."""
    metadata = accounting(blocked.response_metadata if blocked else {}) | {"finish_reason": "stop"}
    usage = getattr(blocked, "usage_metadata", None)
    return stamped(AIMessage(verdict.reply or "", response_metadata=metadata, usage_metadata=usage), verdict)


def accounting(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: metadata[key] for key in _ACCOUNTING if key in metadata}


def decided(reply: BaseMessage, shown: str, verdict: Verdict) -> BaseMessage:
    """What the caller gets for a whole reply that `Exchange.review` has judged."""
    if verdict.reply is not None:
        return canned(verdict, reply)
    return stamped(reply if shown == read_reply(reply).text else saying(reply, shown), verdict)


def read_reply(message: BaseMessage) -> Message:
    """Read what a bot gave as the bot's, whichever class of message it chose."""
    if isinstance(message, AIMessage):
        return read(message)
    return read(AIMessage(message.content, additional_kwargs=message.additional_kwargs))


def _role(message: BaseMessage) -> str:
    name = message.role if isinstance(message, ChatMessage) else message.type
    return next((role for kind, role in _ROLES if isinstance(message, kind)), None) or read_message((name, "")).role
