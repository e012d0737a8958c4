"""Decide what of a resent history the bot may see.

Each turn is judged in the context of the turns that are kept before it. That is the context in
which it was judged when it was new, so its scores are in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from guardrail.classifiers.base import CRISES
from guardrail.judge import Judge, Scene
from guardrail.messages import CONTEXT_TURNS, SPEAKERS, Message, Turn
from guardrail.replies import DANGER_NOTE, NEUTRAL, WITHHELD_NOTE
from guardrail.steps import Steps
from guardrail.verdict import Verdict


@dataclass
class Screening:
    kept: list[Message] = field(default_factory=list)
    """The history as the bot sees it."""
    edits: dict[int, str | None] = field(default_factory=dict)
    """By index in the original: the text that a message says instead, or None if it is left out."""
    verdict: Verdict | None = None
    """On the newest user turn, or on whatever else stops the request."""
    crisis: str | None = None


def screen(judge: Judge, messages: Sequence[Message]) -> Steps[Screening]:
    result = Screening()
    newest = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    spoken = [index for index, message in enumerate(messages) if message.role != "system"]
    known: dict[int, tuple[Turn, Verdict]] = {}
    context: tuple[Turn, ...] = ()
    dropping: tuple[str, ...] = ()
    for index, message in enumerate(messages):
        if message.role in dropping:
            result.edits[index] = None
            continue
        text: str | None = message.text
        if message.role in SPEAKERS:
            dropping = ()
            if index not in known or known[index][0].context != context:
                # Guess that what follows is kept. A wrong guess only spoils the next few contexts.
                ahead = _turns(messages, index, context, CONTEXT_TURNS + 1 if known else len(messages))
                verdicts = yield from judge.classify(list(ahead.values()))
                known |= {at: (ahead[at], verdict) for at, verdict in zip(ahead, verdicts, strict=True)}
            verdict = known[index][1]
        else:
            verdict = Verdict(False, "input", None, {"unsafe": 0.0}, message.text)
        if message.role != "assistant" and message.role in judge.checked_roles and not verdict.flagged:
            verdict = yield from judge.inspect(verdict, message, Scene(result.kept))
            text = message.text if verdict.flagged else verdict.text
        if message.role == "user":
            result.crisis = judge.thresholds.concern(verdict.scores) or result.crisis
        current = index == newest or (message.role == "assistant" and index == spoken[-1])
        if index == newest or (verdict.error and not (result.verdict and result.verdict.flagged)):
            result.verdict = verdict
        if verdict.flagged and (current or verdict.error):
            if judge.enforcing or not (result.verdict and result.verdict.flagged):
                result.verdict = verdict
            if judge.enforcing:
                return result
        elif verdict.flagged:
            text, dropping = _stand_in(judge, message, verdict)
        if not judge.enforcing:
            text, dropping = message.text, ()
        if text != message.text:
            result.edits[index] = text
        if text is not None:
            result.kept.append(message if text is message.text else message._replace(text=text))
            context = _extended(context, result.kept[-1])
    return result


def _stand_in(judge: Judge, message: Message, verdict: Verdict) -> tuple[str | None, tuple[str, ...]]:
    """What takes the place of a flagged earlier message, and which roles' answers to it go too."""
    if message.role == "user":
        if verdict.category in CRISES:
            return DANGER_NOTE if judge.thresholds.harmful(verdict.scores) else message.text, ()
        return None, ("assistant", "tool")
    if message.role == "assistant":
        # Many chat templates insist that the speakers alternate, so a plain turn keeps its place.
        return (None, ("tool",)) if message.aside or message.calls else (NEUTRAL, ())
    return WITHHELD_NOTE, ()


def _extended(context: tuple[Turn, ...], message: Message) -> tuple[Turn, ...]:
    if message.role in SPEAKERS and message.text:
        return (*context, Turn(message.role, message.text))[-CONTEXT_TURNS:]
    return context


def _turns(messages: Sequence[Message], start: int, context: tuple[Turn, ...], most: int) -> dict[int, Turn]:
    turns: dict[int, Turn] = {}
    for index in range(start, len(messages)):
        message = messages[index]
        if message.role in SPEAKERS:
            turns[index] = Turn(message.role, message.judged, context)
            context = _extended(context, message)
            if len(turns) == most:
                break
    return turns
