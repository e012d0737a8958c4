"""Turn prose, Markdown tables and JSON into the short plain statements that an inference model can read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from guardrail.checks.words import keywords
from guardrail.classifiers.windows import pieces

LONGEST = 500
"""Characters in a statement or a passage."""

_SENTENCE_END = r"""(?i)(?<!\b[a-z])(?<!\b(?:mr|ms|dr|st|vs|jr))(?<!\bmrs)[.!?…]["'”’)\]]{0,3}\s|[。！？]"""
_LIST_MARK = r"^\s*(?:[-+*•>]|#{1,6}|\d{1,3}[.)])\s+"
_CITATION_OR_TARGET = r" ?\[\^?\d{1,3}(?:, ?\d{1,3}){0,9}\]|(?<=\])\([^\s()]*\)"
_ADMISSION = (
    r"(?i)\bI(?: am|['’]m)? (?:not (?:sure|certain|able)|unable|"
    r"(?:do|did|could|can) ?(?:not|n?['’]t) "
    r"(?:know|find|see|tell|say|confirm|answer|have (?:\w+ )?(?:information|access)))"
    r"\b.*?(?:\bbut\b|;|$)"
)
_COURTESY = """
afraid afternoon answer anything apologies apologize ask assist assistance bye certainly chat check cool course day
details else evening feel free further glad good goodbye great happy hear hello help hey hi hope information interesting
know let look moment more morning need nice other please pleasure problem question reach out sorry sure thank today
understand welcome wonderful worries wow
"""


def claims(reply: str) -> list[str]:
    """What a reply asserts: its sentences and table cells, less code, questions, courtesies and "I don't know"."""
    courtesy = keywords(_COURTESY)
    prose = re.sub(_CITATION_OR_TARGET, "", "\n".join(reply.split("```")[::2]))
    found = []
    for block in _blocks(prose):
        for statement in block:
            said = re.sub(_ADMISSION, "", statement).strip()
            subject = keywords(said)
            # "Free" is a courtesy in "feel free", and a price elsewhere.
            priced = "fre" in subject and "feel" not in subject
            if (subject - courtesy or priced) and not said.rstrip("\"'”’)").endswith(("?", "？")):
                found.append(said)
    return list(dict.fromkeys(found))


def passages(source: str) -> Iterator[str]:
    """A source in stretches that overlap by a sentence. Each table row and JSON record stands alone."""
    for block in _records(source) or _blocks(source):
        packed: list[str] = []
        for statement in block:
            if packed and sum(map(len, packed)) + len(statement) > LONGEST:
                yield " ".join(packed)
                packed = packed[-1:]
            packed.append(statement)
        if packed:
            yield " ".join(packed)


def _blocks(text: str) -> Iterator[list[str]]:
    """The statements of each table row, and of the prose between tables."""
    lines = re.sub(r"\*\*|__|`", "", text).splitlines()
    for piped, group in groupby(lines, lambda line: "|" in line):
        run = list(group)
        rule = next((at for at, line in enumerate(run) if piped and at and _is_rule(line)), None)
        yield _sentences(run if rule is None else run[: rule - 1])
        if rule is not None:
            # A heading is repeated in each row, so its length is capped to keep the cost linear.
            headings = [heading[:80] for heading in _cells(run[rule - 1])]
            yield from (_row(headings, _cells(line)) for line in run[rule + 1 :])


def _sentences(lines: Iterable[str]) -> list[str]:
    joined: list[list[str]] = [[]]
    for line in lines:
        # Hard-wrapped prose goes on in lower case.
        if not line[:1].islower():
            joined.append([])
        joined[-1].append(re.sub(_LIST_MARK, "", line))
    marked = (re.sub(_SENTENCE_END, "\\g<0>\n", " ".join(parts)) for parts in joined)
    return _bounded(sentence for text in marked for sentence in text.split("\n"))


def _bounded(statements: Iterable[str]) -> list[str]:
    return [piece.strip() for statement in statements for piece in pieces(statement, LONGEST) if piece.strip()]


def _is_rule(line: str) -> bool:
    return "-" in line and not line.strip("|-: \t")


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))]


def _row(headings: list[str], cells: list[str]) -> list[str]:
    subject, *values = cells
    names = [*headings[1 : len(cells)], *["value"] * len(values)]
    said = [
        f"The {name.lower() or 'value'} of {subject[:80]} is {value}."
        for name, value in zip(names, values, strict=False)
        if value.strip("-–— ")
    ]
    return _bounded(said if said and len(subject) <= 80 else [subject, *said])


def _records(source: str) -> list[list[str]]:
    """The statements of each object in a JSON source; nothing if it is not JSON."""
    try:
        value = json.loads(source, parse_int=str, parse_float=str, strict=False)
        return list(_record("", value, [])) if isinstance(value, dict | list) else []
    except (ValueError, RecursionError):
        return []


def _record(name: str, value: object, inherited: list[str]) -> Iterator[list[str]]:
    listed: list[tuple[str, object]] = []
    own = _sentences(line for field in _fields(name, value, listed) for line in field.splitlines())
    yield [*inherited, *own] if own else []
    # An order's first fields say whose the items listed in it are.
    context = [statement for statement in (*inherited, *own) if len(statement) <= 60][:3]
    for key, item in listed:
        yield from _record(key, item, context)


def _fields(name: str, value: object, listed: list[tuple[str, object]]) -> Iterator[str]:
    """State an object's fields, and set the objects listed in it aside in `listed`."""
    if isinstance(value, dict):
        for key, item in value.items():
            spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", key).lower()
            yield from _fields(f"{name} {spaced}".strip()[-80:], item, listed)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                listed.append(("", item))
            else:
                yield from _fields(name, item, listed)
    elif value is not None:
        text = str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".")
        yield f"The {name} is {text}." if name and len(text) <= 60 else f"{text}."
