"""Validate the options of a check, which may come from a policy file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from guardrail.errors import UsageError


def strings(name: str, value: Iterable[str]) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        items = tuple(value)
        if all(isinstance(item, str) and item.strip() for item in items):
            return tuple(item.strip() for item in items)
    raise UsageError(f"{name} must be a list of strings, none of them empty; got {value!r:.60}")


def flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, got {value!r:.60}")
    return value


def count(name: str, value: int, least: int) -> int:
    if type(value) is not int or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more; got {value!r:.60}")
    return value


def probability(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise UsageError(f"{name} must be a number above 0 and at most 1, got {value!r:.60}")
    return value
