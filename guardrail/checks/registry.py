"""The checks that a policy file can name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from guardrail.checks.base import Check
from guardrail.checks.consistent import Consistent
from guardrail.checks.grounded import Grounded
from guardrail.checks.links import Links
from guardrail.checks.personal_data import PersonalData
from guardrail.checks.repetition import Repetition
from guardrail.checks.safe_sources import SafeSources
from guardrail.errors import UsageError
from guardrail.settings import unknown

_CHECKS: dict[str, Callable[..., Check]] = {
    "personal_data": PersonalData,
    "repetition": Repetition,
    "links": Links,
    "grounded": Grounded,
    "consistent": Consistent,
    "safe_sources": SafeSources,
}
CATEGORIES = ("repetition", "ungrounded", "contradiction", "unsafe_source")
"""The categories with which these checks block."""


def build_checks(tables: Mapping[str, Mapping[str, Any]]) -> list[Check]:
    """Make the checks of a policy's `[checks.NAME]` tables. This loads no model."""
    return [_build(name, options) for name, options in tables.items()]


def _build(name: str, options: Mapping[str, Any]) -> Check:
    if name not in _CHECKS:
        raise UsageError(unknown("check", name, _CHECKS))
    known = inspect.signature(_CHECKS[name]).parameters
    try:
        for option in options:
            if option not in known:
                raise UsageError(unknown("option", option, known))
        return _CHECKS[name](**options)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
