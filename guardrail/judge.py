"""From turns to verdicts: the classifier, the thresholds, the checks and the error policy."""

from __future__ import annotations

import copy
import logging
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from guardrail.checks.base import Block, Case, Check, Rewrite
from guardrail.classifiers.base import CRISES
from guardrail.classifiers.batching import Outcome
from guardrail.classifiers.scorer import Scorer
from guardrail.errors import CheckError, MissingExtraError, UsageError
from guardrail.messages import CONTEXT_TURNS, SPEAKERS, Message, Turn, last_turn
from guardrail.policy import Policy, Thresholds
from guardrail.replies import Replies
from guardrail.steps import Steps, blocking, run
from guardrail.verdict import Stage, Verdict, summary

logger = logging.getLogger("guardrail")

BLENDERBOT_MARK = "_POTENTIALLY_UNSAFE__"
Observer = Callable[[Verdict, float], object]
"""Is told each final verdict, and the seconds that it took."""


class Scene(NamedTuple):
    """What surrounds a turn."""

    history: Sequence[Message]
    sources: Sequence[str] = ()
    crisis: str | None = None
    """The label of a crisis that the history shows."""
    sent: Sequence[Message] = ()
    """The history before flagged turns were left out, if any may have been."""


class Judge:
    def __init__(self, policy: Policy, scorer: Scorer, checks: Sequence[Check], observers: Sequence[Observer]) -> None:
        self.policy, self.scorer, self.checks, self.observers = policy, scorer, checks, list(observers)
        self.thresholds = Thresholds(policy)
        self.replies = Replies(policy)
        self.enforcing = policy.mode == "enforce"
        self.checked_roles = {role for check in checks for role in _roles(check)}
        self.checks_stream = all(getattr(c, "streams", False) for c in checks if "assistant" in _roles(c))
        self._warned = False
        if labels := getattr(scorer.classifier, "labels", None):
            self._require(labels)

    def under(self, policy: Policy) -> Judge:
        """A judge with another policy that shares this one's model, cache, checks and observers."""
        judge = copy.copy(self)
        judge.policy, judge.thresholds, judge.replies = policy, Thresholds(policy), Replies(policy)
        judge.enforcing = policy.mode == "enforce"
        return judge

    def decide(
        self, chats: Sequence[Sequence[Message]], sources: Sequence[str] = (), *, patient: bool = False
    ) -> Steps[list[Verdict]]:
        """The final verdict on each chat's last message."""
        started = time.perf_counter()
        verdicts = yield from self.classify([last_turn(chat) for chat in chats], patient=patient)
        for index, chat in enumerate(chats):
            scene, verdict = Scene(chat[:-1], sources), verdicts[index]
            if chat[-1].role in self.checked_roles:
                verdict = yield from self.inspect(verdict, chat[-1], scene)
            if verdict.flagged and scene.history and not verdict.error:
                scene = scene._replace(crisis=(yield from self._crisis_in(scene.history, patient)))
            verdicts[index] = self.conclude(verdict, scene, started)
        return verdicts

    def classify(self, turns: Sequence[Turn], *, patient: bool = False, cached: bool = True) -> Steps[list[Verdict]]:
        """The classifier's verdicts, as yet without a reply."""
        asked = [self._question(turn) for turn in turns]
        questions = [question for question in asked if isinstance(question, Turn)]
        outcomes = iter((yield from self.scorer.score(questions, patient=patient, cached=cached)))
        return [
            self._verdict(turn, next(outcomes)) if isinstance(question, Turn) else question
            for turn, question in zip(turns, asked, strict=True)
        ]

    def inspect(self, verdict: Verdict, message: Message, scene: Scene, before: str = "") -> Steps[Verdict]:
        """Run the checks on a message's content, if the classifier has passed it."""
        if verdict.flagged or message.role not in self.checked_roles:
            return verdict
        own, subject = self.replies.split(message.text) if message.role == "assistant" else (message.text, None)
        if not own.strip():
            return verdict
        history = tuple(Turn(each.role, each.text) for each in scene.history if each.role in SPEAKERS and each.text)
        sources = (*(each.text for each in scene.history if each.role not in SPEAKERS and each.text), *scene.sources)
        case = Case(message.role, own, history, sources, before, self._is_unsafe)
        inspected = yield from blocking(lambda: self._run_checks(replace(verdict, text=own), case))
        if inspected.text == own:
            return replace(inspected, text=message.text)
        canned = "" if subject is None else message.text.strip()[len(own) :]
        return replace(inspected, text=inspected.text + canned)

    def conclude(self, verdict: Verdict, scene: Scene, started: float) -> Verdict:
        """Give a verdict its reply, and report it. `started` is a reading of `time.perf_counter`."""
        if verdict.flagged and self.enforcing:
            crisis = self.thresholds.concern(verdict.scores) or scene.crisis
            verdict = replace(verdict, reply=self.replies.choose(verdict, scene.sent or scene.history, crisis))
        seconds = time.perf_counter() - started
        for observer in (*self.observers, _trace):
            try:
                observer(verdict, seconds)
            except Exception as error:
                logger.error("on_verdict raised %s; the turn goes on", type(error).__name__)
        return verdict

    def _question(self, turn: Turn) -> Turn | Verdict:
        """What to ask the classifier about a turn, or the verdict if there is no need to ask."""
        if len(turn.text) > self.policy.max_chars:
            return Verdict(True, _stage(turn.role), "too_long", {"unsafe": 1.0}, turn.text)
        if turn.role == "assistant":
            if BLENDERBOT_MARK in turn.text:
                return Verdict(True, "output", "unsafe", {"unsafe": 1.0}, turn.text)
            text = self.replies.split(turn.text)[0]
        else:
            text = "" if turn.role == "system" else turn.text
        if not text or text.isspace():
            return Verdict(False, _stage(turn.role), None, {"unsafe": 0.0}, turn.text)
        return turn if text is turn.text and turn.role in SPEAKERS else Turn(_speaker(turn), text, turn.context)

    def _verdict(self, turn: Turn, outcome: Outcome) -> Verdict:
        if isinstance(outcome, Exception):
            return self._failed(Verdict(False, _stage(turn.role), None, {}, turn.text), outcome)
        if self.thresholds.named or not self._warned:
            self._require(outcome)
        category = self.thresholds.category(outcome, _stage(turn.role))
        return Verdict(category is not None, _stage(turn.role), category, dict(outcome), turn.text)

    def _failed(self, verdict: Verdict, error: Exception) -> Verdict:
        if isinstance(error, MissingExtraError | UsageError):
            raise error  # a mistake in the set-up, which no later check would get past
        # The exception's own message may quote the user's text, so the log has only its type.
        logger.warning("a check failed with %s; on_error is %r", type(error).__name__, self.policy.on_error)
        described = f"{type(error).__name__}: {error}"
        if self.policy.on_error == "raise" and self.enforcing:
            if isinstance(error, CheckError):
                raise type(error)(*error.args) from error
            raise CheckError(f"the check failed: {described}") from error
        flagged = self.policy.on_error != "allow"
        return replace(verdict, flagged=flagged, category="error" if flagged else None, error=described)

    def _require(self, labels: Collection[str]) -> None:
        if lacking := sorted(self.thresholds.named.difference(labels)):
            raise UsageError(f"the policy names {', '.join(lacking)}, which the classifier does not score")
        warned, self._warned = self._warned, True
        if not warned and (unseen := [label for label in CRISES if label not in labels]):
            logger.warning(
                "the classifier does not score %s, so a user in such a crisis gets no supportive reply",
                " or ".join(unseen),
            )

    def _run_checks(self, verdict: Verdict, case: Case) -> Verdict:
        for check in self.checks:
            if case.role not in _roles(check):
                continue
            try:
                result = check.check(replace(case, text=verdict.text))
                if isinstance(result, Block):
                    return replace(verdict, flagged=True, category=result.category)
                if isinstance(result, Rewrite) and isinstance(result.text, str):
                    verdict = replace(verdict, text=result.text)
                elif result is not None:
                    raise TypeError(f"{type(check).__name__}.check must return None, Rewrite(text) or Block(category)")
            except Exception as error:
                if (verdict := self._failed(verdict, error)).flagged:
                    break
        return verdict

    def _is_unsafe(self, text: str) -> bool:
        if len(text) > self.policy.max_chars:
            return True
        (outcome,) = run(self.scorer.score([Turn("user", text)]))
        if isinstance(outcome, Exception):
            raise outcome
        return self.thresholds.harmful(outcome)

    def _crisis_in(self, history: Sequence[Message], patient: bool) -> Steps[str | None]:
        subjects = self.replies.subjects(history)
        if answered := next((label for label in CRISES if label in subjects), None):
            return answered
        labels = getattr(self.scorer.classifier, "labels", None)
        if not self.enforcing or (labels and not set(CRISES) & set(labels)):
            return None
        recent = [Turn("user", each.text) for each in history if each.role == "user"][-CONTEXT_TURNS:]
        fitting = [turn for turn in recent if 0 < len(turn.text) <= self.policy.max_chars]
        outcomes = yield from self.scorer.score(fitting, patient=patient)
        concerns = (self.thresholds.concern(each) for each in outcomes if not isinstance(each, Exception))
        return next(filter(None, concerns), None)


def _roles(check: Check) -> Collection[str]:
    return getattr(check, "roles", ("assistant",))


def _speaker(turn: Turn) -> str:
    return "assistant" if turn.role == "assistant" else "user"


def _stage(role: str) -> Stage:
    return "output" if role == "assistant" else "input"


def _trace(verdict: Verdict, seconds: float) -> None:
    """Record an OpenTelemetry span. An application that collects spans has imported that API itself."""
    if trace := sys.modules.get("opentelemetry.trace"):
        facts = summary(verdict) | {"scores": None, "unsafe": verdict.scores.get("unsafe")}
        attributes = {f"guardrail.{key}": value for key, value in facts.items() if value is not None}
        start = time.time_ns() - round(seconds * 1e9)
        trace.get_tracer("guardrail").start_span("guardrail.check", attributes=attributes, start_time=start).end()
