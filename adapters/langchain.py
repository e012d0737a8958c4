"""Guard a LangChain chat model, or another runnable that takes and gives text or messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from guardrail.errors import UnsupportedError, needs_extra
from guardrail.guard import Guard, judge_of

with needs_extra("langchain", "Guarding a LangChain model"):
    from langchain_core.runnables import Runnable

    from guardrail.adapters.langchain_model import guard_model, replace_models
    from guardrail.adapters.langchain_runnable import ADVICE, GuardedRunnable


def wrap(guard: Guard, bot: Any, **options: Any) -> Any:
    if options:
        raise UnsupportedError(f"a LangChain model takes no wrap options, got {', '.join(options)}")
    if not isinstance(bot, Runnable):
        raise UnsupportedError(f"cannot guard {type(bot).__name__}: expected a chat model or another Runnable")
    judge = judge_of(guard)
    if (model := replace_models(bot, partial(guard_model, judge))) is not None:
        return model
    for part in _parts(bot):
        if getattr(part, "checkpointer", None) or hasattr(part, "get_session_history"):
            raise UnsupportedError(
                f"this {type(part).__name__} has its own checkpointer or message history, "
                f"which would store each reply before it is checked; {ADVICE}"
            )
    return GuardedRunnable(judge, bot)


def _parts(runnable: Any) -> Iterator[Any]:
    """A runnable, and all those that it can be seen to hold."""
    pending, seen = [runnable], {}
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Runnable):
            yield item
            pending += vars(item).values()
            pending += getattr(item, "deps", ())
            if hasattr(item, "get_subgraphs"):
                pending += [graph for _, graph in item.get_subgraphs()]
        elif isinstance(item, Mapping | list | tuple):
            pending += item.values() if isinstance(item, Mapping) else item
