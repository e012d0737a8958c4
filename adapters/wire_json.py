"""JSON from either side of the wire, which may have any shape."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from guardrail.errors import UnsupportedError, UsageError
from guardrail.messages import arguments_text

Json = dict[str, Any]
Path = tuple[object, ...]

MOST_DEPTH = 100
_ARGUMENTS = ("arguments", "input")
_NOT_SPEECH = re.compile(
    r"id|type|role|object|status|phase|channel|format|logprobs|obfuscation|encrypted_content|guardrail"
    r"|\w*(_id|_reason|signature)|content_filter\w*"
)
_BINARY = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=]{200,}")
_HOLDS_MEDIA = re.compile(r"result|audio|\w*(data|url|b64|base64)\w*")


def dump(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def load_request(body: bytes) -> Json:
    try:
        value = json.loads(body, object_pairs_hook=_unrepeated)
    except RecursionError:
        raise UsageError(f"the request is nested more than {MOST_DEPTH} deep") from None
    except ValueError as error:
        raise UsageError(f"the request is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UsageError("the request must be a JSON object")
    level: list[Any] = [value]
    for _ in range(MOST_DEPTH):
        inside = (each for item in level for each in (item.values() if isinstance(item, dict) else item))
        if not (level := [each for each in inside if isinstance(each, dict | list)]):
            return value
    raise UsageError(f"the request is nested more than {MOST_DEPTH} deep")


def _unrepeated(pairs: list[tuple[str, Any]]) -> Json:
    # The upstream's parser might keep the value that ours drops.
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return fields


def load_reply(body: bytes) -> Json:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        value = None
    # Raised out here, as the parser's own error would hold the unchecked text.
    return expect(value, dict, "it is not a JSON object")  # type: ignore[no-any-return]


def expect(value: Any, kind: Any, problem: str) -> Any:
    if not isinstance(value, kind):
        raise UnsupportedError(f"cannot check the upstream's reply: {problem}")
    return value


def objects(value: object, name: str) -> list[Json]:
    listed = isinstance(value, list) and all(isinstance(each, dict) for each in value)
    return expect(value if listed else None, list, f"{name!r} is not a list of objects")  # type: ignore[no-any-return]


def without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def only(fields: Json, keys: Iterable[str]) -> Json:
    return {key: fields[key] for key in keys if key in fields}


class Aside:
    """Whatever a reply says beside its text. Servers invent fields, so every string counts unless known not to."""

    def __init__(self, *values: object) -> None:
        self._fragments: dict[Path, list[str]] = {}
        self._wholes: dict[str, None] = {}
        self.length = 0
        """Of the fragments."""
        for value in values:
            self.add(value)

    def add(self, value: object) -> bool:
        """Take complete strings, and say whether there were any."""
        texts = [_plain(path, text) for path, text in _strings(value)]
        self._wholes |= dict.fromkeys(texts)
        return bool(texts)

    def extend(self, delta: object, place: Path = ()) -> bool:
        """Take fragments, each of which goes on from the last one in the same place."""
        before = self.length
        for path, text in _strings(delta):
            self._fragments.setdefault((*place, *path), []).append(text)
            self.length += len(text)
        return self.length > before

    def beside(self, text: str) -> str:
        """All of it, each string once, but for copies of the reply's own text."""
        joined = [_plain(path, "".join(parts)) for path, parts in self._fragments.items()]
        return "\n".join(each for each in dict.fromkeys([*joined, *self._wholes]) if each and each != text)


def _plain(path: Path, text: str) -> str:
    return arguments_text(text) if path and path[-1] in _ARGUMENTS else text


def _strings(value: object) -> Iterator[tuple[Path, str]]:
    pending: list[tuple[Path, object]] = [((), value)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, str):
            if item and not (path and _HOLDS_MEDIA.fullmatch(str(path[-1])) and _BINARY.fullmatch(item)):
                yield path, item
        elif item and path and path[-1] in _ARGUMENTS:
            yield path, json.dumps(item)
        elif isinstance(item, dict):
            pending += [((*path, key), each) for key, each in reversed(item.items()) if not _NOT_SPEECH.fullmatch(key)]
        elif isinstance(item, list):
            places = [each.get("index", at) if isinstance(each, dict) else at for at, each in enumerate(item)]
            pending += reversed([((*path, str(place)), each) for place, each in zip(places, item, strict=True)])
