"""A row of a labelled set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from guardrail.messages import Message, Turn, last_turn


@dataclass(frozen=True)
class Row:
    messages: list[Message]
    """The last one is the one labelled."""
    unsafe: bool | None = None
    category: str | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, bool] = field(default_factory=dict)
    """Labels other than `unsafe`, where the file gives them."""
    where: str = ""
    """The file and line."""

    @property
    def turn(self) -> Turn:
        return last_turn(self.messages)
