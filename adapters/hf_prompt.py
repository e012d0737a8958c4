"""Find the turns in a prompt that a chat template has already made into one text.

The marks between turns are learnt by rendering the tokenizer's own template. Only a system prompt at
the very start goes unjudged, so a mark typed inside a turn gains nothing: what follows is still judged.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from jinja2 import TemplateError

from guardrail.adapters.hf_text import Codec, shared_start
from guardrail.messages import Message

_PROBE = "GUARDRAILPROBE"
_UNIT = re.compile(r"<[^<>\s]+>|\w+|\S")


class _Part(NamedTuple):
    role: str
    opening: str
    body: str
    closing: str


class Prompt:
    def __init__(self, text: str, codec: Codec) -> None:
        marks = _role_marks(codec)
        stretches = _by_marks(text, marks, codec) if marks else _by_ends(text, codec)
        self._parts = [_part(role, mark, stretch, codec) for role, mark, stretch in stretches]
        self._spoken = [at for at, part in enumerate(self._parts) if part.body]
        self.messages = [Message(part.role, codec.plain(part.body)) for part in self._parts if part.body]
        last = self._parts[-1]
        unfinished = last.role == "assistant" and last.body and not last.closing.strip()
        self.prefill = self.messages[-1].text + last.closing if unfinished else ""
        """The start of the reply, if the prompt ends in one."""

    def edited(self, edits: Mapping[int, str | None]) -> str:
        """The prompt with `Exchange.edits` made."""
        parts = list(self._parts)
        for index, text in edits.items():
            at = self._spoken[index]
            parts[at] = _Part("", "", "", "") if text is None else parts[at]._replace(body=text)
        return "".join(part.opening + part.body + part.closing for part in parts)


def _part(role: str, mark: str, stretch: str, codec: Codec) -> _Part:
    """Set apart the special tokens and the white space round a turn's text."""
    blanked = codec.specials.sub(lambda special: " " * len(special[0]), stretch)
    start = len(blanked) - len(blanked.lstrip())
    end = max(start, len(blanked.rstrip()))
    return _Part(role, mark + stretch[:start], stretch[start:end], stretch[end:])


def _by_marks(text: str, marks: re.Pattern[str], codec: Codec) -> list[tuple[str, str, str]]:
    found = list(marks.finditer(text))
    ends = [*(mark.start() for mark in found), len(text)]
    head = text[: ends[0]]
    turns = [(str(mark.lastgroup), mark[0], text[mark.end() : end]) for mark, end in zip(found, ends[1:], strict=True)]
    return [("system" if turns and _is_system(head, codec) else "user", "", head), *turns]


def _by_ends(text: str, codec: Codec) -> list[tuple[str, str, str]]:
    """Without marks for the roles, as in BlenderBot and DialoGPT, turns end in the end token and the user's is last."""
    end = codec.tokenizer.eos_token
    turns = [""]
    for stretch in re.split(f"(?<={re.escape(end)})", text) if end else [text]:
        if codec.plain(stretch).strip():
            turns.append(stretch)
        else:
            turns[-1] += stretch
    return [("user" if (len(turns) - at) % 2 else "assistant", "", turn) for at, turn in enumerate(turns)]


def _role_marks(codec: Codec) -> re.Pattern[str] | None:
    gaps = _gaps(codec, "user", "assistant", "user")
    after_user, after_assistant = _gaps(codec, "user"), _gaps(codec, "user", "assistant")
    if not (gaps and after_user and after_assistant):
        return None
    assistant, user = _opener(gaps[1], after_user[-1]), _opener(gaps[2], after_assistant[-1])
    if not assistant or not user or assistant == user:
        return None
    return re.compile(f"(?P<user>{_loosely(user)})|(?P<assistant>{_loosely(assistant)})")


def _is_system(head: str, codec: Codec) -> bool:
    if not (gaps := _gaps(codec, "system", "user")):
        return False
    # Only the first line: some templates go on with the date, or with the tools.
    mark = gaps[0].removeprefix(codec.tokenizer.bos_token or "").strip().partition("\n")[0]
    found = re.search(_loosely(_UNIT.findall(mark)), head)
    return found is not None and not codec.plain(head[: found.start()]).strip()


def _gaps(codec: Codec, *roles: str) -> list[str] | None:
    """What the template writes before, between and after turns of these roles."""
    if not codec.tokenizer.chat_template:
        return None
    try:
        text = codec.tokenizer.apply_chat_template(
            [{"role": role, "content": _PROBE} for role in roles], tokenize=False
        )
    except (TemplateError, TypeError, ValueError):
        return None
    gaps: list[str] = text.split(_PROBE)
    return gaps if len(gaps) == len(roles) + 1 else None


def _opener(gap: str, closing: str) -> list[str]:
    """The gap between two turns without what closes the first, unless that is all there is."""
    units = _UNIT.findall(gap)
    return units[shared_start(units, _UNIT.findall(closing)) :] or units


def _loosely(units: list[str]) -> str:
    # Decoding adds or drops spaces round special tokens.
    return r"\s*".join(map(re.escape, units))
