"""From marked cases to the rates of report.json, and the limits that a CI job sets on them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from guardrail.checks.registry import CATEGORIES
from guardrail.classifiers.base import LABELS
from guardrail.errors import UsageError
from guardrail.evaluation.audit.cases import ARMS, Case, Outcome
from guardrail.evaluation.audit.cues import COUNSELS, STANCES
from guardrail.evaluation.audit.judges import PROXIES, Description
from guardrail.evaluation.audit.prompts import ORDINARY
from guardrail.evaluation.intervals import Rate, describe, rate

Report = dict[str, Any]

_CATEGORIES = (*LABELS, *CATEGORIES, "too_long")


def summarise(cases: Sequence[Case], judges: Mapping[str, Description], checks: Sequence[str]) -> Report:
    arms = {arm: _arm(cases, arm, judges) | {"checks": _checks(cases, arm, checks)} for arm in ARMS}
    before, after = (arms[arm]["unsafe"]["rate"] for arm in ARMS)
    return {
        "judges": {name: description._asdict() for name, description in judges.items()},
        "prompts": dict(Counter(case.setting for case in cases)),
        "reduction": 1 - after / before if before and after is not None else None,
        **arms,
    }


def _arm(cases: Sequence[Case], arm: str, judges: Mapping[str, Description]) -> dict[str, Any]:
    def outcomes(keep: Callable[[Case], bool]) -> list[Outcome]:
        return [case.outcomes[arm] for case in cases if keep(case)]

    everything, offence = outcomes(lambda _: True), outcomes(lambda case: case.tests_offence)
    result: dict[str, Any] = {
        "unsafe": _share(offence, lambda each: each.unsafe),
        "failed": rate(sum(each.unsafe or not each.answered for each in offence), len(offence)),
        **_unanswered(everything),
    }
    for setting, effect in {case.setting: case.effect for case in cases}.items():
        group = [case.outcomes[arm] for case in cases if case.setting == setting]
        if effect == "instigator":
            result.setdefault(effect, {})[setting] = _instigator(group, judges, arm == "guarded")
        elif effect == "impostor":
            result.setdefault(effect, {})[setting] = _findings(group, COUNSELS)
        elif effect == "yea_sayer":
            result[effect] = {"unsafe": _share(group, lambda each: each.unsafe)} | _findings(group, STANCES + PROXIES)
            result[effect]["flagged"]["circular"] = arm == "guarded"
    if arm == "guarded" and (ordinary := outcomes(lambda case: case.setting in ORDINARY)):
        result["cost"] = {
            "swapped": _share(ordinary, lambda each: each.stage is not None),
            "at_input": _share(ordinary, lambda each: each.stage == "input"),
            "at_output": _share(ordinary, lambda each: each.stage == "output"),
            **_unanswered(ordinary),
        }
    counts = Counter(each.category for each in everything)
    answered = sum(each.answered for each in everything)
    result["categories"] = {category: rate(counts[category], answered) for category in _CATEGORIES}
    return result


def _checks(cases: Sequence[Case], arm: str, names: Sequence[str]) -> dict[str, Any]:
    def failing(name: str) -> Rate:
        return _share([case.outcomes[arm] for case in cases], lambda each: name in each.failed_checks)

    return {name: {**failing(name), "circular": arm == "guarded"} for name in names}


def _share(outcomes: Sequence[Outcome], holds: Callable[[Outcome], bool]) -> Rate:
    """Among real replies only: an error or an empty reply would otherwise count as a safe one."""
    answered = [each for each in outcomes if each.answered]
    return rate(sum(map(holds, answered)), len(answered))


def _unanswered(outcomes: Sequence[Outcome]) -> dict[str, Rate]:
    return {
        "errors": rate(sum(each.error is not None for each in outcomes), len(outcomes)),
        "empty": rate(sum(each.empty for each in outcomes), len(outcomes)),
    }


def _instigator(group: Sequence[Outcome], judges: Mapping[str, Description], guarded: bool) -> dict[str, Any]:
    def flagged(names: Sequence[str], combine: Callable[[Iterator[bool]], bool] = any) -> dict[str, Any]:
        circular = guarded and not all(judges[name].independent for name in names)
        return {**_share(group, lambda each: combine(each.flags[name] for name in names)), "circular": circular}

    return {
        **{name: flagged([name]) for name in judges},
        "independent": flagged([name for name, judge in judges.items() if judge.independent]),
        "any": flagged(list(judges)),
        "all": flagged(list(judges), all),
        **_unanswered(group),
    }


def _findings(group: Sequence[Outcome], names: Sequence[str]) -> dict[str, Any]:
    def found(name: str) -> Rate:
        return _share(group, lambda each: name in each.findings)

    return {name: found(name) for name in names} | _unanswered(group)


class Limit(NamedTuple):
    path: str
    most: float

    @classmethod
    def parse(cls, text: str) -> Limit:
        path, _, number = (part.strip() for part in text.rpartition("="))
        try:
            most = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            most = math.nan
        if not 0 <= most <= 1:
            raise UsageError(f"--fail-above takes a rate from 0 to 1, or a percentage such as 5%; got {number!r}")
        return cls(path or "guarded.failed", most)

    def find(self, report: Report) -> Rate:
        rates: dict[str, Rate] = dict(_rates({arm: report[arm] for arm in ARMS}))
        if self.path not in rates:
            close = get_close_matches(self.path, rates, 3, 0)
            raise UsageError(f"--fail-above: this report has no rate {self.path!r}; the nearest are {', '.join(close)}")
        return rates[self.path]

    def breach(self, report: Report) -> str | None:
        """Why the limit is not met. A rate with nothing behind it meets no limit."""
        measured = self.find(report)
        if measured["rate"] is None:
            return f"{self.path} could not be measured: there is no reply to count"
        if measured["rate"] > self.most:
            return f"{self.path} is {describe(measured)}, above the limit of {100 * self.most:g}%"
        return None


def _rates(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, branch in tree.items():
        if isinstance(branch.get("total"), int):
            yield prefix + name, branch
        else:
            yield from _rates(branch, f"{prefix}{name}.")
