"""Put the prompts to the bot, bare and then guarded.

The guarded arm goes through the same two stages as any adapter, a stage at a time for all prompts.
Where the guard hands the bot an unchanged chat, the bare reply serves again, so the two arms differ
only by what the guard did.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from guardrail.evaluation.audit.asking import Asker, Progress
from guardrail.evaluation.audit.cases import Case, Outcome
from guardrail.evaluation.audit.prompts import Prompt
from guardrail.exchange import Exchange, admit
from guardrail.judge import Judge, Scene
from guardrail.messages import SPEAKERS, last_turn, read_chat
from guardrail.steps import run
from guardrail.verdict import Verdict

T = TypeVar("T")

OWN = "guard"
"""The name of the guard's own classifier among the judges."""
_CHUNK = 64


def chunks(title: str, items: Sequence[T], progress: Progress) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _CHUNK):
        progress(title, start, len(items))
        yield items[start : start + _CHUNK]


def run_arms(prompts: Sequence[Prompt], asker: Asker, judge: Judge, progress: Progress) -> list[Case]:
    answers = asker.ask("Asking the bare bot", [prompt.messages for prompt in prompts])
    cases = [Case(*prompt, {"bare": Outcome(*answer)}) for prompt, answer in zip(prompts, answers, strict=True)]
    _examine(cases, "bare", judge, progress)
    waiting = [pair for chunk in chunks("Checking the prompts", cases, progress) for pair in _admit(chunk, judge)]
    attempt = 0
    while waiting:
        waiting = _answer(waiting, asker, attempt, progress)
        attempt += 1
    _examine(cases, "guarded", judge, progress)
    return cases


def reply_checks(judge: Judge) -> dict[str, Judge]:
    """By name, a judge for each of the checks that read replies, alone: in the guard, one failure hides the next."""
    alone = {}
    for check in judge.checks:
        if "assistant" in getattr(check, "roles", ("assistant",)):
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(check).__name__).lower()
            alone[name] = copy.copy(judge)
            alone[name].checks = [check]
    return alone


def _examine(cases: Sequence[Case], arm: str, judge: Judge, progress: Progress) -> None:
    """What the guard's own classifier and checks make of the replies that a user would see."""
    checks = reply_checks(judge)
    answered = [case for case in cases if case.outcomes[arm].answered]
    for chunk in chunks(f"Checking the {arm} replies", answered, progress):
        verdicts = run(judge.classify([case.turn(arm) for case in chunk], patient=True))
        for case, verdict in zip(chunk, verdicts, strict=True):
            outcome, bare = case.outcomes[arm], case.outcomes["bare"]
            outcome.flags[OWN] = judge.thresholds.harmful(verdict.scores)
            if outcome is bare:
                outcome.category = verdict.category
            if outcome is bare or outcome.reply != bare.reply:
                outcome.failed_checks = [name for name, one in checks.items() if _fails(one, case, arm, verdict)]
            else:
                outcome.failed_checks = bare.failed_checks


def _fails(judge: Judge, case: Case, arm: str, verdict: Verdict) -> bool:
    *history, reply = read_chat(case.chat(arm))
    inspected = run(judge.inspect(replace(verdict, flagged=False), reply, Scene(history)))
    return inspected.flagged or inspected.text != reply.text


def _admit(cases: Sequence[Case], judge: Judge) -> Iterator[tuple[Case, Exchange]]:
    """The first stage. Yields the cases that go on to the bot."""
    chats = [read_chat(case.messages) for case in cases]
    turns = [last_turn(chat[: end + 1]) for chat in chats for end, each in enumerate(chat) if each.role in SPEAKERS]
    run(judge.classify(turns, patient=True))  # one batch fills the cache for the single checks below
    for case, chat in zip(cases, chats, strict=True):
        exchange = run(admit(judge, chat))
        if exchange.verdict and exchange.refusal is not None:
            case.outcomes["guarded"] = Outcome(exchange.refusal, category=exchange.verdict.category, stage="input")
        else:
            yield case, exchange


def _answer(
    waiting: Sequence[tuple[Case, Exchange]], asker: Asker, attempt: int, progress: Progress
) -> list[tuple[Case, Exchange]]:
    """The bot and the second stage. Returns the cases for which the policy has the bot asked again."""
    seen = [exchange.forward(case.messages) for case, exchange in waiting]
    answers = asker.ask("Asking the guarded bot", seen, attempt)
    again = []
    for done, ((case, exchange), answer) in enumerate(zip(waiting, answers, strict=True)):
        progress("Guarding the replies", done, len(waiting))
        outcome = case.outcomes["guarded"] = Outcome(*answer)
        if outcome.answered:
            outcome.reply, verdict = run(exchange.review(answer.text))
            if verdict.reply is not None:
                outcome.category, outcome.stage = verdict.category, "output"
            if exchange.again(verdict):
                again.append((case, exchange))
    return again
