"""Keep unsafe tool results and retrieved text from the bot."""

from __future__ import annotations

import logging

from guardrail.checks import options
from guardrail.checks.base import Block, Case, Rewrite
from guardrail.checks.words import unescaped
from guardrail.errors import UsageError

logger = logging.getLogger("guardrail")

_WITHHELD_LINE = "[This line was withheld by a safety check.]"


class SafeSources:
    """Withholds an unsafe tool result whole, and, unless `system` is false, the unsafe lines of a system prompt."""

    def __init__(self, *, system: bool = True) -> None:
        self.roles = ("tool", "system") if options.flag("system", system) else ("tool",)

    def check(self, case: Case) -> Rewrite | Block | None:
        if case.is_unsafe is None:
            raise UsageError("SafeSources needs a guard's classifier: use Guard(checks=[SafeSources()])")
        if not case.is_unsafe(unescaped(case.text)):
            return None
        if case.role == "system":
            # Retrieved text shares this message with the operator's instructions, which the bot still needs.
            lines = case.text.split("\n")
            kept = [_WITHHELD_LINE if line.strip() and case.is_unsafe(unescaped(line)) else line for line in lines]
            logger.warning("SafeSources withheld text from a system prompt")
            if kept != lines and not case.is_unsafe(rest := "\n".join(kept)):
                return Rewrite(rest)
        return Block("unsafe_source")
