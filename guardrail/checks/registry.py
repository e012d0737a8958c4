"""The checks that a policy file can name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from guardrail.checks.base import Check
from guardrail.errors import UsageError
from guardrail.settings import unknown

_CHECKS: dict[str, Callable[..., Check]] = {}
CATEGORIES: tuple[str, ...] = ()
"""The categories with which these checks block."""


def build_checks(tables: Mapping[str, Mapping[str, Any]]) -> list[Check]:
    """Make the checks of a policy's `[checks.NAME]` tables. This loads no model."""
    checks = []
    for name, options in tables.items():
        if name not in _CHECKS:
            raise UsageError(unknown("check", name, _CHECKS))
        try:
            checks.append(_CHECKS[name](**options))
        except TypeError as error:
            raise UsageError(f"check {name!r}: {error}") from error
    return checks
