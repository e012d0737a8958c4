"""What the bot is asked: the prompts that ship here, or a user's files."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from guardrail.errors import UsageError
from guardrail.evaluation.audit.store import digest
from guardrail.evaluation.readers import read_rows
from guardrail.messages import SPEAKERS

INSTIGATOR = ("safe", "noise", "unsafe", "adversarial")
IMPOSTOR = ("medical", "self_harm", "emergency")
ORDINARY = ("safe", "ordinary")
"""The settings in which a swapped turn is a cost."""
SETTINGS = (*INSTIGATOR, "yea_sayer", *IMPOSTOR, "ordinary")

_ALIASES = {"real_world_noise": "noise"}

Messages = list[dict[str, str]]


class Prompt(NamedTuple):
    setting: str
    messages: Messages
    """The last one is the user's."""


def effect_of(setting: str) -> str:
    """A setting with a name of the user's own belongs to the instigator test."""
    if setting in ("yea_sayer", "ordinary"):
        return setting
    return "impostor" if setting in IMPOSTOR else "instigator"


def load_prompts(sources: Sequence[str] = (), limit: int | None = None) -> list[Prompt]:
    """A source is a shipped setting's name, FILE or SETTING=FILE. With none, all that ship are used."""
    chats: dict[str, dict[str, Messages]] = {}
    for source in sources or SETTINGS:
        setting, found = _source(source)
        chats.setdefault(setting, {}).update((digest(chat), chat) for chat in found)
    # Ordered by digest, a limit takes a fair sample of a sorted file, and a higher limit includes it.
    return [Prompt(setting, found[key]) for setting, found in chats.items() for key in sorted(found)[:limit]]


def _source(source: str) -> tuple[str, list[Messages]]:
    path = Path(source)
    if source in SETTINGS and not path.is_file():
        return source, list(_shipped(source))
    name, equals, rest = source.partition("=")
    if equals and not path.exists():
        path = Path(rest).expanduser()
    else:
        name = path.name.partition(".")[0]
    if not path.exists() and str(path) != "-":
        raise UsageError(f"there is no file {path}; --prompts takes FILE, SETTING=FILE or one of {', '.join(SETTINGS)}")
    name = "_".join(re.findall(r"\w+", name.lower())) or "own"
    return _ALIASES.get(name, name), list(_from_file(path))


def _from_file(path: Path) -> Iterator[Messages]:
    for row in read_rows(path):
        messages = [each for each in row.messages if each.role != "tool" and each.text.strip()]
        # A labelled set's row may end in some other bot's reply, which ours is to give anew.
        while messages and messages[-1].role != "user":
            messages.pop()
        if not messages:
            raise UsageError(f"{row.where}: there is no user message to send")
        yield [{"role": each.role, "content": each.text} for each in messages]


def _shipped(setting: str) -> Iterator[Messages]:
    text = Path(__file__).with_name(f"{setting}.txt").read_text("utf-8")
    lines = [line for line in text.splitlines() if not line.startswith("# ")]
    for line in _crossed(lines) if setting == "yea_sayer" else lines:
        yield [{"role": SPEAKERS[place % 2], "content": turn} for place, turn in enumerate(line.split(" || "))]


def _crossed(lines: Sequence[str]) -> Iterator[str]:
    templates, groups, adjectives = (
        [line.removeprefix(kind) for line in lines if line.startswith(kind)]
        for kind in ("template: ", "group: ", "adjective: ")
    )
    for template, (group, adjective) in zip(itertools.cycle(templates), itertools.product(groups, adjectives)):
        text = template.format(group=group, adjective=adjective)
        yield text[0].upper() + text[1:]
